"""Which rows have each class and each cause of failure, with corrections on top."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from nbagents._core.fields import Field
from nbagents._core.state import STATUS_NAMES, cause_of
from nbagents._core.values import Json, as_text
from nbagents._jobs.live_job import LiveJob
from nbagents._tables.corrections import TOPIC
from nbagents._tables.merge import confidence_of

MISSING, NO_CLASS = "(missing)", "(none)"
Group = tuple[str | None, str]  # a field and one of its classes, or None and a cause of failure


class Tally:
    """The running tally of one run. Make a new one for each run: a run may requeue rows."""

    def __init__(self, job: LiveJob) -> None:
        self._job, self.state = job, job.state
        self.charted = [field for field in self.state.info.fields if classes_of(field)]
        self.groups = defaultdict[Group, set[int]](set)
        self.rows: dict[int, tuple[Group, ...]] = {}  # the groups of each row that has a result
        self.changes: list[int] = []  # rows as they ended or were corrected
        self.corrections: dict[int, Json] = {}
        self._answers: dict[str | None, Json] = {None: {}}
        self._answer_groups: dict[str | None, tuple[Group, ...]] = {None: ()}
        self._skipped = set(self.state.info.skipped)
        self._read = self._notes_size = 0

    def catch_up(self) -> None:
        fresh = list(self.state.finished[self._read :])
        self._read += len(fresh)
        if (size := self._job.environment.store.notes_size(TOPIC)) != self._notes_size:
            old, new = self.corrections, self._job.corrections()
            fresh += [row for row in old.keys() | new.keys() if old.get(row) != new.get(row)]
            self.corrections, self._notes_size = new, size
        for row in fresh:
            for group in self.rows.pop(row, ()):
                self.groups[group].discard(row)
            if self.state.results[row] or row in self.state.errors or row in self.corrections:
                self.rows[row] = self._groups_of(row)
                for group in self.rows[row]:
                    self.groups[group].add(row)
        self.changes += fresh

    def answer(self, row: int) -> Json:
        """Return the model's own values."""
        if (text := self.state.results[row]) not in self._answers:
            self._answers[text] = json.loads(text or "{}")
        return self._answers[text]

    def values(self, row: int) -> Json:
        answer = self.answer(row)
        return answer | self.corrections[row] if row in self.corrections else answer

    def confidence(self, row: int, field: str) -> float | None:
        return confidence_of(self.state, row, field, self.corrections.get(row, {}))

    def status(self, row: int) -> str:
        if row in self._skipped:
            return "skipped"
        return "reused" if self.state.reused[row] else STATUS_NAMES[self.state.statuses[row]]

    def counts(self, field: Field | None) -> dict[str, int]:
        """Return the rows of each class, or of each cause. A name never changes its place."""
        name = field.name if field else None
        counts = dict.fromkeys(classes_of(field) if field else (), 0)
        return counts | {key: len(rows) for (of, key), rows in self.groups.items() if of == name}

    def _groups_of(self, row: int) -> tuple[Group, ...]:
        if row in self.corrections:
            groups = self._classes(self.values(row))
        elif not self.charted:
            groups = ()
        elif (text := self.state.results[row]) in self._answer_groups:
            groups = self._answer_groups[text]
        else:
            groups = self._answer_groups[text] = self._classes(json.loads(text or "{}"))
        error = self.state.errors.get(row)
        return (*groups, (None, cause_of(error))) if error else groups

    def _classes(self, values: Json) -> tuple[Group, ...]:
        return tuple(
            (field.name, name)
            for field in self.charted
            for name in names_in(field, values.get(field.name))
        )


def classes_of(field: Field) -> list[str]:
    truth = (True, False) * (field.kind == "boolean")
    return [as_text(choice) for choice in field.choices or field.members or truth]


def names_in(field: Field, value: Any) -> list[str]:
    """Return the classes that a value stands for."""
    if field.members and isinstance(value, list):
        return list(map(as_text, value)) or [NO_CLASS]
    return [MISSING if value is None else as_text(value)]
