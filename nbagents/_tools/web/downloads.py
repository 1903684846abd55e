"""One request to a host: paced, limited in bytes and time, and tried again if it fails.

A host that gives no answer may be dead, or this machine may be offline. It counts as dead only if
another host answers between two of its failures. No address is contacted for that but those which
the job has already reached.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import urllib.request
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import aiohttp
from yarl import URL

from nbagents._core import loop, rate_headers
from nbagents._core.faults import ToolBroken, ToolError, Unavailable, Withheld
from nbagents._core.pages import FETCH, Shown
from nbagents._core.work import Context
from nbagents._documents import loading
from nbagents._tools.web import network
from nbagents._tools.web.addresses import host_of
from nbagents._tools.web.allowed import Allowed
from nbagents._tools.web.hosts import GAP, Hosts
from nbagents._tools.web.sharing import waited_for

T = TypeVar("T")

SECONDS = 20.0  # for one request
BYTES, PDF_BYTES = 2_000_000, 20_000_000  # after decompression
_TRIES, _BACKOFF = 3, GAP
_SMALL, _LARGE_AT_ONCE = 250_000, 6
_WITNESSES, _WITNESS_SECONDS = 3, 5.0
_PASSING = (408, 425, 429)
_NO_ANSWER = (aiohttp.ClientError, OSError, UnicodeError)
_NOT_ON_THE_INTERNET = re.compile(r"^[^.:]*$|\.(example|internal|invalid|local|localhost|test)$")
_READABLE = re.compile(r"^$|^text/|pdf|json|csv|[/+]xml$|octet-stream|download")


class Reply(NamedTuple):
    """What a host sent. Only a success of a type that can be read has ``data``."""

    status: int
    location: str
    type: str
    charset: str | None
    data: bytes | None = None
    cut: str = ""  # the limit that ended it


class Unreached(Withheld):
    """The error of a host that exists and gives no answer, while others do."""


class _Busy(Exception):
    """The status of a host that may do better at another try."""


class Downloads:
    """One job's requests. Only hosts that ``allow=`` names go through the unguarded session."""

    def __init__(
        self, allowed: Allowed, guarded: aiohttp.ClientSession, unguarded: aiohttp.ClientSession
    ) -> None:
        self._allowed, self._guarded, self._unguarded = allowed, guarded, unguarded
        self.hosts = Hosts()
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        # The hosts that answered last, with when and their gaps, by whether they are local.
        self._answered: dict[bool, dict[URL, tuple[float, float]]] = {False: {}, True: {}}
        self._news, self._asking = asyncio.Event(), asyncio.Lock()

    async def get(self, url: URL, gap: float, context: Context, read: Callable[[Reply], T]) -> T:
        """Return what ``read`` makes of the reply. That runs off the loop, for few at a time."""
        network.check(url, self._allowed)
        tries, online = 0, False
        while True:
            try:
                async with contextlib.AsyncExitStack() as held:
                    reply = await self._request("GET", url, gap, context, held)
                    return await loading.decoded(read, reply)
            except _Busy as busy:
                if (tries := tries + 1) >= _TRIES:
                    raise Unavailable(f"{url} keeps answering with HTTP status {busy}.") from None
            except network.Private as error:  # A network's login page may answer for every name.
                if self._is_local(url) or self._witnesses(url) or await self._online(url, context):
                    raise
                raise _offline(error) from None
            except _NO_ANSWER as error:
                tries += 1 + isinstance(error, TimeoutError)
                if online:
                    raise _dead(url, error) from None
                if tries >= _TRIES - 1 and not (online := await self._online(url, context)):
                    raise _offline(_dead(url, error)) from None
            with context.off_clock():
                await asyncio.sleep(_BACKOFF)

    async def _request(
        self, method: str, url: URL, gap: float, context: Context, held: contextlib.AsyncExitStack
    ) -> Reply:
        session = self._unguarded if self._allowed.names(url) else self._guarded
        async with self.hosts.turn(url, gap, context):
            end = asyncio.get_running_loop().time() + SECONDS
            async with asyncio.timeout_at(end):
                response = await session.request(method, url, allow_redirects=False)
            with contextlib.closing(response):
                self._note_answer(url, gap or GAP)
                status, headers = response.status, response.headers
                if status >= 500 or status in _PASSING:
                    if wait := rate_headers.retry_after(headers):
                        await self.hosts.keep_away(url, wait, context)
                    raise _Busy(status)
                kind = headers.get("Content-Type", "").partition(";")[0].strip().lower()
                reply = Reply(status, headers.get("Location", ""), kind, response.charset)
                if status >= 300 or not _READABLE.search(kind):
                    return reply
                data, cut = await self._body(response, end, context, held)
                return reply._replace(data=data, cut=cut)

    async def _body(
        self,
        response: aiohttp.ClientResponse,
        end: float,
        context: Context,
        held: contextlib.AsyncExitStack,
    ) -> tuple[bytes, str]:
        data, now = bytearray(), asyncio.get_running_loop().time
        while True:
            try:
                async with asyncio.timeout_at(end):
                    part = await response.content.read(2**16)
            except TimeoutError:
                if not data:
                    raise
                return bytes(data), f"{SECONDS:g} seconds"
            if not part:
                return bytes(data), ""
            if len(data) <= _SMALL < len(data) + len(part):
                left = end - now()
                await held.enter_async_context(waited_for(self._large, context))
                end = now() + left
            data += part
            if len(data) > (most := PDF_BYTES if b"%PDF-" in data[:1024] else BYTES):
                del data[most:]
                return bytes(data), f"{most:,} bytes"

    def _is_local(self, url: URL) -> bool:
        return self._allowed.names(url) or bool(_NOT_ON_THE_INTERNET.search(host_of(url)))

    def _note_answer(self, url: URL, gap: float) -> None:
        answered, origin = self._answered[self._is_local(url)], url.origin()
        answered.pop(origin, None)
        answered[origin] = asyncio.get_running_loop().time(), gap
        if len(answered) > _WITNESSES:
            del answered[next(iter(answered))]
        self._news.set()

    def _witnesses(self, url: URL) -> dict[URL, tuple[float, float]]:
        """A local host that answers says nothing about the way to the internet."""
        return self._answered[False] | (self._answered[True] if self._is_local(url) else {})

    async def _online(self, url: URL, context: Context) -> bool:
        """Say if another host answers from now on: one that is asked again, or another row's."""
        now = asyncio.get_running_loop().time
        since = now()

        def shown() -> bool:
            return any(at > since for at, _ in self._witnesses(url).values())

        earlier = [one for one in _read_by(context) if self._is_local(one) <= self._is_local(url)]
        with context.off_clock():
            async with self._asking:
                known = dict.fromkeys(earlier[-1:], (0.0, GAP)) | self._witnesses(url)
                for origin, (_, gap) in reversed(known.items()):
                    if not shown():
                        await self._ask_again(origin, gap, context)
            while not shown() and (left := since + _WITNESS_SECONDS - now()) > 0:
                self._news.clear()
                await loop.wait_at_most(self._news, left)
        return shown()

    async def _ask_again(self, origin: URL, gap: float, context: Context) -> None:
        with contextlib.suppress(_Busy, ToolError, *_NO_ANSWER):
            network.check(origin, self._allowed)
            async with contextlib.AsyncExitStack() as held:
                await self._request("HEAD", origin / "robots.txt", gap, context, held)


def _read_by(context: Context) -> Sequence[URL]:
    """Return the hosts of a conversation's pages, which an earlier run may have fetched."""
    pages = (Shown.read(use.output) for use in context.used() if use.name == FETCH)
    return [URL(page.url).origin() for page in pages if page and "[redacted" not in page.url]


def _dead(url: URL, error: Exception) -> ToolError:
    if isinstance(error, aiohttp.ClientConnectorDNSError | UnicodeError):
        return ToolError(f"There is no host {host_of(url)}.")
    if isinstance(error, TimeoutError):
        return Unreached(f"{url.origin()} did not answer in time.")
    return Unreached(f"{url.origin()} gave no answer: {str(error)[:200] or type(error).__name__}.")


def _offline(error: ToolError) -> ToolBroken:
    proxy = " Web does not use the environment's proxy." * bool(urllib.request.getproxies())
    return ToolBroken(
        f"{error} No other host answers either, so this machine may be offline. Check its "
        f"connection and that address.{proxy}"
    )
