"""Which rows the table lists, and in what order. All of it stays here, in the kernel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from nbagents._core.field_classes import Group
from nbagents._core.values import Json, as_text, loads_in_batches
from nbagents._tables.layout import Layout
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.tally import Tally, input_line
from nbagents._ui.reviews import Subset


class Other(NamedTuple):
    """A column that is no field of the answer: the item, the input, or one of a subset's."""

    kind: str
    title: str = ""


ITEM, INPUT, PLACE = Other("item"), Other("input"), Other("place")
Column = str | Other


class Rows(Protocol):
    """What the table needs of a list of rows."""

    def __len__(self) -> int: ...

    def __getitem__(self, places: slice, /) -> Sequence[int]: ...

    def index(self, row: int, /) -> int: ...


class Listing:
    """The rows that pass the filters. Until ``select``, none leaves it."""

    def __init__(self, controls: Controls, tally: Tally) -> None:
        self._controls, self.tally = controls, tally
        self.subset: Subset | None = None
        self.group: Group | None = None
        self.query = ""
        self.order: tuple[Column, bool] | None = None  # a column, and whether it descends
        self._rows: list[int] = []
        self.rows: Rows = self._rows
        self.unsorted = 0  # rows that came after the sort, and stand at the end
        self.fields = [*tally.fields]
        layout = Layout.of(controls.state.info)
        # The field and the suffix of each column of confidences or expected scores.
        self.rated = {
            column.removeprefix(layout.prefix): (name, end)
            for name in layout.confidences
            for end, column in layout.beside(name).items()
        }
        self._listed, self._read = set[int](), 0
        self._texts: dict[int, str] = {}
        self._keys: dict[int, tuple[Any, ...] | None] = {}
        self._keys_of: Column = ""

    def catch_up(self, tally: Tally) -> None:
        """Add the rows that have arrived: in their places, or at the end of a sorted list."""
        if tally is not self.tally:
            self.tally, self._read = tally, 0
        tally.catch_up()
        changed = tally.changes[self._read :]
        self._read += len(changed)
        for row in changed if self._texts or self._keys else ():
            self._texts.pop(row, None)
            self._keys.pop(row, None)
        self._learn_fields(changed)
        fresh = self._passing({row for row in changed if row in tally.rows} - self._listed)
        self.unsorted += len(fresh) * bool(self.order)
        self._rows += fresh
        if fresh and not self.order:
            self._rows.sort()
        self._listed.update(fresh)

    def select(self) -> None:
        """List the rows anew."""
        self.catch_up(self.tally)
        rows = self._passing(
            self.tally.groups.get(self.group, ()) if self.group else self.tally.rows
        )
        self.rows = self._rows = self._sorted(rows, *self.order) if self.order else rows
        self._listed, self.unsorted = set(rows), 0

    def page(self, start: int, size: int) -> list[int]:
        return [*self.rows[start : start + size]]

    def _learn_fields(self, rows: Iterable[int]) -> None:
        if not self.tally.state.info.fields:
            names = (name for row in rows for name in self.tally.values(row))
            self.fields = list(dict.fromkeys([*self.fields, *names]))

    def _passing(self, candidates: Iterable[int]) -> list[int]:
        rows = sorted(candidates)
        if self.group:
            members = self.tally.groups.get(self.group, ())
            rows = [row for row in rows if row in members]
        if self.subset:
            rows = [row for row in rows if row in self.subset.rows]
        if query := self.query.strip().casefold():
            texts = self._texts
            self._index([row for row in rows if row not in texts])
            rows = [row for row in rows if query in texts[row]]
        return rows

    def _index(self, rows: list[int]) -> None:
        state, seen = self.tally.state, self.tally.searched
        batches = loads_in_batches([state.items.rows[row] for row in rows])
        for row, cells in zip(rows, (cells for batch in batches for cells in batch), strict=True):
            parts = [state.items.ids[row], state.errors.get(row), *(cells[name] for name in seen)]
            parts += self.tally.values(row).values()
            self._texts[row] = "\n".join(map(searchable, parts)).casefold()

    def _sorted(self, rows: list[int], field: Column, descending: bool) -> list[int]:
        if field != self._keys_of:
            self._keys, self._keys_of = {}, field
        keys = self._keys
        keys.update({row: _key(self._value(row, field)) for row in rows if row not in keys})
        given = [row for row in rows if keys[row]]
        given.sort(key=keys.__getitem__, reverse=descending)  # type: ignore[arg-type]
        return given + [row for row in rows if not keys[row]]

    def _value(self, row: int, name: Column) -> Any:
        if name == PLACE:
            return row
        if name == ITEM:
            return in_counting_order(self.tally.state.items.ids[row])
        if name == INPUT:
            return input_key(self.tally.cells([row])[row])
        if isinstance(name, Other):
            return self._beside(row, name.title)
        if name in self.rated:
            return self.tally.rating(row, *self.rated[name])
        return self.tally.values(row).get(name)

    def _beside(self, row: int, title: str) -> Any:
        return self.subset.rows[row][title][1] if self.subset else None


def in_counting_order(item: str) -> str:
    """Return text by which row-2 sorts before row-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), item)


def input_key(cells: Json) -> str:
    return in_counting_order(input_line(cells)[:100])


def searchable(value: Any) -> str:
    return str(value) if isinstance(value, int | float) else as_text(value)


def _key(value: Any) -> tuple[Any, ...] | None:
    """Numbers come before text. A missing value has no key."""
    if isinstance(value, int | float):
        return 0, value
    return None if value is None else (1, as_text(value).casefold())
