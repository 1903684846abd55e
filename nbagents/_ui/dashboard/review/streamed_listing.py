"""Which rows of a streamed job the table lists. A filter passes over them once, in batches."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nbagents._core.confidence import rating
from nbagents._core.state import cause_of
from nbagents._core.values import Json, as_text, plain
from nbagents._jobs.streaming.row_list import RowList
from nbagents._sources.source import MOST_BYTES
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.review.listing import (
    ITEM,
    Column,
    Listing,
    Other,
    in_counting_order,
    input_key,
    searchable,
)
from nbagents._ui.dashboard.streamed_tally import StreamedTally
from nbagents._ui.dashboard.tally import Tally

_AT_ONCE, _KEPT = 10_000, 256


class StreamedListing(Listing):
    """Without a filter or an order it is every row, the pending too, and costs nothing."""

    tally: StreamedTally

    def __init__(self, controls: Controls, tally: Tally) -> None:
        super().__init__(controls, tally)
        self._scan: object = None
        self._corrections: dict[int, Json] = {}

    def catch_up(self, tally: Tally) -> None:
        assert isinstance(tally, StreamedTally)
        self.tally = tally
        tally.catch_up()
        if not tally.size:
            self.rows, self._scan = [], None
        elif tally.scan is not self._scan:
            self._list()
        elif isinstance(rows := self.rows, RowList):
            before, old, new = len(rows), self._corrections, tally.corrections
            self._corrections = new
            changed = [r for r in {*old, *new} if old.get(r) != new.get(r)]
            while fresh := changed + tally.scan.rows.ended_after(self._read, self._step):
                self._read, changed = self._read + len(fresh) - len(changed), []
                add = rows.extend if self.order else rows.merge
                add([found[0] for found in self._matching(sorted({*fresh}))])
            self.unsorted += (len(rows) - before) * bool(self.order)

    def select(self) -> None:
        self._scan = None
        self.catch_up(self.tally)

    def page(self, start: int, size: int) -> list[int]:
        rows = super().page(start, size)
        self._learn_fields(rows)
        return rows

    @property
    def _step(self) -> int:
        """The rows to read at once. A search holds their cells."""
        return max(1, min(_AT_ONCE, int(MOST_BYTES / (self.tally.scan.row_bytes or 1))))

    def _list(self) -> None:
        tally, self.unsorted = self.tally, 0
        self._read, self._corrections = tally.scan.rows.times_ended, tally.corrections
        everything = range(tally.size)
        if self.subset or self.group or self.query.strip() or self.order:
            asked = sorted(self.subset.rows) if self.subset else everything
            batches = (asked[at : at + self._step] for at in range(0, len(asked), self._step))
            found = map(self._matching, batches)
            rows = RowList(on_disk=tally.job.environment.on_disk)
            if order := self.order:
                keyed = (pair for batch in found for pair in self._keyed(batch, order[0]))
                rows.extend_sorted(keyed, descending=order[1])
            else:
                rows.extend(row[0] for batch in found for row in batch)
            self.rows = rows
        else:
            self.rows = everything
        self._scan = tally.scan

    def _matching(self, positions: Sequence[int]) -> list[Any]:
        """Return the position, result, error and extra of those that pass the filters."""
        tally, corrected, group = self.tally, self.tally.corrections, self.group
        if self.subset:
            positions = [row for row in positions if row in self.subset.rows]
        found = tally.scan.rows.shown("position, result, error, extra", positions)
        found = [row for row in found if row[1] or row[2] or row[0] in corrected]
        if group and group[0] is None:
            found = [row for row in found if row[2] and cause_of(row[2]) == group[1]]
        elif group:
            is_member = self._reader(lambda values: group in tally.classes(values))
            found = [r for r in found if (r[1] or r[0] in corrected) and is_member(r[0], r[1])]
        query = self.query.strip().casefold()
        return self._holding(found, query) if query and found else found

    def _holding(self, found: list[Any], query: str) -> list[Any]:
        scan, template = self.tally.scan, self.tally.job.template
        table = scan.take(positions := [row[0] for row in found])
        names = {*template.seen}.intersection(table.column_names).difference(template.files)
        columns = [scan.rows.column("id", positions), [row[2] or "" for row in found]]
        columns += [map(_text, table[name].to_pylist()) for name in names]  # type: ignore[misc]
        answer = self._reader(lambda values: "\n".join(map(searchable, values.values())))
        return [
            row
            for row, *texts in zip(found, *columns, strict=True)
            if query in "\n".join([*texts, answer(row[0], row[1])]).casefold()
        ]

    def _reader(self, read: Callable[[Json], Any]) -> Callable[[int, str | None], Any]:
        """Return ``read`` of a row's corrected values. Most answers come many times."""
        corrected = self.tally.corrections
        of_text = functools.lru_cache(_KEPT)(lambda text: read(json.loads(text or "{}")))
        return lambda row, text: (
            read(json.loads(text or "{}") | corrected[row]) if row in corrected else of_text(text)
        )

    def _others(self, rows: list[int], column: Other) -> list[Any]:
        if column == ITEM:
            return [in_counting_order(item) for item in self.tally.scan.rows.column("id", rows)]
        if column.title:
            return [self._beside(row, column.title) for row in rows]
        table, template = self.tally.scan.take(rows), self.tally.job.template
        names = [name for name in template.seen if name in table.column_names]
        return [input_key(plain(cells)) for cells in table.select(names).to_pylist()]

    def _keyed(self, found: list[Any], name: Column) -> Iterator[tuple[int, Any]]:
        if isinstance(name, Other):
            if rows := [row[0] for row in found]:
                yield from zip(rows, map(_key, self._others(rows, name)), strict=True)
            return
        corrected, rated = self.tally.corrections, self.rated.get(name)
        key = self._reader(lambda values: _key(values.get(name)))
        values = self._reader(lambda values: values)
        for row, text, _, extra in found:
            if rated:
                (field, suffix), extras = rated, json.loads(extra or "{}")
                value = values(row, text).get(field)
                yield row, rating(suffix, field, extras, value, corrected.get(row, {}))
            else:
                yield row, key(row, text)


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else searchable(plain(cell))


def _key(value: Any) -> float | bytes | None:
    """SQLite puts numbers before bytes, and has no larger whole numbers than these."""
    if isinstance(value, int | float):
        return value if abs(value) < 2**63 else float(value)
    return None if value is None else as_text(value).casefold().encode(errors="replace")
