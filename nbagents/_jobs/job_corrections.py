"""The corrections of one job's rows: of its own fields, and of earlier jobs' columns in a chain."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from nbagents._core.errors import AgentsError, suggest, warn
from nbagents._core.records import JobInfo
from nbagents._core.sourced import companions
from nbagents._core.state import JobState
from nbagents._core.values import Json, dumps
from nbagents._jobs import erased_notes, removed
from nbagents._jobs.sealed_notes import PARTLY, SealedNotes, new_id
from nbagents._store.notes import SHARED
from nbagents._tables import corrections, given_values, sourced_values
from nbagents._tables.corrections import TOPIC, Applied, Corrected
from nbagents._tables.layout import Layout
from nbagents._tables.merge import field_values
from nbagents._tables.row_batches import BatchedRows, Rows
from nbagents._tables.row_identity import RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store

Frames = Callable[[], Iterator[pd.DataFrame]]
Fields = dict[str, tuple[JobInfo, str]]  # the job and field behind each name


def read(state: JobState, store: Store) -> Corrected:
    rows = _rows_of(state)
    if _has_released(store):
        from nbagents._jobs.migrations import notes as released

        released.lock_by_stored_jobs(store)
        released.lock_those_of(state.info, store, rows)
    return _corrected(state.info, SealedNotes(store, TOPIC, rows))


def of_batches(info: JobInfo, store: Store, frames: Frames, id_column: str | None) -> Corrected:
    """Return the corrections, by position, of an input that ``frames`` yields in parts."""
    return _corrected(info, SealedNotes(store, TOPIC, BatchedRows(info, frames, id_column)))


def opened(notes: SealedNotes, wanted: Callable[[Json], object]) -> list[Json]:
    """Return the notes that a table opens, after it has locked those that need it."""
    if released_here := _has_released(notes.store):
        from nbagents._jobs.migrations import notes as released

        released.lock_by_stored_jobs(notes.store)
        released.lock(notes, wanted)
    notes.follow_growth(wanted)
    found = notes.read(wanted)
    if released_here or any("origin" in note for note in found):
        from nbagents._jobs.migrations import notes as released

        notes.end(ended := released.withdrawn_elsewhere(notes, found))
        return [note for note in found if note["note"] not in ended]
    return found


def rows_to_keep(store: Store) -> dict[str, list[Json]]:
    """Lock the released notes while their jobs are there. Return the topics that a full disk has
    refused: adding no note to one of them writes it."""
    if _has_released(store):
        from nbagents._jobs.migrations import notes as released

        released.lock_by_stored_jobs(store)
    return {topic: [] for topic in store.note_files.unsaved()}


def erase_notes(
    store: Store, rows: pd.DataFrame, jobs: Sequence[tuple[JobState, Sequence[int]]]
) -> dict[str, int]:
    """Erase the corrections and labels of some rows, and count them by topic.

    ``jobs`` are the stored jobs that hold the rows, each with its numbers of them.
    """
    rows_to_keep(store)
    return {topic: erased_notes.erase(store, topic, rows, jobs) for topic in SHARED}


def _has_released(store: Store) -> bool:
    """Git brings the notes of releases to new stores too."""
    return any("released" in line for topic in SHARED for line in store.note_files.lines(topic))


def _rows_of(state: JobState, changed: Mapping[int, Json] | None = None) -> Rows:
    return Rows(state.info.headers, lambda: RowIdentities.of_job(state, changed))


def _corrected(own: JobInfo, notes: SealedNotes) -> Corrected:
    if not notes.store.notes(TOPIC):
        return Corrected(Applied(), {})
    columns = _earlier_columns(own, notes.store)
    infos = {info.id: info for info, _ in columns.values()} | {own.id: own}
    applied = {job_id: _applied(info, notes) for job_id, info in infos.items()}
    earlier: dict[int, Json] = {}
    for column, (info, name) in columns.items():
        for row, values in applied[info.id].by_row.items():
            if name in values:
                earlier.setdefault(row, {})[column] = values[name]
    return Corrected(applied[own.id], earlier)


def _applied(info: JobInfo, notes: SealedNotes) -> Applied:
    current: Callable[[Json], Json | None] = dict
    if any("scope" in line for line in notes.files.lines(TOPIC)):
        from nbagents._jobs.migrations.corrections import in_todays_form

        current = in_todays_form(info)
    asked = corrections.asked_by(info)
    found = opened(notes, lambda line: (note := current(line)) and asked(note))
    applied = corrections.applying(info, notes.rows, [*filter(None, map(current, found))])
    notes.end({note["note"] for note in applied.replaced if PARTLY not in note})
    return applied


def correctable(state: JobState, store: Store) -> Fields:
    """Return the job and field behind each name that can be corrected: a field's, or a column's."""
    return _correctable(state.info, store, state.info.layout["fields"] or field_values(state, {}))


def _correctable(info: JobInfo, store: Store, fields: Iterable[str]) -> Fields:
    placed, own = info.layout["fields"], {name: (info, name) for name in fields}
    return _earlier_columns(info, store) | {placed[name]: own[name] for name in placed} | own


def listed_classes(state: JobState, store: Store) -> dict[str, tuple[Any, ...]]:
    """Return the classes behind each name that can be corrected with a list of choices."""
    fields = {name: corrections.field_of(*at) for name, at in correctable(state, store).items()}
    return {name: field.members for name, field in fields.items() if field and field.members}


def write(state: JobState, store: Store, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Store corrections by row, all or none. A row without values has its own withdrawn."""
    given = _checked(correctable(state, store), values, state.items.ids.__getitem__)
    given = _without_old_sources(state.info, given, state.outcomes()[1].__getitem__)
    _write(state.info, store, given, functools.partial(_rows_of, state))


