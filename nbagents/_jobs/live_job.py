"""A job in this process: its runs, its terms and its frame."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core import forks, loop
from nbagents._core.errors import AgentsError, tell
from nbagents._core.events import Emitter, Event, JobData
from nbagents._core.faults import JobFault
from nbagents._core.model import Part
from nbagents._core.records import Answer
from nbagents._core.secrets import redact
from nbagents._core.state import PENDING, AgentInfo, JobState
from nbagents._core.values import Json, encodable
from nbagents._engine import file_handles
from nbagents._engine.approvals import Approval, Approvals
from nbagents._engine.budget import Budget
from nbagents._engine.coordinator import LocalCoordinator, Recorder, StopReason
from nbagents._engine.nicknames import Nicknames
from nbagents._engine.protocols import Coordinator, Executor
from nbagents._engine.scheduler import Question, Scheduler
from nbagents._engine.shared_rows import Claim, Claimed
from nbagents._engine.slots import slots_for
from nbagents._jobs import attachments, job_corrections, reuse
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.plan import Plan
from nbagents._jobs.splitting import SavedParts
from nbagents._jobs.workspace_budget import WorkspaceBudget
from nbagents._tables import corrections, merge
from nbagents._tables.layout import Layout

CANCELLED = StopReason("cancelled", "cancelled by the user")
INTERRUPTED = StopReason("paused", "interrupted.")
_FORKED = StopReason("paused", "It runs in the process that forked this one.", fatal=True)


class LiveJob:
    """One job in this process: it starts and stops the runs, and gives the frame.

    The registry keeps one for each job, and any thread may call it. It draws nothing: its callers
    do. ``ended`` is done when no run is under way, and holds why the latest stopped early, or None.
    """

    def __init__(self, state: JobState, environment: Environment, call: Call | None) -> None:
        self.id, self.state, self.environment = state.info.id, state, environment
        self.file = environment.store.file(self.id)
        self.template = Layout.of(state.info).template
        self.input: pd.DataFrame | None = None  # the caller's frame, if it is in memory
        self.approvals = Approvals(environment.approval)
        self.budget = Budget(state.max_cost, {**state.info.carried, self.id: 0})
        self.budget.include(state)
        self.ended: concurrent.futures.Future[StopReason | None] = concurrent.futures.Future()
        self.ended.set_result(None)
        self.follow_ups: set[asyncio.Task[Any]] = set()
        self.turns: dict[str, asyncio.Lock] = {}  # An agent takes one follow-up at a time.
        self.queued: dict[object, tuple[str, str]] = {}  # each waiting follow-up's agent and text
        self.led: list[LiveJob] = []  # the latest jobs that a conversation's lead has started
        # What does its rows in place of the scheduler, and what that is busy with.
        self.runner: Callable[[LiveJob, LocalCoordinator, Sequence[int]], Awaitable[None]] | None
        self.runner = None
        self.stage: Callable[[], str | None] | None = None
        self.warned = -1  # the version of the state that the user was last warned about
        self._corrected: tuple[list[Json], corrections.Corrected] | None = None
        # What has a stopped job collect the batches that hold rows of this one.
        self.collect_from: Callable[[LiveJob, str, set[str]], None] | None = None
        self._call = call
        self._plan: Plan | None = None
        self._coordinator: LocalCoordinator | None = None
        self._working: asyncio.Task[None] | None = None
        self._nicknames: Nicknames | None = None
        # What the index grants lasts as long as the writer.
        self._workspace_budgets = weakref.WeakKeyDictionary[Recorder, WorkspaceBudget]()

    # A run

    @property
    def running(self) -> bool:
        return not self.ended.done()

    def hindrance(self) -> str | None:
        if stage := self.stage:
            return stage()
        return coordinator.hindrance() if (coordinator := self._coordinator) else None

    def start(
        self,
        executor: Callable[[Coordinator], Executor] | None,
        answers: Mapping[int, Answer],
        rows: Sequence[int] | None,
        shared: Sequence[Budget] = (),
    ) -> None:
        """Run ``rows``, less those with ``answers``. None is all, for a call that is run again.

        ``shared`` are budgets that this run draws on besides the job's own.
        """
        with self.file.lock:
            if self.running:
                return
            writer = self.file.acquire(self.state)
            emit = Emitter(writer.record)
            try:
                emit("job", status="running", checked=True)
                waiting = reuse.queue(self.state, rows, answers, writer.record)
                writer.publish()
            except BaseException:
                emit("job", status="paused")
                self.file.release()
                raise
            self._coordinator = self.coordinator(writer, shared)
            self.ended = loop.start(self._run(self._coordinator, writer, executor, waiting))

    async def _run(
        self,
        coordinator: LocalCoordinator,
        writer: Recorder,
        executor: Callable[[Coordinator], Executor] | None,
        rows: Sequence[int],
    ) -> StopReason | None:
        emit = coordinator.emitter()
        try:
            self._working = asyncio.create_task(self._work(coordinator, executor, rows))
            await asyncio.wait([self._working])
            reason = coordinator.halted
            if reason and not (reason.fatal or self.state.progress.pending):
                reason = None
            emit("job", **_verdict(self.state, reason))
            try:
                await loop.in_thread(self.plan().task.after_run)
                await loop.in_thread(self._export_as_asked)
            except AgentsError as error:
                reason = StopReason(self.state.status, str(error), fatal=True)
        finally:
            self._working = self._coordinator = None
            await loop.in_thread(self.file.release)
            if not self.follow_ups:
                self._nicknames = None
        return StopReason("paused", writer.failure, fatal=True) if writer.failure else reason

    async def _work(
        self,
        coordinator: LocalCoordinator,
        new_executor: Callable[[Coordinator], Executor] | None,
        rows: Sequence[int],
    ) -> None:
        if not (rows or self.runner or self.state.batches.open):
            return
        try:
            if self.runner:
                return await self.runner(self, coordinator, rows)
            plan = self.plan()
            # A ``LocalExecutor``, unless the workspace has a cluster.
            executor = (new_executor or await loop.in_thread(plan.executor))(coordinator)
            splits = plan.call.split is not None
            split = SavedParts(plan, self.state, self._row_events) if splits else None
            sampled = reuse.earlier_samples(plan, self.state, self._row_events)
            question = Question(
                self.template, plan.schema, plan.reports, plan.may_stop, self.parts, split, sampled
            )
            if plan.batch or self.state.batches.open:
                rows = await self._run_batches(coordinator, question, rows)
            if not rows:
                return
            async with executor.opened():
                with self._limit(coordinator, len(rows)) as limit:
                    scheduler = Scheduler(
                        *(coordinator, executor, plan.config, question, limit),
                        self._claim(plan),
                        self._row_events,
                    )
                    await scheduler.run(rows, merge_equal=plan.call.reuse and not plan.config.acts)
        except Exception as error:
            text = str(error) if isinstance(error, JobFault | AgentsError) else repr(error)
            coordinator.halt(StopReason("failed", redact(text), fatal=True))

    async def _run_batches(
        self, coordinator: LocalCoordinator, question: Question, rows: Sequence[int]
    ) -> Sequence[int]:
        """Collect open batches, send the rows if the model says so, and return the live rows."""
        from nbagents._jobs.batches import runner

        async def save() -> None:
            writer = self.file.writer
            assert writer is not None
            await loop.in_thread(writer.publish)
            if writer.failure:
                raise JobFault(writer.failure)

        plan, out = self.plan(), len(self.state.batches.out)
        if rows and out and not plan.batch:
            tell(
                f"Job {self.id[:8]} has {out:,} rows out in a batch. This call waits for them, so "
                f'as not to pay twice. To ask now, call nbagents.job("{self.id[:8]}").cancel().'
            )
        sent = rows if plan.batch else []
        await runner.run(coordinator, plan, question, sent, self._claim(plan), save)
        done = plan.batch or coordinator.halted
        return [] if done else [row for row in rows if self.state.statuses[row] == PENDING]

    def _claim(self, plan: Plan) -> Claim | None:
        started: set[str] = set()

        def claim(rows: Sequence[int], again: bool) -> Claimed:
            claimed = reuse.claim(plan, self.state, self.approvals.attended, rows, again)
            for holder in set(claimed.elsewhere.values()):
                if self.collect_from:
                    self.collect_from(self, holder, started)
            return claimed

        return functools.partial(loop.in_thread, claim) if plan.call.reuse else None

    async def parts(self, row: int) -> list[Part]:
        return await attachments.load(self.plan(), self.state, self.input, row)

    def _row_events(self, row: int) -> list[Event]:
        return self.file.events(row=row)

    @contextlib.contextmanager
    def _limit(self, coordinator: LocalCoordinator, rows: int) -> Iterator[Callable[[], int]]:
        """Yield a function that gives the most rows at once, which a later call may change."""
        plan = self.plan()
        if plan.environment.executor is not None:  # The cluster's workers hold the sockets.
            yield lambda: self.plan().concurrency
            return
        # A command takes pipes, besides the row's socket.
        with file_handles.rationed(4 if plan.config.reads_files else 1) as allowed:
            wanted = min(rows, plan.concurrency)
            if (most := allowed(wanted)) < wanted:
                text = (
                    f"The process has too few file handles for {wanted:,} rows at once, so "
                    f"{most:,} ran. To allow more, raise `ulimit -n` before starting Python."
                )
                coordinator.emitter()("notice", text=text)
            yield lambda: allowed(min(rows, self.plan().concurrency))

    def stop(self, reason: StopReason) -> None:
        """Cancel the run and every follow-up, without waiting for them to end."""

        def act() -> None:
            if self._coordinator and self._working and not self._working.cancelling():
                self._coordinator.halt(reason)
                # A run with batches cancels them, and goes on until it has what they finished.
                # A runner sees the halt, and ends by itself.
                if not (self.runner or (reason is CANCELLED and self.state.batches.open)):
                    self._working.cancel()
            for task in self.follow_ups:
                task.cancel()

        # Twice, to come after the first step of a run that has only just been started.
        background = loop.background()
        background.call_soon_threadsafe(background.call_soon, act)

    def leave_to_parent(self) -> None:
        """After a fork. The run has no thread here, so nothing may wait for it, or end it."""
        if self.running or self.follow_ups:
            forks.abandon(dict(vars(self)))
            self._coordinator, self._working, self.follow_ups = None, None, set()
            self.ended = concurrent.futures.Future()
            self.ended.set_result(_FORKED)

    def coordinator(self, writer: Recorder, shared: Sequence[Budget] = ()) -> LocalCoordinator:
        """Return a coordinator for a run or a follow-up, under the job's present terms."""
        config = self.plan().config
        if self._nicknames is None or not (self._coordinator or self.follow_ups):
            self._nicknames = Nicknames(agent.nickname for agent in self.state.agents)
        capped = config.acts and config.max_threads
        slots = slots_for(config.profile.folder, config.max_threads) if capped else None
        self.budget.cap = self.state.max_cost  # Another process may have changed it.
        if writer not in self._workspace_budgets:
            job = weakref.proxy(self)
            self._workspace_budgets[writer] = WorkspaceBudget(self.state, lambda: job.environment)
        budgets = [*shared, self.budget, self._workspace_budgets[writer]]
        return LocalCoordinator(
            writer,
            self.approvals,
            self._nicknames,
            slots,
            budgets,
            config.max_runtime_seconds,
            loop.running(),
        )

    # Its terms

    def plan(self) -> Plan:
        """Return the latest call's plan, rebuilt from the store if this process lacks it."""
        if self._plan is None:
            self._plan = Plan.again(self.state, self._call, self.environment)
        return self._plan

    def adopt(self, plan: Plan, max_cost: float | None) -> None:
        """Make a call's terms the job's, and store them. A run under way follows at once."""
        name = self.state.name if plan.call.name is None else encodable(plan.call.name)
        renamed = {} if name == self.state.info.name else {"name": name}
        self._store_recipe(plan.recipe | {"max_cost": max_cost} | renamed)
        self._follow(plan)

    def move_to(self, environment: Environment, spare: Call | None = None) -> None:
        """Go on under a caller's environment. Raises if the call means something else there.

        ``spare`` stands in for a call that this process does not have.
        """
        if environment != self.environment or self._plan is None:
            self._follow(Plan.again(self.state, self._call or spare, environment))

    def _follow(self, plan: Plan) -> None:
        if plan.environment.approval is not self.environment.approval:
            self.approvals.follow(plan.environment.approval)
        self._plan, self._call, self.environment = plan, plan.call, plan.environment
        self._tell_run()

    def _tell_run(self) -> None:
        if coordinator := self._coordinator:
            loop.background().call_soon_threadsafe(coordinator.terms_changed)

    def set_cap(self, max_cost: float) -> None:
        self._store_recipe(self.state.recipe | {"max_cost": max_cost})
        self._tell_run()

    def _store_recipe(self, recipe: Json) -> None:
        self.file.refresh(self.state)
        if recipe != self.state.recipe:
            with self.writing() as writer:
                Emitter(writer.record)("terms", recipe=recipe)
        self.budget.cap = self.state.max_cost

    @contextlib.contextmanager
    def writing(self) -> Iterator[Recorder]:
        writer = self.file.acquire(self.state)
        try:
            yield writer
        finally:
            self.file.release()

    # What it holds

    def frame(self) -> tuple[pd.DataFrame, dict[str, str]]:
        """Return the input with the results beside it, and the column of each field."""
        if self.input is None:
            self.input = merge.stored_input(self.state)
        corrected = self.corrected()
        return merge.merged(self.input, self.state, corrected.own.by_row, corrected.earlier)

    def corrected(self) -> corrections.Corrected:
        store = self.environment.store
        notes = store.notes(corrections.TOPIC)
        if self._corrected is None or self._corrected[0] != notes:
            self._corrected = notes, job_corrections.read(self.state, store, notes)
        return self._corrected[1]

    def corrections(self) -> dict[int, Json]:
        """Return the corrections of its own fields, by row."""
        return self.corrected().own.by_row

    def _export_as_asked(self) -> None:
        if (path := self.state.info.output_csv_path) is None:
            return
        from nbagents._files import export

        escape = self.state.info.recipe["escape_formulas"]
        export.write(self.state, self.corrected(), Path(path), escape, self.input)

    @property
    def requests(self) -> list[Approval]:
        return list(self.approvals.unanswered.values())

    def agent(self, name: str) -> AgentInfo:
        """Find an agent by its UUID, its nickname or the item id of its row."""
        ids, name = self.state.items.ids, str(name)
        row = ids.index(name) if name in ids else None
        for agent in reversed(self.state.agents):
            if name in (agent.id, agent.nickname) or (agent.row == row and agent.leads_row):
                return agent
        if row is not None:
            raise AgentsError(f"No agent of this job worked on {name!r}: it is reused or pending.")
        raise AgentsError(
            f"The job has no item or agent {name!r}. See job.items() and job.agents()."
        )


def _verdict(state: JobState, reason: StopReason | None) -> JobData:
    progress = state.progress
    if reason:
        return {"status": reason.status, "error": reason.error}
    if progress.pending:  # A retry of the failed rows leaves the others as they were.
        return {"status": "paused", "error": "some rows have not run yet."}
    if progress.failed and not state.answered:
        first = state.errors[min(state.errors)]
        return {"status": "failed", "error": f"every row failed; {first}"}
    return {"status": "completed", "error": None}
