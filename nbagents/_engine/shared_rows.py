"""Sharing a run's rows with the other jobs that have the same tasks, so that each is paid once."""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nbagents._core import loop
from nbagents._core.errors import tell
from nbagents._core.records import Answer
from nbagents._core.values import Json
from nbagents._engine.steps import Saved

_FIRST_POLL, _SLOWEST_POLL = 0.25, 2.0  # seconds
_FEWEST, _MOST = 16, 4096  # rows in one claim
_QUIET_SECONDS = 10


@dataclass(frozen=True)
class Claimed:
    """What a claim has found."""

    answered: Mapping[int, Answer]
    elsewhere: Mapping[int, str]  # each with the id of the job that is working on it
    steps: Mapping[int, Saved]  # of the rows that are this job's to run


class Claims(Protocol):
    """A job's way to the ledger. Both calls block."""

    def take(self, rows: Sequence[int]) -> Claimed: ...

    def progress(self, holders: Collection[str]) -> object:
        """Return something that changes when one of these jobs lets a row go, or dies."""


class SharedRows:
    """The claims of one run. A row is claimed shortly before it starts, with those behind it.

    ``queue`` is the scheduler's. A row that has been answered meanwhile goes to ``reuse``, and the
    finished steps of the others go into ``steps``.
    """

    def __init__(
        self,
        claims: Claims,
        queue: deque[int],
        reuse: Callable[[int, Answer], None],
        steps: dict[int, dict[str, Json | None]],
    ) -> None:
        self._claims, self._queue, self._reuse, self._steps = claims, queue, reuse, steps
        self._clock = asyncio.get_running_loop().time
        self._ours: set[int] = set()
        self.elsewhere: dict[int, str] = {}
        self.poll_seconds = _FIRST_POLL
        self._size, self._claimed_at = 0, self._clock()
        self._moved_at: float | None = self._clock()
        self._progress: object = None

    async def may_start(self, row: int, at_once: int) -> bool:
        """Say if a row that has left the queue is this job's to run."""
        if row not in self._ours:
            quick = self._clock() - self._claimed_at < 1
            self._size = min(_MOST, max(_FEWEST, at_once, 2 * self._size if quick else 0))
            count = min(self._size, len(self._queue))
            ahead = list(itertools.islice(self._queue, count))
            await self._take([row, *(r for r in ahead if r not in self._ours)])
            self._moved_at, self._progress = self._moved_at and self._claimed_at, None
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
        if self._clock() - self._claimed_at < _FIRST_POLL / 2:
            return
        waiting, before = list(self.elsewhere), self._progress
        self._progress = await loop.in_thread(self._claims.progress, {*self.elsewhere.values()})
        self.poll_seconds = min(_SLOWEST_POLL, 1.2 * self.poll_seconds)
        if self._progress != before:
            self.elsewhere, self.poll_seconds = {}, _FIRST_POLL
            await self._take(waiting)
            self._queue.extend(row for row in waiting if row in self._ours)
        if self._moved_at is not None and len(self.elsewhere) < len(waiting):
            self._moved_at = self._clock()
        elif self._moved_at is not None and self._clock() - self._moved_at > _QUIET_SECONDS:
            self._moved_at = None
            holder = next(iter(self.elsewhere.values()))
            tell(f"Waiting for job {holder[:8]}, which is at work on {len(waiting):,} of the rows.")

    async def _take(self, rows: Sequence[int]) -> None:
        claimed = await loop.in_thread(self._claims.take, rows)
        self._claimed_at = self._clock()
        for row in rows:
            if row in claimed.answered:
                self._reuse(row, claimed.answered[row])
            elif row in claimed.elsewhere:
                self.elsewhere[row] = claimed.elsewhere[row]
            else:
                self._ours.add(row)
                if stored := claimed.steps.get(row):
                    self._steps[row] = {**stored, **self._steps.get(row, {})}
