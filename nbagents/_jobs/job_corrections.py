"""The corrections of one job's rows: of its own fields, and of earlier jobs' columns in a chain."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nbagents._core.errors import AgentsError, suggest, warn
from nbagents._core.records import JobInfo
from nbagents._core.state import JobState
from nbagents._core.values import Json, dumps
from nbagents._jobs import removed
from nbagents._tables import corrections, given_values
from nbagents._tables.corrections import TOPIC, Applied, Corrected
from nbagents._tables.layout import Layout
from nbagents._tables.merge import field_values
from nbagents._tables.row_identity import RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store


def read(state: JobState, store: Store, notes: list[Json]) -> Corrected:
    rows = functools.cache(lambda: RowIdentities.of_job(state))

    @functools.cache
    def applying(job_id: str) -> Applied:
        info, current = infos[job_id], notes
        if _has_released(notes):
            from nbagents._jobs.migrations.corrections import in_todays_form

            current = list(in_todays_form(store, notes, info, state))
        return corrections.applying(info, rows, current)

    columns = _earlier_columns(state, store) if notes else {}
    infos = {info.id: info for info, _ in columns.values()} | {state.info.id: state.info}
    earlier: dict[int, Json] = {}
    for column, (info, name) in columns.items():
        for row, values in applying(info.id).by_row.items():
            if name in values:
                earlier.setdefault(row, {})[column] = values[name]
    return Corrected(applying(state.info.id), earlier)


def rows_to_keep(store: Store) -> dict[str, list[Json]]:
    """Return, by topic, notes on the rows of corrections that only their own job can place."""
    if not _has_released(notes := store.notes(TOPIC)):
        return {}
    from nbagents._jobs.migrations import corrections as released

    new = released.new_descriptions(store, notes)
    return {released.TOPIC: new} if new else {}


def _has_released(notes: list[Json]) -> bool:
    """Git brings the notes of format 1 to new stores too."""
    return any("at" not in note for note in notes)


def correctable(state: JobState, store: Store) -> dict[str, tuple[JobInfo, str]]:
    """Return the job and field behind each name that can be corrected: a field's, or a column's."""
    placed = state.info.layout["fields"]
    own = {name: (state.info, name) for name in placed or field_values(state, {})}
    return _earlier_columns(state, store) | {placed[name]: own[name] for name in placed} | own


def listed_classes(state: JobState, store: Store) -> dict[str, tuple[Any, ...]]:
    """Return the classes behind each name that can be corrected with a list of choices."""
    fields = {name: corrections.field_of(*at) for name, at in correctable(state, store).items()}
    return {name: field.members for name, field in fields.items() if field and field.members}


def write(state: JobState, store: Store, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Store corrections by row, all or none. A row without values has its own withdrawn."""
    known, rows = correctable(state, store), RowIdentities.of_job(state)
    notes: list[Json] = []
    own_notes: list[tuple[int, Json]] = []
    read_later = set()

    @functools.cache
    def checked(name: str, text: str) -> Any:
        info, field = known[name]
        value = given_values.read(corrections.field_of(info, field), given[text])
        corrections.check(info, field, value)
        return value

    given = {dumps(value): value for row in values.values() for value in row.values()}
    for row, fields in values.items():
        for name in fields or known:
            if name not in known:
                raise AgentsError(f"The job has no field {name!r}. {suggest(name, known)}")
            info, field = known[name]
            try:
                value = {field: checked(name, dumps(fields[name]))} if fields else {}
            except AgentsError as error:
                where = f" See {state.items.ids[row]!r}. Nothing was corrected."
                raise AgentsError(f"{error}{where * (len(values) > 1)}") from None
            at = rows.describe(row, Layout.of(info).template.seen)
            notes += corrections.notes_for(info, at, [field], value)
            own_notes += [(row, notes[-1])] * (info is state.info)
            if fields and info is not state.info and name in Layout.of(state.info).template.seen:
                read_later.add(name)
    stored = store.notes(TOPIC)
    unplaced = read(state, store, stored).own.unplaced
    if own_notes and Layout.of(state.info).owners:
        # The next run of a chain reads the corrected columns, and must know the row by those.
        earlier = read(state, store, stored + notes).earlier
        later = RowIdentities.of_job(state, earlier)
        notes += [note | {"at": later.describe(row)} for row, note in own_notes if row in earlier]
    for note in notes if unplaced else ():
        corrections.settle(note, unplaced)
    store.add_notes(TOPIC, notes)
    if read_later:
        columns = ", ".join(map(repr, sorted(read_later)))
        warn(
            f"This job's answers were given for {columns} before this correction. "
            "Run the calls of the chain again: only the corrected rows are asked."
        )


def _earlier_columns(state: JobState, store: Store) -> dict[str, tuple[JobInfo, str]]:
    found: dict[str, tuple[JobInfo, str]] = {}
    owners = Layout.of(state.info).owners
    for job_id in dict.fromkeys(owners.values()):
        info = removed.info(store, job_id)
        if info and set(Layout.of(info).template.seen) <= set(state.info.headers):
            fields = {column: name for name, column in info.layout["fields"].items()}
            ours = (column for column in owners if owners[column] == job_id)
            found |= {column: (info, fields.get(column, column)) for column in ours}
    return found
