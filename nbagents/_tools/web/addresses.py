"""Web addresses: reading them, finding them in a text, and telling when two are the same."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from yarl import URL

LONGEST = 2_000  # characters

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+(?:[/?#]|$))", re.IGNORECASE)
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?|[0-9a-f.]*:[0-9a-f:.]+")
_WRITTEN = re.compile(
    r"""(?: https?://(?:[^\s/@<>"]{1,200}@)?(?:\[[0-9a-f:.]+\]|[\w-]+(?:\.[\w-]+)*+)
          | (?<![\w/-])(?<![\w-]\.)
            (?:(?:[\w-]++\.)+[^\W\d_][\w-]++(?![@+]|\.\w) | \d+(?:\.\d+){3} | localhost(?=:\d))
        ) (?::\d+)? (?:[/?][^\s<>"`\\]*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt]|(/))")
# These may be part of an address, or stand between it and other words.
_SEPARATORS = re.compile(r"[,;|'()\[\]{}\u2010-\u206f\u2e80-\ud7af\uff00-\uffef]")
_CLOSING = ".,;:!?'*_)]}’”»…"


class Address(NamedTuple):
    """An http(s) address with no user, password or fragment. A ``bare`` one named no scheme."""

    url: URL
    bare: bool = False

    @property
    def key(self) -> tuple[object, ...]:
        """What its harmless respellings share."""
        url = self.url
        port = None if url.is_default_port() else url.port
        return host_of(url), port, unquote(url.raw_path).rstrip("/"), unquote(url.raw_query_string)

    def means(self, other: Address) -> bool:
        schemes = self.bare or other.bare or self.url.scheme == other.url.scheme
        return schemes and self.key == other.key


def host_of(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")


def parse(text: str, *, drop_user: bool = False) -> Address | None:
    """Return the address that a text is, if it is one. With a user's name in it, it is none."""
    bare = not _SCHEME.match(text := text.strip())
    try:
        url = URL(f"https://{text.removeprefix('//')}" if bare else text)
        if bare and url.port != 443:
            url = url.with_scheme("http")
        if url.scheme not in ("http", "https") or not _HOST.fullmatch(url.raw_host or ""):
            return None
        if (url.raw_user or url.raw_password) and not drop_user:
            return None
        url = url.with_user(None).with_fragment(None)
        url = url.with_port(None) if url.is_default_port() else url
        url = url.with_path(url.raw_path, encoded=True, keep_query=True)
        return Address(url, bare) if len(str(url)) <= LONGEST else None
    except ValueError:
        return None


def linked(base: URL, target: str) -> URL | None:
    """Return where a link or a redirect leads, if that is on the web."""
    try:
        found = parse(urljoin(str(base), target.strip()), drop_user=True)
    except ValueError:
        return None
    return found.url if found and not found.bare else None


def written_in(text: str) -> Iterator[Address]:
    """Yield the addresses and bare domains in a text, with each way in which one may end."""
    text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else m[2] or " ", text)
    apart = _SEPARATORS.sub(" ", text.replace("&amp;", "&"))
    for written in dict.fromkeys([*_WRITTEN.findall(text), *_WRITTEN.findall(apart)]):
        shortest = len(written.rstrip(_CLOSING))
        for end in range(shortest, min(shortest + 4, len(written)) + 1):
            if found := parse(written[:end], drop_user=True):
                yield found


def in_full(text: str) -> Iterator[URL]:
    """Yield the addresses that a page spells out with their scheme."""
    for written in re.finditer(r"""https?://[^\s<>"`\\|]+""", text.replace("\\/", "/")):
        if found := parse(written[0].rstrip(_CLOSING), drop_user=True):
            yield found.url
