"""From the bytes of a user's file to its text."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

import chardetng_py

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError, warn

SAVE_AS_UTF8 = "save it as UTF-8"
NAME_THE_ENCODING = 'name its encoding, as in encoding="cp1250"'

_MARKS = {
    (codecs.BOM_UTF8,): "utf-8",
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
# The detector's names stand for what Windows writes, which has more than Python's codecs so named.
_CODECS = {
    "Shift_JIS": "cp932",
    "EUC-KR": "cp949",
    "Big5": "cp950",
    "ISO-2022-JP": "iso2022_jp_ext",
    "UTF-8": "utf-8",
}
_SAMPLE_BYTES = 1_000_000
_POUNDS = re.compile(rb"(?<![A-Za-z])\xa3 ?[\d)]")
_UNUSUAL = re.compile(r"[^\0-\x7f][^\r\n]{0,60}")


def read_bytes(path: Path) -> bytes:
    try:
        return retried(path.read_bytes)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentsError(f"Cannot read {path}: {cause}. Check the path.") from None


def text_of(data: bytes, name: str, encoding: str | None = None, remedy: str = SAVE_AS_UTF8) -> str:
    """As ``decode``, with the notice as a warning."""
    text, notice = decode(data, name, encoding, remedy=remedy)
    if notice:
        warn(notice)
    return text


def encoding_of(path: Path) -> str:
    """Return the encoding of a large file, judged by the lines that are not plain ASCII."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
        if stated := next((c for marks, c in _MARKS.items() if sample.startswith(marks)), None):
            return stated
        file.seek(0)
        sample = file.readline() if b"\0" in sample else b""
        while len(sample) < _SAMPLE_BYTES and (lines := file.readlines(_SAMPLE_BYTES)):
            sample += b"".join(line for line in lines if not line.isascii() or b"\x1b$" in line)
    text_of(sample, path.name)  # It refuses what is not text, and says what it has guessed.
    return _detected(sample)


def decode(
    data: bytes,
    name: str,
    encoding: str | None = None,
    *,
    remedy: str = SAVE_AS_UTF8,
    lenient: bool = False,
) -> tuple[str, str | None]:
    """Return a file's text, and a notice that names its encoding if that had to be detected.

    A byte-order mark decides first, then ``encoding``. A byte that is no character raises an
    ``AgentsError``, unless ``lenient`` lets it become U+FFFD. ``remedy`` ends what is said.
    """
    check_encoding(encoding)
    stated = next((codec for marks, codec in _MARKS.items() if data.startswith(marks)), encoding)
    codec = stated or _detected(data)
    try:
        text = data.decode(codec, "replace" if lenient else "strict").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if stated or b"\0" not in data:
            line = len((data[: error.start] + b".").splitlines())
            raise AgentsError(
                f"{name} cannot be read as {codec}: line {line} has the byte "
                f"{data[error.start]:#04x}. Mend it, or {remedy}."
            ) from None
        text = "\0"
    guessed = not stated and codec != "utf-8"
    # Any bytes are valid in some legacy encoding. Unicode text may have a stray NUL.
    if not encoding and text.count("\0") > (0 if guessed else len(text) / 10):
        raise AgentsError(f"{name} is not text: it holds NUL bytes. If it is text, {remedy}.")
    if not guessed or not (first := _UNUSUAL.search(text)):
        return text, None
    shown = text[max(0, first.start() - 30) : first.end()].splitlines()[-1]
    return text, f"{name} is read as {codec}, which gives {shown!r}. If that is wrong, {remedy}."


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise AgentsError(
            f"The encoding {encoding!r} is unknown. Give a name such as 'cp1250', or leave it out."
        ) from None


def _detected(data: bytes) -> str:
    # The detector is slow, and takes UTF-8 with one damaged byte for a legacy encoding.
    whole = data.decode(errors="ignore")
    unusual = len(whole) - len(whole.encode("ascii", "ignore"))
    escaped = data.isascii() and b"\x1b$" in data  # ISO-2022-JP is valid UTF-8 too.
    if not escaped and len(data) - len(whole.encode()) <= unusual:
        return "utf-8"
    found = chardetng_py.detect(data, allow_utf8=True)
    if found in ("windows-1250", "ISO-8859-2") and _POUNDS.search(data):
        return "windows-1252"  # It takes the £ of a British price for Ł.
    return _CODECS.get(found, found)
