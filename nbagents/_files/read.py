"""From a CSV file or a workbook to a frame of text cells."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from nbagents._core.busy_files import retried
from nbagents._core.decoding import SAVE_AS_UTF8, check_encoding, encoding_of, read_bytes, text_of
from nbagents._core.errors import AgentsError
from nbagents._files.read_header import Fits, checked_header, names_of
from nbagents._files.read_text import read_long_text, read_text
from nbagents._files.read_xlsx import read_xlsx

_ZIP = b"PK\x03\x04"
_LARGE_BYTES, _PART_ROWS = 4_000_000, 10_000


def read(
    path: Path,
    fits: Fits = None,
    encoding: str | None = None,
    header: object = "infer",
    sheet: object = None,
    *,
    uses: Callable[[str, list[str]], bool] = lambda name, names: True,
    remedy: str = SAVE_AS_UTF8,
) -> tuple[pd.DataFrame, list[str]]:
    """Return a file's rows, and the names of its hidden columns.

    ``uses`` says if the caller needs one of the header's names, which must then not be repeated.
    ``remedy`` says how to correct an encoding.
    """
    stated = checked_header(header)
    check_encoding(encoding)
    if os.path.exists(path) and not path.is_file():  # A pipe or a device could block for ever.
        raise AgentsError(f"{path} is not a file. Give the path of a CSV or xlsx file.")
    data = read_bytes(path)
    if data.startswith(_ZIP):
        frame, hidden = read_xlsx(path, fits, stated, sheet)
    elif sheet is not None:
        raise AgentsError(f"{path.name} is not a workbook, so leave out sheet={sheet!r}.")
    else:
        text = text_of(data, path.name, encoding, remedy)
        frame, hidden = read_text(text, fits, stated, path.name), []
    names = _distinct(list(frame.columns), uses, path.name)
    frame.columns = pd.Index(names)
    return frame, list(itertools.compress(names, hidden))


def read_in_parts(path: Path, fits: Fits) -> Iterator[tuple[dict[str, list[str]], list[str]]]:
    """Yield what ``read`` gives, by column and at least once. A large CSV file is never held."""
    with retried(path.open, "rb") as file:
        small = file.read(len(_ZIP)) == _ZIP or file.seek(0, os.SEEK_END) <= _LARGE_BYTES
    if small:
        frame, hidden = read(path, fits, uses=lambda name, names: False)
        yield {str(name): column.tolist() for name, column in frame.items()}, hidden
        return
    with path.open(encoding=encoding_of(path), newline="") as text:
        header, rows = read_long_text(text, fits, path.name)
        # A column without a name is kept if any row fills it.
        blank = [at for at, name in enumerate(header) if not name.strip()]
        filled = {at: row for row in (rows if blank else ()) for at in blank if row[at].strip()}
        places = names_of(header, list(filled.values()))
        names = _distinct(list(places.values()), lambda name, names: False, path.name)
        text.seek(0)
        _, rows = read_long_text(text, fits, path.name)
        part: list[list[str]] = []
        size = 0
        for row in itertools.chain(rows, [None]):
            if row is None or size > _LARGE_BYTES or len(part) == _PART_ROWS:
                yield {n: [r[at] for r in part] for n, at in zip(names, places, strict=True)}, []
                part, size = [], 0
            if row is not None:
                part.append(row)
                size += sum(map(len, row))


def _distinct(names: list[str], uses: Callable[[str, list[str]], bool], source: str) -> list[str]:
    """Number the repeats of a name as pandas does: ``Other``, ``Other.1``."""
    counts = Counter(name.strip() for name in names)
    for name, count in counts.items():
        if count > 1 and uses(name, names):
            raise AgentsError(f"{source} has {count} columns named {name!r}. Rename all but one.")
    last: dict[str, int] = {}
    distinct = []
    for name in names:
        if (bare := name.strip()) in last:
            last[bare] += 1
            while f"{bare}.{last[bare]}" in counts:
                last[bare] += 1
            distinct.append(f"{bare}.{last[bare]}")
        else:
            last[bare] = 0
            distinct.append(name)
    return distinct
