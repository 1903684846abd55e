"""Whose turn it is at a host: its pace, and the pauses that it has asked for."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator

from yarl import URL

from nbagents._core.faults import Unavailable
from nbagents._core.work import Context
from nbagents._tools.web.addresses import host_of
from nbagents._tools.web.sharing import waited_for

GAP = 1.0  # seconds between requests to a host whose robots.txt states no other
LONGEST_WAIT = 120.0
_AT_ONCE = 4


class _Host:
    def __init__(self) -> None:
        self.requests, self.next = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()
        self.rested: asyncio.Event | None = None  # set a gap after it has seen the last request


class Hosts:
    """The turns of one job's rows. The engine keeps the gaps, also between jobs and machines."""

    def __init__(self) -> None:
        self._hosts = weakref.WeakValueDictionary[str, _Host]()
        self._paused_until: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def turn(self, url: URL, gap: float, context: Context) -> AsyncIterator[None]:
        """Wait until a request may go out, and keep the next one ``gap`` seconds away."""
        key = _key(url)
        host = self._hosts.setdefault(key, _Host())
        async with waited_for(host.requests, context):
            async with waited_for(host.next, context):
                if host.rested:  # The engine counts from when a request may go, but it can be late.
                    with context.off_clock():
                        await host.rested.wait()
                while True:  # The host may ask for a pause while this request waits.
                    with context.off_clock():
                        await asyncio.sleep(self._pause(url))
                    await context.pace(key, gap)
                    if not self._pause(url):
                        break
                rested = host.rested = asyncio.Event()
            later = asyncio.get_running_loop().call_later
            slow = later(2 * gap, rested.set)
            try:
                yield
            finally:
                slow.cancel()
                later(gap, lambda _: rested.set(), host)  # It keeps the host in ``_hosts``.

    async def keep_away(self, url: URL, seconds: float, context: Context) -> None:
        """Send the host nothing for so long."""
        key, now = _key(url), asyncio.get_running_loop().time()
        before = self._paused_until.get(key, 0)
        self._paused_until[key] = max(before, now + seconds)
        if self._pause(url) and before <= now:  # For other jobs, once: the engine adds gaps up.
            await self.space(url, seconds, context)

    async def space(self, url: URL, gap: float, context: Context) -> None:
        """Start a gap that was not known when the last request went out."""
        await context.pace(_key(url), gap)

    def _pause(self, url: URL) -> float:
        left = self._paused_until.get(_key(url), 0) - asyncio.get_running_loop().time()
        if left > LONGEST_WAIT:
            raise Unavailable(
                f"{host_of(url)} has asked not to be visited for {left / 60:,.0f} minutes "
                "(Retry-After). Use another source."
            )
        return max(0, left)


def _key(url: URL) -> str:
    return f"web {host_of(url)}" + ("" if url.is_default_port() else f" {url.port}")
