"""The tools of an MCP server, over one connection that a job's rows share."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TextIO

from nbagents._core import loop
from nbagents._core.faults import JobFault, ToolBroken, ToolError
from nbagents._core.model import ToolSpec
from nbagents._core.values import Json, digest, dumps
from nbagents._core.work import Context, Permission, Tool
from nbagents._tools import failures
from nbagents._tools.consent import require
from nbagents._tools.mcp_elicitation import Calls
from nbagents._tools.mcp_transport import Address

_INVALID_PARAMS = -32602  # JSON-RPC's code


@dataclass(frozen=True)
class Server:
    """The toolset of one MCP server."""

    name: str
    address: Address
    enabled_tools: tuple[str, ...] | None
    disabled_tools: tuple[str, ...]
    startup_seconds: float
    tool_seconds: float
    logs: bool = True  # Its stderr goes to a temporary file, to explain a failed start.
    only_reads = False  # What its tools do is not known before it starts.

    def identity(self) -> Json:
        chosen = digest(dumps([self.enabled_tools, self.disabled_tools]))
        return {"mcp": [self.name, self.address.identity(), chosen]}

    def offers(self, tool: str) -> bool:
        enabled = self.enabled_tools is None or tool in self.enabled_tools
        return enabled and tool not in self.disabled_tools

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        for module in ("mcp", "jsonschema"):  # Importing them here would stall every job.
            await loop.in_thread(import_module, module)
        new: Any = tempfile.TemporaryFile if self.logs else functools.partial(open, os.devnull)
        with new("a+", encoding="utf-8", errors="replace") as log:
            connection = _Connection(self)
            # A task of its own: a transport that breaks cancels the task that opened it.
            holder = asyncio.create_task(connection.hold(log))
            try:
                first = asyncio.FIRST_COMPLETED
                waits: list[asyncio.Future[Any]] = [holder, connection.tools]
                await asyncio.wait(waits, timeout=self.startup_seconds, return_when=first)
                if not connection.tools.done():
                    raise self._no_start(connection.fault, log)
                yield connection.tools.result()
            finally:
                connection.closing.set()
                if not connection.tools.done():
                    holder.cancel()
                await asyncio.wait([holder])

    def _no_start(self, fault: str, log: TextIO) -> JobFault:
        log.seek(0)
        said = log.read().strip()[-1000:]
        cause = fault or f"no answer in {self.startup_seconds:g} s (startup_timeout_sec)"
        return JobFault(
            f"The MCP server {self.name!r} did not start: {cause}. Mend its settings, or set "
            f"enabled = false for it.{f' It wrote: {said}' if said else ''}"
        )


class _Connection:
    """One job's open session with an MCP server."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._calls = Calls(server.name, server.tool_seconds)
        self.tools: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self.closing = asyncio.Event()
        self.fault = ""

    async def hold(self, log: TextIO) -> None:
        from mcp import Client

        transport = self._server.address.transport(log)
        try:
            async with Client(transport, elicitation_callback=self._calls.elicit) as client:
                self.tools.set_result(await self._list(client))
                await self.closing.wait()
        except Exception as error:
            self.fault = _cause(error)

    async def _list(self, client: Any) -> list[Tool]:
        tools, cursor = [], None
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            for found in page.tools:
                if self._server.offers(found.name):
                    name = _name(self._server.name, found.name)
                    parameters = {"properties": {}, **found.input_schema}
                    spec = ToolSpec(name, found.description or "", parameters)
                    tools.append(Tool(spec, functools.partial(self._call, client, found.name)))
            if not (cursor := page.next_cursor):
                break
        return tools

    async def _call(self, client: Any, tool: str, arguments: Json, context: Context) -> str:
        server, name = self._server, _name(self._server.name, tool)
        detail = json.dumps(arguments, ensure_ascii=False, indent=2)
        await require(context, Permission.to_call(name, detail, routine=True))
        denials: list[str] = []
        try:
            async with self._calls.one(context, denials):
                result = await client.call_tool(tool, arguments)
        except TimeoutError:
            problem = f"{name} timed out after {server.tool_seconds:g} s."
            raise ToolBroken("\n".join([*denials, problem]), retries=1) from None
        except Exception as error:
            problem = f"The MCP server {server.name!r} failed: {self.fault or _cause(error)}"
            mistaken = denials or getattr(error, "code", None) == _INVALID_PARAMS
            raise (ToolError if mistaken else ToolBroken)("\n".join([*denials, problem])) from None
        text = "\n".join(map(_text, result.content))
        if not text and result.structured_content is not None:
            text = dumps(result.structured_content)
        text = "\n".join([*denials, text])
        if result.is_error:
            raise ToolError(text) if denials else failures.of_report(text)
        return text


def _name(server: str, tool: str) -> str:
    """Return a name that model servers accept, and that still tells two tools apart."""
    name = f"mcp__{server}__{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if safe == name and len(name) <= 64 else f"{safe[:57]}_{digest(name)[:6]}"


def _text(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type}: {getattr(block, 'uri', 'not shown')}]" if text is None else str(text)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
