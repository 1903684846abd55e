"""``spawn_agents_on_csv`` as a tool of a conversation's lead."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolError
from nbagents._core.values import Json, dumps
from nbagents._core.work import Context, Permission, Tool
from nbagents._jobs import csv_tool, launch, registry, report
from nbagents._jobs.live_job import INTERRUPTED, LiveJob


@dataclass(frozen=True)
class CsvJobs:
    """The toolset with which a lead starts jobs. ``show`` is given each one as it begins."""

    show: Callable[[LiveJob], None]

    def identity(self) -> str:
        return csv_tool.TOOL_SPEC.name

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        yield [Tool(csv_tool.TOOL_SPEC, self._spawn)]

    async def _spawn(self, arguments: Json, context: Context) -> str:
        chat = next(job for job in registry.alive() if context.id in job.state.live)
        title = f"Run a job on {arguments.get('csv_path')}"
        asked = Permission("tool", title, dumps(arguments), csv_tool.TOOL_SPEC.name, routine=True)
        if not (decision := await context.approve(asked)).approved:
            raise ToolError(f"The user did not allow it. {decision.reason}")
        starting = asyncio.ensure_future(loop.in_thread(self._start, arguments, chat, context))
        try:
            with context.off_clock():
                await _relay_approvals((await asyncio.shield(starting))[0], context)
        finally:
            job, before = await starting  # A job that was starting must not run on by itself.
            job.stop(INTERRUPTED)
            await asyncio.wrap_future(job.ended)
            cost, usage = chat.budget.exclude(job.state), job.state.usage
            reserved, priced = min(cost, usage.reserved - before), usage.cost is not None
            context.emit("held", cost=cost, job=job.id, reserved=reserved, priced=priced)
        return dumps(report.summary(job.state))

    def _start(self, arguments: Json, chat: LiveJob, context: Context) -> tuple[LiveJob, float]:
        """Return the job, and what its earlier runs left reserved."""
        try:
            prepared = csv_tool.prepare(arguments, chat.environment, model=context.profile.model)
            job, began = launch.start(prepared, shared=chat.budget)
        except AgentsError as error:
            raise ToolError(str(error)) from None
        reserved = job.state.usage.reserved
        if began:
            self.show(job)
        return job, reserved


async def _relay_approvals(job: LiveJob, context: Context) -> None:
    """Until the job ends, put its requests to whoever watches the conversation."""
    while job.running:
        for request, shown in list(job.approvals.unanswered.items())[:1]:
            title = f"{shown.nickname} [{shown.role}]: {shown.title}"
            relayed = dataclasses.replace(request.permission, title=title, routine=False)
            request.settle(await context.approve(relayed))
        await asyncio.sleep(0.05)
