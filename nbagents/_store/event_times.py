"""Times that keep the order of events, on a clock that stands still between its ticks.

Windows' clock ticks every 15.6 ms. The newest answer, the latest job and the calls of a row's last
attempt are all found by their times, so no two events of a process may share one.
"""

from __future__ import annotations

import threading

from nbagents._core import forks

_STEP = 2e-6  # The SQL views round to a microsecond.


class EventTimes:
    """The times that the events of this process have been given."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._tick = self._given = 0.0

    def distinct(self, at: float) -> float:
        """Return ``at``, moved just past the events that read the same time before it."""
        with self._lock:
            if at == self._tick:
                self._given += _STEP
                return self._given
            if at > self._tick:
                self._tick = self._given = at
            return at


EVENT_TIMES = EventTimes()
forks.in_child(EVENT_TIMES.reset)
