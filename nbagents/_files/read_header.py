"""Finding the header among a file's first rows, and naming its columns."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._files.read_clues import (
    Row,
    has_names,
    has_usual_name,
    is_data,
    is_second_header,
    survey_rows,
)

# Says if a row has every column that the call names. It is None when the call names none.
Fits = Callable[[Row], bool] | None

_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_LONGEST_NAME = 1_000
_NOTE_ROWS = 10


class Line(NamedTuple):
    """A row that is not empty."""

    number: int  # of its first line, as an editor shows it
    position: int  # as ``header=`` counts
    row: Row
    after_gap: bool


@dataclass(frozen=True)
class Stated:
    """What ``header=`` says: the positions of the header's rows, or names for a file with none."""

    positions: tuple[int, ...] = ()
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Header:
    """A table's names, and the position where its data start.

    It is ``named`` if it has the call's columns. ``at`` counts the rows above it. A ``doubt`` says
    why the file must be refused, if this is its best header.
    """

    names: Row
    start: int
    named: bool
    at: int = 0
    doubt: str | None = None

    def check(self, source: str) -> None:
        if self.doubt:
            raise AgentsError(f"{source}, {self.doubt}")


def checked_header(header: Any) -> Stated | None:
    """Return what the argument states, or None if the header is to be found."""
    if header is None:
        return Stated()
    if isinstance(header, str) and header == "infer":
        return None
    listed = pd.api.types.is_list_like(header)
    items = list(header) if listed else [header]
    if listed and items and all(isinstance(item, str) for item in items):
        return Stated(names=tuple(items))
    whole = all(isinstance(i, numbers.Integral) and not isinstance(i, bool) for i in items)
    if items and whole and min(items) >= 0:
        return Stated(tuple(map(int, items)))
    raise AgentsError(
        f"header={header!r} is not understood. Give the header's row, counted from 0, or a list of "
        "its rows. For a file without a header, give None or a list of names."
    )


def sample(lines: Iterable[Line], stated: Stated | None) -> list[Line]:
    """Return the first rows, from which the header and the separator are judged."""
    positions = stated.positions if stated else ()
    first = min(positions, default=0)
    return list(itertools.islice((line for line in lines if line.position >= first), _SAMPLE_ROWS))


def body(lines: Iterable[Line], header: Header) -> Iterator[Line]:
    return (line for line in lines if line.position >= header.start)


def is_empty(row: Row) -> bool:
    """As in Codex, a row of several cells that hold spaces is still a row."""
    return not any(row) or (len(row) == 1 and row[0].isspace())


