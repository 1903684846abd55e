"""The spellings of one server's URL."""

from __future__ import annotations

from urllib.parse import urlsplit

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_PORTS = {"http": 80, "https": 443}


def spellings(url: str) -> list[str]:
    """Return the usual ways to write a URL. The first is the same for all of them."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        return [url]
    if not host or parts.scheme not in _PORTS:
        return [url]
    host, usual = f"[{host}]" if ":" in host else host, _PORTS[parts.scheme]
    user = "".join(parts.netloc.rpartition("@")[:2])
    found = [
        parts._replace(netloc=user + name + ending).geturl()
        for name in (_LOOPBACK if host in _LOOPBACK else [host])
        for ending in (["", f":{usual}"] if port in (None, usual) else [f":{port}"])
    ]
    return list(dict.fromkeys([*found, url]))
