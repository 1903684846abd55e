"""Removing jobs without changing what their frames, files and corrections mean."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs import exports, job_corrections, registry, removed, removed_rows
from nbagents._jobs.environment import Environment
from nbagents._store import remains
from nbagents._tables import corrections


@contextlib.contextmanager
def keeping_notes(
    environment: Environment, *, answers: bool
) -> Iterator[Callable[[Sequence[str]], None]]:
    """Yield what to call with the jobs that the block is about to remove.

    Text is kept only with ``answers``. What a full disk refuses is written once the jobs are gone.
    """
    store = environment.store
    recent, older = exports.exported(store)
    notes: dict[str, list[Json]] = {}
    facts: dict[str, Any] = {}

    def take(job_ids: Sequence[str]) -> None:
        notes.update(job_corrections.rows_to_keep(store))
        corrected = {note["field"] for note in store.notes(corrections.TOPIC)}
        for job_id in job_ids:
            with contextlib.suppress(AgentsError):  # It is damaged, or was pruned before.
                note, rows, text = removed_rows.take(environment, job_id, corrected)
                note["rows"] = f"rows {digest(dumps(rows))}"  # which a repeated job shares
                notes.setdefault(removed.TOPIC, []).append(note)
                facts[note["rows"]] = rows
                facts[remains.TEXT + job_id] = text if answers else None
                if job_id in recent:
                    export = exports.Export.of(registry.open_job(environment, job_id))
                    facts[remains.EXPORT + job_id] = vars(export) if answers else None
                    facts[exports.MARKS + job_id] = export.marks()
        for job_id in older if facts else ():
            facts.update({remains.EXPORT + job_id: None, exports.MARKS + job_id: None})
        with contextlib.suppress(AgentsError):
            write()

    def write() -> None:
        for topic in list(notes):
            store.add_notes(topic, notes[topic])
            del notes[topic]
        if facts:
            store.change(remains.keep, facts)
            facts.clear()

    yield take
    write()
