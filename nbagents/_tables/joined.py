"""A job's columns in a frame that ``merge``, ``join`` or ``concat`` has made, and left no attrs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nbagents._tables import cells, matching, ownership
from nbagents._tables.layout import ATTRS_KEY, Layout
from nbagents._tables.written import Cell

JOINED = "joined"  # in attrs, in place of a job's id: the column's jobs must be looked for


def is_forgotten(frame: pd.DataFrame, column: str) -> bool:
    """Say if a frame's attrs leave open whether a job wrote a column."""
    if (owners := frame.attrs.get(ATTRS_KEY, {}).get("columns")) is None:
        return True
    if column in owners:
        return bool(owners[column] == JOINED)
    # A merge of two parts of one result keeps the attrs, and renames the columns.
    return any(column.startswith(name) and name not in frame for name in owners)


def has_statuses(frame: pd.DataFrame) -> bool:
    """Say if a frame has the statuses of a result, in a type that no text file gives back."""
    names = [name for name in ownership.bookkeeping(list(frame.columns)) if "result_status" in name]
    return any(str(frame[name].dtype) == "string" for name in names)


def spellings(
    layout: Layout, headers: Sequence[str], own: Sequence[str], names: Sequence[str]
) -> list[dict[str, str]]:
    """Return each way in which a frame may have what a job read and wrote: its name for each.

    ``merge`` adds one suffix to those columns of a side that the other side has too.
    """
    known = list(dict.fromkeys([*headers, *own]))
    stems, unknown = [*layout.template.seen, *own], [n for n in names if n not in known]
    suffixes = [n.removeprefix(stem) for n in unknown for stem in stems if n.startswith(stem)]
    found = []
    for suffix in dict.fromkeys(["", *suffixes]):
        spelt = {n: n for n in known if n in names}
        spelt |= {n: n + suffix for n in known if n + suffix in unknown}
        if spelt.keys() >= set(layout.template.seen) and not spelt.keys().isdisjoint(own):
            found.append(spelt)
    return found


class Answers:
    """A frame's columns, to compare with those of jobs. They must be named by text."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self._described = frame, ownership.described(frame)
        self.of = functools.cache(self._read)

    def _read(self, name: str) -> tuple[list[Any], bool]:
        """Return a column's values, and whether they are the model's own from ``result_json``."""
        shown, found = cells.values(self.frame[name]), self._described.get(name)
        if found and ownership.mostly(shown, list(map(matching.alike, shown, found.shown))):
            return [result.get(found.field) for result in found.results], True
        return shown, False

    def given(self, name: str) -> set[int]:
        return {row for row, value in enumerate(self.of(name)[0]) if value is not None}

    def as_in(self, name: str, theirs: Sequence[Cell]) -> set[int]:
        """Return the rows for which a job has the same value, or has none either."""
        values, own = self.of(name)

        def same(value: Any, cell: Cell) -> bool:
            if own:
                return cell.known and matching.alike(value, cell.said)
            return cell.unedited or cell.as_said

        pairs = enumerate(zip(values, theirs, strict=True))
        return {row for row, (value, cell) in pairs if cell.status and same(value, cell)}


def covering(parts: Sequence[set[int]]) -> list[int]:
    """Return the places of few parts that make up all rows, the largest or the earliest first."""
    left, chosen = set[int]().union(*parts), []
    while left:
        chosen.append(max(range(len(parts)), key=lambda at: len(parts[at] & left)))
        left -= parts[chosen[-1]]
    return chosen
