"""The HTTP side of ``OpenAIModel``: the openai package's client, with its retries off."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import aiohttp
import httpx2
import openai

from nbagents._core import limits, loop
from nbagents._core.faults import PassingFault, RowFault, Unreachable
from nbagents._core.values import Json
from nbagents._models.http_faults import classify


class Connection:
    """A client that is open while any job uses it. One that the user made is never closed."""

    def __init__(self, server: str, make: Callable[[], Any], *, ours: bool) -> None:
        self._server, self._make, self._ours = server, make, ours
        self._client: Any = None
        self._users = 0

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        if not self._users:
            self._client = self._make()
            self._awaitable = inspect.iscoroutinefunction(self._client.post)
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._ours and not self._users:
                await self._client.close()

    async def post(self, path: str, body: Json, options: Json) -> tuple[Any, Mapping[str, str]]:
        """Send a plain body: the package's typed methods take three times the CPU."""
        arguments = {"body": body, "cast_to": httpx2.Response, "options": options}
        try:
            if self._awaitable:
                response = await self._client.post(path, **arguments)
            else:
                response = await loop.in_thread(self._client.post, path, **arguments)
        except openai.APIStatusError as error:
            raise classify(error.status_code, error.body, error.response.headers) from None
        except (openai.APIConnectionError, aiohttp.ClientError) as error:
            raise lost(self._server, error) from None
        if len(response.content) > limits.REPLY_BYTES:
            limit = f"{limits.REPLY_BYTES:,} bytes"
            raise RowFault(f"reply too large: it is over {limit}. Set max_tokens.", billed=True)
        try:
            return json.loads(response.content), dict(response.headers.multi_items())
        except ValueError:
            raise PassingFault(f"malformed reply: {response.text[:200]!r}", billed=True) from None


def lost(server: str, error: BaseException) -> PassingFault:
    """Return the fault for a request that got no reply."""
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    detail = str(causes[-1]) or type(causes[-1]).__name__
    never_sent = (
        httpx2.ConnectError,
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
    )
    if any(isinstance(cause, never_sent) for cause in causes):
        return Unreachable(f"server unreachable: {server} ({detail}).")
    return PassingFault(f"connection lost: {detail}", billed=True)
