"""How a paid call is made: admitted, watched, accounted for, and tried again."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from nbagents._core import rate_headers
from nbagents._core.events import Emitter, Event
from nbagents._core.faults import (
    Fault,
    Overflow,
    PassingFault,
    RateLimited,
    RowFault,
    Stalled,
    Truncated,
)
from nbagents._core.model import Endpoint, Model, Reply, Request
from nbagents._core.output_limits import LONGER, OutputLimit
from nbagents._core.values import dumps
from nbagents._core.work import CallUsage
from nbagents._engine import cut_prompts
from nbagents._engine.clock import Clock
from nbagents._engine.protocols import CallResult, Share
from nbagents._engine.request_watch import RequestWatch
from nbagents._engine.resources import Resources
from nbagents._engine.steps import of_fault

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
_jitter = random.Random()  # not the user's, who may have seeded theirs


class Calls:
    """The calls of one conversation, which are charged to an agent and run on its row's clock."""

    def __init__(
        self,
        resources: Resources,
        row: int,
        agent: str,
        clock: Clock,
        record: Callable[[Event], None],
    ) -> None:
        self._resources, self._coordinator = resources, resources.coordinator
        self._config, self._row, self._agent, self._clock = resources.config, row, agent, clock
        self._emit = Emitter(record, row, agent)
        self._failures = 0
        self._reading: cut_prompts.Reading | None = None
        self._shares: Sequence[Share] = ()

    async def reply(self, model: Model, request: Request, shares: Sequence[Share] = ()) -> Reply:
        """Ask a model. ``shares`` divides the cost of a pack among its rows."""
        self._shares = shares
        await self._resources.connect(model)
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
        before, self._reading = self._reading, now
        cuts = self._resources.cut_prompts[model.endpoint.key]
        if await cuts.is_cut(request, now, before, count):
            raise Overflow(_CUT.format(counted))

    async def _reply(self, model: Model, request: Request) -> Reply:
        size, limit = size_of(request, model), OutputLimit()
        patience = iter(_PATIENCE)
        waits = next(patience)
        self._clock.asking_since = self._clock.used if model.remote else None
        while True:
            try:
                reply = await self._ask_once(model, request, size, limit, waits)
            except PassingFault as fault:
                if isinstance(fault, Stalled):
                    self._emit("notice", text=_STALLED)
                    waits = next(patience)
                await self.retry(fault)
            except Fault as fault:
                if not limit.lowered(fault):
                    raise
            else:
                if reply.paused:
                    request = replace(request, messages=[*request.messages, reply.message])
                    size = size_of(request, model)
                    continue
                if not (reply.truncated and limit.raised(reply.tokens)):
                    break
                self._emit("error", text=LONGER.format(limit.cut))
        self._clock.asking_since = None
        self._failures = 0
        return reply

    async def _ask_once(
        self, model: Model, request: Request, size: int, limit: OutputLimit, waits: float
    ) -> Reply:
        endpoint, seconds = model.endpoint, self._config.max_runtime_seconds
        if (fixed := model.output_limit(request)) != endpoint.output_limit:
            endpoint = replace(endpoint, output_limit=fixed)
        prefix = f"{len(request.system)} {request.opening}" if model.caches(request) else ""
        admitted = self._admitted(endpoint, size, limit, prefix, timed=model.remote)
        async with admitted as (ticket, usage):
            if limit.tokens:
                request = replace(request, max_tokens=limit.tokens)
            waits *= math.sqrt(len(request.rows) or 1)  # A pack has more to write.
            watch = RequestWatch(self._coordinator, ticket, self._clock, seconds, waits)
            async with watch if model.remote else contextlib.nullcontext():
                reply = await model.reply(request)
            usage.tokens, usage.headers, usage.cost = reply.tokens, reply.headers, reply.cost
            if reply.fault and reply.cause is RateLimited:  # of a hosted tool, in a paid reply
                raise RateLimited(reply.fault)
        for notice in reply.notices:
            self._emit("notice", text=notice)
        if reply.fault and reply.passing:
            raise PassingFault(reply.fault)
        return reply

    @contextlib.asynccontextmanager
    async def metered(
        self, endpoint: Endpoint, size: int, limit: OutputLimit | None
    ) -> AsyncIterator[CallUsage]:
        async with self._admitted(endpoint, size, limit, "", timed=False) as (_, usage):
            yield usage

    @contextlib.asynccontextmanager
    async def _admitted(
        self, endpoint: Endpoint, size: int, limit: OutputLimit | None, prefix: str, *, timed: bool
    ) -> AsyncIterator[tuple[int, CallUsage]]:
        coordinator, usage = self._coordinator, CallUsage()
        with self._clock.paused():
            ticket, tokens = await coordinator.admit(
                self._row, self._agent, endpoint, size, limit, prefix
            )
        if limit:
            limit.tokens = tokens
        try:
            yield ticket, usage
        except RateLimited as fault:
            limited = CallResult("limited", usage.tokens, dict(fault.headers), usage.cost)
            coordinator.settle(ticket, limited)
            raise
        except BaseException as error:
            free = isinstance(error, Fault) and not error.billed
            coordinator.settle(ticket, CallResult("free" if free else "unanswered", usage.tokens))
            raise
        told = usage.tokens, usage.headers, usage.cost
        coordinator.settle(ticket, CallResult("answered", *told, timed, self._shares))

    async def retry(self, fault: PassingFault) -> None:
        if isinstance(fault, RateLimited):  # The pacer holds the next call back.
            return
        self._failures += 1
        if self._failures >= self._config.max_attempts:
            raise fault
        self._emit("retry", error=str(fault))
        with self._clock.paused():
            await self._coordinator.rest(backoff(self._failures, fault))


def backoff(failures: int, fault: Fault) -> float:
    """Return the seconds to wait after so many failures in a row."""
    usual = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(failures - 1, 20))
    asked = min(_LONGEST_RETRY_AFTER, rate_headers.retry_after(fault.headers) or 0)
    return float(max(asked, usual * _jitter.uniform(0.5, 1)))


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
    return fixed + len("".join(texts).encode("utf-8", "replace")) + _MESSAGE_BYTES * len(texts)
