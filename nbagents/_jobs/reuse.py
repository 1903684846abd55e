"""Which rows already have an answer that still holds."""

from __future__ import annotations

import functools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nbagents._core.confidence import CONFIDENCE
from nbagents._core.events import Emitter, Event
from nbagents._core.records import Answer, Items
from nbagents._core.schema import ANSWER
from nbagents._core.state import COMPLETED, PENDING, JobState
from nbagents._core.template import Template
from nbagents._core.values import Json, dumps
from nbagents._engine.steps import Saved
from nbagents._jobs import loaded_answers, workers
from nbagents._jobs.dependency_check import checker
from nbagents._jobs.plan import Plan
from nbagents._store import lookups


def stored_answers(
    plan: Plan, items: Items, template: Template, *, attended: bool = True
) -> dict[int, Answer]:
    """Return the newest answer for each row, unless a file that it rests on has changed."""
    if not plan.call.reuse:
        return {}
    bring_in(plan, items, template)
    return answers_to(plan, items, template, range(len(items)), attended)


def bring_in(plan: Plan, items: Items, template: Template) -> None:
    """Have the ledger take in what other processes have answered, and what was loaded."""
    plan.environment.store.update((*plan.identities, *plan.lenders))
    loaded_answers.admit(plan, items, template)


def answers_for(
    plan: Plan, state: JobState, template: Template, rows: Sequence[int], attended: bool
) -> dict[int, Answer]:
    """Return the answers to some of a job's rows, less those that the user wants replaced."""
    by_time = defaultdict[float, list[int]](list)
    for row in rows:
        by_time[max(plan.since, state.chosen_at.get(row, 0))].append(row)
    found: dict[int, Answer] = {}
    for since, some in by_time.items():
        found |= answers_to(replace(plan, since=since), state.items, template, some, attended)
    return found


def too_old(
    plan: Plan, items: Items, template: Template, rows: Iterable[int], attended: bool
) -> dict[int, Answer]:
    """Return what would serve these rows, which have no answer, but for ``max_age``."""
    if not (plan.since and plan.call.reuse):
        return {}
    return answers_to(replace(plan, since=0.0), items, template, [*rows], attended)


def answers_to(
    plan: Plan, items: Items, template: Template, rows: Sequence[int], attended: bool
) -> dict[int, Answer]:
    """Return the answers to some rows, as the ledger has them now."""
    keys, plain = [items.keys[row] for row in rows], not workers.method(plan.config)

    def look_up(db: Any) -> dict[str, Answer]:
        answers = lookups.answers(db, plan.identities, keys, plan.accepted)
        if plain and (lenders := lookups.in_use(db, plan.lenders)):
            lacking = [key for key in keys if key not in answers]
            for key, lent in lookups.answers(db, lenders, lacking, plan.accepted).items():
                extra = {k: v for k, v in json.loads(lent.extra or "{}").items() if k != CONFIDENCE}
                answers[key] = lent._replace(extra=dumps(extra) if extra else None)
        return answers

    answers = plan.environment.store.ask(look_up)
    found = _holding(plan, items, template, rows, answers, attended) if answers else {}
    converted = (answer.extra and ANSWER in answer.extra for answer in answers.values())
    if not (plan.schema and (plan.schema.rechecks or any(converted))):
        return found

    def cells(row: int) -> Json:
        return template.cells(json.loads(items.rows[row]))

    again = ((row, _refreshed(plan, a, functools.partial(cells, row))) for row, a in found.items())
    return {row: answer for row, answer in again if answer}


def finished_steps(
    plan: Plan, state: JobState, template: Template, rows: Sequence[int]
) -> dict[int, Saved]:
    """Return what any job has finished of some rows, with what other methods' answers give."""
    store, keys, found = plan.environment.store, state.items.keys, dict[int, Saved]()
    identities = {*plan.identities, *plan.lenders, state.info.identity}
    since = plan.since and plan.since + max(0, state.started_at - plan.call.made_at)  # at a resume
    stored = store.ask(lookups.steps, [*identities], [*map(state.step_key, rows)], since)
    lent: dict[str, list[Answer]] = {}
    if plan.call.reuse and workers.method(plan.config) and plan.lenders:
        wanted = [keys[row] for row in rows if row not in state.chosen_at]
        lent = store.ask(lookups.every_answer, plan.lenders, wanted, plan.accepted)

    def holds(row: int, answer: Answer) -> bool:
        return bool(_holding(plan, state.items, template, [row], {keys[row]: answer}, True))

    for row in rows if stored or lent else ():
        steps: dict[str, Json | None] = {}
        if sound := [answer for answer in lent.get(keys[row], ()) if holds(row, answer)]:
            for wrapper in plan.config.wrappers:
                steps |= wrapper.steps_from(sound)
        own = stored.get(state.step_key(row), {})
        found[row] = steps | {n: v for n, v in own.items() if v is not None or n not in steps}
    return found


