"""A job in this process: its runs, its terms and its frame."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._core import forks, loop
from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter, JobData
from nbagents._core.faults import JobFault
from nbagents._core.model import Part
from nbagents._core.records import Answer
from nbagents._core.secrets import redact
from nbagents._core.state import PENDING, AgentInfo, JobState
from nbagents._core.values import Json, encodable
from nbagents._engine.approvals import Approval, Approvals
from nbagents._engine.budget import Budget
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._engine.nicknames import Nicknames
from nbagents._engine.slots import slots_for
from nbagents._jobs import attachments, caps, job_corrections, reuse
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.plan import Plan
from nbagents._store import accounts, lookups
from nbagents._tables import corrections, merge
from nbagents._tables.layout import Layout

if TYPE_CHECKING:
    from nbagents._store.writer import Writer

Work = Callable[["LiveJob", LocalCoordinator, Sequence[int]], Awaitable[None]]

CANCELLED = StopReason("cancelled", "cancelled by the user")
INTERRUPTED = StopReason("paused", "interrupted.", cause="interrupt")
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
        self.ended: concurrent.futures.Future[StopReason | None] = concurrent.futures.Future()
        self.ended.set_result(None)
        self.follow_ups: set[asyncio.Task[Any]] = set()
        self.turns: dict[str, asyncio.Lock] = {}  # An agent takes one follow-up at a time.
        self.queued: dict[object, tuple[str, str]] = {}  # each waiting follow-up's agent and text
        self.led: list[LiveJob] = []  # the latest jobs that its lead has started, or its parts
        self.running_beside: Callable[[], int] = int  # rows of other jobs under its concurrency
        self.warned = -1  # the version of the state that the user was last warned about
        self._corrected: tuple[list[Json], corrections.Corrected] | None = None
        self._call = call
        self._plan: Plan | None = None
        self._coordinator: LocalCoordinator | None = None
        self._working: asyncio.Task[None] | None = None
        # Its ``cancelling()`` would not tell: that is also set while one of its timeouts expires.
        self._stopped: asyncio.Task[None] | None = None
        self._nicknames: Nicknames | None = None
        self._budgets = weakref.WeakKeyDictionary[
            "Writer", Budget
        ]()  # A grant ends with its writer.

    # A run

    @property
    def running(self) -> bool:
        return not self.ended.done()

    @property
    def is_unfinished(self) -> bool:
        return bool(self.state.progress.pending)

    def has_more(self, status: int) -> bool:
        """Say if a resume or a retry has work besides the rows that the job holds."""
        return status == PENDING and bool(self.state.batches.open)

    def own_work(self, status: int) -> Work | None:
        """Return what runs its pending or failed rows, if that does not follow from its plan."""
        return None

    def to_ask_again(self, item_ids: Sequence[str]) -> list[int]:
        """Return the rows of some items, with those that share their answers."""
        state, keys = self.state, self.state.items.keys
        if self.plan().driver:
            raise AgentsError(
                "A Cascade decides about all its rows together, so it cannot ask only some again. "
                "Correct them, or map them with the strong model and reuse=False."
            )
        place = {item_id: row for row, item_id in enumerate(state.items.ids)}
        for item_id in (item_id for item_id in item_ids if item_id not in place):
            raise no_item(item_id)
        rows = {place[item_id] for item_id in item_ids}
        if state.recipe["reuse"]:
            tasks = {keys[row] for row in rows}
            rows = {row for row, key in enumerate(keys) if key in tasks}
        return sorted(rows - state.info.unsent)

    def drop_rows(self) -> None:
        """Let go of any copy of the rows that it can read again."""

    def hindrance(self) -> str | None:
        return coordinator.hindrance() if (coordinator := self._coordinator) else None

    def start(
        self,
        work: Work,
        answers: Mapping[int, Answer],
        rows: Sequence[int] | None,
        *,
        called: bool = False,
        outdated: Mapping[int, Answer] | None = None,
        chosen: bool = False,
        left_out: int = 0,
    ) -> None:
        """Have ``work`` run ``rows``, less those with ``answers``. None is all of them.

        ``outdated`` has what they had before: answers too old, or ``chosen`` to be replaced.
        ``left_out`` counts the pending rows that are no part of this run.
        """
        with self.file.lock:
            if self.running:
                return
            writer = self.file.acquire(self.state)
            emit = Emitter(writer.record)
            try:
                emit("job", status="running", called=called, left_out=left_out)
                plan, begun = self.plan(), set[str]()
                if rows != [] and plan.config.takes_turns:
                    begun = self.environment.store.ask(lookups.begun, plan.identities)
                reuse.set_aside(self.state, outdated or {}, writer.record, chosen=chosen)
                waiting = reuse.queue(self.state, rows, answers, writer.record, begun)
                writer.publish()
            except BaseException:
                emit("job", status="paused")
                self.file.release()
                raise
            self._coordinator = self.coordinator(writer)
            self.ended = loop.start(self._run(self._coordinator, writer, work, waiting))

    async def _run(
        self, coordinator: LocalCoordinator, writer: Writer, work: Work, rows: Sequence[int]
    ) -> StopReason | None:
        emit = coordinator.emitter()
        try:
            self._working = asyncio.create_task(self._work(coordinator, work, rows))
            await asyncio.wait([self._working])
            reason = coordinator.halted
            if reason and not (reason.fatal or self.is_unfinished):
                reason = None
            emit("job", **_verdict(self.state, reason))
            try:
                await loop.in_thread(self._finish, writer)
            except AgentsError as error:
                reason = StopReason(self.state.status, str(error), fatal=True)
        finally:
            self._working = self._stopped = self._coordinator = None
            await loop.in_thread(self.file.release)
            if not self.follow_ups:
                self._nicknames = None
        return StopReason("paused", writer.failure, fatal=True) if writer.failure else reason

    async def _work(self, coordinator: LocalCoordinator, work: Work, rows: Sequence[int]) -> None:
        try:
            await work(self, coordinator, rows)
        except Exception as error:
            text = str(error) if isinstance(error, JobFault | AgentsError) else repr(error)
            coordinator.halt(StopReason("failed", redact(text), fatal=True))

    def _finish(self, writer: Writer) -> None:
        self.plan().task.after_run()
        if (path := self.state.info.output_csv_path) is None:
            return
        if self.leaves_to_later_job(path, Emitter(writer.record)):
            return
        from nbagents._files import export

        escape = self.state.info.recipe["escape_formulas"]
        export.write(self.state, self.corrected(), Path(path), escape, self.input)

    def leaves_to_later_job(self, path: str, emit: Emitter) -> bool:
        """Say, and tell the user, if a later call has named the same output."""
        store, called_at = self.environment.store, self.state.called_at
        if later := store.ask(lookups.later_export, path, called_at, self.id):
            text = (
                f"{path} is left to the later job {later[:8]}. job.to_csv(path) exports this one."
            )
            emit("notice", text=text)
        return later is not None

    async def parts(self, row: int) -> list[Part]:
        return await attachments.load(self.plan(), self.state, self.input, row)

    def stop(self, reason: StopReason) -> None:
        """Cancel the run and every follow-up, without waiting for them to end."""

        def act() -> None:
            if self._coordinator and self._working and self._working is not self._stopped:
                self._coordinator.halt(reason)
                state = self.state
                # A run with batches cancels them, and goes on until it has what they finished.
                # One with a stage sees the halt, and ends by itself.
                collects = reason is CANCELLED and (state.batches.open or state.inner_job_ids)
                if not (self._coordinator.stage or collects):
                    self._stopped = self._working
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

    def coordinator(self, writer: Writer) -> LocalCoordinator:
        """Return a coordinator for a run or a follow-up, under the job's present terms."""
        config = self.plan().config
        if self._nicknames is None or not (self._coordinator or self.follow_ups):
            self._nicknames = Nicknames(agent.nickname for agent in self.state.agents)
        capped = config.acts and config.max_threads
        slots = slots_for(config.profile.folder, config.max_threads) if capped else None
        if writer not in self._budgets:
            job = weakref.proxy(self)
            self._budgets[writer] = caps.budget(writer, lambda: job.environment)
        return LocalCoordinator(
            writer,
            self.approvals,
            self._nicknames,
            slots,
            self._budgets[writer],
            config.max_runtime_seconds,
            loop.running(),
        )

    # Its terms

    def plan(self) -> Plan:
        """Return the latest call's plan, rebuilt from the store if this process lacks it."""
        if self._plan is None:
            self._plan = Plan.again(self.state, self._call, self.environment)
        return self._plan

    def adopt(self, plan: Plan) -> None:
        """Make a call's terms the job's, and store them. A run under way follows at once."""
        name = self.state.name if plan.call.name is None else encodable(plan.call.name)
        renamed = {} if name == self.state.info.name else {"name": name}
        self._store_recipe(plan.recipe | renamed)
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
        self.limits_changed()

    def limits_changed(self) -> None:
        if coordinator := self._coordinator:
            loop.background().call_soon_threadsafe(coordinator.terms_changed)

    def set_cap(self, max_cost: float) -> None:
        self._store_recipe(self.state.recipe | {"max_cost": max_cost})

    def account_is_capped(self, cap: float | None) -> None:
        """Take the cap that the job's account has just been given."""
        if writer := self.file.writer:
            writer.cap = cap
        self.limits_changed()

    def counted(self) -> float:
        """Return the dollars that count against its cap, those of other jobs included."""
        account = self.state.info.account.id
        others, _ = self.environment.store.ask(accounts.spent_by_others, account, self.id)
        return others + self.state.counted

    def _store_recipe(self, recipe: Json) -> None:
        self.file.refresh(self.state)
        if recipe != self.state.recipe:
            with self.writing() as writer:
                Emitter(writer.record)("terms", recipe=recipe)

    def keep_table_step(self, name: str, value: Json) -> None:
        """Store a step about the whole table, unless the job has it already."""
        if not self.environment.store.ask(lookups.table_step, name, self.id):
            with self.writing() as writer:
                Emitter(writer.record)("step", name=name, value=value)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Writer]:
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
            self._corrected = notes, job_corrections.read(self.state, store)
        return self._corrected[1]

    def row_of(self, item_id: object, frame: pd.DataFrame | None = None) -> int:
        """``frame`` is the one through which the user has reached the job, if it has changed."""
        if str(item_id) not in self.state.items.ids:
            raise no_item(item_id)
        return self.state.items.ids.index(str(item_id))

    def correct(self, values: Mapping[int, Mapping[str, Any]]) -> None:
        job_corrections.write(self.state, self.environment.store, values)

    def corrections(self) -> dict[int, Json]:
        """Return the corrections of its own fields, by row."""
        return self.corrected().own.by_row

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


def no_item(item_id: object) -> AgentsError:
    return AgentsError(f"The job has no item {item_id!r:.80}. See job.items() for the ids.")


def _verdict(state: JobState, reason: StopReason | None) -> JobData:
    progress = state.progress
    if reason:
        return {"status": reason.status, "error": reason.error, "cause": reason.cause}
    if progress.pending:  # A retry of the failed rows leaves the others as they were.
        return {"status": "paused", "error": "some rows have not run yet.", "cause": ""}
    if progress.failed and not state.answered:
        return {"status": "failed", "error": f"every row failed; {state.failures[0][-1]}"}
    return {"status": "completed", "error": None}
