"""Finding the header among a file's first rows, and naming its columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from nbagents._core.errors import AgentsError

Row = list[str]
Line = tuple[int, Row]  # a row that is not empty, with the number of its first line
# Says if a row has every column that the call names. It is None when the call names none.
Fits = Callable[[Row], bool] | None

SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_LONGEST_NAME = 1_000
_FIGURE = re.compile(r"[\s\d.,:/%$€£+-]*\d[\s.,%$€£]*")


@dataclass(frozen=True)
class Header:
    """A table's header row.

    ``at`` counts the rows above it. It is ``named`` if it has the call's columns.
    """

    at: int
    named: bool
    notices: tuple[str, ...] = ()


def is_empty(row: Row) -> bool:
    """As in Codex, a row of several cells that hold spaces is still a row."""
    return not any(row) or (len(row) == 1 and row[0].isspace())


def extent(row: Row) -> int:
    """Count the cells up to the last one that is not blank."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def find_header(lines: Sequence[Line], fits: Fits) -> Header:
    rows = [row for _, row in lines]
    top = [at for at, row in enumerate(rows[:_TITLE_ROWS]) if max(map(len, row)) < _LONGEST_NAME]
    # A title may be the name of a column too, but the header is wider.
    if named := [at for at in top if fits and fits(rows[at])]:
        at = next((at for at in named if extent(rows[at]) > 1), named[0])
        sure = all(_filled(row) < _filled(rows[at]) for row in rows[:at])
    else:
        at = next((at for at in top[1:] if _under_title(lines, at)), 0)
        sure = not at
        if sure and _looks_like_a_title(lines):
            doubt = (
                f"Line {lines[0][0]} is taken for the header, though it looks like a title. If it "
                "is one, name a column in the instruction, as in {text}, to find the header by."
            )
            return Header(0, False, (doubt,))
    notice = (
        f"Line {lines[at][0]} is taken for the header, and what stands above it for a title, "
        "which is left out. If that is wrong, give each column a name in the first line."
    )
    return Header(at, bool(named), () if sure else (notice,))


def _under_title(lines: Sequence[Line], at: int) -> bool:
    """Say if a row of names has only a title, or a narrower block of notes, above it."""
    rows = [row for _, row in lines]
    names, above, below = rows[at], rows[:at], rows[at + 1 :]
    width = extent(names)
    if _filled(names) < 2 or any(map(_FIGURE.fullmatch, names)):
        return False
    agree = sum(len(row) == len(names) and extent(row) > 1 for row in below)
    set_apart = lines[at][0] > lines[at - 1][0] + 1
    title = all(extent(row) <= 1 or (set_apart and extent(row) < width) for row in above)
    return title and 2 * agree > len(below)


def _looks_like_a_title(lines: Sequence[Line]) -> bool:
    """Say if the first row is a comment, stands apart, or has gaps that the next row names."""
    if len(lines) < 3:
        return False
    (first, top), (second, under), (third, _) = lines[:3]
    apart = extent(top) == 1 and second - first > 1 and third - second == 1
    gaps = "" in top[1 : extent(top)] and all(under) and not any(map(_FIGURE.fullmatch, under))
    return apart or gaps or (top[0].startswith("# ") and under[0].startswith("# "))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def frame_of(header: Row, rows: list[Row], source: str) -> pd.DataFrame:
    """Return rows as wide as their header as a frame, less the columns with no name and no cell."""
    names = {
        at: name if name.strip() else f"Unnamed: {at}"
        for at, name in enumerate(header)
        if name.strip() or any(row[at].strip() for row in rows)
    }
    for name, count in Counter(name.strip() for name in names.values()).items():
        if count > 1:
            raise AgentsError(f"{source} has {count} columns named {name!r}. Rename all but one.")
    return pd.DataFrame(
        {name: pd.Series([row[at] for row in rows], dtype=str) for at, name in names.items()}
    )