def write_in_batches(
    info: JobInfo,
    store: Store,
    frames: Frames,
    id_column: str | None,
    values: Mapping[int, Mapping[str, Any]],
    item_id: Callable[[int], str],
    results: Mapping[int, str | None] | None = None,
) -> None:
    """As ``write``. ``results`` has the model's answers to those rows."""
    results = results or {}
    fields = {field for result in results.values() for field in json.loads(result or "{}")}
    known = _correctable(info, store, info.layout["fields"] or fields)
    rows = functools.partial(BatchedRows, info, frames, id_column)
    given = _checked(known, values, item_id)
    _write(info, store, _without_old_sources(info, given, results.get), rows)


class _Given(NamedTuple):
    row: int
    name: str
    info: JobInfo
    field: str
    values: tuple[Any, ...]  # one, or none for a withdrawal


def _checked(
    known: Fields, values: Mapping[int, Mapping[str, Any]], item_id: Callable[[int], str]
) -> list[_Given]:
    @functools.cache
    def checked(name: str, text: str) -> Any:
        info, field = known[name]
        value = given_values.read(corrections.field_of(info, field), given[text])
        corrections.check(info, field, value)
        return value

    given = {dumps(value): value for row in values.values() for value in row.values()}
    found: dict[tuple[int, str, str], _Given] = {}
    for row, fields in values.items():
        for name in fields or known:
            if name not in known:
                raise AgentsError(f"The job has no field {name!r}. {suggest(name, known)}")
            try:
                value = (checked(name, dumps(fields[name])),) if fields else ()
            except AgentsError as error:
                where = f" See {item_id(row)!r}. Nothing was corrected."
                raise AgentsError(f"{error}{where * (len(values) > 1)}") from None
            info, field = known[name]
            found[row, info.id, field] = _Given(row, name, info, field, value)
    return list(found.values())


def _without_old_sources(
    info: JobInfo, given: list[_Given], result: Callable[[int], str | None]
) -> list[_Given]:
    """A record is corrected whole, so a person hands back the model's quotes that are in it."""
    if not (sourced := sourced_values.at_any_depth(info.result_schema)):
        return given
    found = []
    for one in given:
        said = json.loads(result(one.row) or "{}").get(one.field)
        values = (sourced_values.without_old_sources(v, said, sourced) for v in one.values)
        found.append(one._replace(values=tuple(values)))
    return found


