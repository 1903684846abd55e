"""One row at work: its time limit, its agent, and how each of the agent's calls is made."""

from __future__ import annotations

import asyncio
import contextlib
import math
import random
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from nbagents._core import loop, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter, Event, PartData, history
from nbagents._core.faults import (
    Fault,
    InvalidAnswer,
    JobFault,
    Overflow,
    PassingFault,
    Pause,
    RateLimited,
    Rejected,
    RowFault,
    Stalled,
    ToolOutage,
    Unreachable,
    Unusable,
)
from nbagents._core.model import Endpoint, Model, Reply, Request
from nbagents._core.output_limits import LONGER, OutputLimit
from nbagents._core.values import Json, as_text, dumps
from nbagents._core.work import CallUsage, Decision, Permission, Query, Task, Tool
from nbagents._engine import checkpoints, cut_prompts, rate_headers
from nbagents._engine.answers import AnswerValidator
from nbagents._engine.clock import Clock
from nbagents._engine.dependencies import Dependencies
from nbagents._engine.protocols import Assignment, CallResult, Coordinator, Outcome, WorkerConfig
from nbagents._engine.request_watch import RequestWatch
from nbagents._engine.required_input import RequiredInput
from nbagents._engine.resources import Resources
from nbagents._engine.tool_record import ToolRecord

# How an exiting Python refuses new threads. That is no fault of the row that meets it.
_EXITING = ("interpreter shutdown", "atexit after shutdown")
_FIRST_BACKOFF, _LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 0.1, 8.0, 120.0
_FRAMING_BYTES, _MESSAGE_BYTES = 200, 30  # more than any server wraps around a request, a message
# Each try of a stalled request waits longer, so that a reply which is only slow gets through.
_PATIENCE = (1, 4, math.inf)
_STALLED = (
    "Some requests got no reply for far longer than the others, and were sent again. The provider "
    "may bill for both. Their rows' transcripts have a retry that says 'stalled'."
)
_CUT = (
    "context overflow: the server read only {:,} tokens of the prompt, and cut off the rest. Raise "
    "its context size (on Ollama, num_ctx or OLLAMA_CONTEXT_LENGTH), or pass split=."
)
_PROBE_TOKENS = 16  # the lowest output limit that every API takes
_HIDDEN = (
    "A key, or the value of an environment variable named like a key, token, secret or password, "
    "was replaced by [redacted] in a tool's output or a result. If that value is ordinary text, "
    "rename the variable, restart Python and pass reuse=False."
)


@dataclass(slots=True)
class RowContext:
    """What an agent and its descendants share while they work on one row."""

    row: int
    clock: Clock
    files: Dependencies
    tools: ToolRecord = field(default_factory=ToolRecord)
    denied: str | None = None  # the latest denial, which may be why the row fails
    asking_since: float | None = None  # the clock's reading, while a server owes a reply
    part: str = ""  # what a row that is read in parts is at
    kept: dict[str, str] = field(default_factory=dict)  # to store with the answer


class Team(Protocol):
    """The sub-agents of one agent that delegates."""

    def tools(self) -> Sequence[Tool]:
        """Return the tools that steer them, for the next request."""

    async def disband(self) -> None:
        """End them all: none outlives its parent's turn."""


