"""One attempt at a row in this process: its time limit, and how it ended."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

from nbagents._core import loop, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter
from nbagents._core.faults import (
    CapReached,
    Deferred,
    JobFault,
    PassingFault,
    Pause,
    Rejected,
    RowFault,
    ToolOutage,
    Unreachable,
    Unusable,
)
from nbagents._core.state import PROCESS_ENDED
from nbagents._core.values import dumps
from nbagents._core.work import Task
from nbagents._engine.agent import Agent, RowContext, Team
from nbagents._engine.clock import Clock
from nbagents._engine.dependencies import Dependencies
from nbagents._engine.packs.packer import Packer
from nbagents._engine.protocols import Assignment, Coordinator, Outcome, WorkerConfig
from nbagents._engine.resources import Resources
from nbagents._engine.steps import Steps

# How an exiting Python refuses new threads. That is no fault of the row that meets it.
_EXITING = ("interpreter shutdown", "atexit after shutdown")


class LocalExecutor:
    """The executor that does rows in this process. ``new_team`` equips an agent to delegate."""

    def __init__(
        self, config: WorkerConfig, coordinator: Coordinator, new_team: Callable[[Agent], Team]
    ) -> None:
        self._resources, self._new_team = Resources(config, coordinator), new_team
        self._config, self._record = config, coordinator.record

    @functools.cached_property
    def _packer(self) -> Packer:
        return Packer(self._resources)

    def opened(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._resources.opened()

    async def work(self, assignment: Assignment) -> Outcome:
        """Give an agent its turn within the row's time limit, and say how that ended."""
        config, task = self._config, asyncio.current_task()
        assert task is not None
        emit, of_row = Emitter(self._record, assignment.row), assignment.task.of_row
        row = RowContext(
            assignment.row,
            assignment,
            Clock(config.max_runtime_seconds, task.cancel),
            Dependencies(config.profile.folder, assignment.task),
            Steps(assignment.steps, emit, of_row=of_row, defers=assignment.defers),
            lines=[] if assignment.defers else None,
        )
        if assignment.group:
            async with self._packer.joined(assignment.group, row.row) as row.group:
                return await self._attempt(assignment, row, task)
        outcome = await self._attempt(assignment, row, task)
        if row.part and outcome.kind not in ("completed", "paused", "fatal"):
            return replace(outcome, text=f"{outcome.text} (in {row.part})")
        return outcome

    async def _attempt(
        self, assignment: Assignment, row: RowContext, task: asyncio.Task[object]
    ) -> Outcome:
        try:
            agent = Agent(self._resources, self._new_team, row, assignment)
            return await self._complete(agent, assignment.task)
        except asyncio.CancelledError:
            row.steps.flush()
            if not task.cancelling():  # A tool or a library raised it; nobody cancelled the row.
                return Outcome("failed", "error: something in the worker raised CancelledError")
            if not row.clock.expired or task.uncancel():
                raise
            seconds, since = self._config.max_runtime_seconds, row.clock.asking_since
            servers = since is not None and since < seconds / 2  # One reply took most of the time.
            return Outcome(
                "stalled" if servers else "failed",
                f"timeout: worker exceeded max runtime of {seconds:g}s",
            )
        except Exception as error:
            outcome = _outcome(error, row)
            if outcome.kind in ("failed", "unusable") and row.failed_in is not None:
                row.steps.failed(row.failed_in, error, self._config.max_turns)
            row.steps.flush()
            return outcome

    async def _take_up(self, row: RowContext) -> None:
        """Withdraw those of an earlier attempt's steps that no longer hold."""
        row.steps.begin(self._config.max_turns)
        if not (saved := row.steps.files):
            return
        if await loop.in_thread(row.files.undone, saved):
            row.steps.files_changed(undone=True)
        elif not await loop.in_thread(row.files.take_up, saved, self._config.roles.store):
            row.steps.files_changed()

    async def _complete(self, agent: Agent, task: Task) -> Outcome:
        row, config = agent.row_context, self._config
        try:
            if config.reads_files:
                await loop.in_thread(row.files.touch_named)
            if row.steps:
                await self._take_up(row)
            result = await agent.turn(task)
        finally:
            row.clock.end()
            if agent.team:
                await agent.team.disband()
        files = await agent.dependencies() if row.files else None
        given = task.schema.entries(result) if task.schema else {}
        extra = {name: agent.hide(text) for name, text in given.items()} | dict(row.kept)
        return Outcome("completed", agent.hide(dumps(result)), files, extra, at=row.given_at)


def _outcome(error: Exception, row: RowContext) -> Outcome:
    if isinstance(error, Deferred):
        return Outcome("deferred", str(error), lines=row.lines or ())
    if isinstance(error, Pause | Unreachable):
        return Outcome("paused", str(error), cause="cap" * isinstance(error, CapReached))
    if isinstance(error, RuntimeError) and str(error).endswith(_EXITING):
        return Outcome("paused", PROCESS_ENDED, cause="interrupt")
    if isinstance(error, JobFault):
        return Outcome("fatal", str(error))
    if isinstance(error, PassingFault | Rejected):
        return Outcome("rejected" if isinstance(error, Rejected) else "exhausted", str(error))
    if isinstance(error, ToolOutage):
        return Outcome("broken", str(error))
    known = isinstance(error, RowFault | AgentsError)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    text = secrets.redact(f"{text} (denied: {row.denials[-1]})" if row.denials else text)
    if isinstance(error, Unusable):
        return Outcome("unusable", text, answer=error.answer)
    return Outcome("failed", text)
