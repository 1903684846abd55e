"""One agent at work: its conversations, and how each of its calls is made."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from nbagents._core import loop, packing, secrets
from nbagents._core.events import Emitter, Event, history
from nbagents._core.faults import (
    Deferred,
    InvalidAnswer,
    PassingFault,
    RowFault,
    Unusable,
)
from nbagents._core.model import Endpoint, Model, Reply, Request, ToolCall
from nbagents._core.output_limits import OutputLimit
from nbagents._core.pack_entries import Entry
from nbagents._core.packing import PACK
from nbagents._core.values import Json, as_text, digest, dumps
from nbagents._core.work import CallUsage, Decision, Permission, Query, Task, Tool, ToolUse
from nbagents._engine import subagent_specs
from nbagents._engine.answers import AnswerValidator
from nbagents._engine.calls import Calls
from nbagents._engine.clock import Clock
from nbagents._engine.dependencies import Dependencies
from nbagents._engine.packs.packer import Group, Member
from nbagents._engine.protocols import Assignment
from nbagents._engine.required_input import RequiredInput
from nbagents._engine.resources import Resources
from nbagents._engine.steps import Line, Steps, position
from nbagents._engine.tool_record import ToolRecord, uses_in

_UNSTEADY = 2  # batches whose reply to one request may be made useless by a change
_CHANGING = (
    "changing input: its files or tools gave other results after each batch, so the conversation "
    "could not go on. Leave out batch=True."
)
_HIDDEN = (
    "A key, or the value of an environment variable named like a key, token, secret or password, "
    "was replaced by [redacted] in a tool's output or a result. If that value is ordinary text, "
    "rename the variable, restart Python and pass reuse=False."
)


@dataclass(slots=True)
class RowContext:
    """What an agent and its descendants share while they work on one row."""

    row: int
    first: Assignment  # of the agent from which the others descend
    clock: Clock
    files: Dependencies
    steps: Steps
    lines: list[Line] | None  # the requests that wait for a batch, if they go that way
    group: Group | None = None  # the rows with which it shares requests
    tools: ToolRecord = field(default_factory=ToolRecord)
    denials: list[str] = field(default_factory=list)  # The latest may be why the row fails.
    part: str = ""  # what a row that is read in parts is at
    kept: list[tuple[str, Any]] = field(default_factory=list)  # to store with the answer
    given_at: int | None = None  # the time of an earlier answer that it builds on
    failed_in: str | None = None  # the conversation that has just raised

    def used(self) -> Sequence[ToolUse]:
        earlier, tools = self.first.task.earlier, self.tools
        return [*(uses_in(earlier) if earlier else ()), *tools.worked[tools.since :]]


@dataclass(slots=True)
class _Turn:
    """A task that one worker has in hand. ``layer`` counts the wrappers around that worker."""

    name: str  # of its conversation: those of the turns around it, and its own
    layer: int
    task: Task
    validator: AnswerValidator | None = None
    required: RequiredInput | None = None
    reply: str = ""  # the name of its latest reply's step
    calls: int = 0  # of that reply, so far
    after: Request | str = ""  # what its next tool call comes after


class Team(Protocol):
    """The sub-agents of one agent that delegates."""

    def tools(self) -> Sequence[Tool]:
        """Return the tools that steer them, for the next request."""

    async def disband(self) -> None:
        """End them all: none outlives its parent's turn."""


