"""Sharing a run's rows with the other jobs that have the same tasks, so that each is paid once."""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from nbagents._core.errors import tell
from nbagents._core.records import Answer

POLL_SECONDS = 0.25
_FEWEST, _MOST = 16, 4096  # rows in one claim
_QUIET_SECONDS = 10


@dataclass(frozen=True)
class Claimed:
    """The rows of a claim that this job need not run."""

    answered: Mapping[int, Answer]
    elsewhere: Mapping[int, str]  # each with the id of the job that is working on it


Claim = Callable[[Sequence[int], bool], Awaitable[Claimed]]
"""Claims rows. The flag says that they were refused before, so their holders may have died."""


class SharedRows:
    """The claims of one run. A row is claimed shortly before it starts, with those behind it.

    ``queue`` is the scheduler's. A row that has been answered meanwhile goes to ``reuse``.
    """

    def __init__(
        self, claim: Claim | None, queue: deque[int], reuse: Callable[[int, Answer], None]
    ) -> None:
        self._claim, self._queue, self._reuse = claim, queue, reuse
        self._clock = asyncio.get_running_loop().time
        self._ours: set[int] = set()
        self.elsewhere: dict[int, str] = {}
        self._size, self._claimed_at = 0, self._clock()
        self._moved_at: float | None = self._clock()

    async def may_start(self, row: int, at_once: int) -> bool:
        """Say if a row that has left the queue is this job's to run."""
        if self._claim and row not in self._ours:
            quick = self._clock() - self._claimed_at < 1
            self._size = min(_MOST, max(_FEWEST, at_once, 2 * self._size if quick else 0))
            count = min(self._size, len(self._queue))
            ahead = list(itertools.islice(self._queue, count))
            await self._take([row, *(r for r in ahead if r not in self._ours)], again=False)
            # Rows may have been put back meanwhile, and those are ours already.
            others = set(ahead) - self._ours
            kept = []
            while others:
                first = self._queue.popleft()
                kept += [] if first in others else [first]
                others.discard(first)
            self._queue.extendleft(reversed(kept))
            if row not in self._ours:
                return False
        return True

    async def look_again(self) -> None:
        """Take the answers that other jobs have given since, and queue the rows they gave up."""
        if self._clock() - self._claimed_at < POLL_SECONDS / 2:
            return
        waiting, self.elsewhere = list(self.elsewhere), {}
        await self._take(waiting, again=True)
        self._queue.extend(row for row in waiting if row in self._ours)
        if self._moved_at is not None and len(self.elsewhere) < len(waiting):
            self._moved_at = self._clock()
        elif self._moved_at is not None and self._clock() - self._moved_at > _QUIET_SECONDS:
            self._moved_at = None
            holder = next(iter(self.elsewhere.values()))
            tell(f"Waiting for job {holder[:8]}, which is at work on {len(waiting):,} of the rows.")

    async def _take(self, rows: Sequence[int], *, again: bool) -> None:
        assert self._claim is not None
        claimed = await self._claim(rows, again)
        self._claimed_at = self._clock()
        for row in rows:
            if row in claimed.answered:
                self._reuse(row, claimed.answered[row])
            elif row in claimed.elsewhere:
                self.elsewhere[row] = claimed.elsewhere[row]
            else:
                self._ours.add(row)
        if not again and self._moved_at is not None:
            self._moved_at = self._claimed_at
