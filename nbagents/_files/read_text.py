"""Reading separated text as people save it."""

from __future__ import annotations

import functools
import importlib.util
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TextIO

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._files.read_clues import Row, has_names
from nbagents._files.read_header import (
    Fits,
    Header,
    Line,
    Stated,
    body,
    extent,
    find_header,
    frame_of,
    is_empty,
    names_of,
    no_header,
    sample,
)

_PART, _FIRST_LINES = 1_000_000, 1_000
_SEPARATORS = "\t;,|"
_ONE_COLUMN = "\x1f"  # a separator that no line holds
_FENCED = re.compile(r"```\w*([\r\n].*[\r\n])```\s*", re.DOTALL)  # as copied from a chat
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_UNSPLIT = re.compile(r'[,;|]"|^ ')  # in a name, where the separator is another


class _Merit(NamedTuple):
    """What speaks for a separator, the weightiest first."""

    named: bool  # It gives the call's columns.
    divides: bool
    divided: int  # how many rows it divides, if it cannot show in a header
    agreement: float  # the share of the rows below the header that have its number of cells
    clean: bool  # It cuts neither through quotes nor through sentences.
    kept: int  # minus the number of rows that it leaves out above the header
    tab: bool  # Cells seldom hold tabs.


class _Reading(NamedTuple):
    """The start of a file, split on one separator."""

    separator: str
    spaced: bool  # A space follows each separator.
    header: Header
    merit: _Merit


def read_text(text: str, fits: Fits, stated: Stated | None, source: str) -> pd.DataFrame:
    """Return the cells of a CSV file's text."""
    file, best = _chosen(text, fits, stated, source)
    lines = body(_lines(file, best.separator, best.spaced, source), best.header)
    rows = list(_rows(lines, len(best.header.names), source))
    return frame_of(names_of(best.header.names, rows), rows)


def read_long_text(file: TextIO, fits: Fits, source: str) -> tuple[Row, Iterator[Row]]:
    """Return the header and the rows that ``read_text`` finds, without holding the text."""
    start = "".join(file.readlines(_PART)).lstrip("\ufeff")
    while start.count("\n") < _FIRST_LINES and len(start) < 16 * _PART:
        if not (more := file.readlines(_PART)):
            break
        start += "".join(more)
    _, best = _chosen(start, fits, None, source)
    if declared := _DECLARED.match(start):
        start = start[declared.end() :]
    lines = body(_long_lines(start, file, best, source), best.header)
    return best.header.names, _rows(lines, len(best.header.names), source)


def _long_lines(text: str, file: TextIO, reading: _Reading, source: str) -> Iterator[Line]:
    def records() -> Iterator[str]:
        """Yield the lines, trimmed a part at a time. A part ends where a row does."""
        rest = text
        while more := "".join(file.readlines(_PART)):
            whole = _whole_rows(rest, reading)
            yield from io.StringIO(_trimmed(rest[:whole], reading), newline="")
            rest = rest[whole:] + more
        yield from io.StringIO(_trimmed(rest, reading), newline="")

    return _parsed(records(), reading.separator, reading.spaced, source)


def _whole_rows(text: str, reading: _Reading) -> int:
    """Return the length of the rows that no quote leaves open."""
    ends, lead = re.escape(reading.separator) + r"\r\n", " *+" if reading.spaced else ""
    cell = f'{lead}(?:"(?:[^"]++|"")*+"|(?!"))[^{ends}]*+'
    found = re.match(rf"(?:{cell}(?:{re.escape(reading.separator)}{cell})*+[\r\n])*+", text)
    return found.end() if found else 0


def _chosen(
    text: str, fits: Fits, stated: Stated | None, source: str
) -> tuple[io.StringIO, _Reading]:
    """Return the text to parse, and how."""
    separators = _ONE_COLUMN + _SEPARATORS
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if declared := _DECLARED.match(text):
        text, separators = text[declared.end() :], declared[1]
    file = io.StringIO(text, newline="")
    tried = [_reading(file, separator, fits, stated) for separator in separators]
    readings = [reading for reading in tried if reading]
    if len(readings) < len(tried):
        raise no_header(source, stated)
    best, *rest = sorted(readings, key=lambda reading: reading.merit, reverse=True)
    if best.merit.divides and rest and rest[0].merit == best.merit:
        raise AgentsError(
            f"The cells of {source} may be separated by {best.separator!r} or by "
            f'{rest[0].separator!r}. Say which in a first line such as "sep={best.separator}".'
        )
    if (trimmed := _trimmed(text, best)) is not text:
        file = io.StringIO(trimmed, newline="")
        best = _reading(file, best.separator, fits, stated, best.spaced) or best
    best.header.check(source)
    if stated and stated.names[1:] and not best.merit.divided:
        raise AgentsError(
            f"header= names {len(stated.names)} columns, but no line of {source} has a separator. "
            'Give one name, or state the separator in a first line such as "sep=:".'
        )
    return file, best


