"""Removing jobs without changing what their frames, files and corrections mean."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._jobs import exports, job_corrections, removed, writers
from nbagents._jobs.environment import Environment
from nbagents._tables.written import Entries


@contextlib.contextmanager
def keeping_notes(environment: Environment, job_ids: Iterable[str]) -> Iterator[None]:
    """Keep what outlives the jobs that the block may remove. A full disk takes it afterwards."""
    store = environment.store
    recent, older = exports.exported(store)
    for job_id in older:
        store.drop_notes(exports.topic_of(job_id))
    waiting = _notes(environment, job_ids, recent) | job_corrections.rows_to_keep(store)

    def write() -> None:
        for topic in list(waiting):
            store.add_notes(topic, waiting[topic])
            del waiting[topic]

    with contextlib.suppress(AgentsError):
        write()
    yield
    write()


def _notes(
    environment: Environment, job_ids: Iterable[str], exported: list[str]
) -> dict[str, list[Json]]:
    notes: dict[str, list[Json]] = {}
    kept: dict[str, Entries] = {}
    for job_id in job_ids:
        writer = writers.find(job_id, environment)
        if writer is None or writer.job is None or writer.job.running:
            continue
        if (topic := removed.topic_of(writer.info)) not in kept:
            kept[topic] = removed.entries(environment.store, writer.info, latest=True)
        new = {text: e for text, e in writer.entries.items() if kept[topic].get(text) != e}
        kept[topic] |= new
        notes.setdefault(topic, []).append({"job": job_id, "rows": new})
        about = removed.note_of(writer.info, writer.placed, writer.id_column)
        notes.setdefault(removed.TOPIC, []).append(about)
        if job_id in exported:
            environment.store.drop_notes(exports.topic_of(job_id))  # An earlier pruning spared it.
            notes[exports.topic_of(job_id)] = [vars(exports.Export.of(writer.job))]
    return notes