class LocalExecutor:
    """The executor that does rows in this process. ``new_team`` equips an agent to delegate."""

    def __init__(
        self, config: WorkerConfig, coordinator: Coordinator, new_team: Callable[[Agent], Team]
    ) -> None:
        self._resources, self._new_team = Resources(config, coordinator), new_team

    def opened(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._resources.opened()

    async def work(self, assignment: Assignment) -> Outcome:
        """Give an agent its turn within the row's time limit, and say how that ended."""
        config, task = self._resources.config, asyncio.current_task()
        assert task is not None
        clock = Clock(config.max_runtime_seconds, task.cancel)
        row_context = RowContext(
            assignment.row, clock, Dependencies(config.profile.folder, assignment.task)
        )
        outcome = await self._attempt(assignment, row_context, task)
        if row_context.part and outcome.kind not in ("completed", "paused", "fatal"):
            return replace(outcome, text=f"{outcome.text} (in {row_context.part})")
        return outcome

    async def _attempt(
        self, assignment: Assignment, row_context: RowContext, task: asyncio.Task[object]
    ) -> Outcome:
        config, clock = self._resources.config, row_context.clock
        try:
            agent = Agent(self._resources, self._new_team, row_context, assignment)
            return await self._complete(agent, assignment.task)
        except asyncio.CancelledError:
            if not task.cancelling():  # A tool or a library raised it; nobody cancelled the row.
                return Outcome("failed", "error: something in the worker raised CancelledError")
            if not clock.expired or task.uncancel():
                raise
            seconds, since = config.max_runtime_seconds, row_context.asking_since
            servers = since is not None and since < seconds / 2  # One reply took most of the time.
            return Outcome(
                "stalled" if servers else "failed",
                f"timeout: worker exceeded max runtime of {seconds:g}s",
            )
        except Exception as error:
            return _outcome(error, row_context.denied)

    async def _complete(self, agent: Agent, task: Task) -> Outcome:
        files = agent.row_context.files
        try:
            if self._resources.config.reads_files:
                await loop.in_thread(files.touch_named)
            if task.saved or (task.split and task.split.saved):
                store = self._resources.config.roles.store
                task = await loop.in_thread(checkpoints.restored, task, files, store)
            result = await agent.turn(task)
        finally:
            agent.row_context.clock.end()
            if agent.team:
                await agent.team.disband()
        entries = await agent.dependencies() if files else None
        answer = task.schema.entries(result) if task.schema else {}
        if kept := agent.row_context.kept | {k: agent.hide(text) for k, text in answer.items()}:
            entries = kept | (entries or {})
        return Outcome("completed", agent.hide(dumps(result)), entries)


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
        record = _recorder(self.transcript, resources, row_context.tools)
        self.emit = Emitter(record, row_context.row, self.id)
        self._coordinator, self._config = resources.coordinator, resources.config
        self._new_team, self._failures, self._task = new_team, 0, assignment.task
        self._quotable: dict[str, str] = {}
        self._required: RequiredInput | None = None
        self._writes = self.profile.sandbox != "read-only"
        self.team = new_team(self) if self.profile.delegate else None

    def child(self, assignment: Assignment) -> Agent:
        """Return a sub-agent on the same row."""
        return Agent(self.resources, self._new_team, self.row_context, assignment)

    @property
    def max_turns(self) -> int:
        return self._config.max_turns

    @property
    def caller_loop(self) -> asyncio.AbstractEventLoop | None:
        return self._coordinator.caller_loop

    async def turn(self, task: Task) -> Json:
        self._validator = AnswerValidator(task, self.transcript, self.emit, self._quotable)
        self._failures, self._required = 0, None
        self._reading: cut_prompts.Reading | None = None
        if task.of_row and self._config.acts:
            files, tools = self.row_context.files, self.row_context.tools
            self._required = RequiredInput(
                task, files, tools, self.profile.folder, writes=self._writes
            )
        instructions = self.resources.store_instructions(
            self._config.backend.instructions(task, self.profile)
        )
        attached: Json = {"attachments": [*task.attachments]} if task.attachments else {}
        self.emit("prompt", text=task.prompt, instructions=instructions, **attached)
        return await self._config.backend.run(task, self)

    async def tools(self) -> Sequence[Tool]:
        own = await self.resources.tools(self.profile)
        return [*own, *self.team.tools()] if self.team else own

    async def ask(self, request: Request) -> Reply:
        assert self.profile.model is not None
        model = await self.resources.connect(self.profile.model)
        reply = await self._reply(model, request)
        if model.may_cut and reply.tokens and reply.tokens.input > cut_prompts.SMALLEST_CONTEXT:
            await self._refuse_if_cut(model, request, reply.tokens.input)
        if reply.fault:
            self.emit("message", text=reply.message.text)
            raise reply.cause(reply.fault)
        return reply

    async def _refuse_if_cut(self, model: Model, request: Request, counted: int) -> None:
        async def count(probe: Request) -> int | None:
            with contextlib.suppress(RowFault):
                reply = await self._reply(model, replace(probe, max_tokens=_PROBE_TOKENS))
                return reply.tokens.input if reply.tokens else None
            return None

        before, now = self._reading, cut_prompts.Reading(counted, cut_prompts.estimate(request))
        self._reading = now
        if await self.resources.cut_prompts[model.endpoint.key].is_cut(request, now, before, count):
            raise Overflow(_CUT.format(counted))

    async def _reply(self, model: Model, request: Request) -> Reply:
        size, limit = size_of(request, model), OutputLimit()
        patience = iter(_PATIENCE)
        waits = next(patience)
        self.row_context.asking_since = self.row_context.clock.used if model.remote else None
        while True:
            try:
                reply = await self._ask_once(model, request, size, limit, waits)
            except PassingFault as fault:
                if isinstance(fault, Stalled):
                    self.emit("notice", text=_STALLED)
                    waits = next(patience)
                await self.retry(fault)
            except Fault as fault:
                if not limit.lowered(fault):
                    raise
            else:
                if not (reply.truncated and limit.raised(reply.tokens)):
                    break
                self.emit("error", text=LONGER.format(limit.cut))
        self.row_context.asking_since = None
        self._failures = 0
        return reply

    async def _ask_once(
        self, model: Model, request: Request, size: int, limit: OutputLimit, waits: float
    ) -> Reply:
        endpoint = model.endpoint
        if request.max_tokens:
            endpoint = replace(endpoint, output_limit=request.max_tokens)
        async with self._admitted(endpoint, size, limit, timed=model.remote) as (ticket, usage):
            if limit.tokens:
                request = replace(request, max_tokens=limit.tokens)
            clock, seconds = self.row_context.clock, self._config.max_runtime_seconds
            watch = RequestWatch(self._coordinator, ticket, clock, seconds, waits)
            async with watch if model.remote else contextlib.nullcontext():
                reply = await model.reply(request)
            usage.tokens, usage.headers, usage.cost = reply.tokens, reply.headers, reply.cost
        for notice in reply.notices:
            self.emit("notice", text=notice)
        if reply.fault and reply.passing:
            raise PassingFault(reply.fault)
        return reply

    @contextlib.asynccontextmanager
    async def metered(
        self, endpoint: Endpoint, size: int, limit: OutputLimit | None = None
    ) -> AsyncIterator[CallUsage]:
        async with self._admitted(endpoint, size, limit, timed=False) as (_, usage):
            yield usage

    @contextlib.asynccontextmanager
    async def _admitted(
        self, endpoint: Endpoint, size: int, limit: OutputLimit | None, *, timed: bool
    ) -> AsyncIterator[tuple[int, CallUsage]]:
        coordinator, row, usage = self._coordinator, self.row_context.row, CallUsage()
        with self.off_clock():
            ticket, tokens = await coordinator.admit(row, self.id, endpoint, size, limit)
        if limit:
            limit.tokens = tokens
        try:
            yield ticket, usage
        except RateLimited as fault:
            coordinator.settle(ticket, CallResult("limited", usage.tokens, dict(fault.headers)))
            raise
        except BaseException as error:
            free = isinstance(error, Fault) and not error.billed
            coordinator.settle(ticket, CallResult("free" if free else "unanswered", usage.tokens))
            raise
        result = CallResult("answered", usage.tokens, usage.headers, usage.cost, timed)
        coordinator.settle(ticket, result)

    async def retry(self, fault: PassingFault) -> None:
        if isinstance(fault, RateLimited):  # The pacer holds the next call back.
            return
        self._failures += 1
        if self._failures >= self._config.max_attempts:
            raise fault
        self.emit("retry", error=str(fault))
        backoff = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self._failures - 1, 20))
        asked = min(_LONGEST_RETRY_AFTER, rate_headers.retry_after(fault.headers) or 0)
        with self.off_clock():
            await self._coordinator.rest(max(asked, backoff * _jitter.uniform(0.5, 1)))

    def check(self, answer: str | Json) -> Json:
        try:
            if self._required:
                self._required.check()
            return self._validator.check(answer)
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
            self.row_context.denied = f"{permission.title}: {decision.reason or 'no reason given'}"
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

    def keep(self, entries: Mapping[str, str]) -> None:
        self.row_context.kept.update(entries)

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

    async def _digests(self) -> dict[str, str]:
        if not (files := self.row_context.files):
            return {}
        with self.off_clock():
            return await self.dependencies() | files.unread_entries()

    async def checkpoint(self, turns: int) -> None:
        digests = await self._digests()
        self.emit("checkpoint", turns=turns, files=checkpoints.unsaved(digests, self.transcript))

    def begin_part(self, name: str) -> None:
        self.row_context.part = name
        self.row_context.clock.extend(self.row_context.clock.used)

    async def end_part(self, part: PartData) -> None:
        if digests := await self._digests():
            part["files"] = digests
        if self.row_context.denied:
            part["denied"] = True
        self.emit("part", **part)

    def check_whole(self, task: Task, answer: Json) -> Json:
        return AnswerValidator(task, self.transcript, self.emit, self._quotable).check_once(answer)

    def stop_job(self) -> None:
        self._coordinator.stop()


