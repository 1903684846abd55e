"""From the bytes of a user's file to its text."""

from __future__ import annotations

import io
import itertools
import re

from nbagents._core.errors import AgentsError

_EXPECTED = ("utf-8", "windows-1252")
_UNUSUAL = re.compile(r"[^\x01-\x7f]")
_COMPARED_LINES = 1_000
_SHOWN_CHARACTERS = 100
SAVE_AS_UTF8 = "save it as UTF-8"
NAME_THE_ENCODING = (
    'name its encoding, as in encoding="cp1250" (--encoding). In a UTF-8 file with a damaged '
    'character, encoding="utf-8" finds the line'
)


def decode(
    data: bytes,
    name: str,
    encoding: str | None = None,
    *,
    remedy: str = SAVE_AS_UTF8,
    lenient: bool = False,
) -> tuple[str, str | None]:
    """Return a file's text, and a notice if its encoding had to be assumed.

    Without an ``encoding``, what is neither Unicode nor Windows-1252 raises an ``AgentsError``,
    unless ``lenient`` accepts the library's guess. ``remedy`` ends the notice and the error.
    """
    if encoding is not None:
        return _as_named(data, name, encoding), None
    if not data:
        return "", None
    from bs4 import UnicodeDammit

    # It takes the first encoding that is valid. Detectors that score text misread short files.
    found = UnicodeDammit(data, user_encodings=_EXPECTED)
    text, assumed = (found.unicode_markup or "").lstrip("\ufeff"), found.original_encoding
    known = assumed in (*_EXPECTED, found.detector.sniffed_encoding)
    exact = known and not found.contains_replacement_characters
    binary = assumed is None or text.count("\0") > len(text) / 10
    if binary or not (exact or lenient):
        raise AgentsError(
            f"{name} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. If it is "
            f"text, {remedy}."
        )
    if exact and assumed != "windows-1252" and "\0" not in text:
        return text, None
    cause = "holds NUL characters" if "\0" in text else "is not valid Unicode"
    return text, (
        f"{name} {cause}, and its encoding is assumed to be {assumed}. {_sample(text)} If that is "
        f"wrong, {remedy}."
    )


def _as_named(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        raise AgentsError(
            f"{name} cannot be read as {encoding!r}: line {len((before + b'.').splitlines())} has "
            f"the byte {error.object[error.start]:#04x}. Mend it, or pass another encoding=."
        ) from None
    except (LookupError, TypeError, ValueError) as error:
        raise AgentsError(
            f"{name} cannot be read as {encoding!r}: {error}. Pass another encoding=."
        ) from None


def _sample(text: str) -> str:
    """Quote the line in which a wrong encoding shows most."""
    numbered = enumerate(io.StringIO(text, newline=None), 1)
    unusual = (pair for pair in numbered if _UNUSUAL.search(pair[1]))
    number, line = max(
        itertools.islice(unusual, _COMPARED_LINES),
        key=lambda pair: len(_UNUSUAL.findall(pair[1], 0, 10_000)),
        default=(1, text[:_SHOWN_CHARACTERS]),
    )
    first = _UNUSUAL.search(line)
    start = max(0, first.start() - _SHOWN_CHARACTERS // 2) if first else 0
    return f"Line {number} then reads {line[start : start + _SHOWN_CHARACTERS].strip()!r}."
