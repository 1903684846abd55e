"""When the next request may go to an endpoint. All jobs of a process share its pacer."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nbagents._core import rate_headers
from nbagents._core.faults import Pause, RateLimited
from nbagents._core.model import Endpoint
from nbagents._engine.reply_times import Outlook, ReplyTimes

_UNITS = ("requests", "tokens")


class Bucket:
    """An allowance that refills steadily. It may go into debt, so a large request gets through."""

    def __init__(
        self, rate: float, capacity: float, level: float, now: float, margin: float = 0
    ) -> None:
        self.rate, self.capacity, self._margin = rate, capacity, margin
        self._level, self._at = level, now

    def _now(self, now: float) -> float:
        return min(self.capacity, self._level + (now - self._at) * self.rate)

    def delay(self, amount: float, now: float) -> float:
        return (min(amount + self._margin, self.capacity) - self._now(now)) / self.rate

    def take(self, amount: float, now: float) -> None:
        self._level, self._at = self._now(now) - amount, now


class Sent(NamedTuple):
    """A request that the pacer has let through."""

    at: float
    totals: tuple[int, int]  # requests and tokens sent to the endpoint, up to and with this one
    endpoint: Endpoint
    tokens: int
    ahead: int  # requests that were in flight


class Pacer:
    """The gate that keeps requests to one endpoint within its rate limits.

    ``pacer_for`` makes one for each endpoint, and only its loop's thread uses it. ``clock`` returns
    the time in seconds.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._announced: dict[int, Bucket] = {}  # by position in _UNITS
        self._stated: dict[tuple[int, float], Bucket] = {}
        self._totals = (0, 0)
        self._newest = 0  # the latest request whose headers were read
        self._in_flight = 0
        self._times = ReplyTimes()
        self._window = math.inf
        self._floor = 1.0  # One round of 429s at most halves the window.
        self._blocked_until = self._grows_from = self._cut_at = 0.0
        self._refusals = 0  # rounds of 429s since the last answer
        self._refused_since = 0.0
        self._next_at = 0.0  # when the first request that waits may go
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()

    def try_send(self, endpoint: Endpoint, tokens: int) -> Sent | None:
        if self._turn.locked() or self._delay(endpoint, tokens) > 0:
            return None
        return self._send(endpoint, tokens)

    async def send(self, endpoint: Endpoint, tokens: int) -> Sent:
        async with self._turn:
            while (delay := self._delay(endpoint, tokens)) > 0:
                self._refuse_spent_allowance(tokens)
                self._next_at = self._clock() + delay
                self._changed.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(delay, 60)):
                        await self._changed.wait()
            return self._send(endpoint, tokens)

    def hindrance(self) -> str | None:
        """Say why requests are waiting, if some are. Any thread may ask."""
        if not self._turn.locked():
            return None
        if (wait := self._next_at - self._clock()) == math.inf:
            cause = "refused more" if self._window <= self._times.window else "slowed down"
            return f"Concurrency is lowered to {max(1, self._in_flight):,}: the server {cause}."
        if wait > 1:
            return f"Waiting for a rate limit: the next request goes in {wait:,.0f} s."
        return "A rate limit sets the pace."

    def _refuse_spent_allowance(self, tokens: int) -> None:
        """A limit for an hour or a day refills so slowly that the job would crawl for hours."""
        for unit, bucket in list(self._announced.items()):
            period = bucket.capacity / bucket.rate
            if period > RateLimited.LONGEST and bucket.delay((1, tokens)[unit], self._clock()) > 1:
                del self._announced[unit]  # A resume asks the server afresh.
                raise Pause(
                    f"rate limit: the server's allowance of {bucket.capacity:,.0f} {_UNITS[unit]} "
                    f"is used up, and takes {period / 3600:.3g} hours to refill. Resume later."
                )

    def _buckets(self, endpoint: Endpoint, now: float) -> list[tuple[int, Bucket]]:
        buckets = list(self._announced.items())
        for unit, limit in enumerate((endpoint.rpm, endpoint.tpm)):
            if limit:
                burst = max(1, limit / 600)  # enough to make up for a timer that fires late
                full = Bucket(limit / 60, burst, burst, now)
                buckets.append((unit, self._stated.setdefault((unit, limit), full)))
        return buckets

    def _delay(self, endpoint: Endpoint, tokens: int) -> float:
        if self._in_flight + 1 > min(self._window, self._times.window):
            return math.inf
        now = self._clock()
        delays = [b.delay((1, tokens)[unit], now) for unit, b in self._buckets(endpoint, now)]
        return max([self._blocked_until - now, *delays])

    def _send(self, endpoint: Endpoint, tokens: int) -> Sent:
        now = self._clock()
        for unit, bucket in self._buckets(endpoint, now):
            bucket.take((1, tokens)[unit], now)
        self._in_flight += 1
        self._totals = (self._totals[0] + 1, self._totals[1] + tokens)
        return Sent(now, self._totals, endpoint, tokens, self._in_flight - 1)

    def ended(self, sent: Sent, headers: Mapping[str, str], used: int | None) -> None:
        """Learn from any reply. ``used`` is the tokens that an answer took."""
        now = self._clock()
        self._in_flight -= 1
        self._changed.set()
        if headers and sent.totals[0] > self._newest:
            self._newest = sent.totals[0]
            self._read(sent, headers, now)
        if used is not None:
            self._refusals = 0
            if sent.endpoint.tpm:
                self._stated[1, sent.endpoint.tpm].take(used - sent.tokens, now)
            if now > self._grows_from:
                self._window += max(0.1, 1 / self._window)

    def timed(self, sent: Sent, time_limit: float) -> None:
        """Learn from how long an answer took, given the seconds that a row may take."""
        self._times.answered(sent.at, sent.ahead, self._in_flight, self._clock(), time_limit)

    def outlook(self, sent: Sent, time_limit: float) -> Outlook:
        found = self._times.outlook(sent.at, self._clock(), time_limit)
        return found._replace(patience=max(found.patience, sent.endpoint.patience))

    def _read(self, sent: Sent, headers: Mapping[str, str], now: float) -> None:
        for unit, name in enumerate(_UNITS):
            if stated := rate_headers.allowance(headers, name):
                # The headers describe the moment when that request arrived.
                since = self._totals[unit] - sent.totals[unit]
                level = stated.remaining + stated.rate * (now - sent.at) - since
                margin = min(stated.capacity, stated.rate) / 10  # for requests that bunch up
                self._announced[unit] = Bucket(stated.rate, stated.capacity, level, now, margin)

    def refused(self, sent: Sent, headers: Mapping[str, str]) -> None:
        """Learn from a 429, after ``ended``. Raises ``Pause`` if the limit will not lift."""
        now = self._clock()
        if sent.at >= self._cut_at:  # The rest of a burst that was refused is no further news.
            self._cut_at = now
            self._refusals += 1
            if self._refusals == 1:
                self._refused_since = now
            self._floor = max(1, min(self._window, self._in_flight + 1) / 2)
        if not self._explained(sent, headers):  # Those still in flight are what the server took.
            self._window = min(self._window, max(self._floor, self._in_flight))
        wait = rate_headers.retry_after(headers)
        if wait is None:
            wait = min(30, 0.25 * 2 ** min(self._refusals, 10))
        if wait + (now - self._refused_since if self._refusals else 0) > RateLimited.LONGEST:
            self._refusals = 0
            raise Pause(
                "rate limit: the server refuses requests for over 15 minutes. Resume later."
            )
        wait = max(wait, min(1, 0.01 * self._refusals))
        self._blocked_until = max(self._blocked_until, now + wait)
        self._grows_from = now + min(30, 10 * wait)

    def _explained(self, sent: Sent, headers: Mapping[str, str]) -> bool:
        """Say if an empty bucket accounts for a 429. If none does, too many were in flight."""
        stated = [rate_headers.allowance(headers, name) for name in _UNITS]
        return any(
            s and s.remaining < need for s, need in zip(stated, (1, sent.tokens), strict=True)
        )


@functools.cache
def pacer_for(loop: asyncio.AbstractEventLoop, key: str) -> Pacer:
    return Pacer(loop.time)


class Spacer:
    """The gate that keeps even gaps between calls, for a tool's own rate limit."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._turn, self._due = asyncio.Lock(), 0.0

    async def wait(self, gap: float) -> None:
        async with self._turn:
            await asyncio.sleep(self._due - self._clock())
            self._due = self._clock() + gap


@functools.cache
def spacer_for(loop: asyncio.AbstractEventLoop, key: str) -> Spacer:
    return Spacer(loop.time)
