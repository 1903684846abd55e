"""A cap on dollars, which one job has to itself or several share."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from nbagents._core import loop
from nbagents._core.faults import Pause
from nbagents._core.state import JobState


class Budget:
    """A cap on what some jobs spend together. Any thread may change the cap or add a job.

    It counts from the jobs' own events, so it is right again after a restart. ``earlier`` has the
    dollars of jobs that count too, by id. A cap of None is no limit.
    """

    def __init__(self, cap: float | None, earlier: Mapping[str, float] | None = None) -> None:
        self._cap, self._earlier = cap, dict(earlier or {})
        self._jobs: dict[str, tuple[JobState, float]] = {}  # each with what does not count
        self._calls = 0  # in flight
        self._unrecorded = 0.0  # the most that those cost which began under no cap
        self._changed = asyncio.Event()

    @property
    def cap(self) -> float | None:
        return self._cap

    @cap.setter
    def cap(self, cap: float | None) -> None:
        self._cap = cap
        if self._calls:
            loop.background().call_soon_threadsafe(self._changed.set)

    @property
    def used(self) -> float:
        """The dollars that are spent or reserved."""
        counted = sum(state.spent + state.held - free for state, free in self._jobs.values())
        return counted + sum(self._earlier.values()) + self._unrecorded

    def include(self, state: JobState) -> None:
        """Count what a job spends from now on, and its past too if that is among ``earlier``."""
        job_id = state.info.id
        if job_id not in self._jobs:
            free = 0.0 if job_id in self._earlier else state.spent + state.held
            self._jobs = self._jobs | {job_id: (state, free)}
            self._earlier = {k: cost for k, cost in self._earlier.items() if k != job_id}

    def exclude(self, state: JobState) -> float:
        """Stop counting a job, and return the dollars that it counted for."""
        jobs = dict(self._jobs)
        _, free = jobs.pop(state.info.id, (state, state.spent + state.held))
        self._jobs = jobs
        return state.spent + state.held - free

    def has_room(self, most: float) -> bool:
        return self._cap is None or self.used + most <= self._cap

    async def wait(self, most: float) -> None:
        """Wait until there may be room for a call. Raises ``Pause`` if none can come."""
        if not self._calls:
            reserved = self._reserved()
            apart = f", ${reserved:.4g} is reserved for calls that reported no cost"
            raise Pause(
                f"max_cost: ${max(0.0, round(self.used - reserved, 9)):.4g} of ${self._cap:g} is "
                f"spent{apart if reserved else ''}, and the next "
                f"call could cost ${most:.{2 if most < 99 else 6}g}. Raise max_cost to go on."
            )
        self._changed.clear()
        await self._changed.wait()

    def _reserved(self) -> float:
        return sum(
            min(state.usage.reserved, state.spent + state.held - free)
            for state, free in self._jobs.values()
        )

    def call_began(self, unrecorded: float) -> None:
        """Note a call in flight. ``unrecorded`` is the most it costs, unless an event holds it."""
        self._calls += 1
        self._unrecorded += unrecorded

    def call_ended(self, unrecorded: float) -> None:
        self._calls -= 1
        self._unrecorded = self._unrecorded - unrecorded if self._calls else 0.0
        self._changed.set()
