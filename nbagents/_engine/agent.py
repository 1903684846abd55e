"""One agent at work: its conversations, and how each of its calls is made."""

from __future__ import annotations

import asyncio
import contextlib
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from nbagents._core import loop, secrets
from nbagents._core.events import Emitter, Event, history
from nbagents._core.faults import (
    Deferred,
    Fault,
    InvalidAnswer,
    Overflow,
    PassingFault,
    RateLimited,
    RowFault,
    Stalled,
    Truncated,
    Unusable,
)
from nbagents._core.model import Endpoint, Model, Reply, Request, ToolCall
from nbagents._core.output_limits import LONGER, OutputLimit
from nbagents._core.values import Json, as_text, digest, dumps
from nbagents._core.work import CallUsage, Decision, Permission, Query, Task, Tool
from nbagents._engine import cut_prompts, rate_headers, subagent_specs
from nbagents._engine.answers import AnswerValidator
from nbagents._engine.clock import Clock
from nbagents._engine.dependencies import Dependencies
from nbagents._engine.protocols import Assignment, CallResult
from nbagents._engine.request_watch import RequestWatch
from nbagents._engine.required_input import RequiredInput
from nbagents._engine.resources import Resources
from nbagents._engine.steps import Line, Steps, of_fault, position
from nbagents._engine.tool_record import ToolRecord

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
_UNSTEADY = 2  # batches whose reply to one request may be made useless by a change
_CHANGING = (
    "changing input: its files or tools gave other results after each batch, so the conversation "
    "could not go on. Leave out batch=True."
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
    steps: Steps
    lines: list[Line] | None  # the requests that wait for a batch, if they go that way
    tools: ToolRecord = field(default_factory=ToolRecord)
    denials: list[str] = field(default_factory=list)  # The latest may be why the row fails.
    asking_since: float | None = None  # the clock's reading, while a server owes a reply
    part: str = ""  # what a row that is read in parts is at
    kept: list[tuple[str, Any]] = field(default_factory=list)  # to store with the answer
    failed_in: str | None = None  # the conversation that has just raised


@dataclass(slots=True)
class _Turn:
    """A task that one worker has in hand. ``layer`` counts the wrappers around that worker."""

    name: str  # of its conversation: those of the turns around it, and its own
    layer: int
    validator: AnswerValidator | None = None
    required: RequiredInput | None = None
    reading: cut_prompts.Reading | None = None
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
        record = _recorder(self.transcript, resources, row_context.tools)
        self.emit = Emitter(record, row_context.row, self.id)
        self._coordinator, self._config = resources.coordinator, resources.config
        self._new_team, self._failures, self._task = new_team, 0, assignment.task
        self._quotable: dict[str, str] = {}
        self._effect = ""  # of the tool call under way
        # A sub-agent's errand is no row, so it passes no wrapper.
        self._turn = _Turn(assignment.name, len(self._config.wrappers) * bool(self.depth) - 1)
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
        turn = self._turn = _Turn(outer.name + (name and f"{name}/"), outer.layer + 1)
        row.steps.flush()
        try:
            if turn.layer < len(wrappers):
                return await wrappers[turn.layer].run(task, self)
            return await self._converse(task, turn)
        finally:
            self._turn = outer

    async def _converse(self, task: Task, turn: _Turn) -> Json:
        row, backend, self._failures = self.row_context, self._config.backend, 0
        turn.validator = AnswerValidator(task, self.transcript, self.emit, self._quotable)
        if task.of_row and self._config.acts:
            folder = self.profile.folder
            turn.required = RequiredInput(task, row.files, row.tools, folder, writes=self._writes)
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
        if not (found := row.steps.get(name)):
            denials = len(row.denials)
            await self._keep_step(name, found := {"result": await work()}, denials)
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
            if not found["result"].get("broken"):
                effect = {"effect": self._effect} if self._effect else {}
                await self._keep_step(name, found | effect, denials)
        result: Json = found["result"]
        turn.after = digest(after + result["output"])
        return result

    async def ask(self, request: Request) -> Reply:
        row, turn = self.row_context, self._turn
        row.steps.flush()
        turn.reply, turn.after, turn.calls = row.steps.next_reply(turn.name), request, 0
        if reply := row.steps.reply(turn.reply, request):
            if row.lines is None:
                self.emit("replayed")
        elif row.lines is not None:
            row.lines.append(line := row.steps.line(turn.reply, request))
            if line.step["again"] > _UNSTEADY:
                raise RowFault(_CHANGING)
            raise Deferred("its request waits for a batch")
        else:
            reply = await self._live(request)
            row.steps.replied(turn.reply, request, reply)
        if reply.fault:
            if reply.message.text:
                self.emit("message", text=reply.message.text)
            raise reply.cause(reply.fault)
        return reply

    async def _live(self, request: Request) -> Reply:
        assert self.profile.model is not None
        model = await self.resources.connect(self.profile.model)
        try:
            reply = await self._reply(model, request)
            if model.may_cut and reply.tokens and reply.tokens.input > cut_prompts.SMALLEST_CONTEXT:
                await self._refuse_if_cut(model, request, reply.tokens.input)
        except (Overflow, Truncated) as fault:  # A wrapper may go on from these.
            return of_fault(fault)
        return reply

    async def _refuse_if_cut(self, model: Model, request: Request, counted: int) -> None:
        async def count(probe: Request) -> int | None:
            with contextlib.suppress(RowFault):
                reply = await self._reply(model, replace(probe, max_tokens=_PROBE_TOKENS))
                return reply.tokens.input if reply.tokens else None
            return None

        now = cut_prompts.Reading(counted, cut_prompts.estimate(request))
        before, self._turn.reading = self._turn.reading, now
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
        turn = self._turn
        assert turn.validator is not None
        try:
            if turn.required:
                turn.required.check()
            return turn.validator.check(answer)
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
