"""Time that a test moves by hand, so that no limit or wait depends on the machine's speed."""

import asyncio
import contextlib
import functools
import tempfile
import time

import nbagents
from nbagents.testing import ScriptedModel
from support import rows, until


class JobTime:
    """The clock of the event loop that runs all jobs, standing still until a test moves it.

    Time limits, rate limits and the timeouts of tools all read this clock.
    """

    def __init__(self, loop):
        self._loop, self._now, self._thawed = loop, loop.time(), None
        self._timers = []

    def now(self):
        return self._now + (time.monotonic() - self._thawed if self._thawed else 0)

    def advance(self, seconds):
        """Move on, and return once the timers that came due have rung."""

        async def move():
            self._now += seconds
            for _ in range(2):  # The loop finds due timers in one round, and rings them after us.
                await asyncio.sleep(0)

        asyncio.run_coroutine_threadsafe(move(), self._loop).result()

    def thaw(self):
        """Let time pass again, for work that sleeps, such as ending a server's process."""
        self._thawed = self._thawed or time.monotonic()

    def skip_wait(self, least, most):
        """Expect a job to start a wait of between ``least`` and ``most`` seconds, and end it."""

        def waits():
            left = [t.when() - self._now for t in list(self._timers) if not t.cancelled()]
            return [seconds for seconds in left if least <= seconds <= most]

        self.advance(min(until(waits)) + 1e-3)

    @contextlib.contextmanager
    def installed(self):
        call_at = self._loop.call_at

        def record(*args, **options):
            self._timers.append(timer := call_at(*args, **options))
            return timer

        self._loop.time, self._loop.call_at = self.now, record
        try:
            yield self
        finally:
            del self._loop.time, self._loop.call_at
            self.thaw()  # A pacer that was made meanwhile keeps this clock.


@functools.cache
def job_loop():
    """Return the loop that runs jobs: an async script runs on it."""
    loops = []

    async def script(turn):
        loops.append(asyncio.get_running_loop())
        return "ok"

    with tempfile.TemporaryDirectory() as scratch:
        workspace = nbagents.Workspace(scratch, progress=False)
        rows(1).agents.map("{text}", model=ScriptedModel(script), workspace=workspace)
    return loops[0]
