"""A workspace's budget, which all the jobs of its store draw on, in any process."""

from __future__ import annotations

import asyncio
import contextlib
import datetime as dt
import math
from collections.abc import Callable

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.faults import JobFault, Pause
from nbagents._core.state import JobState
from nbagents._engine.budget import Budget
from nbagents._jobs.environment import Environment
from nbagents._store import claims

_POLL_SECONDS, _POLLS = 0.2, 150
_PERIOD_NAMES = {"day": " today", "month": " this month", None: ""}


class WorkspaceBudget(Budget):
    """One job's view of the budget, while the job's file is open.

    The job spends up to a ceiling that the store's index has granted it, then asks for more. Its
    amounts are the job's own, so ``cap`` is what the job could reach if no other spent anything.
    """

    def __init__(self, state: JobState, environment: Callable[[], Environment]) -> None:
        super().__init__(None, {state.info.id: 0})
        self.include(state)
        self._job_id, self._environment = state.info.id, environment
        self._terms: object = None
        self._ceiling, self._most, self._polls = -math.inf, 0.0, 0
        self._asking = asyncio.Lock()

    @property  # type: ignore[misc]
    def cap(self) -> float | None:
        if self._environment().budget is None:
            return None
        return self._most if self._terms == self._terms_now() else self.used

    def _terms_now(self) -> tuple[float | None, str | None]:
        environment = self._environment()
        return environment.budget, environment.budget_period

    def has_room(self, most: float) -> bool:
        if self._environment().budget is None:
            return True
        return self._terms == self._terms_now() and self.used + most <= self._ceiling + 1e-12

    async def wait(self, most: float) -> None:
        async with self._asking:
            if self.has_room(most):
                return
            budget, period = terms = self._terms_now()
            self._ceiling, calls = -math.inf, self._calls
            self._changed.clear()
            try:
                room = await loop.in_thread(self._ask, self.used, most)
            except AgentsError as error:
                raise JobFault(str(error)) from None
            self._terms, self._ceiling, self._most = terms, room.ceiling, room.most
            if self.has_room(most) or self._changed.is_set():
                self._polls = 0
                return
            self._polls = 0 if calls else self._polls + 1
            if not calls and not (room.others_at_work and self._polls < _POLLS):
                raise Pause(
                    f"budget: ${room.spent:.4g} of the workspace's ${budget:g} is spent"
                    f"{_PERIOD_NAMES[period]}, and the next call could cost ${most:.2g}. Raise "
                    "Workspace(budget=...) to go on."
                )
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)

    def _ask(self, used: float, needed: float) -> claims.Room:
        environment = self._environment()
        if self._polls or self._terms is None:  # A process may have died with room in hand.
            environment.store.update_index()
        budget = math.inf if environment.budget is None else environment.budget
        since = _start_of(environment.budget_period)
        return environment.store.claim(claims.take_room, self._job_id, budget, since, used, needed)


def _start_of(period: str | None) -> float:
    """Return when the period began, by this machine's time zone."""
    midnight = dt.datetime.combine(dt.date.today(), dt.time())
    return {"day": midnight, "month": midnight.replace(day=1)}[period].timestamp() if period else 0
