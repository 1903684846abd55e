"""Starting jobs: a new one, the unfinished one of the same call, or some rows of one again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence

from nbagents._core import forks, limits
from nbagents._core.errors import AgentsError, Running, tell, warn
from nbagents._core.model import TableModel
from nbagents._core.records import Account, Answer, JobInfo
from nbagents._core.state import FAILED, PENDING, JobState
from nbagents._core.values import digest
from nbagents._engine.protocols import Coordinator, Executor
from nbagents._jobs import (
    earlier_jobs,
    inner_jobs,
    loaded_answers,
    redacted_rows,
    registry,
    reuse,
    running_rows,
)
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob, Work
from nbagents._jobs.plan import Plan, checked_cap
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import accounts, ledger, lookups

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


def held_off() -> contextlib.AbstractContextManager[object]:
    """Let no job of this process start during the block."""
    return _launching


@dataclasses.dataclass(frozen=True)
class Membership:
    """The account of the verb or job that another job runs for, and the group that lists it."""

    account: Account
    group: str | None = None
    composed: bool = False


def start(
    prepared: PreparedCall,
    *,
    attended: bool = True,
    member_of: Membership | None = None,
    before_spending: Callable[[LiveJob], None] | None = None,
    quiet: bool = False,
    again: LiveJob | None = None,
    replaced: Mapping[int, Answer] | None = None,
) -> tuple[LiveJob, bool]:
    """Return a call's job, and whether a run has begun: it may have been running already.

    ``attended`` says that a person can answer requests, and ``quiet`` that another job has given
    the warnings. ``again`` is the job to go on with, if the call reuses nothing.
    ``replaced`` has the answers of the rows that the user has chosen to ask again.
    """
    plan, store = prepared.plan, prepared.plan.environment.store
    info, unsent = prepared.info(), prepared.unsent.rows
    template = prepared.table.layout.template
    prepared.check(attended)
    asked: Sequence[int] = range(len(prepared.items))
    asked = [row for row in asked if row not in unsent] if unsent else asked
    if plan.driver:
        if member_of and isinstance(plan.call.model, TableModel):
            raise plan.call.model.refusal()
        plan.driver.check(prepared)
    for notice in () if quiet else prepared.notices():
        warn(notice)
    if member_of:
        info = dataclasses.replace(info, owns_account=False, **vars(member_of))

    def own(fingerprint: str) -> str:
        return digest(fingerprint + (info.group or info.account.id)) if member_of else fingerprint

    with _launching, ledger.one_connection(), contextlib.ExitStack() as files:
        job, answers, info = None, {}, dataclasses.replace(info, fingerprint=own(info.fingerprint))
        if plan.call.reuse:
            reuse.bring_in(plan, prepared.items, template)
            earlier = store.ask(lookups.in_use, plan.identities[1:]) if plan.identities[1:] else []
            info = dataclasses.replace(info, earlier_identities=earlier)
            same = (info.fingerprint, *(own(prepared.fingerprint(other)) for other in earlier))
            job = earlier_jobs.unfinished(prepared, same, info.account.id or None)
            if job and job.running and plan.call.may_send:
                _change_running(job, plan)
                return job, False
            job = None if job and job.running else _held(job, files)
            if job and job.state.chosen_at:
                answers = reuse.answers_for(plan, job.state, template, asked, attended)
            else:
                answers = reuse.answers_to(plan, prepared.items, template, asked, attended)
            if not plan.call.may_send and (missing := len(asked) - len(answers)):
                raise loaded_answers.unanswered(plan, template, missing, len(prepared.items))
        elif job := again:
            answers = {row: Answer(r) for row, r in enumerate(job.state.results) if r}
        if replaced:
            answers = {row: answer for row, answer in answers.items() if row not in replaced}
        lacking = (row for row in asked if row not in answers)
        old = replaced or reuse.too_old(plan, prepared.items, template, lacking, attended)
        redacted_rows.announce_results(info, prepared.items, answers)
        executor = plan.executor() if len(answers) < len(asked) else None
        rows = None
        if job is None:
            job = _new(prepared, info, answers, files, explained=bool(old))
            rows = job.state.rows(PENDING) if executor or unsent else []
        else:
            redacted_rows.take_from_call(job, info, prepared.items)
            _cap_question(job, plan.call.max_cost, by_call=True)
        plan.task.before_run()
        job.input, job.approvals.attended = prepared.table.frame, attended
        job.adopt(plan)
        prepared.before_spending(job)
        if before_spending:
            before_spending(job)
        work = job.own_work(PENDING) or _work(plan, executor)
        job.start(work, answers, rows, called=True, outdated=old, chosen=bool(replaced))
        registry.started(job)
    return job, True


def _work(plan: Plan, executor: Callable[[Coordinator], Executor] | None) -> Work:
    if plan.driver:
        return plan.driver.run
    return functools.partial(running_rows.run, new_executor=executor)


def _held(job: LiveJob | None, files: contextlib.ExitStack) -> LiveJob | None:
    """Keep other processes from a job. If one has just taken it, a new job will share its rows."""
    with contextlib.suppress(Running):
        if job:
            files.enter_context(job.writing())
        return job
    return None


def _new(
    prepared: PreparedCall,
    info: JobInfo,
    answers: Mapping[int, Answer],
    files: contextlib.ExitStack,
    *,
    explained: bool = False,
) -> LiveJob:
    """Return the job for a call that has no unfinished one of its own.

    If it is ``explained``, its user knows why it reuses no answer.
    """
    plan, store = prepared.plan, prepared.plan.environment.store
    reuses = plan.call.reuse and prepared.size
    if reuses:
        info = dataclasses.replace(info, content=earlier_jobs.content(prepared, info, answers))
        if same := _held(earlier_jobs.same_content(prepared, info, answers), files):
            return same
    if info.owns_account:
        questions = plan.questions if reuses else ()
        account = store.change(accounts.join, questions, prepared.keys, plan.call.max_cost)
        info = dataclasses.replace(info, account=account)
        goes_on = not info.content and announce_spent(plan, account)
        unexpected = reuses and not (goes_on or answers or explained)
        if unexpected and (line := earlier_jobs.one_difference(prepared)):
            tell(line)
        _tell_jobs(account, plan.call.max_cost)
    state = JobState(info, prepared.items, answers)
    files.enter_context(store.created(state, answers))
    return registry.add(state, plan.environment)


def announce_spent(plan: Plan, account: Account) -> bool:
    """Tell a capped call what its account has spent already, and say if there is any."""
    if plan.call.max_cost is None:
        return False
    spent, latest = plan.environment.store.ask(accounts.spent_by_others, account.id, "")
    if spent and latest:
        tell(
            f"This call goes on from the unfinished job {latest[:8]}, so the ${spent:.4g} "
            "spent so far counts against max_cost."
        )
    return bool(spent)


def _cap_question(job: LiveJob, cap: float | None, *, by_call: bool = False) -> None:
    """The call of a member is one step of a larger one, which has set the cap."""
    if job.state.info.owns_account or not by_call:
        job.environment.store.change(accounts.set_cap, job.state.info.account.id, cap)
        _tell_jobs(job.state.info.account, cap)


def _tell_jobs(account: Account, cap: float | None) -> None:
    """Those of other processes find a new cap within a second."""
    for job in registry.alive():
        if job.state.info.account.id == account.id:
            job.account_is_capped(cap)


def _change_running(job: LiveJob, plan: Plan) -> None:
    before = job.plan()
    job.adopt(plan)
    _cap_question(job, plan.call.max_cost, by_call=True)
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
    with contextlib.ExitStack() as files:
        (job := _new(prepared, prepared.info(), {}, files)).adopt(plan)
    registry.started(job)
    return job


def restart(
    job: LiveJob,
    status: int,
    environment: Environment,
    max_cost: float | None = None,
    items: Sequence[str] | None = None,
) -> bool:
    """Start a job's pending or failed rows, or else ``items``, and say if a run has begun.

    ``max_cost`` replaces the cap, also of a job that is running or has no such rows.
    """
    with _launching:
        if job.running and status == FAILED:
            raise AgentsError("The job is still running. Retry its rows when it has ended.")
        job.file.refresh(job.state)
        if items is not None:
            job.move_to(environment)  # It raises if the call cannot be made here.
            wanted, status = job.to_ask_again(items), PENDING
        else:
            wanted = job.state.rows(status)
        rows = [] if job.running else redacted_rows.sendable(job, wanted)
        more = not job.running and job.has_more(status)
        if rows or more:
            job.move_to(environment)
        if max_cost is not None and (rows or job.running):
            job.set_cap(checked_cap(max_cost, job.plan().config))
        elif max_cost is not None:
            job.set_cap(limits.cap(max_cost))
        if max_cost is not None:
            _cap_question(job, job.state.max_cost)
        if job.running:  # After the cap, which must hold even if this is refused.
            job.move_to(environment)
        if not (rows or more):
            return False
        plan, job.approvals.attended = job.plan(), True
        old = {row: one for row in rows if items and (one := job.state.answer(row))}
        answers = {}
        if plan.call.reuse:
            reuse.bring_in(plan, job.state.items, job.template)
            others = [row for row in rows if row not in old]
            answers = reuse.answers_for(plan, job.state, job.template, others, True)
        plan.task.before_run()
        work = job.own_work(status) or _work(plan, plan.executor())
        own = sum(job.state.statuses[row] == PENDING for row in rows)
        left_out = job.state.progress.pending - own if rows or status == FAILED else 0
        job.start(work, answers, rows, outdated=old, chosen=True, left_out=left_out)
        registry.started(job)
    return True


def follow_batches(job: LiveJob, environment: Callable[[], Environment]) -> None:
    """Start a run that sends nothing, if the job has stopped with batches at its provider."""
    with _launching:
        work: Work = running_rows.run
        if job.running:
            return
        if not job.state.batches.open:
            if not (inner := inner_jobs.with_batches(job)):
                return
            work = functools.partial(inner_jobs.cancel_batches, inner)
        job.move_to(environment())
        job.start(work, {}, [])
        registry.started(job)
