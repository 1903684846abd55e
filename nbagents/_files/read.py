"""From a CSV file or a workbook to a frame of text cells."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError
from nbagents._files.read_header import Fits
from nbagents._files.read_text import read_text
from nbagents._files.read_xlsx import read_xlsx

_ZIP = b"PK\x03\x04"
_ENCODINGS = ("utf-8", "windows-1252", "utf-16le", "utf-16be")


def read(
    path: Path, fits: Fits = None, encoding: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return a file's rows, and notices about what had to be guessed."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device could block for ever.
            raise AgentsError(f"{path} is not a file. Give the path of a CSV or xlsx file.")
        data = retried(path.read_bytes)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentsError(f"Cannot read {path}: {cause}. Check the path.") from None
    if data.startswith(_ZIP):
        return read_xlsx(path, fits)
    return read_text(decoded(data, encoding, path.name).lstrip("\ufeff"), fits, path.name)


def decoded(data: bytes, encoding: str | None, source: str) -> str:
    if encoding is not None:
        try:
            return data.decode(encoding)
        except (LookupError, TypeError, UnicodeError) as error:
            raise AgentsError(
                f"{source} cannot be read as {encoding!r}: {error}. Name another encoding."
            ) from None
    if not data:
        return ""
    from bs4 import UnicodeDammit

    # It takes the first encoding that is valid. Detectors that score text misread short files.
    found = UnicodeDammit(data, user_encodings=_ENCODINGS[:2])
    text = found.unicode_markup or ""
    unknown = found.original_encoding not in _ENCODINGS or found.contains_replacement_characters
    if unknown or text.count("\0") > len(text) / 10:  # A stray NUL is no sign of a binary file.
        raise AgentsError(
            f"{source} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. Save "
            'it as CSV or xlsx, or name its encoding, as in encoding="shift_jis" (--encoding).'
        )
    return text
