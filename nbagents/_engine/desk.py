"""The driver's side of every agent: the record, rate limits, the budget, approvals and slots."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Protocol

from nbagents._core.events import NO_ROW, Event
from nbagents._core.faults import Pause
from nbagents._core.model import Endpoint, Tokens
from nbagents._core.state import JobState
from nbagents._core.work import Decision, Permission
from nbagents._engine.approvals import NOBODY, Approval, Approvals
from nbagents._engine.nicknames import Nicknames
from nbagents._engine.orders import Receipt
from nbagents._engine.pacer import Pacer, Sent, pacer_for, spacer_for
from nbagents._engine.slots import Slots

_OUTPUT_GUESS = 2048  # tokens reserved for a reply when the model has no output limit


class Recorder(Protocol):
    state: JobState
    failure: str | None

    def record(self, event: Event) -> None: ...


@dataclass(frozen=True)
class Halt:
    """Why a job stops early. A ``fatal`` one is raised as a ``JobError``."""

    status: str
    error: str | None
    fatal: bool = False


@dataclass(slots=True)
class _Call:
    row: int
    agent: str
    held: float
    pacer: Pacer
    sent: Sent


class FrontDesk:
    """Serves one run of a job, or one follow-up."""

    def __init__(
        self,
        recorder: Recorder,
        approvals: Approvals,
        nicknames: Nicknames,
        slots: Slots | None,
        max_cost: float | None,
        caller_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.state = recorder.state
        self.caller_loop = caller_loop
        self.halted: Halt | None = None
        self.changed = asyncio.Event()  # set when the job halts
        self._recorder, self._approvals, self._nicknames = recorder, approvals, nicknames
        self._slots, self._max_cost = slots, max_cost
        self._refusing = False  # No more is spent, even by rows that are under way.
        self._calls: dict[int, _Call] = {}
        self._tickets = itertools.count()
        self._waits: set[asyncio.Timeout] = set()
        self._instructions: set[str] = set()
        self._holds = 0
        self._budget_turn, self._released = asyncio.Lock(), asyncio.Event()
        self._longest_output = _OUTPUT_GUESS

    def record(self, event: Event) -> None:
        if event.kind == "notice" and event.data["text"] in self.state.notices:
            return
        if event.kind == "instructions":
            if event.data["digest"] in self._instructions:
                return
            self._instructions.add(event.data["digest"])
        self._recorder.record(event)
        if self._recorder.failure and not self._refusing:
            self.halt(Halt("paused", self._recorder.failure, fatal=True))

    def emit(self, kind: str, row: int = NO_ROW, agent: str = "", /, **data: Any) -> None:
        self.record(Event(time.time(), kind, row, agent, data))

    def halt(self, halt: Halt) -> None:
        """Spend nothing more. Calls in flight end and count; rows that wait go back to pending."""
        if self.halted is None or (halt.fatal and not self.halted.fatal):
            self.halted = halt
        self._refusing = True
        while self._waits:
            if not (wait := self._waits.pop()).expired():
                wait.reschedule(0)
        self.changed.set()

    def stop(self) -> None:
        self.halted = self.halted or Halt("cancelled", "cancelled by worker request")
        self.changed.set()

    @contextlib.asynccontextmanager
    async def _unless_halted(self) -> AsyncIterator[None]:
        if not self._refusing:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as wait:
                    self._waits.add(wait)
                    try:
                        yield
                        return
                    finally:
                        self._waits.discard(wait)
        raise self._pause()

    def _pause(self) -> Pause:
        return Pause((self.halted and self.halted.error) or "the job has stopped")

    async def rest(self, seconds: float) -> None:
        async with self._unless_halted():
            await asyncio.sleep(seconds)

    async def pace(self, name: str, gap: float) -> None:
        await spacer_for(asyncio.get_running_loop(), name).wait(gap)

    async def admit(self, row: int, agent: str, endpoint: Endpoint, size: int) -> int:
        if self._refusing:
            raise self._pause()
        held = await self._reserve(row, agent, endpoint, size) if self._max_cost else 0.0
        pacer = pacer_for(asyncio.get_running_loop(), endpoint.key)
        tokens = size // 4 + (endpoint.output_limit or 0)
        if not (sent := pacer.try_send(endpoint, tokens)):
            try:
                async with self._unless_halted():
                    sent = await pacer.send(endpoint, tokens)
            except BaseException:
                self._release(row, agent, held)
                raise
        ticket = next(self._tickets)
        self._calls[ticket] = _Call(row, agent, held, pacer, sent)
        return ticket

    async def _reserve(self, row: int, agent: str, endpoint: Endpoint, size: int) -> float:
        """Hold the most that a call can cost: no token is shorter than a byte."""
        if endpoint.price is None:
            raise Pause(f"max_cost: {endpoint.model} has no known price. Give the model a price=.")
        most = endpoint.price.at_most(Tokens(size, endpoint.output_limit or self._longest_output))
        async with self._unless_halted(), self._budget_turn:
            while (spent := self.state.spent + self.state.held) + most > (self._max_cost or 0):
                if not self._holds:
                    raise Pause(
                        f"max_cost: ${spent:.4g} of ${self._max_cost:g} is spent, and the next "
                        f"call could cost ${most:.2g}. Raise max_cost to go on."
                    )
                self._released.clear()
                await self._released.wait()
            if most:
                self._holds += 1
                self.emit("held", row, agent, cost=most)
        return most

    def _release(self, row: int, agent: str, held: float, *, used: bool = False) -> None:
        if held:
            self._holds -= 1
            self._released.set()
            if not used:
                self.emit("held", row, agent, cost=-held)

    def settle(self, ticket: int, receipt: Receipt) -> None:
        if (call := self._calls.pop(ticket, None)) is None:
            return
        answered, tokens = receipt.ending == "answered", receipt.tokens or Tokens()
        used = (tokens.input + tokens.output or call.sent.tokens) if answered else None
        call.pacer.ended(call.sent, receipt.headers, used)
        counts = (
            answered or bool(receipt.tokens) or (receipt.ending == "unanswered" and call.held > 0)
        )
        self._release(call.row, call.agent, call.held, used=counts)
        if counts:
            self._account(call, receipt.tokens)
        if receipt.ending == "limited":
            try:
                call.pacer.refused(call.sent, receipt.headers)
            except Pause as pause:
                self.halt(Halt("paused", str(pause)))

    def _account(self, call: _Call, reported: Tokens | None) -> None:
        price, tokens = call.sent.endpoint.price, reported or Tokens()
        known = price is not None and (reported or not (price.input or price.output))
        self._longest_output = max(self._longest_output, tokens.output)
        data = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "cached_tokens": tokens.cached,
            "cost": price.of(tokens) if price and known else call.held or None,
        }
        if call.held:
            data["held"] = call.held
        self.record(Event(time.time(), "usage", call.row, call.agent, data))

    async def approve(self, row: int, agent: str, permission: Permission) -> Decision:
        if not self._approvals.concerns(permission):
            return Decision(True, by="policy")
        asked = {"kind": permission.kind, "title": permission.title, "detail": permission.detail}
        self.emit("approval", row, agent, **asked)
        item_id = None if row == NO_ROW else self.state.items.ids[row]
        async with self._unless_halted():
            decision = await self._approvals.decide(
                Approval(permission, self.state.agent(agent), item_id)
            )
        self.emit("decision", row, agent, **vars(decision))
        if decision.reason == NOBODY:
            text = f"Requests for approval were denied: {NOBODY}. Use submit() and job.approvals."
            self.emit("notice", text=text)
        return decision

    async def name(self, candidates: tuple[str, ...]) -> tuple[str, str]:
        return str(uuid.uuid4()), self._nicknames.next(candidates)

    async def take_slot(self, agent: str, *, urgent: bool = True) -> None:
        if self._slots:
            async with self._unless_halted():
                await self._slots.take(agent, urgent=urgent)

    def give_slot(self, agent: str) -> None:
        if self._slots:
            self._slots.give(agent)

    def clear(self, row: int, root: str) -> None:
        """Settle what a row's crew left open, as it does when a machine is lost."""
        for ticket in [ticket for ticket, call in self._calls.items() if call.row == row]:
            self.settle(ticket, Receipt("unanswered"))
        for agent in [a for a in self.state.live.values() if a.row == row and a.id != root]:
            self.give_slot(agent.id)
            self.emit("closed", row, agent.id, status="cancelled")
