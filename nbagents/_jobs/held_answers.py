"""The answers that a job holds, with all that the store has of each."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nbagents._core.events import NO_ROW
from nbagents._core.records import Answer, Items, JobInfo
from nbagents._core.state import COMPLETED
from nbagents._core.values import Json, dumps
from nbagents._jobs import embeddings, registry
from nbagents._jobs.live_job import LiveJob
from nbagents._store import entering, lookups


class Held(NamedTuple):
    """Some rows, their answers by row, and the steps that are about the whole table."""

    info: JobInfo
    items: Items
    answers: Mapping[int, Answer]
    steps: Mapping[str, Json]


def of_group(job: LiveJob) -> Iterator[Held]:
    """Yield those of each job of a verb. A later one comes after those that it replaces."""
    environment, store = job.environment, job.environment.store
    store.update()
    others = [store.ask(lookups.job, one) for one in store.ask(lookups.group_of, job.id)[:-1]]
    stored = [entry for entry in others if entry and entry.kind == "job"]
    for entry in sorted(stored, key=lambda entry: entry.updated_at):
        if store.file(entry.id).info().backend != embeddings.BACKEND:
            yield _of(registry.open_job(environment, entry.id))
    yield from _reused_by_stream(job) if job.state.info.stream else [_of(job)]


def _reused_by_stream(job: LiveJob) -> Iterator[Held]:
    """Yield the answers that none of its parts holds."""
    from nbagents._jobs.streaming.job import StreamedJob

    assert isinstance(job, StreamedJob)
    for positions, _ in (scan := job.scanned()).batches():
        outcomes = enumerate(scan.rows.outcomes(positions))
        answers = {row: one.answer for row, one in outcomes if one.result and not one.part}
        if answers:
            yield Held(job.state.info, scan.call_on(positions).items, answers, {})


def _of(job: LiveJob) -> Held:
    job.file.refresh(state := job.state)
    with job.file.reading() as db:
        changes = entering.changes_of(db, state)
    edits = {key: json.loads(files) for files, key in changes.edits}
    answers = dict(state.outdated)  # They keep their times, so they stay old elsewhere.
    for key, at, row, _, files, extra, result in sorted(changes.copies + changes.paid, key=_time):
        if state.statuses[row] == COMPLETED or row in state.chosen_at:
            files = dumps(json.loads(files) | edits[key]) if files and key in edits else files
            answers[row] = Answer(result, files, extra, int(at))
    steps = {name: event.data["value"] for name, event in changes.steps.get(NO_ROW, {}).items()}
    return Held(state.info, state.items, answers, {n: v for n, v in steps.items() if v})


def _time(answer: entering.Stored) -> float:
    return answer[1]