class Agent:
    """One worker, as its backend and its tools see it: the ``Context`` of ``_core.work``.

    The executor makes a row's agent, and a team makes sub-agents. It lives on the shared loop.
    """

    def __init__(
        self,
        resources: Resources,
        new_team: Callable[[Agent], Team],
        row_context: RowContext,
        assignment: Assignment,
    ) -> None:
        self.resources, self.row_context, self.depth = resources, row_context, assignment.depth
        self.id, self.nickname = assignment.agent, assignment.nickname
        self.profile = assignment.profile or resources.config.profile
        self.transcript = list(assignment.task.earlier)
        self._record = _recorder(self.transcript, resources, row_context.tools)
        self.emit = Emitter(self._record, row_context.row, self.id)
        self._coordinator, self._config = resources.coordinator, resources.config
        self._new_team, self._task = new_team, assignment.task
        self._quotable: dict[str, str] = {}
        self._effect = ""  # of the tool call under way
        # A sub-agent's errand is no row, so it passes no wrapper.
        layer = len(self._config.wrappers) * bool(self.depth) - 1
        self._turn = _Turn(assignment.name, layer, assignment.task)
        self._writes = self.profile.sandbox != "read-only"
        self.team = new_team(self) if self.profile.delegate else None

    def child(self, assignment: Assignment) -> Agent:
        """Return a sub-agent on the same row."""
        named = replace(assignment, name=f"{self._turn.name}{assignment.name}/")
        return Agent(self.resources, self._new_team, self.row_context, named)

    @property
    def max_turns(self) -> int:
        return self._config.max_turns

    @property
    def caller_loop(self) -> asyncio.AbstractEventLoop | None:
        return self._coordinator.caller_loop

    async def turn(self, task: Task, name: str = "") -> Json:
        outer, row, wrappers = self._turn, self.row_context, self._config.wrappers
        turn = self._turn = _Turn(outer.name + (name and f"{name}/"), outer.layer + 1, task)
        row.steps.flush()
        try:
            if turn.layer < len(wrappers):
                return await wrappers[turn.layer].run(task, self)
            return await self._converse(task, turn)
        finally:
            self._turn = outer

    async def _converse(self, task: Task, turn: _Turn) -> Json:
        row, backend = self.row_context, self._config.backend
        self._calls = Calls(self.resources, row.row, self.id, row.clock, self._record)
        turn.validator = self._validator(task)
        if task.of_row and self._config.acts:
            folder = self.profile.folder
            # Each sample of a vote must look for itself. The parts of a long row read as one.
            row.tools.since = row.tools.since if task.whole else len(row.tools.worked)
            turn.required = RequiredInput(row.files, row.tools, folder, writes=self._writes)
        instructions = self.resources.store_instructions(backend.instructions(task, self.profile))
        attached: Json = {"attachments": [*task.attachments]} if task.attachments else {}
        self.emit("prompt", text=task.prompt, instructions=instructions, **attached)
        if self.depth:
            try:
                return await backend.run(task, self)
            finally:
                row.steps.flush()
        row.failed_in = turn.name
        result = await backend.run(task, self)
        row.failed_in = None
        return result

    async def step(self, name: str, work: Callable[[], Awaitable[Json]]) -> Json:
        row, name = self.row_context, self._turn.name + name
        if (found := row.steps.get(name)) and packing.rows_in(found) <= self._turn.task.pack:
            row.kept += [(PACK, found[PACK])] if PACK in found else []
            row.given_at = found.get("at") or row.given_at
        else:
            denials, before = len(row.denials), len(self.kept(PACK))
            found = {"result": await work()}
            if marks := self.kept(PACK)[before:]:
                found[PACK] = packing.merged(marks)
            await self._keep_step(name, found, denials)
        result: Json = found["result"]
        return result

    async def _keep_step(self, name: str, step: Json, denials: int) -> None:
        row = self.row_context
        step |= {"denied": True} if len(row.denials) > denials else {}
        entries = row.files.known_entries()  # Even a cancel must not lose an edit.
        try:
            with self.off_clock():
                entries |= await self.dependencies() if row.files else {}
        finally:
            row.steps.finished(name, step, entries)

    async def tools(self) -> Sequence[Tool]:
        own = await self.resources.tools(self.profile)
        return [*own, *self.team.tools()] if self.team else own

    async def use(self, call: ToolCall, run: Callable[[], Awaitable[Json]]) -> Json:
        row, turn = self.row_context, self._turn
        row.steps.flush()
        if self.team and call.name in subagent_specs.NAMES:  # Sub-agents have steps of their own.
            return await run()
        before = turn.after if isinstance(turn.after, str) else position(turn.after)
        after = digest(before + call.id)
        name = f"{turn.reply}/call {turn.calls} {call.signature}"
        turn.calls += 1
        if not (found := row.steps.result(name, after, call)):
            self._effect, denials = "", len(row.denials)
            found = {"after": after, "result": await run()}
            if not (found["result"].get("broken") or "unavailable" in found["result"]):
                effect = {"effect": self._effect} if self._effect else {}
                await self._keep_step(name, found | effect, denials)
        result: Json = found["result"]
        turn.after = digest(after + result["output"])
        return result

    async def ask(self, request: Request) -> Reply:
        row, turn = self.row_context, self._turn
        row.steps.flush()
        turn.reply, turn.after, turn.calls = row.steps.next_reply(turn.name), request, 0
        if reply := row.steps.reply(turn.reply, request, turn.task.pack):
            if row.lines is None:
                self.emit("replayed")
            elif reply.pack and "id" in reply.pack:
                self.emit("packed", rows=reply.pack["rows"], id=reply.pack["id"])
        elif row.lines is not None:
            step = row.steps.awaited(turn.reply, request)
            if step["again"] > _UNSTEADY:
                raise RowFault(_CHANGING)
            row.lines.append(Line(request, step, Entry.of(request, turn.task, turn.name)))
            raise Deferred("its request waits for a batch")
        elif row.group:
            reply = await self._in_group(row.group, request)
        else:
            assert self.profile.model is not None
            reply = await self._calls.reply(self.profile.model, request)
            row.steps.replied(turn.reply, request, reply)
        if reply.pack:
            self.keep(PACK, reply.pack)
        if reply.fault:
            if reply.message.text:
                self.emit("message", text=reply.message.text)
            raise reply.cause(reply.fault)
        return reply

    async def _in_group(self, group: Group, request: Request) -> Reply:
        row, turn = self.row_context, self._turn
        entry = Entry.of(request, turn.task, turn.name)
        keep = functools.partial(row.steps.replied, turn.reply, request)
        reply = asyncio.get_running_loop().create_future()
        with self.off_clock():  # The request has a clock of its own.
            return await group.ask(
                Member(row.row, self.id, request, entry, self._record, keep, reply)
            )

    async def consult(self, model: Model, request: Request) -> Reply:
        row = self.row_context
        calls = Calls(self.resources, row.row, self.id, row.clock, self._record)
        return await calls.reply(model, request)

    def given(self) -> Sequence[str]:
        first, profiles = self.row_context.first, (self._config.profile, self.profile)
        texts = [first.task.prompt, *(part.text for part in first.task.parts)]
        earlier = () if first.depth else history(first.task.earlier)
        texts += [event.data["text"] for event in earlier if event.kind == "prompt"]
        return [*texts, *(profile.instructions for profile in profiles)]

    def used(self) -> Sequence[ToolUse]:
        return self.row_context.used()

    def metered(
        self, endpoint: Endpoint, size: int, limit: OutputLimit | None = None
    ) -> contextlib.AbstractAsyncContextManager[CallUsage]:
        return self._calls.metered(endpoint, size, limit)

    async def retry(self, fault: PassingFault) -> None:
        await self._calls.retry(fault)

    def check(self, answer: str | Json) -> Json:
        turn = self._turn
        assert turn.validator is not None
        try:
            if turn.required:
                turn.required.check()
            result = turn.validator.check(answer)
            if turn.required:
                turn.required.check_found(turn.task, result)
            return result
        except InvalidAnswer as problem:
            self.emit("repair", text=str(problem))
            raise
        except RowFault as fault:
            raise Unusable(str(fault), as_text(answer)) from None

    async def approve(self, permission: Permission) -> Decision:
        with self.off_clock():
            decision = await self._coordinator.approve(self.row_context.row, self.id, permission)
        self.row_context.files.decided(permission, decision)
        if not decision.approved:
            why = decision.reason or "no reason given"
            self.row_context.denials.append(f"{permission.title}: {why}")
        elif permission.kind == "patch" or not permission.routine:
            self._effect = "approved"
        elif permission.kind == "command" and self._writes:
            self._effect = self._effect or "possible"
        return decision

    def off_clock(self) -> contextlib.AbstractContextManager[None]:
        return self.row_context.clock.paused()

    async def pace(self, key: str, gap: float) -> None:
        with self.off_clock():
            await self._coordinator.pace(key, gap)

    def touch(self, path: Path, *, created: bool = False) -> None:
        self.row_context.files.touch(path, created=created)

    def unread(self, path: str, cause: str) -> None:
        self.row_context.files.unread(path, cause)

    def found(self, query: Query, findings: Mapping[str, str]) -> None:
        self.row_context.files.found(query, findings)

    def keep(self, name: str, value: Any) -> None:
        self.row_context.kept.append((name, value))

    def kept(self, name: str) -> Sequence[Any]:
        return [value for key, value in self.row_context.kept if key == name]

    def hide(self, text: str) -> str:
        if secrets.MARK not in text and not secrets.occurs_in(text):
            return text
        task = self._task
        given = [task.prompt, self.profile.instructions, dumps(task.schema and task.schema.json)]
        given += [
            event.data["text"] for event in history(self.transcript) if event.kind == "prompt"
        ]
        hidden = secrets.redact(text, unless_in="\n".join(given))
        if hidden != text:
            self.emit("notice", text=_HIDDEN)
        quoted = any(secrets.MARKER_START in part for part in given)
        return hidden if quoted else secrets.without_markers(hidden)

    async def dependencies(self) -> dict[str, str]:
        files, tools = self.row_context.files, self.row_context.tools
        return await loop.in_thread(files.entries, tools, writes=self._writes)

    def begin_part(self, name: str) -> None:
        self.row_context.part = name
        self.row_context.clock.extend(self.row_context.clock.used)

    def check_whole(self, task: Task, answer: Json) -> Json:
        return self._validator(task).check_once(answer)

    def _validator(self, task: Task) -> AnswerValidator:
        return AnswerValidator(
            task, self.transcript, self.emit, self.row_context.used, self._quotable
        )

    def stop_job(self) -> None:
        self._coordinator.stop()


def _recorder(
    transcript: list[Event], resources: Resources, tools: ToolRecord
) -> Callable[[Event], None]:
    """Not a method of the agent: that cycle would keep each transcript until a full collection."""

    def record(event: Event) -> None:
        transcript.append(event)
        tools.take(event)
        resources.coordinator.record(event)

    return record
