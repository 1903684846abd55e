"""What the rows of a job share in one process: open tools, connections and resolved roles."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from nbagents._core.events import Emitter
from nbagents._core.model import Model
from nbagents._core.values import digest
from nbagents._core.work import Profile, Tool
from nbagents._engine.cut_prompts import CutPrompts
from nbagents._engine.protocols import Coordinator, WorkerConfig


class Resources:
    """The tools, connections and roles that a job's agents share. Each is opened at first use."""

    def __init__(self, config: WorkerConfig, coordinator: Coordinator) -> None:
        self.config, self.coordinator = config, coordinator
        self.role_descriptions = functools.cache(config.roles.descriptions)
        # Children in one role share a profile, and with it a model and its connections.
        self.child_profile = functools.cache(config.roles.child)
        self.cut_prompts = defaultdict[str, CutPrompts](CutPrompts)  # by endpoint
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()
        self._digests: dict[str, str] = {}

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            await self.tools(self.config.profile)
            async with self.config.backend.opened():
                yield
        finally:
            self._closing.set()
            for keeper, ready in zip(self._keepers, self._shared.values(), strict=True):
                if not ready.done():
                    keeper.cancel()
            await asyncio.gather(*self._keepers, return_exceptions=True)

    async def tools(self, profile: Profile) -> Sequence[Tool]:
        toolsets = self.config.backend.toolsets(profile)
        return [tool for found in toolsets for tool in await self._share(found, found.open)]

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
            self._digests[text] = digest(text)
            Emitter(self.coordinator.record)("instructions", digest=self._digests[text], text=text)
        return self._digests[text]
