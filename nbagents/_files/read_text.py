"""Reading separated text as people save it."""

from __future__ import annotations

import functools
import importlib.util
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._files.read_header import (
    SAMPLE_ROWS,
    Fits,
    Header,
    Line,
    Row,
    extent,
    find_header,
    frame_of,
    is_empty,
)

_SEPARATORS = "\t;,|"  # In a tie the first wins: cells hold commas more often than tabs.
_ONE_COLUMN = "\x1f"  # a separator that no line holds
_FENCED = re.compile(r"```\w*([\r\n].*[\r\n])```\s*", re.DOTALL)  # as copied from a chat
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)


@dataclass(frozen=True)
class _Reading:
    """The start of a file, split on one separator."""

    separator: str
    spaced: bool  # A space follows each separator.
    header: Header
    width: int
    agreement: float  # the share of the rows below the header that have its number of cells

    @property
    def merit(self) -> tuple[Any, ...]:
        return self.header.named, self.width > 1, self.agreement, self.width, -self.header.at


def read_text(text: str, fits: Fits, source: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the cells of a CSV file's text, and notices about what had to be guessed."""
    separators = _ONE_COLUMN + _SEPARATORS
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if declared := _DECLARED.match(text):
        text, separators = text[declared.end() :], declared[1]
    file = io.StringIO(text, newline="")
    readings = [_reading(file, separator, fits) for separator in separators]
    if None in readings:
        raise AgentsError(f"{source} is empty. It needs a header row that names its columns.")
    best = max(filter(None, readings), key=lambda reading: reading.merit)
    lines = _lines(file, best.separator, best.spaced, source)
    _, header = next(itertools.islice(lines, best.header.at, None))
    frame = frame_of(header, _rows(lines, len(header), source), source)
    return frame, list(best.header.notices)


def _reading(
    file: io.StringIO, separator: str, fits: Fits, spaced: bool = False
) -> _Reading | None:
    lines = list(itertools.islice(_lines(file, separator, spaced, None), SAMPLE_ROWS))
    if not lines:
        return None
    header = find_header(lines, fits)
    names, *below = (row for _, row in lines[header.at :])
    later = names[1 : extent(names)]
    if not spaced and later and all(name.startswith(" ") for name in later):
        return _reading(file, separator, fits, spaced=True)
    agreement = sum(len(row) == len(names) for row in below) / max(len(below), 1)
    return _Reading(separator, spaced, header, len(names), agreement)


def _lines(file: io.StringIO, separator: str, spaced: bool, source: str | None) -> Iterator[Line]:
    """Yield the rows that are not empty. Without a ``source`` to blame, bad quotes pass."""
    file.seek(0)
    csv = _csv()
    reader = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=bool(source))
    number = 1
    try:
        for row in reader:
            if not is_empty(row):
                yield number, row
            number = reader.line_num + 1
    except csv.Error:
        raise AgentsError(
            f"{source}, line {number}: a cell opens with a quote that does not close at the end of "
            'the cell. Put the whole cell in quotes, and double each quote inside it ("").'
        ) from None


@functools.cache
def _csv() -> Any:
    """Return a copy of Python's CSV parser, since its limit on a cell's size is process-wide."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


def _rows(lines: Iterable[Line], width: int, source: str) -> list[Row]:
    """Fill up short rows, and drop the empty cells past the header's last."""
    rows: list[Row] = []
    padded: list[tuple[int, int]] = []
    ends_empty = False
    for number, row in lines:
        if len(row) > width:
            if extent(row) > width:
                raise _too_many(source, number, extent(row), width)
            padded.append((number, len(row)))
        elif len(row) < width:
            row += [""] * (width - len(row))
        elif not row[-1]:
            ends_empty = True
        rows.append(row)
    # Where the last cell can be empty, a rare extra one means that a stray separator moved it.
    if ends_empty and 0 < 2 * len(padded) <= len(rows):
        raise _too_many(source, *padded[0], width)
    return rows


def _too_many(source: str, line: int, cells: int, width: int) -> AgentsError:
    return AgentsError(
        f"{source}, line {line}: the row has {cells} cells, but the header has {width}. Put quotes "
        "around a cell that holds the separator, or name the extra column."
    )
