"""Connections that carry nothing of the user's, and reach no private address unless allowed."""

from __future__ import annotations

import functools
import ipaddress
import os
import re
import socket
import ssl
from urllib.parse import unquote

import aiohttp
import certifi
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from nbagents._core import loop, secrets
from nbagents._core.faults import ToolError
from nbagents._tools.web.addresses import host_of
from nbagents._tools.web.allowed import Allowed

AGENT = "nbagents"

_HEADERS = {"User-Agent": f"{AGENT} (reads pages for a user's language model)"}
_CONNECT_SECONDS, _HEADER_BYTES = 10, 64 * 1024
_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")  # as in 2130706433, 0177.1 and 0x7f.0x1
_IPV6_HOSTS = ipaddress.ip_network("2000::/3")  # IPv4-mapped and NAT64 addresses lie outside it.
# Python's list lacks some of these, by its version. The last is a service of Azure's machines.
_SPECIAL = [
    *map(ipaddress.ip_network, ["2001::/23", "2002::/16", "192.0.0.0/24", "168.63.129.16/32"])
]


class Private(ToolError):
    """The refusal of a host that is not on the internet."""


def is_public(address: str) -> bool:
    """Say if a text is the usual spelling of one host's IP address on the internet."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    special = ip.is_multicast or any(ip in network for network in _SPECIAL)
    return ip.is_global and not special and (ip.version == 4 or ip in _IPV6_HOSTS)


def check(url: URL, allowed: Allowed) -> None:
    """Refuse what shows without a look-up. aiohttp asks no resolver about an IP address."""
    if secrets.occurs_in(f"{url} {unquote(str(url))}"):
        raise ToolError("That address holds a key, which is never sent.")
    host = host_of(url)
    if (":" in host or _NUMBER.search(host)) and not (is_public(host) or allowed.names(url)):
        raise _private(host)


def _private(host: str) -> Private:
    return Private(
        f"{host} is a private or local address, which is not allowed unless allow= names it."
    )


class _Resolver(AbstractResolver):
    """The look-up whose addresses aiohttp connects to, so that none can change after its check."""

    def __init__(self, *, private: bool) -> None:
        self._private = private

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        # In the loop's own small pool, a few dead names would hold up the model's requests.
        found = await loop.in_thread(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        results = [
            ResolveResult(
                hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=flags
            )
            for kind, _, proto, _, at in found
        ]
        if not (self._private or all(is_public(result["host"]) for result in results)):
            raise _private(host)
        return results

    async def close(self) -> None:
        pass


def tls_context() -> ssl.SSLContext:
    """Call it off the loop: it reads the certificates."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.lru_cache(maxsize=1)
def _tls_context(*named: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not any(named):  # Python on macOS may know no certificates of its own.
        context.load_verify_locations(certifi.where())
    return context


def new_session(tls: ssl.SSLContext, *, private: bool) -> aiohttp.ClientSession:
    """It takes no proxy and no .netrc from the environment: a proxy would resolve names unchecked.

    It keeps no connection or name, as a job meets thousands of hosts and each only a few times.
    """
    connector = aiohttp.TCPConnector(
        limit=0, force_close=True, use_dns_cache=False, resolver=_Resolver(private=private), ssl=tls
    )
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=_HEADERS,
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        trust_env=False,
        max_line_size=_HEADER_BYTES,
        max_field_size=_HEADER_BYTES,
    )
