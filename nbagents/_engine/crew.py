"""Doing rows in this process: shared tools and connections, each row's clock and outcome."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from nbagents._core import loop, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.events import NO_ROW, Event
from nbagents._core.faults import (
    JobFault,
    PassingFault,
    Pause,
    Rejected,
    RowFault,
    Unreachable,
)
from nbagents._core.model import Model
from nbagents._core.values import digest, dumps
from nbagents._core.work import Profile, Tool
from nbagents._engine.agent import Agent, Shift
from nbagents._engine.clock import Clock
from nbagents._engine.files import Dependencies
from nbagents._engine.orders import Desk, Order, Outcome, Setup

# How an exiting Python refuses new threads. That is no fault of the row that meets it.
_EXITING = ("interpreter shutdown", "atexit after shutdown")


class LocalCrew:
    """``recall`` finds an agent's child from an earlier turn, by id or nickname."""

    def __init__(
        self, setup: Setup, desk: Desk, recall: Callable[[str, str], Order | None] | None = None
    ) -> None:
        self.setup, self.desk, self._recall = setup, desk, recall
        self.roles = functools.cache(setup.casting.descriptions)
        # Children in one role share a profile, and with it a model and its connections.
        self.cast = functools.cache(setup.casting.child)
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()
        self._digests: dict[str, str] = {}

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            if not self.setup.backend.external:
                await self.tools(self.setup.profile)
            async with self.setup.backend.opened():
                yield
        finally:
            self._closing.set()
            for keeper, ready in zip(self._keepers, self._shared.values(), strict=True):
                if not ready.done():
                    keeper.cancel()
            await asyncio.gather(*self._keepers, return_exceptions=True)

    async def tools(self, profile: Profile) -> Sequence[Tool]:
        return [tool for found in profile.toolsets for tool in await self._share(found, found.open)]

    async def connect(self, model: Model) -> Model:
        await self._share(model, model.connected)
        return model

    async def _share(self, key: Hashable, opener: Any) -> Any:
        """Open something once for the whole job, in a task that will also close it."""
        if (ready := self._shared.get(key)) is None:
            ready = self._shared[key] = asyncio.get_running_loop().create_future()
            self._keepers.append(asyncio.create_task(self._keep(opener(), ready)))
        return ready.result() if ready.done() else await asyncio.shield(ready)

    async def _keep(
        self, held: AbstractAsyncContextManager[Any], ready: asyncio.Future[Any]
    ) -> None:
        try:
            async with held as value:
                ready.set_result(value)
                await self._closing.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    def store_instructions(self, text: str) -> str:
        """Return a digest that stands for the text, so that it is not stored with every row."""
        if text not in self._digests:
            data = {"digest": self._digests.setdefault(text, digest(text)), "text": text}
            self.desk.record(Event(time.time(), "instructions", NO_ROW, "", data))
        return self._digests[text]

    async def work(self, order: Order) -> Outcome:
        task, seconds = asyncio.current_task(), self.setup.max_runtime_seconds
        assert task is not None
        files = Dependencies(self.setup.profile.folder)
        shift = Shift(order.row, Clock(seconds, task.cancel), files)
        try:
            return await self._complete(self._agent(order, shift), order)
        except asyncio.CancelledError:
            if not task.cancelling():  # A tool or a library raised it; nobody cancelled the row.
                return Outcome("failed", "error: something in the worker raised CancelledError")
            if not shift.clock.expired or task.uncancel():
                raise
            return Outcome("failed", f"timeout: worker exceeded max runtime of {seconds:g}s")
        except Exception as error:
            return _outcome(error, shift.denied)

    async def recall(self, parent: Agent, name: str) -> Agent | None:
        order = await loop.in_thread(self._recall, parent.id, name) if self._recall else None
        return self._agent(order, parent.shift) if order else None

    def _agent(self, order: Order, shift: Shift) -> Agent:
        profile = order.profile or self.setup.profile
        agent = Agent(self, shift, order.agent, order.nickname, profile, order.depth)
        agent.transcript += order.task.earlier
        return agent

    async def _complete(self, agent: Agent, order: Order) -> Outcome:
        files, reads = agent.shift.files, self.setup.reads_files
        try:
            if reads:
                await loop.in_thread(files.touch_named, order.task)
            result = dumps(await agent.turn(order.task))
        finally:
            agent.shift.clock.end()
            if agent.team:
                await agent.team.disband()
        writes = agent.profile.sandbox != "read-only"
        digests = await loop.in_thread(files.digests, writes=writes) if reads else None
        return Outcome("completed", secrets.redact(result), digests)


def _outcome(error: Exception, denied: str | None) -> Outcome:
    if isinstance(error, Pause | Unreachable):
        return Outcome("paused", str(error))
    if isinstance(error, RuntimeError) and str(error).endswith(_EXITING):
        return Outcome("paused", "interrupted: its process ended.")
    if isinstance(error, JobFault):
        return Outcome("fatal", str(error))
    if isinstance(error, PassingFault | Rejected):
        return Outcome("rejected" if isinstance(error, Rejected) else "exhausted", str(error))
    known = isinstance(error, RowFault | AgentsError)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    return Outcome("failed", secrets.redact(f"{text} (denied: {denied})" if denied else text))
