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

from nbagents._core.errors import AgentsError, AgentsWarning
from nbagents._core.values import Json, dumps
from nbagents._csv_job import TOOL_SPEC, final_summary, start_confined
from nbagents._job import Job
from nbagents._ui.line import describe
from nbagents._workspace import Workspace

_POLL_SECONDS = 0.25


def serve(workspace: Workspace, call_options: Mapping[str, Any]) -> None:
    """Answer a client until it closes standard input."""
    tool = _Tool(workspace, call_options)
    version = importlib.metadata.version("nbagents")
    server = Server("nbagents", version=version, on_list_tools=tool.listed, on_call_tool=tool.call)

    async def run() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    asyncio.run(run())


class _Tool:
    def __init__(self, workspace: Workspace, call_options: Mapping[str, Any]) -> None:
        self._workspace, self._options = workspace, call_options
        self._starting = threading.Lock()  # Warnings can be caught for one thread at a time.

    async def listed(self, context: Any, params: Any) -> types.ListToolsResult:
        spec = TOOL_SPEC
        tool = types.Tool(
            name=spec.name, description=spec.description, input_schema=spec.parameters
        )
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
            if job._running:  # The client cancelled the call, or has gone.
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(job.cancel)
        summary = final_summary(job) | {"warnings": notices + job._state.notices}
        halt = job._driver.ended.result()
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=dumps(summary))],
            structured_content=summary,
            is_error=job.status == "failed" or bool(halt and halt.fatal),
        )

    def _start(self, arguments: Json) -> tuple[Job, list[str]]:
        with self._starting, warnings.catch_warnings(record=True) as caught:
            job = start_confined(arguments, self._workspace, **self._options)
        return job, [str(each.message) for each in caught if each.category is AgentsWarning]


async def _report_progress(job: Job, session: Any) -> None:
    """Wait for a job. The protocol wants each notification to count more than the last."""
    reported = -1
    while True:
        running, progress = job._running, job.progress
        if (done := progress.completed + progress.failed) > reported:
            await session.report_progress(done, progress.total, describe(job._state))
            reported = done
        if not running:
            return
        await asyncio.sleep(_POLL_SECONDS)


def _refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
