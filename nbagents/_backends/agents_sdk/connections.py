"""What an SDK agent's rows share, open for as long as any job or follow-up needs it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import agents
from agents.mcp import MCPServer
from agents.models import _openai_shared as defaults

from nbagents._core import secrets
from nbagents._core.errors import AgentsError
from nbagents._core.faults import JobFault
from nbagents._models import redirects
from nbagents._models.openai.address import NO_KEY, locate
from nbagents._models.openai.clients import new_client
from nbagents._models.openai.model import OPENAI_URL


class _Hold:
    """A task that keeps something open, since MCP must close where it opened."""

    def __init__(self, held: AbstractAsyncContextManager[Any]) -> None:
        self.users = 0
        self.ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._keep(held))
        self._closing = asyncio.Event()

    async def _keep(self, held: AbstractAsyncContextManager[Any]) -> None:
        try:
            async with held as value:
                self.ready.set_result(value)
                await self._closing.wait()
        except Exception as error:
            if not self.ready.done():
                self.ready.set_exception(error)
        finally:
            if not self.ready.done():
                self.ready.set_exception(JobFault("An MCP server was cut off as it started."))
                self.ready.exception()  # Nobody may be waiting any more.

    def close(self) -> None:
        self._closing.set()
        if not self.ready.done():
            self.task.cancel()


_holds: dict[int, _Hold] = {}  # by the id of a server or a backend


@contextlib.asynccontextmanager
async def _held(
    owner: object, opener: Callable[[], AbstractAsyncContextManager[Any]]
) -> AsyncIterator[None]:
    while (hold := _holds.get(id(owner))) and not hold.users:  # It is closing.
        await asyncio.wait([hold.task])
    if hold is None:
        hold = _holds[id(owner)] = _Hold(opener())
    hold.users += 1
    try:
        await asyncio.shield(hold.ready)
        yield
    finally:
        hold.users -= 1
        if not hold.users:
            hold.close()
            hold.task.add_done_callback(lambda _: _holds.pop(id(owner)))
            await asyncio.wait([hold.task])


@contextlib.asynccontextmanager
async def opened(backend: object, servers: Sequence[MCPServer]) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(_held(backend, lambda: contextlib.aclosing(_Provider())))
        for server in servers:
            await stack.enter_async_context(_held(server, functools.partial(_connected, server)))
        yield


@contextlib.asynccontextmanager
async def _connected(server: MCPServer) -> AsyncIterator[None]:
    try:
        await server.connect()  # type: ignore[no-untyped-call]
    except Exception as error:
        raise JobFault(
            f"The MCP server {server.name!r} did not start: {error!r}. Mend its settings."
        ) from None
    try:
        yield
    finally:
        await server.cleanup()  # type: ignore[no-untyped-call]


def refuse_connected(servers: Sequence[MCPServer]) -> None:
    for server in servers:
        if getattr(server, "session", None) is not None and id(server) not in _holds:
            raise AgentsError(
                f"The MCP server {server.name!r} is connected on another event loop, where rows "
                "cannot reach it. Leave out `async with` and connect(): each job connects it."
            )


def refuse_stray_key(provider: agents.ModelProvider) -> None:
    """Refuse a provider that would take OPENAI_API_KEY to a server of its own."""
    inner = getattr(provider, "openai_provider", provider)
    url = getattr(inner, "_stored_base_url", None)
    keyed = getattr(inner, "_stored_api_key", None) is not None or defaults.get_default_openai_key()
    if not url or keyed or not os.environ.get("OPENAI_API_KEY"):
        return
    if not (address := locate(url, None, None, {})).may_have("OPENAI_API_KEY"):
        raise AgentsError(
            f"The model provider of run_config would send OPENAI_API_KEY to {address.server}. "
            'Give it that server\'s key as api_key=, or "none" if the server needs none.'
        )


def default_url() -> str:
    client = defaults.get_default_openai_client()
    return str(client.base_url) if client else os.environ.get("OPENAI_BASE_URL") or OPENAI_URL


def is_stock(provider: agents.ModelProvider) -> bool:
    """Say if this is the provider that a ``RunConfig`` has when it is given none."""
    if type(provider) is not agents.MultiProvider:
        return False
    return _settings(provider) == _settings(agents.MultiProvider())


def _settings(provider: agents.MultiProvider) -> list[Any]:
    members = [*vars(provider).values(), *vars(provider.openai_provider).values()]
    return [m for m in members if m is not provider.openai_provider]


def provider(backend: object) -> agents.ModelProvider:
    found: agents.ModelProvider = _holds[id(backend)].ready.result()
    return found


class _Provider(agents.ModelProvider):
    """The SDK's default model provider, with a client of its own.

    The SDK pools connections for the whole process, and they work only on the event loop that
    opened them, which in a notebook is the user's.
    """

    def __init__(self) -> None:
        self._url = default_url()
        self._key = defaults.get_default_openai_key() or os.environ.get("OPENAI_API_KEY")
        secrets.remember(self._key)
        theirs = defaults.get_default_openai_client()
        address = locate(self._url, self._key, None, {})
        self._client = None if theirs else new_client(address, self._key or NO_KEY)
        redirects.guard(theirs)
        self._models = agents.MultiProvider(openai_client=self._client)

    def get_model(self, model_name: str | None) -> agents.Model:
        model = self._models.get_model(model_name)
        ours = self._client is not None and getattr(model, "_client", None) is self._client
        if ours and not self._key and self._url.startswith(OPENAI_URL):
            raise JobFault("no key: set OPENAI_API_KEY, or give the agent a model with a client.")
        return model

    async def aclose(self) -> None:
        await self._models.aclose()
        if self._client:
            await self._client.close()
