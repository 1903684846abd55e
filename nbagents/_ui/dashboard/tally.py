"""Which rows have each class and each cause of failure, with corrections on top."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nbagents._core.confidence import rating
from nbagents._core.field_classes import Group, classes_of, names_in
from nbagents._core.fields import Field
from nbagents._core.records import Answer
from nbagents._core.state import STATUS_NAMES, cause_of
from nbagents._core.values import Json, as_text
from nbagents._jobs.live_job import LiveJob
from nbagents._tables.corrections import TOPIC
from nbagents._ui.sourced_html import SourcedFields

CAUSES = 4  # that a summary lists


def input_line(cells: Json) -> str:
    return " · ".join(as_text(value)[:400] for value in cells.values() if value is not None)


class Row(NamedTuple):
    """What has become of one row. ``result`` is the model's own, as JSON."""

    item: str
    status: str
    result: str | None
    error: str | None
    at: float | None


class Tally:
    """The running tally of one run. Make a new one for each run: a run may requeue rows.

    The views read a job's rows only through it, so that a ``StreamedTally`` can stand in.
    """

    def __init__(self, job: LiveJob) -> None:
        self.job, self.state = job, job.state
        self.charted = [field for field in self.state.info.fields if classes_of(field)]
        self.sourced = SourcedFields(self.state.info)
        self.fields = self.sourced.answers  # those that a table shows
        self.searched = job.template.seen  # the columns of the input that a search reads
        self.groups = defaultdict[Group, set[int]](set)
        self.rows: dict[int, tuple[Group, ...]] = {}  # the groups of each row that has a result
        self.changes: list[int] = []  # rows as they ended or were corrected
        self.corrections: dict[int, Json] = {}
        self.may_lag = False  # Its view is redrawn until it has caught up.
        self._answers: dict[str | None, Json] = {None: {}}
        self._answer_groups: dict[str | None, tuple[Group, ...]] = {None: ()}
        self._skipped = set(self.state.info.skipped)
        self._read = self._notes_size = 0

    @property
    def size(self) -> int:
        """The rows that can be shown."""
        return len(self.state.items)

    @property
    def has_results(self) -> bool:
        return bool(self.rows)

    @property
    def lag(self) -> str:
        """What it has yet to count, as a sentence."""
        return ""

    def catch_up(self) -> None:
        fresh = list(self.state.finished[self._read :])
        self._read += len(fresh)
        fresh += self._newly_corrected()
        for row in fresh:
            for group in self.rows.pop(row, ()):
                self.groups[group].discard(row)
            if self.state.results[row] or row in self.state.errors or row in self.corrections:
                self.rows[row] = self._groups_of(row)
                for group in self.rows[row]:
                    self.groups[group].add(row)
        self.changes += fresh

    def _newly_corrected(self) -> list[int]:
        if self.job.environment.store.notes_size(TOPIC) == self._notes_size:
            return []
        old = self.corrections
        self._notes_size, self.corrections = self._read_corrections()
        new = self.corrections
        return [row for row in old.keys() | new.keys() if old.get(row) != new.get(row)]

    def _read_corrections(self) -> tuple[int, dict[int, Json]]:
        return self.job.environment.store.notes_size(TOPIC), self.job.corrections()

    def row(self, row: int) -> Row:
        state = self.state
        status = "reused" if state.reused[row] else STATUS_NAMES[state.statuses[row]]
        status = "skipped" if row in self._skipped else status
        outcome = state.results[row], state.errors.get(row), state.finished_at[row]
        return Row(state.items.ids[row], status, *outcome)

    def cells(self, rows: Sequence[int]) -> dict[int, Json]:
        """Return the part that the model sees, of these rows at least."""
        return {r: self.job.template.cells(json.loads(self.state.items.rows[r])) for r in rows}

    def latest(self) -> Sequence[int]:
        """Return the last rows to end, the newest first."""
        return self.state.finished[-20:][::-1]

    def example(self, cause: str) -> str:
        """Return the id and error of a row that has failed for a cause."""
        row = self.row(min(self.groups[None, cause]))
        return f"{row.item}: {row.error or ''}"

    def alike(self, row: int) -> int:
        """Return how many other rows have the same input."""
        return self.state.items.keys.count(self.state.items.keys[row]) - 1

    def with_input(self, row: int) -> tuple[LiveJob, int]:
        """Return a job that holds a row's cells and files, and the row's number there."""
        return self.job, row

    def with_agent(self, row: int) -> tuple[LiveJob, int]:
        """Return the job that has a row's transcript, and the row's number there."""
        return self.job, row

    def answer(self, row: int) -> Json:
        """Return the model's own values."""
        if (text := self.state.results[row]) not in self._answers:
            self._answers[text] = json.loads(text or "{}")
        return self._answers[text]

    def earlier(self, row: int) -> Answer | None:
        """Return the answer that a row had before it was asked again, if it has no new one."""
        return None if self.state.results[row] else self.state.outdated.get(row)

    def values(self, row: int) -> Json:
        answer = self.answer(row)
        return answer | self.corrections[row] if row in self.corrections else answer

    def rating(self, row: int, field: str, suffix: str) -> float | None:
        """Return a value's confidence or its expected score."""
        value, corrected = self.values(row).get(field), self.corrections.get(row, {})
        return rating(suffix, field, self._extra(row), value, corrected)

    def _extra(self, row: int) -> Json:
        return self.state.extras.get(row, {})

    def counts(self, field: Field | None) -> dict[str, int]:
        """Return the rows of each class, or of each cause. A name never changes its place."""
        name = field.name if field else None
        counts = dict.fromkeys(classes_of(field) if field else (), 0)
        return counts | {key: size for (of, key), size in self._sizes().items() if of == name}

    def _sizes(self) -> dict[Group, int]:
        return {group: len(rows) for group, rows in self.groups.items()}

    def _groups_of(self, row: int) -> tuple[Group, ...]:
        corrected, error = row in self.corrections, self.state.errors.get(row)
        groups = self.classes(self.values(row)) if corrected else self._answer_classes(row)
        return (*groups, (None, cause_of(error))) if error else groups

    def _answer_classes(self, row: int) -> tuple[Group, ...]:
        if not self.charted:
            return ()
        if (text := self.state.results[row]) not in self._answer_groups:
            self._answer_groups[text] = self.classes(json.loads(text or "{}"))
        return self._answer_groups[text]

    def classes(self, values: Json) -> tuple[Group, ...]:
        return tuple(
            (field.name, name)
            for field in self.charted
            for name in names_in(field, values.get(field.name))
        )
