"""Watching a request that takes long: its time in a queue is given back, and a stall ends it."""

from __future__ import annotations

import asyncio
from types import TracebackType

from nbagents._core.faults import Stalled
from nbagents._engine.clock import Clock
from nbagents._engine.protocols import Coordinator

_LONGEST_GAP = 15.0  # seconds between two looks


class RequestWatch:
    """A context around one request, which raises ``Stalled`` if the server has lost it.

    ``patience`` multiplies the usual wait. A request that is answered in time costs one timer.
    """

    __slots__ = ("_clock", "_coordinator", "_gap", "_patience", "_pending", "_ticket", "_timeout")

    def __init__(
        self, coordinator: Coordinator, ticket: int, clock: Clock, limit: float, patience: float
    ) -> None:
        self._coordinator, self._ticket, self._clock = coordinator, ticket, clock
        self._gap, self._patience = min(_LONGEST_GAP, limit / 8), patience
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(self._gap, self._begin)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._pending.cancel()
        try:
            await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise Stalled("stalled: the server did not answer a request.", billed=True) from None

    def _begin(self) -> None:
        self._pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        given_back = 0.0
        while outlook := await self._coordinator.outlook(self._ticket):
            self._clock.extend(max(0, outlook.queued - given_back))
            given_back = max(given_back, outlook.queued)
            if outlook.idle > outlook.patience * self._patience:
                self._timeout.reschedule(0)
                return
            await asyncio.sleep(self._gap)
