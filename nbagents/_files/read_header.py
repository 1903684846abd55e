"""Finding the header among a file's first rows, and naming its columns."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._files.read_clues import Row, is_data, label_rows, later_header, survey_rows

# Says if a row has every column that the call names. It is None when the call names none.
Fits = Callable[[Row], bool] | None

_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_LONGEST_NAME = 1_000
_FIGURE = re.compile(r"[\s\d.,:/%$€£+-]*\d[\s.,%$€£]*")


class Line(NamedTuple):
    """A row that is not empty."""

    number: int  # of its first line, as an editor shows it
    position: int  # as ``header=`` counts
    row: Row


@dataclass(frozen=True)
class Stated:
    """What ``header=`` says: the positions of the header's rows, or names for a file with none."""

    positions: tuple[int, ...] = ()
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Header:
    """A table's names, and the position where its data start.

    It is ``named`` if it has the call's columns. ``at`` counts the rows above it.
    """

    names: Row
    start: int
    named: bool
    at: int = 0
    notices: tuple[str, ...] = ()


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
    # A title may be the name of a column too, but the header is wider.
    if named := [at for at in top if fits and fits(rows[at])]:
        at = next((at for at in named if extent(rows[at]) > 1), named[0])
        sure = all(_filled(row) < _filled(rows[at]) for row in rows[:at])
    else:
        at = next((at for at in top[1:] if _under_title(lines, at)), 0)
        sure = not at
    first, further = lines[at], survey_rows(rows[at], rows[at + 1 :])
    notices = []
    if not sure:
        notices.append(
            f"Line {first.number} is taken for the header, and what stands above it for a title, "
            f"which is left out. Confirm that with header={first.position}, name another row, or "
            "pass header=None if the file has no header."
        )
    if further:
        positions = [line.position for line in lines[at : at + further + 1]]
        if "ImportId" not in "".join(rows[at + further]):
            notices.append(
                f"Line {lines[at + 1].number} is taken for the second row of a survey's header, "
                f"and is left out. Confirm that with header={positions}, or pass "
                f"header={first.position} to run it."
            )
    elif doubt := _doubt(lines[at:], bool(named)):
        notices.append(doubt)
    return Header(first.row, lines[at + further].position + 1, bool(named), at, tuple(notices))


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


def _doubt(lines: Sequence[Line], named: bool) -> str | None:
    """Say why the first row may not be the whole header, if there is a sign of that."""
    first, below = lines[0], [line.row for line in lines[1:]]
    taken = f"Line {first.number} is taken for the header, though it looks like"
    confirm = f"header={first.position}"
    if not named and _looks_like_a_title(lines):
        return (
            f"{taken} a title. If it is one, give the header's row, counted from 0, as in "
            f"header={lines[1].position}. If not, pass {confirm}."
        )
    if count := label_rows(first.row, below):
        positions = [line.position for line in lines[: count + 1]]
        return (
            f"Line {lines[count].number} runs as a row, though it looks like part of the header: "
            f"{_quoted(lines[count].row)}. To leave it out, pass header={positions}, or "
            f"header={positions[-1]} if it has the names. If it is a row, pass {confirm}."
        )
    if not named and is_data(first.row, below):
        return (
            f"{taken} a row: {_quoted(first.row)}. If the file has no header, pass header=None or "
            f"a list of names, so that this row runs too. If it is the header, pass {confirm}."
        )
    if not named and (at := later_header(first.row, below)) is not None:
        return (
            f"{taken} a note above line {lines[at + 1].number}: {_quoted(below[at])}. If that is "
            f"the header, pass header={lines[at + 1].position}. If not, pass {confirm}."
        )
    return None


def _quoted(row: Row) -> str:
    return repr(", ".join(filter(None, row))[:80])


def _under_title(lines: Sequence[Line], at: int) -> bool:
    """Say if a row of names has only a title, or a narrower block of notes, above it."""
    rows = [line.row for line in lines]
    names, above, below = rows[at], rows[:at], rows[at + 1 :]
    width = extent(names)
    if _filled(names) < 2 or any(map(_FIGURE.fullmatch, names)):
        return False
    agree = sum(len(row) == len(names) and extent(row) > 1 for row in below)
    notes = lines[at].number > lines[at - 1].number + 1 or extent(above[0]) <= 1
    title = all(extent(row) <= 1 or (notes and extent(row) < width) for row in above)
    return title and 2 * agree > len(below)


def _looks_like_a_title(lines: Sequence[Line]) -> bool:
    """Say if the first row is a comment, stands apart, or lacks names that a later row has."""
    if len(lines) < 3:
        return False
    (first, _, top), (second, _, under), (third, _, _) = lines[:3]
    apart = extent(top) == 1 and second - first > 1 and third - second == 1
    gaps = "" in top[1 : extent(top)] and all(under) and not any(map(_FIGURE.fullmatch, under))
    narrow = extent(top) > 1 and 2 * sum(extent(row) > extent(top) for *_, row in lines) >= len(
        lines
    )
    return apart or gaps or narrow or (top[0].startswith("# ") and under[0].startswith("# "))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def frame_of(header: Row, rows: list[Row]) -> pd.DataFrame:
    """Return rows as wide as their header as a frame, less the columns with no name and no cell."""
    names = {
        at: name if name.strip() else f"Unnamed: {at}"
        for at, name in enumerate(header)
        if name.strip() or any(row[at].strip() for row in rows)
    }
    frame = pd.DataFrame({at: pd.Series([row[at] for row in rows], dtype=str) for at in names})
    frame.columns = pd.Index(list(names.values()))  # A name may be repeated.
    return frame
