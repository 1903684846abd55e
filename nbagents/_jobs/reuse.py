"""Which rows already have an answer that still holds."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence

from nbagents._core.events import CompletedData, Emitter, Event
from nbagents._core.records import Answer, Items
from nbagents._core.state import COMPLETED, PENDING, JobState
from nbagents._core.template import Template
from nbagents._core.values import Json, file_digest
from nbagents._jobs.plan import Plan


def stored_answers(plan: Plan, items: Items, template: Template) -> dict[int, Answer]:
    """Return the newest answer for each row, unless a file that it rests on has changed."""
    if not plan.call.reuse:
        return {}
    store, folder, keys = plan.environment.store, plan.environment.folder, items.keys
    jobs = [job for job in store.statuses() if job.identity in plan.identities]
    answers = store.answers(jobs, keys) if jobs else {}
    digest_of = functools.cache(lambda name: file_digest(folder / name))

    def holds(answer: Answer) -> bool:
        files = json.loads(answer.files) if answer.files else {}
        return all(digest_of(name) == digest for name, digest in files.items())

    def cells(row: int) -> Json:
        return template.cells(json.loads(items.rows[row]))

    found: dict[int, Answer] = {}
    for row, key in enumerate(keys):
        if (answer := answers.get(key)) and holds(answer):
            result: str | None = answer.result
            if plan.schema:
                result = plan.schema.refreshed(answer.result, functools.partial(cells, row))
            if result is not None:
                found[row] = answer if result is answer.result else Answer(result, answer.files)
    return found


def queue(
    state: JobState,
    rows: Sequence[int] | None,
    answers: Mapping[int, Answer],
    record: Callable[[Event], None],
) -> list[int]:
    """Give rows their stored answers, and return those that must run.

    ``rows`` is None when the same call is run again: then every row is looked at, as in a new job.
    """
    if rows is None:
        Emitter(record)("adopted")
    else:  # Another process may have finished some since they were picked.
        rows = [row for row in rows if state.statuses[row] != COMPLETED]
    fresh: list[int] = []
    tried: list[int] = []  # They go last, so that bad rows cannot hold the others up for good.
    for row in range(len(state.items)) if rows is None else rows:
        answer, attempts = answers.get(row), state.attempts[row]
        if answer is None:
            (fresh if state.statuses[row] == PENDING else tried).append(row)
        elif state.results[row] != answer.result:
            data: CompletedData = {"result": answer.result, "reused": True, "attempts": attempts}
            if answer.files:
                data["files"] = json.loads(answer.files)
            Emitter(record, row)("completed", **data)
    for row in tried:
        Emitter(record, row)("requeued", reason="run again", attempts=state.attempts[row])
    return sorted(fresh, key=lambda row: state.attempts[row] > 1) + tried
