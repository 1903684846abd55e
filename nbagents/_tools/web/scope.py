"""What one conversation may open and search for.

It is worked out anew from the conversation at each call, since a resumed row replays its steps
without calling the tools. What a model wrote only ever picks among addresses from elsewhere.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from yarl import URL

from nbagents._core import secrets
from nbagents._core.faults import MalformedAnswer, ToolError
from nbagents._core.pages import FETCH, SEARCH, Shown
from nbagents._core.schema import parse_answer
from nbagents._core.work import ToolUse
from nbagents._tools.web.addresses import Address, host_of, parse, written_in
from nbagents._tools.web.allowed import Allowed

_HAS_PATH = re.compile(r"(://[^/?]*|[.。][^\W\d][\w-]+\.?|(\.\d+){3})(:\d+)?[/?\\]+[^/?]|://[^/]*@")
_AROUND = "\"'`()[]<>,.;:!?“”‘’"


class Scope:
    """The addresses that a conversation was given or shown, and what it has used of its limits."""

    def __init__(
        self, given: Sequence[str], used: Sequence[ToolUse], allowed: Allowed, most: int
    ) -> None:
        self._allowed, self._most = allowed, most
        self._given = [address for text in {*given} for address in written_in(text)]
        self._links: list[str] = []
        self._pages: dict[str, list[str]] = {}  # those read, each with how it was asked for
        self._queries: set[str] = set()
        self._made_up: list[str] = []  # the paths that the model has written under allow=
        self._searched: list[Address] = []  # the addresses in its queries
        for name, arguments, output in used:
            if name in (FETCH, SEARCH) and (shown := Shown.read(output)):
                if name == FETCH:
                    self._note_address(parse(wanted := _argument(arguments, "url")))
                    self._pages.setdefault(shown.url, []).append(wanted)
                else:
                    self._note_query(_argument(arguments, "query"))
                self._links += [shown.url, *(link.url for link in shown.links)]

    def address(self, wanted: str) -> Address:
        """Return the address to send for what a model wrote, or raise ``ToolError``."""
        if not (asked := parse(wanted)):
            raise ToolError("That is not an http or https address without a user or password.")
        if not (found := self._known(asked) or self._under_allow(asked)):
            near = [str(one.url) for one in self._on_host(host_of(asked.url).removeprefix("www."))]
            raise ToolError(
                "That address is not allowed. Open only addresses that stand in your task, in a "
                "search result or among a page's links, exactly as they are written there."
                + (f" One is {near[0]}" if near else "")
            )
        read = (parse(one) for url, ways in self._pages.items() for one in (url, *ways))
        if len(self._pages) >= self._most and not any(one and one.means(found) for one in read):
            raise ToolError(
                f"You have reached the limit of {self._most} pages (max_pages). You can read "
                "those again. Answer from them."
            )
        self._note_address(asked)
        return found

    def query(self, wanted: str, *, hosted: bool) -> str:
        """Return the query to send. A hosted search may open an address that it finds in one."""
        if not (query := " ".join(wanted.split())):
            raise ToolError("The query is empty.")
        if secrets.occurs_in(query):
            raise ToolError("The query holds a key, which is never sent.")
        if len(self._queries) >= self._most and query not in self._queries:
            raise ToolError(f"You have reached the limit of {self._most} searches (max_pages).")
        for word in query.split() if hosted else ():
            word = word.strip(_AROUND).removeprefix("site:")
            if _HAS_PATH.search(unquote(word)) and not self._opens(parse(word)):
                raise ToolError(
                    "A query may not hold an address with a path that you cannot open. Search "
                    "with words, or with the domain alone."
                )
        self._note_query(query)
        return query

    def is_given(self, address: Address) -> bool:
        return any(map(address.means, self._given))

    def echoed(self, url: URL) -> bool:
        """Say if a search result only gives back an address that the model put in a query."""
        return any(map(Address(url, bare=True).means, self._searched)) and not self._opens(
            Address(url)
        )

    def planted(self, url: URL) -> bool:
        """Say if a link or a redirect may be the model's own words, given back by a site."""
        hosts = (host_of(url), (url.host or "").rstrip("."))
        if any(host in written for written in self._made_up for host in hosts):
            return not self._opens(Address(url))
        return url.raw_path_qs != "/" and self.echoed(url)

    def _note_address(self, asked: Address | None) -> None:
        if asked and not self._known(asked):
            self._made_up.append(unquote(unquote(asked.url.raw_path_qs)).casefold())

    def _note_query(self, query: str) -> None:
        self._queries.add(" ".join(query.split()))
        self._searched += written_in(query)

    def _opens(self, asked: Address | None) -> bool:
        return bool(asked and (self._known(asked) or self._under_allow(asked)))

    def _known(self, asked: Address) -> Address | None:
        found = [one for one in self._on_host(host_of(asked.url)) if one.means(asked)]
        return min(found, key=lambda one: (one.url != asked.url, one.bare), default=None)

    def _under_allow(self, asked: Address) -> Address | None:
        urls = [asked.url, *[asked.url.with_scheme("http")] * asked.bare]
        covered = [url for url in urls if self._allowed.covers(url)]
        return Address(covered[0], len(covered) > 1) if covered else None

    def _on_host(self, host: str) -> Iterator[Address]:
        yield from (one for one in self._given if host in host_of(one.url))
        yield from filter(None, (parse(url) for url in self._links if host in url))


def _argument(arguments: str, name: str) -> str:
    with contextlib.suppress(MalformedAnswer):
        if isinstance(parsed := parse_answer(arguments), dict):
            return str(parsed.get(name, ""))
    return ""
