"""The job that wrote a frame's column, whether it is stored or was pruned or deleted.

A frame's attrs name it. pandas drops those in ``merge``, ``join`` and ``concat``, and the job is
then known by its answers, among the jobs of this process.
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._core.values import Json
from nbagents._jobs import registry, removed, removed_rows
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, corrections, joined, matching, ownership, unsent, written
from nbagents._tables.layout import ATTRS_KEY, MODEL, Layout
from nbagents._tables.rows import Table

# Each job that is compared must be loaded, and a process may have run thousands.
_MOST_STORES, _MOST_IN_VAIN = 3, 20


@dataclass(frozen=True)
class Writer:
    """What a job asked and wrote. It has the ``job`` or, once that is removed, its ``note``."""

    info: JobInfo
    environment: Environment
    job: LiveJob | None
    note: Json
    # The rest is for a frame that has lost its attrs.
    spelt: Mapping[str, str] = dataclasses.field(default_factory=dict)  # its name for each column
    others: tuple[Writer, ...] = ()  # that asked the same of its other rows
    rival: Writer | None = None  # that asked something else of some, or in another workspace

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

    @property
    def columns(self) -> list[str]:
        """Those that it may have written, but for the bookkeeping."""
        return [
            *self.placed.values(),
            *self.layout.ratings,
            self.layout.prefix + MODEL,
        ]

    @property
    def question(self) -> tuple[object, ...]:
        """What the jobs of one column must share to be audited together."""
        whole = corrections.digests_of(self.info)["whole"]
        return whole, *self.layout.template.seen, self.environment.store.folder

    def name_of(self, column: str) -> str:
        """Return the name that one of the frame's columns had before a merge."""
        return next((name for name, spelt in self.spelt.items() if spelt == column), column)

    def field_of(self, column: str) -> str:
        column = self.name_of(column)
        return next((field for field, name in self.placed.items() if name == column), column)

    def cells_of(self, frame: pd.DataFrame, column: str) -> list[written.Cell]:
        """The frame's columns must be named by text."""
        found = self._own_cells(frame, column)
        for other in self.others:
            pairs = zip(found, other.cells_of(frame, column), strict=True)
            found = [max(p, key=lambda c: (c.unedited or c.as_said, bool(c.status))) for p in pairs]
        return found

    def _own_cells(self, frame: pd.DataFrame, column: str) -> list[written.Cell]:
        if self.spelt:
            spelt = {**self.spelt, self.name_of(column): column}
            frame = frame[list(spelt.values())].set_axis(list(spelt), axis=1)
            column = self.name_of(column)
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
    return _find_in(job_id, registry.environment_of(job_id, otherwise))


def _find_in(job_id: str, environment: Environment) -> Writer | None:
    try:
        job = registry.open_job(environment, job_id)
    except AgentsError:
        note = removed.note(environment.store, job_id)
        return Writer(removed.info_in(note), environment, None, note) if note else None
    if (info := job.state.info).stream:  # It holds no rows, and so is like one that was pruned.
        note = removed_rows.note_of_stream(info, job.state.progress.total)
        return Writer(info, job.environment, None, note | {"text": {"info": {}}})
    return Writer(info, job.environment, job, {})


def of(frame: pd.DataFrame, column: str, otherwise: Environment) -> Writer | None:
    if joined.is_forgotten(frame, column):
        return recognised(frame).get(column)
    job_id = frame.attrs[ATTRS_KEY]["columns"].get(column)
    return find(job_id, otherwise) if job_id else None