def _holding(
    plan: Plan,
    items: Items,
    template: Template,
    rows: Sequence[int],
    answers: Mapping[str, Answer],
    attended: bool,
) -> dict[int, Answer]:
    store, keys = plan.environment.store, items.keys
    if plan.task.has_releases:
        from nbagents._jobs.migrations.answers import doubted

        unsound = doubted(plan, items, template, rows, answers)
        rows = [row for row in rows if row not in unsound] if unsound else rows
    if not any(answer.files for answer in answers.values()):
        return {row: answer for row in rows if (answer := answers.get(keys[row]))}

    def is_own_job(job_id: str) -> bool:
        found = store.ask(lookups.job, job_id)
        return found is not None and found.identity in plan.identities

    stored = (answer.files for answer in answers.values())
    check = checker(plan, stored, is_own_job, attended=attended)

    found = ((row, answers.get(keys[row])) for row in rows)
    return {row: one for row, one in found if one and (not one.files or check(one.files))}


def _refreshed(plan: Plan, answer: Answer, cells: Callable[[], Json]) -> Answer | None:
    """Put a stored answer to the validators as they are now."""
    if plan.schema is None:
        return answer
    extra = json.loads(answer.extra) if answer.extra else {}
    result = plan.schema.refreshed(answer.result, extra.get(ANSWER), cells)
    if result is None or result is answer.result:
        return None if result is None else answer
    # A confidence is of the old value. A driver has no answers, and takes those of its jobs again.
    old, new = json.loads(answer.result), json.loads(result)
    if plan.driver or any(old.get(name) != new.get(name) for name in extra.get(CONFIDENCE, ())):
        return None
    if not plan.schema.without_answer:
        extra.setdefault(ANSWER, answer.result)
    return answer._replace(result=result, extra=dumps(extra) if extra else None)


def set_aside(
    state: JobState, old: Mapping[int, Answer], record: Callable[[Event], None], *, chosen: bool
) -> None:
    """Have rows wait for a new answer, and show these meanwhile. ``chosen`` is as in the event."""
    now = time.time()  # one for all, so that they are looked up together
    for row, answer in old.items():
        if chosen or state.outdated.get(row) != answer:
            record(Event(now, "outdated", row, "", {**answer._asdict(), "chosen": chosen}))
        if state.statuses[row] == COMPLETED:
            Emitter(record, row)("requeued", reason="run again", attempts=state.attempts[row])


def queue(
    state: JobState,
    rows: Sequence[int] | None,
    answers: Mapping[int, Answer],
    record: Callable[[Event], None],
    begun: Collection[str],
) -> list[int]:
    """Give rows their stored answers, and return those that must run.

    ``rows`` is None when the same call is run again: then every row is looked at, as in a new job.
    Rows whose steps have ``begun`` go first, so that a cap finishes them.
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
        elif state.results[row] != answer.result or (answer.at or 0) > state.finished_at[row]:
            data: Any = answer.data()
            Emitter(record, row)("completed", **data, attempts=attempts)
    for row in tried:
        Emitter(record, row)("requeued", reason="run again", attempts=state.attempts[row])
    fresh.sort(key=lambda row: state.attempts[row] > 1)
    return (sorted(fresh, key=lambda r: state.step_key(r) not in begun) if begun else fresh) + tried


def _settle_unsent(state: JobState, record: Callable[[Event], None]) -> set[int]:
    causes = {row: cause for cause, rows in state.info.blocked.items() for row in rows}
    for row in (*state.info.skipped, *causes):
        if state.statuses[row] == PENDING and row in causes:
            Emitter(record, row)("failed", error=causes[row], attempts=0)
        elif state.statuses[row] == PENDING:
            Emitter(record, row)("completed", result="{}", attempts=0, skipped=True)
    return {*state.info.skipped, *causes}
