"""The hosts and URL prefixes of ``allow=``."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import unquote

from yarl import URL

from nbagents._core.errors import AgentsError
from nbagents._tools.web.addresses import host_of, parse

_STEP_UP = re.compile(r"(^|[/\\])\.\.")  # Some servers read "..%2f", "..\" or "..;" as "../".


@dataclass(frozen=True)
class _Rule:
    """One entry. What it leaves empty may be anything."""

    scheme: str
    host: str
    port: int | None
    path: str

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        scheme, port = self.scheme and f"{self.scheme}://", f":{self.port}" if self.port else ""
        return scheme + host + port + self.path

    def covers(self, url: URL) -> bool:
        host = host_of(url)
        domain = not (self.scheme or self.path) and re.search(r"\.[a-z][\w-]*$", self.host)
        if host != self.host and not (domain and host.endswith(f".{self.host}")):
            return False
        if self.port not in (None, url.port) or self.scheme not in ("", url.scheme):
            return False
        under = f"{url.raw_path}/".startswith(f"{self.path}/")
        return under and not (self.path and _STEP_UP.search(unquote(url.path)))


@dataclass(frozen=True)
class Allowed:
    """Where a worker may open addresses of its own making."""

    rules: tuple[_Rule, ...] = ()

    @classmethod
    def of(cls, given: object) -> Allowed:
        entries = [] if given is None else [given] if isinstance(given, str) else given
        if not isinstance(entries, list | tuple | set | frozenset):
            raise _refusal(type(given).__name__)
        return cls(tuple(sorted({*map(_rule, entries)}, key=str)))

    @property
    def entries(self) -> list[str]:
        return [*map(str, self.rules)]

    def covers(self, url: URL) -> bool:
        return any(rule.covers(url) for rule in self.rules)

    def names(self, url: URL) -> bool:
        """Say if an entry has this very host, which may then be a private one."""
        return any(r.host == host_of(url) and r.port in (None, url.port) for r in self.rules)


def _rule(entry: object) -> _Rule:
    if not isinstance(entry, str):
        raise _refusal(f"{entry!r:.80}")
    if "@" in entry or "?" in entry:
        raise _refusal("an address with a password or a query")
    if not (found := parse(entry)):
        raise _refusal(f"{entry!r:.80}")
    url = found.url
    ported = not found.bare or re.match(r"[^/]*:\d+(/|$)", entry.strip())
    scheme, port = "" if found.bare else url.scheme, url.port if ported else None
    return _Rule(scheme, host_of(url), port, url.raw_path.rstrip("/"))


def _refusal(what: str) -> AgentsError:
    return AgentsError(
        'allow must be a list of hosts or URL prefixes, such as ["example.com", '
        f'"https://example.org/firms/"], not {what}. A domain includes its subdomains.'
    )
