"""The order of the work. Job files go last: after a crash, they show what is left to do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._core.state import JobState
from nbagents._jobs import embeddings, exports, job_corrections, launch, registry, removed
from nbagents._jobs.environment import Environment
from nbagents._jobs.forgetting import tasks
from nbagents._jobs.forgetting.search import Search
from nbagents._store import erasing, lookups, vectors
from nbagents._store.store import Store
from nbagents._tables import cells
from nbagents._tables.layout import Layout


class Outcome(NamedTuple):
    """The count of each kind of thing that was erased, and what may still hold the rows."""

    erased: dict[str, int]
    unreached: list[str]


def forget(environment: Environment, frame: pd.DataFrame) -> Outcome:
    store, frame = environment.store, frame.set_axis(cells.headers(frame), axis=1)
    with launch.held_off():
        infos = _idle_jobs(store)
        search = Search(store, infos, frame)
        rows = {job: {*search.found.get(job, ()), *search.built.get(job, ())} for job in infos}
        changed = {
            job: its
            for job, its in rows.items()
            if its or erasing.holds(store.file(job), search.theirs)
        }
        states = {job: store.file(job).load() for job in changed if changed[job]}
        unreached = [*_unreached(store, infos, search, changed, states)]

        jobs = [(states[job], [*found]) for job, found in search.found.items()]
        notes = job_corrections.erase_notes(store, frame, jobs)
        embedded = embeddings.erase(store, search.cells, search.theirs)
        pruned = {note["job"]: found for note, found in search.pruned if found}
        for job, found in pruned.items():
            tasks.blank_in_remains(store, job, found)
        steps = [f"{job} {row}" for job in changed for row in changed[job]]  # of jobs without reuse
        answers, others = store.change(erasing.from_ledger, search.keys + steps, search.theirs)
        store.discard_leftovers()
        for job, its in changed.items():
            erasing.from_job(store.file(job), its, search.theirs)
            registry.reload(environment, job)
        for live in registry.alive():
            live.drop_rows()
        store.update(every=True)
    erased = {
        "rows": sum(map(len, search.found.values())),
        "jobs": len(changed) + len(pruned),
        "requests that quoted them": sum(map(len, search.built.values())),
        "answers": answers,
        "quotations in other answers": others,
        "vectors": embedded,
    }
    return Outcome(erased | notes, unreached)


def _idle_jobs(store: Store) -> dict[str, JobInfo]:
    store.update(every=True)
    entries = store.ask(lookups.entries, "kind IN ('job', 'new') ORDER BY created_at")
    for entry in entries:
        if entry.writer:
            raise AgentsError(
                f"Job {entry.id[:8]} is running, and may store these rows again. Nothing was "
                "erased. Cancel it or let it end, then call forget again."
            )
    return {entry.id: store.file(entry.id).info() for entry in entries}


def _unreached(
    store: Store,
    infos: Mapping[str, JobInfo],
    search: Search,
    changed: Mapping[str, set[int]],
    states: Mapping[str, JobState],
) -> Iterator[str]:
    if search.shared:
        names = ", ".join(map(repr, search.shared))
        yield f"text from {names} that other rows, their answers or an instruction have too"
    groups = {infos[job].group for job in changed}
    paths = [infos[job].output_csv_path for job in changed]
    paths += [info.stream.get("into") for job, info in infos.items() if job in groups]
    yield from (f"the export {path}" for path in dict.fromkeys(filter(None, paths)))
    exported = {job for ids in exports.exported(store) for job in ids}
    touched = [*changed, *(note["job"] for note, found in search.pruned if found)]
    yield from (f"the exports of job {job[:8]}" for job in touched if job in exported)
    for job, state in states.items():
        for batch in (one for one in state.batches.open if not changed[job].isdisjoint(one.rows)):
            yield (
                f"the open batch {batch.id} of job {job[:8]}, whose file is at the provider until "
                "the job is collected or cancelled"
            )
    for note, found in search.pruned:
        if found is None and search.columns <= {*(info := removed.info_in(note)).headers}:
            lacking = [name for name in Layout.of(info).template.seen if name not in search.columns]
            yield f"the answers of the pruned job {info.id[:8]}, unless the frame has {lacking}"
    for entry in store.ask(lookups.entries, "kind = 'damaged'"):
        yield f"the damaged job {entry.id[:8]}, until you delete it"
    if store.migrated and vectors.exist(store.folder):
        yield "vectors that an earlier release made from several columns"
