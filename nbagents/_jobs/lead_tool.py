"""``spawn_agents_on_csv`` as a tool of a conversation's lead."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolError
from nbagents._core.values import Json, dumps
from nbagents._core.work import Context, Permission, Tool
from nbagents._jobs import csv_tool, inner_jobs, launch, registry, report
from nbagents._jobs.live_job import INTERRUPTED, LiveJob


@dataclass(frozen=True)
class CsvJobs:
    """The toolset with which a lead starts jobs. ``show`` gets each one, and the conversation."""

    show: Callable[[LiveJob, LiveJob], None]
    only_reads = False

    def identity(self) -> str:
        return csv_tool.TOOL_SPEC.name

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        yield [Tool(csv_tool.TOOL_SPEC, self._spawn)]

    async def _spawn(self, arguments: Json, context: Context) -> str:
        chat = next(job for job in registry.alive() if context.id in job.state.live)
        title = f"Run a job on {arguments.get('csv_path')}"
        asked = Permission("tool", title, dumps(arguments), "every job on a file", routine=True)
        if not (decision := await context.approve(asked)).approved:
            raise ToolError(f"The user did not allow it. {decision.reason}")
        starting = asyncio.ensure_future(loop.in_thread(self._start, arguments, chat, context))
        try:
            with context.off_clock():
                job = await asyncio.shield(starting)
                with chat.approvals.including(job.approvals):
                    await asyncio.shield(asyncio.wrap_future(job.ended))
        finally:
            job = await starting  # A job that was starting must not run on by itself.
            job.stop(INTERRUPTED)
            await asyncio.wrap_future(job.ended)
            inner_jobs.pass_on(chat, job.state)
        return dumps(report.summary(job.state))

    def _start(self, arguments: Json, chat: LiveJob, context: Context) -> LiveJob:
        earlier = inner_jobs.led_by(chat)
        try:
            prepared = csv_tool.prepare(arguments, chat.environment, model=context.profile.model)
            job, began = launch.start(
                prepared,
                attended=chat.approvals.attended,
                member_of=launch.Membership(chat.state.info.account),
                before_spending=functools.partial(inner_jobs.begin, chat),
            )
        except AgentsError as error:
            raise ToolError(str(error)) from None
        others = [other for other in earlier if other is not job]
        chat.led = [*others[1 - inner_jobs.KEPT_JOBS :], job]
        if began:
            self.show(job, chat)
        return job