def extent(row: Row) -> int:
    """Count the cells up to the last one that is not blank."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def find_header(lines: Sequence[Line], fits: Fits, stated: Stated | None) -> Header | None:
    """Return the header of a ``sample``, or None if it has no such row."""
    if not lines:
        return None
    if stated:
        return _stated_header(lines, fits, stated)
    rows = [line.row for line in lines]
    top = [at for at, row in enumerate(rows[:_TITLE_ROWS]) if max(map(len, row)) < _LONGEST_NAME]
    if fitting := [at for at in top if fits and fits(rows[at])]:
        # A title may be the name of a column too, but the header is wider.
        at = next((at for at in fitting if extent(rows[at]) > 1), fitting[0])
    else:
        at = _below_notes(rows)
    named = bool(fits and fits(rows[at]))
    last = at + survey_rows(rows[at], rows[at + 1 :])
    # If no row has the call's columns, the caller says which of them is missing.
    doubt = _doubt(lines, at, last, named) if named or not fits else None
    return Header(rows[at], lines[last].position + 1, named, at, doubt)


def no_header(source: str, stated: Stated | None) -> AgentsError:
    if stated and stated.positions:
        return AgentsError(
            f"{source} has nothing in row {stated.positions[0]}, which header= names. Rows count "
            "from 0, without the blank lines of a text file."
        )
    return AgentsError(f"{source} is empty. It needs a header row that names its columns.")


def _stated_header(lines: Sequence[Line], fits: Fits, stated: Stated) -> Header | None:
    if stated.positions:
        rows = {line.position: line.row for line in lines}
        if stated.positions[0] not in rows:
            return None
        parts = itertools.zip_longest(*(rows.get(at, []) for at in stated.positions), fillvalue="")
        names = [next(filter(str.strip, cells), "") for cells in parts]
    else:
        width = max(len(line.row) for line in lines)
        names = list(stated.names) or [f"column_{at + 1}" for at in range(width)]
    return Header(names, max(stated.positions, default=-1) + 1, bool(fits and fits(names)))


def _below_notes(rows: Sequence[Row]) -> int:
    """Return where the rows become wider than all above them, and mostly stay so."""
    extents, found = list(map(extent, rows)), 0
    for at in range(1, min(len(rows) - 1, 2 * _TITLE_ROWS)):
        above, below = max(extents[:at]), extents[at + 1 :]
        if extents[at] > above and 2 * sum(width > above for width in below) > len(below):
            found = at
    return found


def _doubt(lines: Sequence[Line], at: int, last: int, named: bool) -> str | None:
    """Say why the rows from ``at`` to ``last`` may not be the header, and what settles it."""
    rows = [line.row for line in lines]
    first, below = lines[at], rows[last + 1 :]
    confirm = f"header={first.position}"
    if not named and is_data(first.row, below):
        return (
            f"{_quoted(first)} looks like a row of data, not like a header. If the file has no "
            "header, pass header=None or a list of names. If this is the header, pass "
            f"{confirm}, and if a later row is, give its number."
        )
    if at and not _only_notes_above(lines, at, named):
        return (
            f"{_quoted(first)} may be the header, but what stands above it may be rows. To leave "
            f"that out, pass {confirm}. If the first line is the header, pass "
            f"header={lines[0].position}, and if there is none, header=None."
        )
    if (later := _second_header(lines, at, last, named)) is not None:
        own = lines[later].position
        return (
            f"{_quoted(lines[later])} may be a header too. If it has the names, pass header={own}. "
            f"If it has units or labels, pass header=[{first.position},{own}], and if it is a row, "
            f"{confirm}."
        )
    return None


def _second_header(lines: Sequence[Line], at: int, last: int, named: bool) -> int | None:
    """Find a row of units, or the true header under notes that are as wide as it is."""
    rows = [line.row for line in lines]
    names = rows[at]
    sure = named or has_usual_name(names)
    title = extent(names) == 1 and not (named or has_names(names, rows[last + 1 :]))
    for later in range(last + 1, min(last + (2 if sure else 2 * _TITLE_ROWS), len(rows))):
        row, below = rows[later], rows[later + 1 :]
        likely = later == last + 1 or len(below) > later or has_usual_name(row)
        # A row of units has no id. If the call names columns, it is skipped as empty.
        if likely and is_second_header(names, row, below, sure=named or (sure and bool(row[0]))):
            return later
        if title and later <= _NOTE_ROWS and _is_apart(lines, later):
            return later
    return None


def _only_notes_above(lines: Sequence[Line], at: int, named: bool) -> bool:
    rows = [line.row for line in lines]
    widest = max(map(_filled, rows[:at]))
    if named:
        return _is_apart(lines, at) or widest < _filled(rows[at]) or (widest == 1 and at <= 3)
    apart = _is_apart(lines, at) and widest <= 2
    return at <= _NOTE_ROWS and (apart or (widest == 1 and has_names(rows[at], rows[at + 1 :])))


def _is_apart(lines: Sequence[Line], at: int) -> bool:
    """Say if a row has an empty one above it, and none below."""
    return [line.after_gap for line in lines[at : at + 2]] == [True, False]


def _quoted(line: Line) -> str:
    return f"line {line.number}: {', '.join(filter(None, line.row))[:80]!r}"


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def names_of(header: Row, rows: list[Row]) -> dict[int, str]:
    """Name the columns by their positions, less those with no name and no cell."""
    return {
        at: name if name.strip() else f"Unnamed: {at}"
        for at, name in enumerate(header)
        if name.strip() or any(row[at].strip() for row in rows)
    }


def frame_of(names: dict[int, str], rows: list[Row]) -> pd.DataFrame:
    frame = pd.DataFrame({at: pd.Series([row[at] for row in rows], dtype=str) for at in names})
    frame.columns = pd.Index(list(names.values()))  # A name may be repeated.
    return frame
