"""The job that wrote a frame's column, whether it is stored or was pruned or deleted."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import pandas as pd

from nbagents._core.confidence import SUFFIX
from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._core.values import Json
from nbagents._jobs import registry, removed, removed_rows
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, matching, ownership, unsent, written
from nbagents._tables.layout import ATTRS_KEY, Layout
from nbagents._tables.rows import Table


@dataclass(frozen=True)
class Writer:
    """What a job asked and wrote. It has the ``job`` or, once that is removed, its ``note``."""

    info: JobInfo
    environment: Environment
    job: LiveJob | None
    note: Json

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout.of(self.info)

    @functools.cached_property
    def placed(self) -> dict[str, str]:
        """The column of each field."""
        return (self.layout.fields or self.job.frame()[1]) if self.job else self.note["placed"]

    @functools.cached_property
    def id_column(self) -> str | None:
        """The column that holds the job's source ids."""
        if self.job is None:
            return self.note["id_column"]  # type: ignore[no-any-return]
        items = self.job.state.items
        return matching.id_column(self.info.headers, zip(items.rows, items.source_ids, strict=True))

    @property
    def size(self) -> int:
        return len(self.job.state.items) if self.job else self.note["size"]

    @functools.cached_property
    def _entries_of_job(self) -> written.Entries:
        assert self.job is not None
        own, placed = self.job.frame()
        return written.entries(self.job.state, own.set_axis(cells.headers(own), axis=1), placed)

    def field_of(self, column: str) -> str:
        return next((field for field, name in self.placed.items() if name == column), column)

    def cells_of(self, frame: pd.DataFrame, column: str) -> list[written.Cell]:
        """The frame's columns must be named by text."""
        if not set(seen := self.layout.template.seen) <= set(frame.columns):
            return list(map(written.Cell, cells.values(frame[column])))
        if self.job is None:
            entries = removed_rows.entries(self.environment.store, self.info, self.note, frame)
        else:
            entries = self._entries_of_job
        return written.cells_of(frame, column, seen, entries)

    def ids_of(self, frame: pd.DataFrame) -> list[str]:
        """Return the ids that a removed job gave a frame's rows, or none if it lacks some."""
        ids = [cell.id for cell in self.cells_of(frame, frame.columns[0]) if cell.id]
        return ids if len(set(ids)) == len(frame) else []


def find(job_id: str, otherwise: Environment) -> Writer | None:
    """Look for a job where this process met it, or else in ``otherwise``."""
    environment = registry.environment_of(job_id, otherwise)
    try:
        job = registry.open_job(environment, job_id)
    except AgentsError:
        note = removed.note(environment.store, job_id)
        return Writer(removed.info_in(note), environment, None, note) if note else None
    return Writer(job.state.info, job.environment, job, {})


def of(frame: pd.DataFrame, column: str, otherwise: Environment) -> Writer | None:
    job_id = frame.attrs.get(ATTRS_KEY, {}).get("columns", {}).get(column)
    return find(job_id, otherwise) if job_id else None


def is_unedited(frame: pd.DataFrame, environment: Environment, job_id: str, column: str) -> bool:
    """Say if each of a column's values is the one that its job wrote, or a correction."""
    writer = find(job_id, environment)
    if writer is None or not set(writer.layout.template.seen) <= set(frame.columns):
        return False
    pairs = enumerate(zip(cells.values(frame[column]), writer.cells_of(frame, column), strict=True))
    changed = {
        row
        for row, (value, cell) in pairs
        if value is not None and not (cell.unedited or cell.as_said)
    }
    if changed and (rated := column.removesuffix(SUFFIX)) != column and rated in frame:
        answers = writer.cells_of(frame, rated)  # A later correction takes a confidence away.
        changed = {row for row in changed if answers[row].unedited or not answers[row].as_said}
    return changed <= ownership.corrected_rows(frame, column)


def failed_before(frame: pd.DataFrame, table: Table, environment: Environment) -> dict[int, str]:
    """Return the cause for each row that an earlier job left without a column that is read."""
    read = [name for name in table.layout.template.seen if name in table.results]
    found = {row: cause for row, (_, cause) in unsent.failed_before(frame, read).items()}
    # A later call of a chain has replaced result_status.
    for name in read:
        blank = set(frame[name].isna().to_numpy().nonzero()[0].tolist()) - found.keys()
        if blank and (writer := of(frame, name, environment)):
            for row, cell in enumerate(writer.cells_of(frame, name)):
                if row in blank and cell.status in ("failed", "pending", "running"):
                    found[row] = unsent.cause_of(cell.error or cell.status)
    return found
