"""How much a job may still spend, under its question's cap and its workspace's budget."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.faults import CapReached, JobFault, Pause
from nbagents._core.state import JobState
from nbagents._store.accounts import Limits, Room

_POLL_SECONDS, _IDLE_SECONDS = 0.2, 0.5
_PERIOD_NAMES = {"day": " today", "month": " this month", None: ""}


class Budget:
    """One job's share of the limits that jobs in any process draw on, while its file is open.

    The job spends up to a ceiling that the ledger has granted it, then asks for more. ``grant``
    blocks, and takes the limits, the dollars used and the dollars needed.
    """

    def __init__(
        self,
        state: JobState,
        limits: Callable[[], Limits],
        grant: Callable[[Limits, float, float], Room],
        is_open: Callable[[], bool],
    ) -> None:
        self._is_open = is_open
        self._state, self._limits, self._grant = state, limits, grant
        self._room: Room | None = None
        self._ceiling = -math.inf
        self._calls = 0  # in flight
        self._unrecorded = 0.0  # the most that those cost which began under no cap
        self._next_end = asyncio.Event()  # of a call. Never cleared, so no waiting row misses one.
        self._asking = asyncio.Lock()
        self._idle: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @property
    def capped(self) -> bool:
        limits = self._limits()
        return limits.cap is not None or limits.budget is not None

    @property
    def used(self) -> float:
        """The dollars that the job's own calls have spent or reserved."""
        return self._state.counted + self._unrecorded

    def left(self) -> float:
        """Return the dollars under the nearest limit, if no other job spends any more."""
        if not self.capped:
            return math.inf
        return max(0.0, self._room.most - self.used) if self._room else 0.0

    def free(self) -> float:
        """Return the part of ``left`` that no other job holds just now."""
        return (
            min(self.left(), self._room.free - self.used)
            if self.capped and self._room
            else self.left()
        )

    def has_room(self, most: float) -> bool:
        return not self.capped or (self._is_current() and self.used + most <= self._ceiling + 1e-12)

    def _is_current(self) -> bool:
        return self._room is not None and self._room.limits == self._limits()

    async def refresh(self) -> None:
        """Find out what the other jobs have spent, if the limits are new."""
        if self.capped and not self._is_current():
            async with self._asking:
                if not self._is_current():
                    await self._ask(0.0)

    async def try_for(self, most: float) -> bool:
        """Ask the ledger for room, and say if there is enough."""
        async with self._asking:
            if not self.has_room(most):
                await self._ask(most)
        return self.has_room(most)

    async def wait(self, most: float) -> None:
        """Wait until there may be room for a call. Raises ``Pause`` if none can come."""
        ended, before = self._next_end, self._room
        # While it has calls in flight and no room even alone, only their ending can help.
        if not (self._calls and self._is_current() and most > self.left()):
            if await self.try_for(most) or ended.is_set():
                return
            room = self._room
            assert room is not None
            if not before or (before.limits, before.most) != (room.limits, room.most):
                return  # The caller may now ask for less.
            if not (self._calls or room.others_at_work):  # Calls may have begun meanwhile.
                raise self._pause(room, most)
        await loop.wait_at_most(ended, _POLL_SECONDS)

    def _pause(self, room: Room, most: float) -> Pause:
        limits, next_call = (
            room.limits,
            f"the next call could cost ${most:.{2 if most < 99 else 6}g}",
        )
        if limits.cap is None or room.most < limits.cap - room.in_account:
            return Pause(
                f"budget: ${room.in_store + self.used:.4g} of the workspace's ${limits.budget:g} "
                f"is spent{_PERIOD_NAMES[limits.period]}, and {next_call}. Raise "
                "Workspace(budget=...) to go on."
            )
        reserved = self._state.usage.reserved
        apart = f", ${reserved:.4g} is reserved for calls that reported no cost" * bool(reserved)
        spent = max(0.0, round(room.in_account + self.used - reserved, 9))
        return CapReached(
            f"max_cost: ${spent:.4g} of ${limits.cap:g} is spent{apart}, and {next_call}. Raise "
            "max_cost to go on."
        )

    async def _ask(self, needed: float) -> None:
        self._ceiling = -math.inf
        try:
            self._room = await loop.in_thread(self._grant, self._limits(), self.used, needed)
        except AgentsError as error:
            raise JobFault(str(error)) from None
        self._ceiling = self._room.ceiling
        self._give_back_when_idle()

    def _give_back_when_idle(self) -> None:
        """Room that a job holds while it waits for something else would keep others waiting."""

        async def give_back() -> None:
            async with self._asking:
                if self._is_open() and not self._calls and self._ceiling > self.used + 1e-12:
                    with contextlib.suppress(JobFault):
                        await self._ask(0.0)

        def ring() -> None:
            self._idle = asyncio.create_task(give_back())

        if isinstance(self._idle, asyncio.TimerHandle):
            self._idle.cancel()
        if not self._calls and math.inf > self._ceiling > self.used + 1e-12:
            self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, ring)

    def call_began(self, unrecorded: float) -> None:
        """Note a call in flight. ``unrecorded`` is the most it costs, unless an event holds it."""
        self._calls += 1
        self._unrecorded += unrecorded

    def call_ended(self, unrecorded: float) -> None:
        self._calls -= 1
        self._unrecorded = self._unrecorded - unrecorded if self._calls else 0.0
        self._next_end.set()
        self._next_end = asyncio.Event()
        if not self._calls and self._room:  # once its usage is recorded
            asyncio.get_running_loop().call_soon(self._give_back_when_idle)
