"""What the times of an endpoint's replies show: that it queues requests, or has stalled on one."""

from __future__ import annotations

import itertools
import math
from collections import deque
from typing import NamedTuple

_REMEMBERED = 2048  # replies
_TOGETHER_SECONDS = 1.0  # Requests that are sent this close may arrive in any order.
_SHORTEST_STALL, _USUAL_STALL = 4.0, 60.0  # seconds


class Outlook(NamedTuple):
    """How an unanswered request stands, in seconds."""

    queued: float  # that it has spent in the server's queue
    idle: float  # since the server last answered a request that was ahead of it
    patience: float  # how long it may be idle before it counts as stalled


class ReplyTimes:
    """The recent replies of one endpoint. ``window`` is how many requests to keep in flight.

    Replies that take a quarter of a row's time limit may be queueing, so fewer are sent. If those
    take as long, the model is just slow, and the window opens again.
    """

    def __init__(self) -> None:
        self.window = math.inf
        self._replies: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)  # came, was sent
        self._fastest, self._longest = math.inf, 0.0
        self._narrowed_at = math.inf
        self._normal = 0.0  # a time that replies take even without a queue

    def answered(
        self, sent_at: float, ahead: int, in_flight: int, now: float, time_limit: float
    ) -> None:
        """Learn from the reply to a request that was sent with ``ahead`` others in flight."""
        took = now - sent_at
        self._replies.append((now, sent_at))
        self._fastest, self._longest = min(self._fastest, took), max(self._longest, took)
        slow = max(time_limit / 4, 1.5 * self._fastest, 2 * self._normal)
        if took <= slow / 4:
            self.window = self.window + 1 if self.window < _REMEMBERED else math.inf
        elif took > slow and ahead < self.window and sent_at >= self._narrowed_at:
            self.window, self._normal, self._narrowed_at = math.inf, took, math.inf
        elif took > slow:
            lately = itertools.takewhile(lambda r: r[0] > now - slow, reversed(self._replies))
            if (served := sum(1 for _ in lately)) < min(max(ahead, in_flight), _REMEMBERED):
                self.window, self._narrowed_at = max(1, served // 2), min(now, self._narrowed_at)

    def outlook(self, sent_at: float, now: float, time_limit: float) -> Outlook:
        earlier = (came for came, at in reversed(self._replies) if at < sent_at + _TOGETHER_SECONDS)
        moved = max(sent_at, next(earlier, sent_at))
        usual = min(_USUAL_STALL, time_limit / 3)
        patience = max(5 * self._longest, usual) if self._replies else time_limit / 2
        queued = moved - sent_at if self.window < math.inf else 0.0
        return Outlook(queued, now - moved, max(_SHORTEST_STALL, patience))
