"""``spawn_agents_on_csv`` as a tool of a conversation's lead."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from nbagents import _csv_job, _registry
from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolError
from nbagents._core.values import Json, dumps
from nbagents._core.work import Context, Permission, Tool
from nbagents._job import Job


@dataclass(frozen=True)
class CsvJobs:
    def identity(self) -> str:
        return _csv_job.TOOL_SPEC.name

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        yield [Tool(_csv_job.TOOL_SPEC, _spawn)]


async def _spawn(arguments: Json, context: Context) -> str:
    chat = next(job for job in list(_registry.jobs.values()) if context.id in job._state.live)
    title = f"Run a job on {arguments.get('csv_path')}"
    asked = Permission("tool", title, dumps(arguments), _csv_job.TOOL_SPEC.name, routine=True)
    if not (decision := await context.approve(asked)).approved:
        raise ToolError(f"The user did not allow it. {decision.reason}")
    cap = chat._plan().max_cost
    left = None if cap is None else cap - chat._state.spent - chat._state.held
    starting = asyncio.ensure_future(loop.in_thread(_start, arguments, chat, context, left))
    try:
        with context.off_clock():
            job, before = await asyncio.shield(starting)
            await _relay_approvals(job, context)
    finally:
        job, before = await starting  # A job that was starting must not run on by itself.
        job._interrupt()
        await asyncio.wrap_future(job._driver.ended)
        # The job's own file has its usage. Here the amount counts only against the cap.
        context.emit("held", cost=job._state.spent - before)
    return dumps(job.summary())


def _start(arguments: Json, chat: Job, context: Context, left: float | None) -> tuple[Job, float]:
    """Return the job, and what it had spent before: the same call again goes on with it."""
    earlier = {job.id: job.cost or 0 for job in chat._workspace._store.statuses()}
    try:
        options = {"model": context.profile.model, "max_cost": left}
        job = _csv_job.start_confined(arguments, chat._workspace, **options)
    except AgentsError as error:
        raise ToolError(str(error)) from None
    return job, earlier.get(job.id, 0)


async def _relay_approvals(job: Job, context: Context) -> None:
    """Until the job ends, put its requests to whoever watches the conversation."""
    while job._running:
        for request in job.approvals[:1]:
            title = f"{request.nickname} [{request.role}]: {request.title}"
            relayed = Permission(
                request.kind, title, request.detail, request._scope[1], schema=request.schema
            )
            request._settle(await context.approve(relayed))
        await asyncio.sleep(0.05)
