"""The HTTP side of ``OpenAIModel``: one open route to a server, and its faults."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import aiohttp
import httpx2
import openai

from nbagents._core import forks, limits, loop
from nbagents._core.faults import MalformedReply, PassingFault, RowFault, Unreachable
from nbagents._core.values import Json
from nbagents._models import redirects
from nbagents._models.http_faults import classify, keyless
from nbagents._models.openai import payload
from nbagents._models.openai.address import NO_KEY
from nbagents._models.openai.direct import DirectRoute, Received, needs_proxy


class Connection:
    """A client that is open while any job uses it. One that the user made is never closed.

    A client of ``ours`` only says where requests go. The user's sends them too, as it may have
    hooks or a transport of its own, and so does ours when it has to pick a proxy.
    """

    def __init__(self, server: str, make: Callable[[], Any], *, ours: bool) -> None:
        self._server, self._make, self._ours = server, make, ours
        self._client: Any = None
        self._direct: DirectRoute | None = None
        self._users, self._process = 0, os.getpid()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        if self._process != os.getpid():  # A forked child would read its parent's replies.
            forks.abandon((self._client, self._direct))
            self._users, self._process = 0, os.getpid()
        if not self._users:
            self._client = self._make()
            redirects.guard(self._client)
            direct = self._ours and not needs_proxy(self._server)
            self._direct = DirectRoute(self._client) if direct else None
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._ours and not self._users:
                client, route = self._client, self._direct  # The next job may replace them.
                if route:
                    await route.close()
                await client.close()

    @property
    def client(self) -> Any:
        return self._client

    async def post(self, path: str, body: Json, options: Json) -> tuple[Any, Mapping[str, str]]:
        """Send a request, and return the reply's JSON and headers. Raises a fault for any other."""
        try:
            send = self._direct.post if self._direct else self._post_with_client
            status, content, headers = await send(path, body, options)
        except (openai.APIConnectionError, aiohttp.ClientError, TimeoutError) as error:
            raise lost(self._server, error) from None
        if len(content) > limits.REPLY_BYTES:
            limit = f"{limits.REPLY_BYTES:,} bytes"
            raise RowFault(f"reply too large: it is over {limit}. Set max_tokens.", billed=True)
        try:
            received = json.loads(content)
        except (ValueError, RecursionError):
            received = content.decode(errors="replace")
            if status < 300:
                raise MalformedReply(f"malformed reply: {received[:200]!r}", billed=True) from None
        if status >= 300:
            fault = classify(status, received, headers)
            raise keyless(fault) if self._client.api_key == NO_KEY else fault
        return received, headers

    async def _post_with_client(self, path: str, body: Json, options: Json) -> Received:
        """Send a plain body: the package's typed methods take three times the CPU."""
        arguments = {
            "body": payload.spelled_out(body),
            "cast_to": httpx2.Response,
            "options": options,
        }
        try:
            if inspect.iscoroutinefunction(self._client.post):
                response = await self._client.post(path, **arguments)
            else:
                response = await loop.in_thread(self._client.post, path, **arguments)
        except openai.APIStatusError as error:
            response = error.response
        return response.status_code, response.content, dict(response.headers.multi_items())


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
