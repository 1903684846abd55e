"""``max_threads``: a cap on working agents, over all the jobs of a workspace."""

from __future__ import annotations

import asyncio
import functools
from collections import deque
from pathlib import Path

from nbagents._core import forks


class Slots:
    """A fixed number of places for working agents, with a queue for them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._holders: set[str] = set()
        self._waiting: deque[tuple[str, asyncio.Future[None]]] = deque()

    async def take(self, agent: str, *, urgent: bool) -> None:
        """Wait for a slot. Agents of rows under way are ``urgent``, so that rows finish."""
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if urgent else self._waiting.append)((agent, turn))
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            self.give(agent)
            raise

    def holds(self, agent: str) -> bool:
        return agent in self._holders

    def give(self, agent: str) -> None:
        self._holders.discard(agent)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and len(self._holders) < self._size:
            agent, turn = self._waiting.popleft()
            if not turn.done():
                self._holders.add(agent)
                turn.set_result(None)


@functools.cache
def slots_for(folder: Path, size: int) -> Slots:
    return Slots(size)


forks.in_child(slots_for.cache_clear)
