"""Which rows may spend near a cap, so that the money finishes rows rather than starts them."""

from __future__ import annotations

import asyncio
import math

from nbagents._core.state import JobState
from nbagents._engine.budget import Budget

_MARGIN = 2  # times the cost of a finished row is set aside for each row under way
_AT_RISK = 0.05  # of what is left may go into rows that the rest is not known to finish
_TURN_SHARE = 0.25  # of what is left may go into one turn of the rows in batches


class Funding:
    """The rows of one run that take several calls, oldest first, with what each has spent.

    The oldest may always spend. A later row may if what is left covers it and all before it, at
    the cost of a finished row so far. Failing that, or if no finished row has cost more than it
    has, it may while little would be lost if only the oldest ever finished.
    """

    def __init__(self, state: JobState, budget: Budget) -> None:
        self._state, self.left = state, budget.left
        self._spent: dict[int, float] = {}
        self._finished: int | None = None  # counted when the first row starts
        self._dearest = 0.0  # of the finished rows
        self._first_call: float | None = None  # the most that the latest row's first call cost
        self._paid = self._most = 0.0  # what the calls so far cost, and the most that they could
        self._waiting: dict[asyncio.Future[None], tuple[int, float]] = {}

    def may_start(self) -> bool:
        if not self._spent or self.left() == math.inf:
            return True
        if self._waiting or self._first_call is None:
            return False
        return self._covers(len(self._spent), 0.0, self._first_call)

    def began(self, row: int) -> None:
        if self._finished is None:
            done = [a for a in self._state.agents if a.leads_row and a.status == "completed"]
            self._finished = len(done)
            self._dearest = max((agent.cost or 0.0 for agent in done), default=0.0)
        self._spent[row] = 0.0

    def ended(self, row: int, *, finished: bool) -> None:
        if (spent := self._spent.pop(row, None)) is not None and finished:
            self._finished = (self._finished or 0) + 1
            self._dearest = max(self._dearest, spent)
        self.review()

    def paid(self, row: int, cost: float, most: float) -> None:
        self._paid, self._most = self._paid + cost, self._most + most
        if row in self._spent:
            self._spent[row] += cost

    def for_one_turn(self, left: float) -> float:
        """Return what open batches may reserve. Near a cap, ever fewer rows so take each turn."""
        return left * min(1.0, _TURN_SHARE * (self._most / self._paid if self._paid else 1))

    def may_call(self, row: int, most: float) -> bool:
        """Say if a row may now make a call that costs at most ``most``."""
        if row not in self._spent:
            return True
        if not self._spent[row]:
            self._first_call = most
        return self.left() == math.inf or self._covers(
            [*self._spent].index(row), self._spent[row], most
        )

    async def wait(self, row: int, most: float) -> None:
        """Wait until ``may_call`` holds."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = row, most
        try:
            await turn
        finally:
            del self._waiting[turn]

    def review(self) -> None:
        """Let the waiting rows go on that now may."""
        for turn, (row, most) in self._waiting.items():
            if not turn.done() and self.may_call(row, most):
                turn.set_result(None)

    def _covers(self, older: int, spent: float, most: float) -> bool:
        if not older:
            return True
        rows, left, state = older + 1, self.left(), self._state
        stake = spent + most * (self._paid / self._most if self._most else 1)
        # Unfinished rows count in the sum, since the rows that end first are the cheap ones.
        if self._finished and spent < self._dearest:
            each = (state.spent + state.usage.reserved) / self._finished
            if rows * max(_MARGIN * each, stake) <= left:
                return True
        at_risk = sum(self._spent.values()) - next(iter(self._spent.values()))
        return max(rows * stake, at_risk) <= _AT_RISK * left