def _write(
    own: JobInfo, store: Store, given: Sequence[_Given], rows: Callable[[Mapping[int, Json]], Rows]
) -> None:
    stored, seen = SealedNotes(store, TOPIC, rows({})), Layout.of(own).template.seen
    notes: list[tuple[_Given, Json]] = []
    ended: list[Json] = []
    for info in {one.info.id: one.info for one in given}.values():
        ours, applied = [one for one in given if one.info.id == info.id], _applied(info, stored)
        described = stored.rows.describe({one.row for one in ours}, Layout.of(info).template.seen)
        for one in [*ours, *_outdated_sources(info, ours, applied)]:
            at, before = described[one.row], applied.notes.get((one.row, one.field), [])
            new = [corrections.note_for(info, at, one.field, value) for value in one.values]
            if new and before and all(dumps(old | new[0]) == dumps(old) for old in before):
                continue  # A notebook that is run again changes no file.
            notes += [(one, note | {"note": new_id()}) for note in new]
            ended += before + corrections.settle(applied.unplaced, at, one.field, one.values)
    again: list[Json] = []
    if Layout.of(own).owners and any(one.info is own for one, _ in notes):
        # The next run of a chain reads the corrected columns, and must know the row by those.
        earlier = _corrected(own, stored).earlier
        for one in (one for one in given if one.values and one.info is not own):
            cells, placed = earlier.setdefault(one.row, {}), one.info.layout["fields"]
            cells[one.name] = one.values[0]
            for name in companions(one.info.result_schema).get(one.field, ()):
                if placed[name] in own.headers:
                    cells.setdefault(placed[name], None)
        changed = [(one.row, note) for one, note in notes if one.info is own and one.row in earlier]
        if changed:
            later = SealedNotes(store, TOPIC, rows(earlier))
            described = later.rows.describe({row for row, _ in changed}, seen)
            again = later.sealed([note | {"at": described[row]} for row, note in changed])
    stored.write([note for _, note in notes], {note["note"] for note in ended}, again)
    if names := {one.name for one in given if one.values and one.info is not own} & {*seen}:
        columns = ", ".join(map(repr, sorted(names)))
        warn(
            f"This job's answers were given for {columns} before this correction. "
            "Run the calls of the chain again: only the corrected rows are asked."
        )


def _outdated_sources(info: JobInfo, given: Sequence[_Given], applied: Applied) -> list[_Given]:
    """Return a withdrawal for each source or quote that was given with a value which changes."""
    sourced, owners = companions(info.result_schema), sourced_values.owners(info.result_schema)
    named, found = {(one.row, one.field) for one in given}, []
    for one in (one for one in given if one.values):
        before = applied.by_row.get(one.row, {})
        if (owner := owners.get(one.field)) and not (owner in before or (one.row, owner) in named):
            raise AgentsError(
                f"{one.name!r} goes with a value of yours, and the model's may change. Give "
                f"{owner!r} too. Nothing was corrected."
            )
        if one.field not in before or before[one.field] != one.values[0]:
            beside = (name for name in sourced.get(one.field, ()) if (one.row, name) not in named)
            found += [one._replace(name=name, field=name, values=()) for name in beside]
    return found


def _earlier_columns(own: JobInfo, store: Store) -> Fields:
    found: Fields = {}
    owners = Layout.of(own).owners
    for job_id in dict.fromkeys(owners.values()):
        info = removed.info(store, job_id)
        if info and set(Layout.of(info).template.seen) <= set(own.headers):
            fields = {column: name for name, column in info.layout["fields"].items()}
            ours = (column for column in owners if owners[column] == job_id)
            found |= {column: (info, fields.get(column, column)) for column in ours}
    return found
