"""The corrections of store format 1, which know a row by its text, its id and its place.

Each has ``row``, ``by`` and a ``scope`` that digests its question. Its row is described once, from
the job that it was given on. The notes are never rewritten, since git may bring them again.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from nbagents._core.errors import AgentsError
from nbagents._core.fields import fields_of
from nbagents._core.records import FORMAT, JobInfo
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._tables import corrections
from nbagents._tables.layout import Layout
from nbagents._tables.matching import comparable
from nbagents._tables.row_identity import RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store

TOPIC = "corrected-rows"
_MOST_FOR_PAIRS = 60  # classes, among which any two may be new


def new_descriptions(store: Store, notes: Sequence[Json]) -> list[Json]:
    """Describe the row of each old note that has no description yet. None: no job has the row."""
    found = {kept["note"] for kept in store.notes(TOPIC)}
    waiting = {_name(note): note for note in notes if "at" not in note and _name(note) not in found}
    new: dict[str, Json | None] = {}
    unread = False
    for job in sorted(store.statuses() if waiting else (), key=lambda job: -job.created_at):
        wanted = {note["instruction"] for name, note in waiting.items() if name not in new}
        if wanted and job.format < FORMAT:
            try:
                info = store.file(job.id).info()
                if not info.parts:
                    row_of, asked = _finder(store.file(job.id).load()), digest(info.instruction)
                    ours = (name for name in waiting if waiting[name]["instruction"] == asked)
                    new = {name: at for name in ours if (at := row_of(waiting[name]))} | new
            except AgentsError:
                unread = True
    new = new if unread else dict.fromkeys(waiting) | new
    return [{"note": name, "at": at} for name, at in new.items()]


def in_todays_form(
    store: Store, notes: Sequence[Json], info: JobInfo, state: JobState
) -> Iterator[Json]:
    """Yield the notes, less the old ones that are not for the job ``info`` or for these rows."""
    if new := new_descriptions(store, notes):
        with contextlib.suppress(AgentsError):  # The store is read-only, or its disk is full.
            store.add_notes(TOPIC, new)
    rows = {kept["note"]: kept["at"] for kept in (*store.notes(TOPIC), *new)}
    row_here, instruction = _finder(state), corrections.digests_of(info)["instruction"]
    scopes = functools.cache(functools.partial(_scopes, info))
    for note in notes:
        if "at" in note:
            yield note
            continue
        question = corrections.question(info, note["field"])
        # Any other change of the field under the same instruction is a change of its classes.
        changed = note["instruction"] == instruction and not info.layout["prefix"]
        fits = note["scope"] in scopes(note["field"]) or (changed and "classes" in question)
        if fits and (at := rows.get(_name(note)) or row_here(note)):
            yield note | question | {"at": at}


def _name(note: Json) -> str:
    return f"{note['instruction']} {note['row']} {dumps(note['by'])}"


def _scopes(info: JobInfo, name: str) -> set[str]:
    """Return a field's scope, and those that it had before one or two classes were added."""
    layout = Layout.of(info)
    for field in (*fields_of(info.schema), *info.fields):
        if field.name == name and not layout.filters:
            choices = sorted(map(dumps, field.choices))
            counts = range(3 if len(choices) <= _MOST_FOR_PAIRS else 2)
            added = (new for count in counts for new in itertools.combinations(choices, count))
            earlier = ([choice for choice in choices if choice not in new] for new in added)
            return {digest(dumps([layout.prefix, field.kind, some])) for some in earlier}
    return {digest(dumps([layout.prefix, info.instruction, info.schema]))}


def _finder(state: JobState) -> Callable[[Json], Json | None]:
    """Return what describes a note's row in a job. Among equal texts, it goes by their order."""
    identities = functools.cache(lambda: RowIdentities.of_job(state))

    @functools.cache
    def rows_by(*columns: str) -> dict[str, int]:
        repeats, rows = Counter[str](), {}
        for row, source in enumerate(state.items.source_ids):
            cells = json.loads(state.items.rows[row])
            texts = [comparable(cells[name]) for name in columns]
            for key in {digest(dumps([texts, name])) for name in (source, None)}:
                repeats[key] += 1
                rows[f"{key}-{repeats[key]}"] = row
        return rows

    def row_of(note: Json) -> Json | None:
        rows = rows_by(*note["by"]) if set(note["by"]) <= set(state.info.headers) else {}
        return identities().describe(rows[note["row"]], note["by"]) if note["row"] in rows else None

    return row_of
