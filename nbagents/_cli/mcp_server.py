"""``spawn_agents_on_csv`` for MCP clients, on standard input and output."""

from __future__ import annotations

import asyncio
import importlib.metadata
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from nbagents._api import running
from nbagents._api.job import handle
from nbagents._core.errors import AgentsError, AgentsWarning
from nbagents._core.values import Json, dumps
from nbagents._jobs import csv_tool
from nbagents._jobs.csv_tool import TOOL_SPEC
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.report import final_summary
from nbagents._ui.controls import Controls
from nbagents._ui.line import describe

_POLL_SECONDS = 0.25


def serve(environment: Environment, call_options: Mapping[str, Any]) -> None:
    """Answer a client until it closes standard input."""
    tool = _Tool(environment, call_options)
    version = importlib.metadata.version("nbagents")
    server = Server("nbagents", version=version, on_list_tools=tool.listed, on_call_tool=tool.call)

    async def run() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    asyncio.run(run())


class _Tool:
    """The MCP server's one tool."""

    def __init__(self, environment: Environment, call_options: Mapping[str, Any]) -> None:
        self._environment, self._options = environment, call_options
        self._starting = threading.Lock()  # Warnings can be caught for one thread at a time.

    async def listed(self, context: Any, params: Any) -> types.ListToolsResult:
        spec = TOOL_SPEC  # Its own words are part of a lead's task, and so must not change.
        said = spec.description.replace("CSV or xlsx", "CSV, xlsx, Parquet or JSON Lines")
        tool = types.Tool(name=spec.name, description=said, input_schema=spec.parameters)
        return types.ListToolsResult(tools=[tool])

    async def call(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name != TOOL_SPEC.name:
            return _refusal(f"There is no tool {params.name!r}. Call {TOOL_SPEC.name}.")
        try:
            # A cancellation waits for this thread, so no job starts without an owner.
            job, notices = await anyio.to_thread.run_sync(self._start, params.arguments or {})
        except AgentsError as error:
            return _refusal(str(error))
        try:
            await _report_progress(job, context.session)
        finally:
            if job.running:  # The client cancelled the call, or has gone.
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(handle(job).cancel)
        summary = final_summary(job) | {"warnings": notices + job.state.notices}
        reason = job.ended.result()
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=dumps(summary))],
            structured_content=summary,
            is_error=job.state.status == "failed" or bool(reason and reason.fatal),
        )

    def _start(self, arguments: Json) -> tuple[LiveJob, list[str]]:
        with self._starting, warnings.catch_warnings(record=True) as caught:
            job = running.start(csv_tool.prepare(arguments, self._environment, **self._options))
        return job, [str(each.message) for each in caught if each.category is AgentsWarning]


async def _report_progress(job: LiveJob, session: Any) -> None:
    """Wait for a job. The protocol wants each notification to count more than the last."""
    reported = -1
    while True:
        goes_on, progress = job.running, job.state.progress
        if (done := progress.completed + progress.failed) > reported:
            await session.report_progress(done, progress.total, describe(Controls(job)))
            reported = done
        if not goes_on:
            return
        await asyncio.sleep(_POLL_SECONDS)


def _refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