def _reading(
    file: io.StringIO, separator: str, fits: Fits, stated: Stated | None, spaced: bool = False
) -> _Reading | None:
    lines = sample(_lines(file, separator, spaced, None), stated)
    if not (header := find_header(lines, fits, stated)):
        return None
    first = lines[header.at].row
    later = first[1 : extent(first)]
    headless = stated is not None and not stated.positions
    below = [line.row for line in body(lines, header)]
    # A list of sentences would otherwise pass for a table under a title.
    prose = header.at and not header.named and _is_prose([first]) and not has_names(first, below)
    if not (spaced or headless or prose) and later and all(name.startswith(" ") for name in later):
        return _reading(file, separator, fits, stated, spaced=True)
    width = len(header.names)
    agreement = sum(len(row) == width for row in below) / max(len(below), 1)
    if prose or (stated == Stated() and (agreement <= 0.5 or _is_prose(below))):
        width, agreement = 1, 0
    divided = sum(len(row) > 1 for row in below) if stated and stated.names[1:] else 0
    cuts = spaced or _is_prose(below) or any(map(_UNSPLIT.search, header.names))
    tab = width > 1 and separator == "\t"
    merit = _Merit(header.named, width > 1, divided, agreement, not cuts, -header.at, tab)
    return _Reading(separator, spaced, header, merit)


def _is_prose(rows: list[Row]) -> bool:
    """Say if a space follows each separator, as in a sentence."""
    later = [cell for row in rows for cell in row[1:]]
    return bool(later) and all(cell.startswith(" ") for cell in later)


def _trimmed(text: str, reading: _Reading) -> str:
    """Remove the tabs and spaces between a cell's closing quote and its end."""
    ends = re.escape(reading.separator) + r"\r\n"
    blanks = " \t".replace(reading.separator, "")
    padding = f"[{blanks}]++(?![^{ends}])"
    if not re.search(f'"{padding}', text):
        return text
    lead = " *+" if reading.spaced else ""
    return re.sub(f'(?<![^{ends}])({lead}"(?:[^"]++|"")*+")(?:{padding})?', r"\1", text)


def _lines(file: io.StringIO, separator: str, spaced: bool, source: str | None) -> Iterator[Line]:
    """Yield the rows that are not empty. Without a ``source`` to blame, bad quotes pass."""
    file.seek(0)
    return _parsed(file, separator, spaced, source)


def _parsed(
    file: Iterable[str], separator: str, spaced: bool, source: str | None
) -> Iterator[Line]:
    csv = _csv()
    reader = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=bool(source))
    number, position, gap = 1, 0, False
    try:
        for row in reader:
            if not (empty := is_empty(row)):
                yield Line(number, position, row, gap)
            gap = empty
            position += len(row) > 1 or not empty  # As in pandas, blank lines do not count.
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


def _rows(lines: Iterable[Line], width: int, source: str) -> Iterator[Row]:
    """Fill up short rows, and drop the empty cells past the header's last."""
    first_padded: tuple[int, int] | None = None
    rows = padded = 0
    ends_empty = False
    for number, _, row, _ in lines:
        if len(row) > width:
            if extent(row) > width:
                raise _too_many(source, number, extent(row), width)
            first_padded, padded = first_padded or (number, len(row)), padded + 1
        elif len(row) < width:
            row += [""] * (width - len(row))
        elif not row[-1]:
            ends_empty = True
        rows += 1
        yield row
    # Where the last cell can be empty, a rare extra one means that a stray separator moved it.
    if ends_empty and first_padded and 2 * padded <= rows:
        raise _too_many(source, *first_padded, width)


def _too_many(source: str, line: int, cells: int, width: int) -> AgentsError:
    return AgentsError(
        f"{source}, line {line}: the row has {cells} cells, but the header has {width}. Put quotes "
        "around a cell that holds the separator, or name the extra column. If notes stand above "
        "the header, give its row with header=."
    )
