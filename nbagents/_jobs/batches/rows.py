"""One row of a batch: its request, and the events that its result becomes."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import deque
from collections.abc import Iterable
from typing import Any

from nbagents._backends import conversation
from nbagents._backends.confidence import WithLogprobs
from nbagents._core import confidence, logprobs
from nbagents._core.batches import SHARE_OF_PRICE, Batch
from nbagents._core.events import Emitter, UsageData
from nbagents._core.faults import Fault, InvalidAnswer, JobFault, RowFault
from nbagents._core.model import Message, Reply, Request, Tokens
from nbagents._core.output_limits import LONGER, OutputLimit, ReplyLengths
from nbagents._core.state import COMPLETED
from nbagents._core.values import Json, dumps
from nbagents._core.work import Task
from nbagents._engine.answers import AnswerValidator
from nbagents._engine.blame import UNUSABLE_ROWS, all_unusable
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._engine.protocols import WorkerConfig
from nbagents._engine.resources import Resources
from nbagents._engine.scheduler import Question
from nbagents._models import attachment_refusals, content
from nbagents._models.attachment_refusals import Way

_UNRECORDED = Emitter(lambda event: None)


class Rows:
    """The rows of one run. ``queue`` has those to send, and ``equals`` those that follow them."""

    def __init__(
        self, coordinator: LocalCoordinator, config: WorkerConfig, question: Question
    ) -> None:
        self._coordinator, self._state = coordinator, coordinator.state
        self._config, self._question = config, question
        self.emitter = coordinator.emitter
        self._endpoint = config.backend.endpoint(config.profile)
        self._resources = Resources(config, coordinator)
        self._lengths = ReplyLengths(self._state.longest_reply)
        self._ceiling = OutputLimit().ceiling
        self._invalid = 0  # answers in this run
        self._unusable: list[tuple[str, str]] = []  # each cause, with the answer
        self._rated = isinstance(config.backend, WithLogprobs)
        self.logprobs = logprobs.ALTERNATIVES if self._rated else 0  # fewer, once refused
        self._ways: dict[int, Way] = {}  # of the rows whose PDFs the server has refused
        self.queue: deque[int] = deque()
        self.equals: dict[int, list[int]] = {}
        self.wanted: set[int] = set()  # the rows that this run may send

    def put_back(self, rows: Iterable[int]) -> None:
        statuses = self._state.statuses
        self.queue.extend(r for r in rows if r in self.wanted and statuses[r] != COMPLETED)

    async def request(self, row: int) -> Request:
        """Return what a live worker would send, with the row's repairs so far."""
        assert self._config.profile.model is not None
        way = self._ways.get(row, Way.FILE)
        return await way.of(await self._with_files(row), self._config.profile.model)

    async def refused(self, row: int, fault: Fault) -> Fault | None:
        """Return a line's fault, or None if the row's PDFs can be sent in another way."""
        if not self._task(row).attachments:
            return fault
        try:
            request, way = await self._with_files(row), self._ways.get(row, Way.FILE)
        except Fault:
            return fault
        if "pdf" in content.kinds(request) and (following := way.after(fault)):
            self._ways[row] = following
            return None
        assert self._config.profile.model is not None
        return attachment_refusals.explained(fault, self._config.profile.model, request, way)

    async def _with_files(self, row: int) -> Request:
        task, profile = self._task(row), self._config.profile
        parts = await self._question.load(row) if task.attachments else ()
        messages = [Message("user", task.prompt, parts=parts)]
        for tried in self._repaired(row):
            messages.append(Message("assistant", tried["answer"]))
            messages.append(Message("user", tried["repair"], nudge=True))
        system = self._config.backend.instructions(task, profile)
        schema = task.schema.json if task.schema else None
        return Request(system, messages, (), schema, profile.effort, self.logprobs)

    def room(self) -> float:
        """Return how many rows the next batch may have. Raises if none is worth sending.

        While every answer is invalid, a few rows go through their repairs ahead of the others.
        """
        if self._invalid < UNUSABLE_ROWS or self._state.answered:
            return math.inf
        if len(self._unusable) >= UNUSABLE_ROWS:
            raise JobFault(all_unusable(len(self._unusable), *self._unusable[0]))
        ahead = sorted(self.queue, key=lambda row: -len(self._repaired(row)))
        self.queue.clear()
        self.queue.extend(ahead)
        return 0 if self._state.batches.open else UNUSABLE_ROWS

    def limit(self, size: int, dollars: float) -> int | None:
        """Return the output limit that a cap puts on the next batch, given its first request."""
        price = self._endpoint.price
        if dollars == math.inf or self._endpoint.output_limit or not (price and price.output):
            return None
        # Half is left for the rows that are longer than this one.
        each = price.output_for(dollars / SHARE_OF_PRICE / len(self.queue) / 2, size)
        limit = OutputLimit(cut=max(map(self._cut, self.queue)), ceiling=self._ceiling)
        alone = price.output_for(dollars / SHARE_OF_PRICE, size)
        return int(
            max(self._lengths.least(limit), min(self._lengths.for_batch(limit, each), alone))
        )

    def lowered(self, batch: Batch, row: int, refusal: Fault) -> bool:
        """Say if a line's fault is about the cap's output limit, and a lower one is left to try."""
        limit = OutputLimit(batch.limit, self._cut(row))
        if lowered := limit.lowered(refusal):
            self._ceiling = min(self._ceiling, limit.ceiling)
        return lowered

    def _cut(self, row: int) -> int:
        tries = self._state.batches.tries.get(row, ())
        return max((int(tried.get("cut", 0)) for tried in tries), default=0)

    def most(self, size: int, limit: int | None) -> float:
        """Return the most that a request of ``size`` bytes can cost."""
        price = self._endpoint.price
        output = limit or self._endpoint.output_limit or self._lengths.usual
        return SHARE_OF_PRICE * price.at_most(Tokens(size, output)) if price else 0.0

    async def answered(self, batch: Batch, row: int, reply: Reply) -> None:
        """Store a reply's usage, and complete its row, fail it or queue its repair."""
        task = self._task(row)
        if task.attachments and not reply.fault and not self._is_valid(task, reply):
            with contextlib.suppress(Fault):  # A quotation may be from an attachment.
                task = dataclasses.replace(task, parts=await self._question.load(row))
        if self._state.statuses[row] == COMPLETED:  # by another job, meanwhile
            emit = await self._agent(row)
            self._account(emit, batch, row, reply)
            return self.end(batch, row, "closed", emit, status="completed")
        emit = await self._begin(row, task)
        self._account(emit, batch, row, reply)
        conversation.record(reply.message, self._endpoint.key, emit)
        if reply.fault and reply.passing and self.has_tries(row):
            return self.again(batch, row, reply.fault, emit, {"error": reply.fault})
        if reply.truncated and OutputLimit(batch.limit, ceiling=self._ceiling).raised(reply.tokens):
            return self.again(batch, row, LONGER.format(batch.limit), emit, {"cut": batch.limit})
        if reply.fault:
            return self.end(batch, row, "failed", emit, error=reply.fault)
        validator = AnswerValidator(task, (), emit, {})
        try:
            for tried in self._repaired(row):  # They count against its repairs.
                with contextlib.suppress(InvalidAnswer):
                    validator.check(tried["answer"])
            result = validator.check(reply.message.text)
        except InvalidAnswer as problem:
            self._invalid += 1
            emit("repair", text=str(problem))
            tried = {"answer": reply.message.text, "repair": str(problem)}
            self.again(batch, row, "its repair goes in the next batch", emit, tried)
        except Exception as error:  # A validator of the user's may raise anything.
            cause = str(error) if isinstance(error, RowFault) else repr(error)
            self._invalid += 1
            self._unusable.append((cause, reply.message.text))
            self.end(batch, row, "failed", emit, error=str(RowFault(cause)))
        else:
            files = task.schema.entries(result) if task.schema else {}
            if self._rated and task.schema:
                reply = dataclasses.replace(reply, no_logprobs=not batch.logprobs)
                found = logprobs.confidences(reply, result, task.schema.fields)
                files |= confidence.entries(found)
            kept: Json = {"files": files} if files else {}
            self.end(batch, row, "completed", emit, result=dumps(result), **kept)

    async def failed(self, batch: Batch | None, row: int, cause: str) -> None:
        if self._state.statuses[row] != COMPLETED:
            self.end(batch, row, "failed", await self._begin(row, self._task(row)), error=cause)

    async def retried(self, batch: Batch, row: int, cause: str) -> None:
        if self._state.statuses[row] != COMPLETED:
            emit = await self._begin(row, self._task(row))
            self.again(batch, row, cause, emit, {"error": cause})

    def has_tries(self, row: int) -> bool:
        errors = sum("error" in tried for tried in self._state.batches.tries.get(row, ()))
        return errors + 1 < self._config.max_attempts

    def again(self, batch: Batch, row: int, reason: str, emit: Emitter, tried: Json) -> None:
        self.end(batch, row, "requeued", emit, reason=reason, tried=tried)
        self.put_back([row])

    def end(self, batch: Batch | None, row: int, kind: Any, emit: Emitter, **data: Any) -> None:
        """One event ends the row and takes it out of its batch, so no crash comes between."""
        attempts = self._state.attempts
        named: Any = {"batch": batch.token} if batch else {}
        emit(kind, **data, **named, attempts=attempts[row])
        for other in self.equals.pop(row, ()) if kind in ("completed", "failed") else ():
            copy: Any = data | {"reused": True, "attempts": attempts[other]}
            self._coordinator.emitter(other)(kind, **copy)

    def keep_reserved(self, batch: Batch) -> None:
        """Count one request's share against the cap, since its cost will never be reported."""
        if batch.held > 0:
            self._coordinator.emitter()("held", cost=batch.held / len(batch.rows))

    def _task(self, row: int) -> Task:
        return self._question.task(self._state.items.rows[row])

    def _repaired(self, row: int) -> list[Json]:
        return [tried for tried in self._state.batches.tries.get(row, ()) if "repair" in tried]

    def _is_valid(self, task: Task, reply: Reply) -> bool:
        with contextlib.suppress(Exception):
            AnswerValidator(task, (), _UNRECORDED, {}).check(reply.message.text)
            return True
        return False

    async def _agent(self, row: int, **leads: Any) -> Emitter:
        agent, nickname = await self._coordinator.name(self._config.profile.nicknames)
        emit = self._coordinator.emitter(row, agent)
        emit("spawned", nickname=nickname, role=self._config.profile.role, **leads)
        return emit

    async def _begin(self, row: int, task: Task) -> Emitter:
        tries = self._state.batches.tries.get(row)
        counted = bool(tries and "repair" in tries[-1])  # Its repair event did that.
        emit = await self._agent(row, attempts=self._state.attempts[row] + (not counted))
        system = self._config.backend.instructions(task, self._config.profile)
        attached: Json = {"attachments": [*task.attachments]} if task.attachments else {}
        digest = self._resources.store_instructions(system)
        emit("prompt", text=task.prompt, instructions=digest, **attached)
        return emit

    def _account(self, emit: Emitter, batch: Batch, row: int, reply: Reply) -> None:
        if row in batch.counted:
            return
        tokens, price = reply.tokens or Tokens(), self._endpoint.price
        self._lengths.take(tokens, OutputLimit(batch.limit))
        usage: UsageData = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "cached_tokens": tokens.cached,
            "cost": SHARE_OF_PRICE * price.of(tokens) if price and reply.tokens else None,
            "batch": batch.token,
        }
        emit("usage", **usage)
        if not reply.tokens:
            self.keep_reserved(batch)
