"""One agent at work: the context that its backend and tools see."""

from __future__ import annotations

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbagents._core.events import Event
from nbagents._core.faults import (
    Fault,
    InvalidAnswer,
    PassingFault,
    RateLimited,
    RowFault,
)
from nbagents._core.model import Endpoint, Reply, Request
from nbagents._core.values import Json, dumps
from nbagents._core.work import Decision, Meter, Permission, Profile, Task, Tool
from nbagents._engine import rate_headers
from nbagents._engine.answers import Judge
from nbagents._engine.clock import Clock
from nbagents._engine.files import Dependencies
from nbagents._engine.orders import Receipt
from nbagents._engine.team import Team

if TYPE_CHECKING:
    from nbagents._engine.crew import LocalCrew

_FIRST_BACKOFF, _LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 0.1, 8.0, 120.0
_FRAMING_BYTES, _MESSAGE_BYTES = 200, 30  # more than any server wraps around a request, a message
_SILENT_CUT = (
    "The server counted far fewer tokens than were sent, so it has probably cut long prompts and "
    "answered from part of the row. Raise its context size (num_ctx on Ollama), then pass "
    "reuse=False."
)


@dataclass(slots=True)
class Shift:
    """What an agent and its descendants share while they work on one row."""

    row: int
    clock: Clock
    files: Dependencies
    denied: str | None = None  # the latest denial, which may be why the row fails


class Agent:
    def __init__(
        self, crew: LocalCrew, shift: Shift, id: str, nickname: str, profile: Profile, depth: int
    ) -> None:
        self.crew, self.shift, self.depth = crew, shift, depth
        self.id, self.nickname, self.profile = id, nickname, profile
        self.transcript: list[Event] = []
        self.team = Team(self) if profile.delegate else None
        self._desk, self._setup = crew.desk, crew.setup
        self._failures = 0

    @property
    def max_turns(self) -> int:
        return self._setup.max_turns

    @property
    def caller_loop(self) -> asyncio.AbstractEventLoop | None:
        return self._desk.caller_loop

    async def turn(self, task: Task) -> Json:
        self._judge, self._failures = Judge(task, self.transcript), 0
        instructions = self.crew.store_instructions(
            self._setup.backend.instructions(task, self.profile)
        )
        self.emit("prompt", text=task.prompt, instructions=instructions)
        return await self._setup.backend.run(task, self)

    def emit(self, kind: str, /, **data: Any) -> None:
        event = Event(time.time(), kind, self.shift.row, self.id, data)
        self.transcript.append(event)
        self._desk.record(event)

    async def tools(self) -> Sequence[Tool]:
        own = await self.crew.tools(self.profile)
        return [*own, *self.team.tools()] if self.team else own

    async def ask(self, request: Request) -> Reply:
        assert self.profile.model is not None
        model = await self.crew.connect(self.profile.model)
        size = _size(request)
        while True:
            try:
                async with self.metered(model.endpoint, size) as meter:
                    reply = await model.reply(request)
                    meter.tokens, meter.headers = reply.tokens, reply.headers
                break
            except PassingFault as fault:
                await self.retry(fault)
        self._failures = 0
        if size > 4000 and reply.tokens and 0 < reply.tokens.input < _fewest_tokens(request):
            self.emit("notice", text=_SILENT_CUT)
        if reply.fault:
            self.emit("message", text=reply.message.text)
            raise RowFault(reply.fault)
        return reply

    @contextlib.asynccontextmanager
    async def metered(self, endpoint: Endpoint, size: int) -> AsyncIterator[Meter]:
        with self.shift.clock:
            ticket = await self._desk.admit(self.shift.row, self.id, endpoint, size)
        meter = Meter()
        try:
            yield meter
        except RateLimited as fault:
            self._desk.settle(ticket, Receipt("limited", meter.tokens, dict(fault.headers)))
            raise
        except BaseException as error:
            free = isinstance(error, Fault) and not error.billed
            self._desk.settle(ticket, Receipt("free" if free else "unanswered", meter.tokens))
            raise
        self._desk.settle(ticket, Receipt("answered", meter.tokens, meter.headers))

    async def retry(self, fault: PassingFault) -> None:
        if isinstance(fault, RateLimited):  # The pacer holds the next call back.
            return
        self._failures += 1
        if self._failures >= self._setup.max_attempts:
            raise fault
        self.emit("retry", error=str(fault))
        backoff = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self._failures - 1, 20))
        asked = min(_LONGEST_RETRY_AFTER, rate_headers.retry_after(fault.headers) or 0)
        with self.shift.clock:
            await self._desk.rest(max(asked, backoff * _jitter.uniform(0.5, 1)))

    def check(self, answer: str | Json) -> Json:
        try:
            return self._judge.check(answer)
        except InvalidAnswer as problem:
            self.emit("repair", text=str(problem))
            raise

    async def approve(self, permission: Permission) -> Decision:
        with self.shift.clock:
            decision = await self._desk.approve(self.shift.row, self.id, permission)
        if not decision.approved:
            self.shift.denied = f"{permission.title}: {decision.reason or 'no reason given'}"
        return decision

    def off_clock(self) -> Clock:
        return self.shift.clock

    async def pace(self, key: str, gap: float) -> None:
        with self.shift.clock:
            await self._desk.pace(key, gap)

    def touch(self, path: Path) -> None:
        self.shift.files.touch(path)

    def stop_job(self) -> None:
        self._desk.stop()


_jitter = random.Random()  # not the user's, who may have seeded theirs


def _size(request: Request) -> int:
    """Return an upper bound on the bytes that the model reads."""
    texts = [request.system]
    for message in request.messages:
        texts.append(message.text)
        texts += [call.id + call.name + call.arguments for call in message.calls]
        texts += map(dumps, message.reasoning)
    texts += [tool.name + tool.description + dumps(tool.parameters) for tool in request.tools]
    texts += [dumps(request.schema)] * 2 if request.schema else []
    return _FRAMING_BYTES + sum(len(t.encode("utf-8", "replace")) + _MESSAGE_BYTES for t in texts)


def _fewest_tokens(request: Request) -> float:
    """Real text has about four characters a token, and hardly ever ten."""
    characters = sum(len(message.text) for message in request.messages)
    return characters / 10 if characters > 4000 else 0
