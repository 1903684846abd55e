"""How an MCP server is reached: a program on stdio, or a URL."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import parse_qsl, urlsplit

from nbagents._core import secrets
from nbagents._core.values import digest, dumps

Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Address:
    """How to reach an MCP server.

    The fields are Codex's keys.
    """

    command: str
    args: tuple[str, ...] = field(repr=False)
    cwd: Path
    env: Pairs = field(repr=False)
    env_vars: tuple[str, ...]
    url: str = field(repr=False)
    bearer_token_env_var: str
    http_headers: Pairs = field(repr=False)
    env_http_headers: Pairs

    def identity(self) -> str:
        """Return a digest of what picks the server, which a new key does not change."""
        url = urlsplit(self.url)
        settings = [p for p in (*self.env, *parse_qsl(url.query)) if not _is_key(p[0])]
        where = [self.command, self.args, url.netloc.rpartition("@")[2], url.path, settings]
        return digest(dumps(where))

    @asynccontextmanager
    async def transport(self, log: TextIO) -> AsyncIterator[Any]:
        """``log`` takes a program's standard error, which a notebook's own stream cannot."""
        url = urlsplit(self.url)
        env = {name: os.environ[name] for name in self.env_vars if name in os.environ}
        env.update(self.env)
        headers = self._headers()
        secrets.remember(url.password)
        for name, value in (*env.items(), *headers.items(), *parse_qsl(url.query)):
            if _is_key(name):
                secrets.remember(value.rpartition(" ")[2])
        if self.command:
            from mcp.client.stdio import StdioServerParameters, stdio_client

            program = StdioServerParameters(
                command=self.command, args=list(self.args), env=env, cwd=self.cwd
            )
            async with stdio_client(program, errlog=log) as streams:
                yield streams
        else:
            import httpx2
            from mcp.client.streamable_http import streamable_http_client

            # Each call has a timeout of its own, which stops while a person is asked.
            timeout, limits = httpx2.Timeout(30, read=None), httpx2.Limits(max_connections=None)
            async with (
                httpx2.AsyncClient(headers=headers, timeout=timeout, limits=limits) as client,
                streamable_http_client(
                    self.url, http_client=client, keep_open_on_network_error=True
                ) as streams,
            ):
                yield streams

    def _headers(self) -> dict[str, str]:
        headers = dict(self.http_headers)
        headers |= {h: os.environ[name] for h, name in self.env_http_headers if name in os.environ}
        if name := self.bearer_token_env_var:
            if not os.environ.get(name):
                raise ValueError(f"the environment variable {name} is not set")
            headers["Authorization"] = f"Bearer {os.environ[name]}"
        return headers


def _is_key(name: str) -> bool:
    return bool(secrets.SECRET_NAME.search(name)) or name.lower().endswith(("key", "authorization"))
