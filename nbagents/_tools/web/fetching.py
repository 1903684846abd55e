"""From an address to its page, through redirects and each host's robots.txt."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from protego import Protego
from yarl import URL

from nbagents._core import loop
from nbagents._core.faults import ToolBroken, ToolError, Withheld
from nbagents._core.work import Context
from nbagents._tools.web import reading
from nbagents._tools.web.addresses import Address, host_of, linked
from nbagents._tools.web.downloads import Downloads, Reply, Unreached
from nbagents._tools.web.hosts import GAP, LONGEST_WAIT
from nbagents._tools.web.network import AGENT
from nbagents._tools.web.reading import Page
from nbagents._tools.web.sharing import Shared

REDIRECTS = 10
_PAGES_BYTES, _ROBOTS_BYTES = 24_000_000, 16_000_000  # of all that a job keeps
_ERROR_SECONDS = 300
_ROBOTS_CHARACTERS = 512_000  # RFC 9309 asks for 500 KiB.


class _Redirect(NamedTuple):
    to: URL
    size: int = 500


class _Robots(NamedTuple):
    rules: Protego
    gap: float
    size: int


class Fetcher:
    """One job's pages. Each step of a redirect is shared, so two ways to a page fetch it once."""

    def __init__(self, downloads: Downloads) -> None:
        self._downloads = downloads
        self._pages = Shared[Page | _Redirect](_PAGES_BYTES, _ERROR_SECONDS)
        self._robots = Shared[_Robots](_ROBOTS_BYTES, _ERROR_SECONDS)

    async def page(self, address: Address, context: Context, barred: Callable[[URL], bool]) -> Page:
        """No redirect is followed to an address that is ``barred``."""
        url = address.url
        if address.bare and url.scheme == "https":
            try:
                await self._robots_of(url, context)
            except (Unreached, ToolBroken):
                url = url.with_scheme("http")
        for _ in range(REDIRECTS + 1):
            fetch = functools.partial(self._fetch, url, context)
            found = await self._pages.get(str(url), context, fetch)
            if isinstance(found, Page):
                return found
            if barred(url := found.to):
                raise ToolError("That address redirects to one that is not allowed.")
        raise ToolError(f"{address.url} has more than {REDIRECTS} redirects.")

    async def _fetch(self, url: URL, context: Context) -> Page | _Redirect:
        robots = await self._robots_of(url, context)
        if not await loop.in_thread(robots.rules.can_fetch, str(url), AGENT):
            raise Withheld(f"The site's robots.txt does not allow {url} to be read.")
        return await self._downloads.get(url, robots.gap, context, functools.partial(_page, url))

    async def _robots_of(self, url: URL, context: Context) -> _Robots:
        fetch = functools.partial(self._fetch_robots, url.origin(), context)
        return await self._robots.get(str(url.origin()), context, fetch)

    async def _fetch_robots(self, origin: URL, context: Context) -> _Robots:
        url, hosts = origin / "robots.txt", self._downloads.hosts
        for _ in range(REDIRECTS + 1):
            found = await self._downloads.get(url, 0, context, functools.partial(_robots, url))
            if isinstance(found, _Robots):
                break
            await hosts.space(url, GAP, context)
            url = found.to
        else:
            found = _rules("")
        if found.gap > LONGEST_WAIT:
            raise Withheld(
                f"The robots.txt of {host_of(origin)} asks for {found.gap:g} seconds between "
                "requests, which is too long to wait. Use another source."
            )
        await hosts.space(url, found.gap, context)
        return found


def _redirect(url: URL, reply: Reply) -> _Redirect | None:
    if not (300 <= reply.status < 400 and reply.location):
        return None
    if not (target := linked(url, reply.location)):
        raise ToolError(f"{url} redirects to an address that is not http or https.")
    return _Redirect(target)


def _page(url: URL, reply: Reply) -> Page | _Redirect:
    if redirect := _redirect(url, reply):
        return redirect
    if reply.status in (404, 410):
        raise ToolError(f"{url} answers with HTTP status {reply.status}: there is no such page.")
    if reply.status >= 300:
        raise Withheld(f"{url} answers with HTTP status {reply.status}.")
    return reading.page(url, reply)


def _robots(url: URL, reply: Reply) -> _Robots | _Redirect:
    """By RFC 9309 a missing file allows all, and one that the server fails to give allows none."""
    text = (reply.data or b"").decode("utf-8-sig", "replace")
    if len(text) > _ROBOTS_CHARACTERS:
        text = text[:_ROBOTS_CHARACTERS].rpartition("\n")[0]
    elif reply.cut:
        raise Withheld(f"{url} did not arrive in {reply.cut}, so the site cannot be read.")
    return _redirect(url, reply) or _rules(text)


def _rules(text: str) -> _Robots:
    rules = Protego.parse(text)
    delay = rules.crawl_delay(AGENT)
    lines = text.casefold().count("allow")
    return _Robots(rules, delay if delay is not None and delay >= 0 else GAP, 2_000 + 400 * lines)
