"""Some rows of a streamed job as the state of an ordinary one, and so as columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from nbagents._core import garbage
from nbagents._core.events import Event
from nbagents._core.records import Items, JobInfo
from nbagents._core.state import JobState
from nbagents._core.values import Json
from nbagents._jobs.streaming.row_table import SKIPPED
from nbagents._jobs.streaming.scan import Scan
from nbagents._sources.frames import attrs_of
from nbagents._sources.results import with_results
from nbagents._sources.source import marked
from nbagents._tables import merge
from nbagents._tables.corrections import Corrected
from nbagents._tables.layout import KEEP, Layout


def state_of(
    info: JobInfo, scan: Scan, positions: Sequence[int], items: Items | None = None
) -> JobState:
    """Every answer counts as reused, since another job has paid for it."""
    found = scan.rows.answers(positions, timed="time" in info.layout)
    answers = {row: answer for row, answer in enumerate(found) if answer}
    rows = [row for row in range(len(positions)) if row not in answers]
    others = list(zip(rows, scan.rows.outcomes([positions[row] for row in rows]), strict=True))
    skipped = [row for row, one in others if one.status == SKIPPED]
    items = items or Items([""] * len(positions), [], [], [])
    state = JobState(dataclasses.replace(info, skipped=skipped), items, answers)
    state.outdated = scan.rows.outdated(positions)
    state.replaced = {0.0: {row: old.result for row, old in state.outdated.items()}}
    for row in skipped:
        state.apply(Event(info.created_at, "completed", row, "", {"result": "{}", "skipped": True}))
    for row, one in others:
        if one.error:
            state.apply(Event(info.created_at, "failed", row, "", {"error": one.error}))
    return state


class Tables:
    """A job's result, one batch after another: for a filter, the rows that it keeps."""

    def __init__(self, info: JobInfo, scan: Scan, corrected: Corrected) -> None:
        self._info, self._scan, self._corrected = info, scan, corrected
        self.undecided: list[int] = []  # the first rows of a filter that have no verdict
        self.undecided_count = 0
        self.attrs: dict[Any, Any] = {}

    def __iter__(self) -> Iterator[pa.Table]:
        for positions, batch in self._scan.batches():
            self.attrs = attrs_of((table := self.of(positions, batch)).schema)
            yield table

    @garbage.collected_rarely()
    def of(self, positions: range, batch: pa.Table) -> pa.Table:
        state = state_of(self._info, self._scan, positions)
        own = _within(self._corrected.own.by_row, positions)
        if Layout.of(self._info).filters:
            verdicts, skipped = (
                merge.field_values(state, own, state.results)[KEEP],
                {*state.info.skipped},
            )
            lacking = [r for r, keep in enumerate(verdicts) if keep is None and r not in skipped]
            self.undecided += [positions[row] for row in lacking[: 10 - len(self.undecided)]]
            self.undecided_count += len(lacking)
            return marked(batch.filter(pa.array(map(bool, verdicts), pa.bool_())), self._info)
        # The input stays in Arrow, so the frame needs only its names and attrs.
        names = pd.DataFrame(0, pd.RangeIndex(len(batch)), self._info.headers, dtype="int8")
        names.attrs = self._scan.empty.table.frame.attrs
        out, _ = merge.merged(names, state, own, _within(self._corrected.earlier, positions))
        return with_results(batch, out, self._info)


def _within(by_position: Mapping[int, Json], positions: range) -> dict[int, Json]:
    return {at - positions.start: values for at, values in by_position.items() if at in positions}