_jitter = random.Random()  # not the user's, who may have seeded theirs


def _recorder(
    transcript: list[Event], resources: Resources, tools: ToolRecord
) -> Callable[[Event], None]:
    """Not a method of the agent: that cycle would keep each transcript until a full collection."""

    def record(event: Event) -> None:
        transcript.append(event)
        tools.take(event)
        resources.coordinator.record(event)

    return record


def _outcome(error: Exception, denied: str | None) -> Outcome:
    if isinstance(error, Pause | Unreachable):
        return Outcome("paused", str(error))
    if isinstance(error, RuntimeError) and str(error).endswith(_EXITING):
        return Outcome("paused", "interrupted: its process ended.")
    if isinstance(error, JobFault):
        return Outcome("fatal", str(error))
    if isinstance(error, PassingFault | Rejected):
        return Outcome("rejected" if isinstance(error, Rejected) else "exhausted", str(error))
    if isinstance(error, ToolOutage):
        return Outcome("broken", str(error))
    known = isinstance(error, RowFault | AgentsError)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    text = secrets.redact(f"{text} (denied: {denied})" if denied else text)
    if isinstance(error, Unusable):
        return Outcome("unusable", text, answer=error.answer)
    return Outcome("failed", text)


def size_of(request: Request, model: Model) -> int:
    """Return an upper bound on the bytes that the model reads, at four to an attachment's token."""
    parts = [part for message in request.messages for part in message.parts]
    fixed = _FRAMING_BYTES + sum(4 * model.tokens_of(part) + _MESSAGE_BYTES for part in parts)
    texts = [request.system]
    for message in request.messages:
        texts.append(message.text)
        texts += [call.id + call.name + call.arguments for call in message.calls]
        texts += map(dumps, message.reasoning)
    texts += [tool.name + tool.description + dumps(tool.parameters) for tool in request.tools]
    texts += [dumps(request.schema)] * 2 if request.schema else []
    return fixed + sum(len(t.encode("utf-8", "replace")) + _MESSAGE_BYTES for t in texts)
