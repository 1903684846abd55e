"""Starting jobs: a new one, the unfinished one of the same call, or some rows of one again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence

from nbagents._core import forks, limits
from nbagents._core.errors import AgentsError, tell, warn
from nbagents._core.records import Answer, JobInfo
from nbagents._core.state import FAILED, PENDING, JobState
from nbagents._engine.budget import Budget
from nbagents._jobs import batch_holders, earlier_jobs, redacted_rows, registry, reuse
from nbagents._jobs.cascade import inner_jobs, inputs
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan, checked_cap
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._models.cascade import NOT_HERE
from nbagents._store import lookups

_launching = threading.RLock()
# The limits that a run reads once. The cap, the concurrency and the policy it reads all along.
_FIXED_FOR_A_RUN = (
    *("max_runtime_seconds", "max_attempts", "max_turns"),
    *("max_threads", "max_depth", "max_children", "allow_fork"),
)


@forks.in_child
def _unlock() -> None:
    global _launching
    _launching = threading.RLock()


def start(
    prepared: PreparedCall,
    *,
    attended: bool = True,
    shared: Budget | None = None,
    within: Callable[[LiveJob], None] | None = None,
    again: LiveJob | None = None,
) -> tuple[LiveJob, bool]:
    """Return a call's job, and whether a run has begun: it may have been running already.

    ``attended`` says that a person can answer requests. ``shared`` is a budget with other jobs.
    ``within`` is for a step of another job, which has given the warnings. It is called with the
    job before that spends anything. ``again`` is the job to go on with, if the call reuses nothing.
    """
    plan, store = prepared.plan, prepared.plan.environment.store
    info, unsent = prepared.info(), prepared.unsent.rows
    asked: Sequence[int] = range(len(prepared.items))
    asked = [row for row in asked if row not in unsent] if unsent else asked
    if plan.cascade:
        if shared:
            raise AgentsError(NOT_HERE)
        inputs.check(prepared)
    for notice in () if within else prepared.notices():
        warn(notice)
    with _launching:
        job, answers = None, {}
        if plan.call.reuse:
            store.update_index((*plan.identities, *plan.lenders))
            earlier = store.ask(lookups.in_use, plan.identities[1:])
            info = dataclasses.replace(info, earlier_identities=earlier)
            if (job := earlier_jobs.unfinished(prepared, info)) and job.running:
                _change_running(job, plan, shared)
                return job, False
            template = prepared.table.layout.template
            answers = reuse.indexed_answers(plan, prepared.items, template, asked, attended)
        elif job := again:
            answers = {row: Answer(r, None) for row, r in enumerate(job.state.results) if r}
        redacted_rows.announce_results(info, prepared.items, answers)
        executor = plan.executor() if len(answers) < len(asked) else None
        rows = None
        if job is None:
            job = _new(prepared, info, answers, alone=shared is None)
            rows = job.state.rows(PENDING) if executor or unsent else []
        else:
            redacted_rows.take_from_call(job, info, prepared.items)
        plan.task.before_run(reused=bool(answers) and not within)
        job.input, job.approvals.attended = prepared.table.frame, attended
        job.adopt(plan, _own_cap(job, plan, shared))
        job.collect_from = batch_holders.collect
        _choose_runner(job)
        if within:
            within(job)
        job.start(executor, answers, rows, [shared] if shared else [])
        registry.started(job)
    return job, True


def _choose_runner(job: LiveJob) -> None:
    if job.plan().cascade:
        from nbagents._jobs.cascade.run import run

        job.runner = functools.partial(run, start)


def _new(
    prepared: PreparedCall, info: JobInfo, answers: Mapping[int, Answer], *, alone: bool
) -> LiveJob:
    """Return the job for a call that has no unfinished one of its own."""
    plan = prepared.plan
    if plan.call.reuse and len(prepared.items):
        carried = earlier_jobs.carried(prepared) if alone else {}
        content = earlier_jobs.content(prepared, info, answers)
        info = dataclasses.replace(info, carried=carried, content=content)
        if not carried and (same := earlier_jobs.same_content(prepared, info, answers)):
            return same
        if plan.call.max_cost and any(carried.values()) and not content:
            tell(
                f"This call goes on from the unfinished job {[*carried][-1][:8]}, so the "
                f"${sum(carried.values()):.4g} spent so far counts against max_cost."
            )
        elif not answers and alone and (line := earlier_jobs.one_difference(prepared)):
            tell(line)
    state = JobState(info, prepared.items, answers)
    plan.environment.store.create(state, answers)
    return registry.add(state, plan.environment)


def _own_cap(job: LiveJob, plan: Plan, shared: Budget | None) -> float | None:
    """Join a shared budget. The job stores its share of that, for when it is resumed alone."""
    if shared is None:
        return plan.call.max_cost
    shared.include(job.state)
    return None if shared.cap is None else max(0.0, shared.cap - shared.used + job.budget.used)


def _change_running(job: LiveJob, plan: Plan, shared: Budget | None) -> None:
    before = job.plan()
    job.adopt(plan, _own_cap(job, plan, shared))
    registry.started(job)
    fixed = [n for n in _FIXED_FOR_A_RUN if getattr(plan.config, n) != getattr(before.config, n)]
    fixed += ["executor"] * (plan.environment.executor is not before.environment.executor)
    model, earlier = plan.config.profile.model, before.config.profile.model
    fixed += ["model settings"] * bool(model and earlier and model.endpoint != earlier.endpoint)
    if fixed:
        warn(
            f"Job {job.id[:8]} is already running, so this run keeps its earlier "
            f"{', '.join(fixed)}. To change that now, use job.cancel().resume()."
        )


def without_rows(prepared: PreparedCall) -> LiveJob:
    """Store a job that has nothing to run, for its agents to be talked to."""
    plan = prepared.plan
    for notice in plan.config.profile.notices:
        warn(notice)
    plan.config.backend.prepare(plan.config.profile)
    state = JobState(prepared.info(), prepared.items, {})
    plan.environment.store.create(state, {})
    job = registry.add(state, plan.environment)
    job.adopt(plan, plan.call.max_cost)
    registry.started(job)
    return job


def restart(
    job: LiveJob, status: int, environment: Environment, max_cost: float | None = None
) -> bool:
    """Start a job's pending or failed rows, and say if a run has begun.

    ``max_cost`` replaces the cap, also of a job that is running or has no such rows.
    """
    with _launching:
        if job.running and status == FAILED:
            raise AgentsError("The job is still running. Retry its failed rows when it has ended.")
        job.file.refresh(job.state)
        rows = [] if job.running else redacted_rows.sendable(job, job.state.rows(status))
        collects = status == PENDING and not job.running and job.state.batches.open
        if rows or collects:
            job.move_to(environment)
        if max_cost is not None and (rows or job.running):
            job.set_cap(checked_cap(max_cost, job.plan().config))
        elif max_cost is not None:
            job.set_cap(limits.positive_number("max_cost", max_cost))
        if job.running:  # After the cap, which must hold even if this is refused.
            job.move_to(environment)
        if not (rows or collects):
            return False
        job.collect_from = batch_holders.collect
        plan, job.approvals.attended = job.plan(), True
        answers = reuse.stored_answers(plan, job.state.items, job.template)
        _choose_runner(job)
        plan.task.before_run()
        job.start(plan.executor(), answers, rows)
        registry.started(job)
    return True


def follow_batches(job: LiveJob, environment: Callable[[], Environment]) -> None:
    """Start a run that sends nothing, if the job has stopped with batches at its provider."""
    with _launching:
        if job.state.batches.open and not job.running:
            job.move_to(environment())
            job.start(None, {}, [])
            registry.started(job)
        elif not job.running and (inner := _inner_job_with_batches(job)):
            job.move_to(environment())
            job.runner = functools.partial(inner_jobs.cancel_batches, inner)
            job.start(None, {}, [])
            registry.started(job)


def _inner_job_with_batches(job: LiveJob) -> LiveJob | None:
    if job.state.inner_job_ids:
        with contextlib.suppress(AgentsError):  # It was deleted.
            inner = registry.open_job(job.environment, job.state.inner_job_ids[-1])
            return inner if inner.state.batches.open and not inner.running else None
    return None
