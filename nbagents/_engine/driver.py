"""A job's life in this process: its runs, and follow-ups to its agents."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.events import NO_ROW, Event, history
from nbagents._core.faults import JobFault
from nbagents._core.secrets import redact
from nbagents._core.state import AgentInfo, JobState
from nbagents._core.work import Profile, Task
from nbagents._engine.approvals import Approvals
from nbagents._engine.crew import LocalCrew
from nbagents._engine.desk import FrontDesk, Halt, Recorder
from nbagents._engine.nicknames import Nicknames
from nbagents._engine.orders import Crew, Desk, Order, Outcome, Setup
from nbagents._engine.scheduler import Scheduler
from nbagents._engine.slots import slots_for

if TYPE_CHECKING:
    from nbagents._store.job_file import JobFile


@dataclass(frozen=True)
class Terms:
    """What a run needs besides its rows."""

    setup: Setup
    task_of: Callable[[int], Task]
    concurrency: int
    max_cost: float | None
    reuse: bool
    crew: Callable[[Setup, Desk], Crew] = LocalCrew


class Driver:
    """Its methods are for any thread. ``ended`` holds the latest run's ``Halt``, or None."""

    def __init__(self, state: JobState, file: JobFile, policy: Callable[[], Any]) -> None:
        self.state, self.file = state, file
        self.approvals = Approvals(policy)
        self.ended: concurrent.futures.Future[Halt | None] = concurrent.futures.Future()
        self.ended.set_result(None)
        self._desk: FrontDesk | None = None
        self._working: asyncio.Task[None] | None = None
        self._nicknames: Nicknames | None = None
        self._talking: dict[str, asyncio.Lock] = {}
        self._follow_ups: set[asyncio.Task[Any]] = set()

    def start(
        self,
        terms: Terms,
        queue: Callable[[Callable[[Event], None]], Sequence[int]],
        finish: Callable[[], list[str]],
    ) -> None:
        """Run the rows that ``queue`` picks once the job's file is ours.

        ``finish`` is called on a thread when they have ended, and returns notices.
        """
        with self.file.lock:
            if not self.ended.done():
                return
            writer = self.file.acquire(self.state)
            try:
                writer.record(Event(time.time(), "job", NO_ROW, "", {"status": "running"}))
                rows = queue(writer.record)
                writer.publish()
            except BaseException:
                writer.record(Event(time.time(), "job", NO_ROW, "", {"status": "paused"}))
                self.file.release()
                raise
            self._desk = self._new_desk(writer, terms)
            self.ended = loop.start(self._run(self._desk, writer, terms, rows, finish))

    def cancel(self, halt: Halt) -> None:
        def act() -> None:
            if self._desk and self._working and not self._working.cancelling():
                self._desk.halt(halt)
                self._working.cancel()
            for task in self._follow_ups:
                task.cancel()

        # Twice, to come after the first step of a run that has only just been started.
        background = loop.background()
        background.call_soon_threadsafe(background.call_soon, act)

    def _new_desk(self, writer: Recorder, terms: Terms) -> FrontDesk:
        setup = terms.setup
        if self._nicknames is None or not (self._desk or self._follow_ups):
            self._nicknames = Nicknames(agent.nickname for agent in self.state.agents)
        capped = setup.acts and setup.max_threads
        slots = slots_for(setup.profile.folder, setup.max_threads) if capped else None
        limit = terms.max_cost
        return FrontDesk(writer, self.approvals, self._nicknames, slots, limit, loop.running())

    async def _run(
        self,
        desk: FrontDesk,
        writer: Recorder,
        terms: Terms,
        rows: Sequence[int],
        finish: Callable[[], list[str]],
    ) -> Halt | None:
        try:
            self._working = asyncio.create_task(self._work(desk, terms, rows))
            await asyncio.wait([self._working])
            halt = desk.halted
            if halt and not (halt.fatal or self.state.progress.pending):
                halt = None
            desk.emit("job", **self._verdict(halt))
            try:
                for notice in await loop.in_thread(finish):
                    desk.emit("notice", text=notice)
            except AgentsError as error:
                halt = Halt(self.state.status, str(error), fatal=True)
        finally:
            self._working = self._desk = None
            await loop.in_thread(self.file.release)
            if not self._follow_ups:
                self._nicknames = None
        return Halt("paused", writer.failure, fatal=True) if writer.failure else halt

    async def _work(self, desk: FrontDesk, terms: Terms, rows: Sequence[int]) -> None:
        if not rows:
            return
        try:
            crew = terms.crew(terms.setup, desk)
            async with crew.opened():
                scheduler = Scheduler(desk, crew, terms.setup, terms.task_of, terms.concurrency)
                await scheduler.run(rows, merge_equal=terms.reuse and not terms.setup.acts)
        except Exception as error:
            known = isinstance(error, JobFault | AgentsError)
            desk.halt(Halt("failed", redact(str(error) if known else repr(error)), fatal=True))

    def _verdict(self, halt: Halt | None) -> dict[str, Any]:
        progress = self.state.progress
        if halt:
            return {"status": halt.status, "error": halt.error}
        if progress.pending:  # A retry of the failed rows leaves the others as they were.
            return {"status": "paused", "error": "some rows have not run yet."}
        if progress.failed and progress.failed == progress.total:
            return {"status": "failed", "error": f"every row failed; {self.state.errors[0]}"}
        return {"status": "completed", "error": None}

    def add_agent(self, terms: Terms, source: AgentInfo | None) -> AgentInfo:
        """Add an agent that has no row to finish: a fork of ``source``, or else the lead."""
        earlier = history(self.file.events(agent=source.id)) if source else []
        desk = self._new_desk(self.file.acquire(self.state), terms)
        try:
            agent = loop.start(self._add(desk, terms.setup.profile, source, earlier)).result()
        finally:
            self.file.release()
        return self.state.agent(agent)

    async def _add(
        self, desk: FrontDesk, profile: Profile, source: AgentInfo | None, earlier: list[Event]
    ) -> str:
        agent, nickname = await desk.name(profile.nicknames if source else ("Main",))
        if source is None:
            desk.emit("job", status="completed")
            desk.emit("spawned", NO_ROW, agent, nickname=nickname, role=profile.role)
        else:
            kin = {"role": source.role, "parent": source.parent}
            desk.emit("spawned", source.row, agent, nickname=nickname, **kin)
            copied = [[event.kind, event.data] for event in earlier]
            desk.emit("forked", source.row, agent, source=source.nickname, events=copied)
        desk.emit("closed", source.row if source else NO_ROW, agent, status="completed")
        return agent

    def follow_up(self, terms: Terms, agent: str, message: str) -> concurrent.futures.Future[str]:
        """Give an agent another turn, once its current one is over. No row's result changes."""
        return loop.start(self._follow_up(terms, agent, message, loop.running()))

    async def _follow_up(
        self, terms: Terms, agent_id: str, message: str, caller: asyncio.AbstractEventLoop | None
    ) -> str:
        task = asyncio.current_task()
        assert task is not None
        async with contextlib.AsyncExitStack() as stack:
            # Not on a thread: a cancellation there would leave the writer acquired for good.
            desk = self._new_desk(self.file.acquire(self.state), terms)
            stack.push_async_callback(loop.in_thread, self.file.release)
            desk.caller_loop = caller
            self._follow_ups.add(task)
            stack.callback(self._follow_ups.discard, task)
            await stack.enter_async_context(self._talking.setdefault(agent_id, asyncio.Lock()))
            while agent_id in self.state.live:
                await asyncio.sleep(0.05)
            outcome = await self._converse(desk, terms.setup, self.state.agent(agent_id), message)
        if outcome.kind != "completed":
            raise AgentsError(f"The follow-up got no answer. {outcome.text}")
        result = json.loads(outcome.text)
        return result["result"] if isinstance(result.get("result"), str) else outcome.text

    async def _converse(
        self, desk: FrontDesk, setup: Setup, agent: AgentInfo, message: str
    ) -> Outcome:
        order = await loop.in_thread(self._order, setup, agent, message)
        crew = LocalCrew(setup, desk, functools.partial(self._recall, setup))
        before, outcome = agent.status, Outcome("failed", "cancelled")
        desk.emit("resumed", agent.row, agent.id)
        try:
            async with crew.opened():
                outcome = await crew.work(order)
        except JobFault as fault:
            outcome = Outcome("fatal", str(fault))
        finally:
            desk.give_slot(agent.id)
            error = None if outcome.kind == "completed" else outcome.text
            desk.emit("closed", agent.row, agent.id, status=before, error=error)
        return outcome

    def _order(self, setup: Setup, agent: AgentInfo, message: str) -> Order:
        task = Task(message, earlier=self.file.events(agent=agent.id))
        return Order(agent.row, agent.id, agent.nickname, task, *self._lineage(setup, agent))

    def _recall(self, setup: Setup, parent: str, name: str) -> Order | None:
        for agent in self.state.agents:
            named = name.casefold() in (agent.id, agent.nickname.casefold())
            if named and agent.parent == parent and agent.id not in self.state.live:
                return self._order(setup, agent, "")
        return None

    def _lineage(self, setup: Setup, agent: AgentInfo) -> tuple[Profile, int]:
        """Work out a stored agent's profile and depth again, from the root down."""
        if agent.parent is None:
            return setup.profile, 0
        parent, depth = self._lineage(setup, self.state.agent(agent.parent))
        spawn = self.file.events(agent=agent.id)[0].data
        role = None if agent.role == parent.role else agent.role
        return setup.casting.child(parent, role, spawn.get("model"), spawn.get("effort")), depth + 1
