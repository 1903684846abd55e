"""Which rows already have an answer that still holds."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence

from nbagents._core.confidence import CONFIDENCE, SAMPLES
from nbagents._core.events import CompletedData, Emitter, Event
from nbagents._core.records import Answer, Items
from nbagents._core.schema import ANSWER
from nbagents._core.state import COMPLETED, PENDING, JobState
from nbagents._core.template import Template
from nbagents._core.values import Json, dumps
from nbagents._engine.shared_rows import Claimed
from nbagents._jobs import unchecked_answers
from nbagents._jobs.dependency_check import checker
from nbagents._jobs.plan import Plan
from nbagents._store import claims, lookups
from nbagents._tables.layout import Layout


def stored_answers(
    plan: Plan, items: Items, template: Template, *, attended: bool = True
) -> dict[int, Answer]:
    """Return the newest answer for each row, unless a file that it rests on has changed."""
    if not plan.call.reuse:
        return {}
    plan.environment.store.update_index((*plan.identities, *plan.lenders))
    return indexed_answers(plan, items, template, range(len(items)), attended)


def claim(plan: Plan, state: JobState, attended: bool, rows: Sequence[int], again: bool) -> Claimed:
    """Take rows for a running job, unless another job has answered them or is about to."""
    store, keys = plan.environment.store, state.items.keys
    if again:
        store.update_index()
    # In this order: a job enters its answer as it gives up its claim, so one of them is seen.
    taken = store.claim(claims.take_tasks, state.info.id, plan.identity, [keys[r] for r in rows])
    answered = indexed_answers(plan, state.items, Layout.of(state.info).template, rows, attended)
    return Claimed(answered, {row: taken[keys[row]] for row in rows if keys[row] in taken})


def indexed_answers(
    plan: Plan, items: Items, template: Template, rows: Sequence[int], attended: bool
) -> dict[int, Answer]:
    store, keys = plan.environment.store, items.keys
    answers = store.ask(lookups.answers, plan.identities, [keys[row] for row in rows])
    if plan.call.samples == 1 and (lenders := store.ask(lookups.in_use, plan.lenders)):
        lacking = [keys[row] for row in rows if keys[row] not in answers]
        for key, lent in store.ask(lookups.answers, lenders, lacking).items():
            files = json.loads(lent.files or "{}")
            files.pop(CONFIDENCE, None)
            answers[key] = Answer(lent.result, dumps(files) if files else None)
    return _holding(plan, items, template, rows, answers, attended) if answers else {}


def earlier_samples(
    plan: Plan, state: JobState, events: Callable[[int], Sequence[Event]]
) -> Callable[[int], Mapping[str, str]] | None:
    """For a vote, return a function that gives the ``Task.sampled`` of a row."""
    if plan.call.samples == 1:
        return None
    store, items, template = plan.environment.store, state.items, Layout.of(state.info).template
    lenders = functools.cache(lambda: store.ask(lookups.in_use, plan.lenders))

    def holds(row: int, sample: Json, files: str | None) -> Json | None:
        entries = json.loads(files or "{}")
        if entries.pop(SAMPLES, None):  # Each sample of a vote has its own answer.
            entries.pop(ANSWER, None)
        entries.pop(CONFIDENCE, None)
        entries |= {ANSWER: sample.pop(ANSWER)} if ANSWER in sample else {}
        answers = {items.keys[row]: Answer(dumps(sample), dumps(entries))}
        if found := _holding(plan, items, template, [row], answers, attended=True).get(row):
            kept = json.loads(found.files or "{}")
            return {
                **json.loads(found.result),
                **({ANSWER: kept[ANSWER]} if ANSWER in kept else {}),
            }
        return None

    def sampled(row: int) -> Mapping[str, str]:
        offers: list[tuple[str, str | None]] = []  # samples, with what they rest on
        if state.attempts[row] > 1 and not plan.config.reads_files:
            offers += [(e.data["results"], None) for e in events(row) if e.kind == "sample"][-1:]
        key = items.keys[row]
        for result, files in store.ask(lookups.every_answer, lenders(), key) * plan.call.reuse:
            offers.append((json.loads(files or "{}").get(SAMPLES, f"[{result}]"), files))
        best: list[Json] = []
        rests_on = None
        for text, files in offers:
            if len(samples := json.loads(text)) > len(best):
                valid = [found for sample in samples if (found := holds(row, sample, files))]
                best, rests_on = (valid, files) if len(valid) > len(best) else (best, rests_on)
        return {**json.loads(rests_on or "{}"), SAMPLES: dumps(best)}

    return sampled


def _holding(
    plan: Plan,
    items: Items,
    template: Template,
    rows: Sequence[int],
    answers: Mapping[str, Answer],
    attended: bool,
) -> dict[int, Answer]:
    store, keys = plan.environment.store, items.keys
    if doubted := unchecked_answers.doubted(plan, items, template, rows, answers):
        rows = [row for row in rows if row not in doubted]
    if not (plan.schema and plan.schema.rechecks) and not any(a.files for a in answers.values()):
        return {row: answer for row in rows if (answer := answers.get(keys[row]))}

    def is_own_job(job_id: str) -> bool:
        return store.ask(lookups.identity_of, job_id) in plan.identities

    stored = (answer.files for answer in answers.values())
    check = checker(plan, stored, is_own_job, attended=attended)

    def holds(answer: Answer) -> bool:
        return not answer.files or check(answer.files)

    def cells(row: int) -> Json:
        return template.cells(json.loads(items.rows[row]))

    found: dict[int, Answer] = {}
    for row in rows:
        answer = answers.get(keys[row])
        if answer and holds(answer):
            answer = _refreshed(plan, answer, functools.partial(cells, row))
            if answer:
                found[row] = answer
    return found


def _refreshed(plan: Plan, answer: Answer, cells: Callable[[], Json]) -> Answer | None:
    """Put a stored answer to the validators as they are now."""
    if plan.schema is None:
        return answer
    files = json.loads(answer.files) if answer.files else {}
    result = plan.schema.refreshed(answer.result, files.get(ANSWER), cells)
    if result is None or result is answer.result:
        return None if result is None else answer
    # A confidence is of the old value. A cascade has no answers, and takes those of its jobs again.
    old, new = json.loads(answer.result), json.loads(result)
    rated = json.loads(files.get(CONFIDENCE, "{}"))
    if plan.cascade or any(old.get(name) != new.get(name) for name in rated):
        return None
    if not plan.schema.without_answer:
        files.setdefault(ANSWER, answer.result)
    return Answer(result, dumps(files) if files else None)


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
    unsent = _settle_unsent(state, record)
    fresh: list[int] = []
    tried: list[int] = []  # They go last, so that bad rows cannot hold the others up for good.
    for row in range(len(state.items)) if rows is None else rows:
        answer, attempts = answers.get(row), state.attempts[row]
        if row in unsent:
            continue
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


def _settle_unsent(state: JobState, record: Callable[[Event], None]) -> set[int]:
    causes = {row: cause for cause, rows in state.info.blocked.items() for row in rows}
    for row in (*state.info.skipped, *causes):
        if state.statuses[row] == PENDING and row in causes:
            Emitter(record, row)("failed", error=causes[row], attempts=0)
        elif state.statuses[row] == PENDING:
            Emitter(record, row)("completed", result="{}", attempts=0, skipped=True)
    return {*state.info.skipped, *causes}