def remembering(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a merged or concatenated result with attrs that name its columns' jobs again."""
    named = frame.set_axis(cells.headers(frame), axis=1)
    # Without the statuses, a column that equals some answers may well be the user's own.
    if not (joined.has_statuses(named) and (found := recognised(named))):
        return frame
    owners = {}
    for name, one in found.items():
        renamed = list(one.spelt) != list(one.spelt.values())
        whole = len(frame) == one.size and not (one.others or one.rival or renamed)
        owners[name] = one.info.id if whole else joined.JOINED
    ours, frame = frame.attrs.get(ATTRS_KEY, {}), frame.copy(deep=False)
    frame.attrs = {**frame.attrs, ATTRS_KEY: {**ours, "columns": ours.get("columns", {}) | owners}}
    return frame


def recognised(frame: pd.DataFrame, preferred: Environment | None = None) -> dict[str, Writer]:
    """Return the jobs of the columns that a frame's attrs have forgotten, by their answers.

    Of jobs with the same answers, that in ``preferred`` is taken, or else the latest.
    """
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    frame = frame.loc[:, ~frame.columns.duplicated()]
    has_statuses = joined.has_statuses(frame)
    lost = [name for name in frame.columns if joined.is_forgotten(frame, name)]
    lost = [name for name in lost if has_statuses or _is_typed(frame[name])]
    if not (jobs := registry.met(lambda layout: _among(layout, lost, has_statuses))):
        return {}
    stores: dict[Path, list[registry.Met]] = {preferred.store.folder: []} if preferred else {}
    for job in jobs:
        stores.setdefault(job.environment.store.folder, []).append(job)
    answers, claims, found = joined.Answers(frame), list[_Claim](), dict[str, Writer]()
    for met in list(stores.values())[:_MOST_STORES]:
        with warnings.catch_warnings(action="ignore"):  # What other jobs have to say is no news.
            new, unknown = _claims_in(met, answers, lost, has_statuses)
        claims += new
        for name in list(lost):
            ours = [claim for claim in new if claim.column == name]
            if (given := answers.given(name) if ours else None) and given <= _rows(ours):
                found[name] = _together(ours, given)
            if name in found or name in unknown:
                lost.remove(name)
    for name in {claim.column for claim in claims} - found.keys():
        ours, given = [claim for claim in claims if claim.column == name], answers.given(name)
        given = given or set(range(len(frame) * has_statuses))  # Every answer may be null.
        # A few cells may have been edited, if all else says that the column is a result.
        share = ownership.MOSTLY if has_statuses and _is_typed(frame[name]) else 1
        explained = len(given & _rows(ours))
        if explained and (answers.of(name)[1] or explained >= share * len(given)):
            found[name] = _together(ours, given)
    return found


class _Claim(NamedTuple):
    """The rows of a frame's column that are as one job has them."""

    column: str
    writer: Writer
    rows: set[int]


def _is_typed(column: pd.Series[Any]) -> bool:
    return str(column.dtype) in ("category", "boolean", "Int64", "Float64", "string")


def _among(layout: Json, names: Sequence[str], has_statuses: bool) -> bool:
    """Say if a job with this layout may have written one of these columns."""
    if not (stems := tuple(layout.get("fields", {}).values())):  # Its worker made up the keys.
        return has_statuses and bool(names)
    return any(name.startswith(stems) for name in names)


def _rows(claims: Sequence[_Claim]) -> set[int]:
    return set[int]().union(*(claim.rows for claim in claims))


def _claims_in(
    jobs: Sequence[registry.Met], answers: joined.Answers, lost: Sequence[str], has_statuses: bool
) -> tuple[list[_Claim], set[str]]:
    """Return the claims of one store's jobs, and the columns of those whose answers are gone."""
    by_job, unknown = list[list[_Claim]](), set[str]()
    for job_id, environment, layout in jobs:
        if len(by_job) >= _MOST_IN_VAIN and not any(by_job[-_MOST_IN_VAIN:]):
            break
        if _among(layout, lost, has_statuses) and (writer := _find_in(job_id, environment)):
            if not (writer.job or writer.note["text"]):
                unknown.update(writer.columns)
            by_job.append(new := list(_claims(writer, answers, lost)))
            if all(len(claim.rows) == len(answers.frame) for claim in new):
                lost = [name for name in lost if name not in {claim.column for claim in new}]
    # Two prompts may agree on a choice, and seldom do on the other fields.
    by_job.sort(key=lambda claims: -sum(len(claim.rows) for claim in claims))
    return [claim for claims in by_job for claim in claims], unknown


def _claims(writer: Writer, answers: joined.Answers, lost: Sequence[str]) -> Iterator[_Claim]:
    """Yield the frame's columns that are most like each of a job's."""
    frame, layout = answers.frame, writer.layout
    spellings = joined.spellings(layout, writer.info.headers, writer.columns, list(frame.columns))
    spelt = [dataclasses.replace(writer, spelt=one) for one in spellings if layout.template.seen]
    for column in writer.columns:
        tried = [
            _Claim(name, one, answers.as_in(name, one.cells_of(frame, name)))
            for one in spelt
            if (name := one.spelt.get(column)) is not None and name in lost
        ]
        most = max((len(claim.rows) for claim in tried), default=0)
        yield from (claim for claim in tried if len(claim.rows) == most > 0)


def _together(claims: Sequence[_Claim], given: set[int]) -> Writer:
    """Return the fewest jobs of one question that explain a column, and one that they leave."""
    questions: dict[object, list[_Claim]] = {}
    for claim in claims:
        questions.setdefault(claim.writer.question, []).append(claim)
    groups = list(questions.values())
    answered = [given & _rows(group) for group in groups]
    (first, *others), *rest = (
        [group[at].writer for at in joined.covering([claim.rows for claim in group])]
        for group in map(groups.__getitem__, joined.covering(answered))
    )
    return dataclasses.replace(first, others=tuple(others), rival=rest[0][0] if rest else None)


def is_unedited(frame: pd.DataFrame, environment: Environment, job_id: str, column: str) -> bool:
    """Say if each of a column's values is the one that its job wrote, or a correction."""
    if job_id == joined.JOINED:
        writer = recognised(frame).get(column)
    elif writer := find(job_id, environment):
        writer = writer if set(writer.layout.template.seen) <= set(frame.columns) else None
    if writer is None:
        return False
    rated = writer.layout.rated_by(writer.name_of(column))
    rated = rated and writer.spelt.get(rated, rated)
    if "streamed" in writer.note and rated and rated in frame:
        return is_unedited(frame, environment, job_id, rated)
    pairs = enumerate(zip(cells.values(frame[column]), writer.cells_of(frame, column), strict=True))
    changed = {
        row
        for row, (value, cell) in pairs
        if value is not None and not (cell.unedited or cell.as_said)
    }
    if changed and rated and rated in frame:
        answers = writer.cells_of(frame, rated)  # A later correction changes what stands beside.
        changed = {row for row in changed if answers[row].unedited or not answers[row].as_said}
    return changed <= ownership.corrected_rows(frame, column)


def failed_before(frame: pd.DataFrame, table: Table, environment: Environment) -> dict[int, str]:
    """Return the cause for each row that an earlier job left without a column that is read."""
    read = [name for name in table.layout.template.seen if name in table.results]
    found = {row: cause for row, (_, cause) in unsent.failed_before(frame, read).items()}
    # A later call of a chain has replaced result_status.
    described = ownership.described(frame).items() if read else ()
    has_status = {name for name, one in described if any(one.field in r for r in one.results)}
    for name in read:
        blank = set(frame[name].isna().to_numpy().nonzero()[0].tolist()) - found.keys()
        if (blank or name not in has_status) and (writer := of(frame, name, environment)):
            corrected = ownership.corrected_rows(frame, name)
            for row, cell in enumerate(writer.cells_of(frame, name)):
                blank_or_old = row in blank or (cell.as_said and row not in corrected)
                if blank_or_old and cell.status in unsent.UNANSWERED:
                    found.setdefault(row, unsent.cause_of(cell.error or cell.status))
    return found
