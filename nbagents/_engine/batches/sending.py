"""Filling a batch within its limits, and submitting it so that it cannot be submitted twice."""

from __future__ import annotations

import asyncio
import math
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import IO

from nbagents._core import logprobs
from nbagents._core.batches import SHARE_OF_PRICE, Batch, line_name
from nbagents._core.faults import Fault, JobFault, PassingFault, Pause, RateLimited, RowFault
from nbagents._core.model import Model, Tokens
from nbagents._core.output_limits import OutputLimit, ReplyLengths
from nbagents._core.values import Json
from nbagents._engine import steps
from nbagents._engine.batches.room import Room
from nbagents._engine.batches.waiting import Outgoing, Place, Waiting
from nbagents._engine.blame import UNUSABLE_ROWS
from nbagents._engine.calls import size_of
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._models.attachment_refusals import Way
from nbagents._models.openai import batch_api
from nbagents._models.openai.batch_api import BatchApi, QueueFull, Remote
from nbagents._models.openai.formats import Format

SETTLE_SECONDS = 15.0  # for a batch whose creation got no reply to show in the provider's list
_FILE_WAITS = (0.2, 1, 3, 10, 30, 60)  # seconds, for a new file to become known
_TURN = 64  # rows between two turns of the event loop


@dataclass
class _Draft:
    """The lines of a file that is being written."""

    places: list[Place] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    steps: list[Json] = field(default_factory=list)
    lines: Counter[int] = field(default_factory=Counter)  # by their first row
    tokens: int = 0
    logprobs: int = 0
    most: float = 0.0
    limit: int | None = None
    dollars: float = math.inf  # that are left for it


class Sender:
    """What makes a run's batches. Its public attributes step down as the server refuses them."""

    def __init__(
        self,
        coordinator: LocalCoordinator,
        model: Model,
        api: BatchApi,
        waiting: Waiting,
        put_back: Callable[[Iterable[int]], None],
        save: Callable[[], Awaitable[None]],
        temporary_file: Callable[[], IO[bytes]],
        *,
        takes_turns: bool,
    ) -> None:
        self._coordinator, self._model, self._api = coordinator, model, api
        self._takes_turns = takes_turns
        self.temporary_file = temporary_file
        self._waiting, self.put_back, self._save = waiting, put_back, save
        self._emit, self._batches = coordinator.emitter(), coordinator.state.batches
        self._endpoint = model.endpoint
        self.room = Room()
        self.form = api.fixed_form or Format.JSON_SCHEMA
        self.logprobs, self.ceiling = logprobs.ALTERNATIVES, OutputLimit().ceiling
        self.ways: dict[int, Way] = {}  # of the rows whose PDFs the server has refused
        self.lengths = ReplyLengths(coordinator.state.longest_reply)

    async def send(self) -> bool:
        """Submit the next rows, and say if any fitted. The others wait for a batch to end."""
        with self.temporary_file() as content:
            draft = _Draft()
            try:
                await self._fill(content, draft)
                await self._afford(draft.most)
            except Fault as fault:
                self.put_back(dict.fromkeys(draft.rows))
                if isinstance(fault, Pause) and self._batches.open:
                    return False
                raise
            if not draft.rows or self._coordinator.halted:
                return False
            await self._submit(content, draft)
        return True

    async def _fill(self, content: IO[bytes], draft: _Draft) -> None:
        """A row whose lines do not all fit makes the others again when it is back."""
        if self._takes_turns and self._coordinator.budget.capped:
            done = self._coordinator.steps
            self._waiting.put_first(lambda place: len(done.get(place.rows[0], ())))
        queue, room = self._waiting.queue, self._room()
        while queue and len(draft.places) < room:
            place, before, refused = queue[0], len(draft.rows), False
            for line in self._waiting.lines(place):
                try:
                    if not await self._add(content, draft, line):
                        break
                except RowFault as fault:
                    refused = True
                    for row, step in zip(line.rows, line.steps, strict=True):
                        self.keep_reply(row, step, steps.as_step(steps.of_fault(fault)))
                    break
            if not (taken := dict.fromkeys(draft.rows[before:])) and not refused:
                return
            if taken:
                draft.places.append(place)
            self.put_back([row for row in queue.popleft().rows if row not in taken])
            if not len(draft.places) % _TURN:
                await asyncio.sleep(0)

    async def _add(self, content: IO[bytes], draft: _Draft, line: Outgoing) -> bool:
        """Write a line, or say that the batch is full."""
        row = line.rows[0]
        request = await self.ways.get(row, Way.FILE).of(line.request, self._model)
        size, others = size_of(request, self._model), self._batches.open
        if not draft.rows:
            draft.limit = self._limit(size, await self._afford(self._most(size, 1)))
        listed = min(request.logprobs, self.logprobs)
        request = replace(request, max_tokens=draft.limit, logprobs=listed)
        text, most = (
            self._api.line(line_name(row, draft.lines[row]), request, self.form),
            self._most(size, draft.limit),
        )
        if len(text) > batch_api.MOST_BYTES:
            raise RowFault(f"request too large: its {len(text):,} bytes fit in no batch.")
        if not draft.rows:
            draft.dollars = await self._afford(most)
        elif (
            draft.most + most > draft.dollars
            or content.tell() + len(text) > batch_api.MOST_BYTES
            or len(draft.rows) >= batch_api.MOST_REQUESTS
        ):
            return False
        if draft.most + most > self._share(draft.dollars) and (draft.places or others):
            return False
        queued = sum(batch.tokens for batch in others) + draft.tokens + size // 4
        if queued > self.room.tokens and (draft.rows or others):
            return False
        content.write(text)
        draft.rows += line.rows
        draft.steps += line.steps
        draft.lines[row] += 1
        draft.tokens, draft.most = draft.tokens + size // 4, draft.most + most
        draft.logprobs = max(draft.logprobs, listed)
        return True

    def keep_reply(self, row: int, step: Json, reply: Json) -> None:
        start = {key: value for key, value in step.items() if key != "name" and value}
        self._coordinator.emitter(row)("step", name=step["name"], value=start | reply)

    def _room(self) -> float:
        """Return how many rows the next batch may have.

        While every answer is invalid, a few rows go through their repairs ahead of the others.
        """
        if self._waiting.repairs < UNUSABLE_ROWS or self._coordinator.state.answered:
            return math.inf
        self._waiting.put_first(lambda place: place.repairs)
        return 0 if self._batches.open else UNUSABLE_ROWS

    def _share(self, dollars: float) -> float:
        """Return how much of what is left a batch may reserve, if its rows will need more."""
        if not self._takes_turns:
            return dollars
        held = sum(batch.held for batch in self._batches.open)
        return self._coordinator.funding.for_one_turn(dollars + held) - held

    def _limit(self, size: int, dollars: float) -> int | None:
        """Return the output limit that a cap puts on the next batch, given its first request."""
        price, queue = self._endpoint.price, self._waiting.queue
        if dollars == math.inf or self._endpoint.output_limit or not (price and price.output):
            return None
        # Half is left for the lines that are longer than this one.
        lines = len(self._waiting) * queue[0].lines
        each = price.output_for(max(0.0, self._share(dollars)) / SHARE_OF_PRICE / lines / 2, size)
        limit = OutputLimit(
            cut=max(self.cut(row) for place in queue for row in place.rows), ceiling=self.ceiling
        )
        alone = price.output_for(dollars / SHARE_OF_PRICE, size)
        return int(max(self.lengths.least(limit), min(self.lengths.for_batch(limit, each), alone)))

    def cut(self, row: int) -> int:
        """Return the highest of the cap's output limits that a reply to this row has reached."""
        tries = self._batches.tries.get(row, ())
        return max((int(tried.get("cut", 0)) for tried in tries), default=0)

    def _most(self, size: int, limit: int | None) -> float:
        """Return the most that a request of ``size`` bytes can cost."""
        price = self._endpoint.price
        output = limit or self._endpoint.output_limit or self.lengths.usual
        return SHARE_OF_PRICE * price.at_most(Tokens(size, output)) if price else 0.0

    async def _afford(self, most: float) -> float:
        """Wait for room under every cap, and return the dollars that are left. Raises ``Pause``."""
        budget = self._coordinator.budget
        await budget.refresh()
        while most and not await budget.try_for(most):
            if self._batches.open or self._coordinator.halted:  # Those must be looked after.
                raise Pause("no room for another batch")
            await budget.wait(most)
        return budget.free()

    async def _submit(self, content: IO[bytes], draft: _Draft) -> None:
        token, emit = uuid.uuid4().hex, self._emit
        how: Json = {"api": self._api.api, "form": int(self.form), "logprobs": draft.logprobs}
        how |= {"tokens": draft.tokens, "limit": draft.limit or 0, "status": "uploading"}
        emit("batch", batch=token, rows=draft.rows, steps=draft.steps, **how)
        if draft.most:
            emit("held", cost=draft.most, batch=token)
        batch = self._batches.by_token[token]
        file = await self._api.upload(token, content)
        if self._coordinator.halted:
            return await self.close(batch, [file], "not sent")
        try:
            remote = await self._create(batch, file)
        except Fault as fault:
            if isinstance(fault, PassingFault) and not isinstance(fault, RateLimited):
                raise  # The batch may exist, so it stays open until ``settle`` knows.
            await self.close(batch, [file], "refused")
            if not isinstance(fault, QueueFull):
                raise
            self.queue_was_full(batch, fault, draft.lines.total())
        else:
            emit("batch", batch=token, id=remote.id, status=remote.status)

    async def _create(self, batch: Batch, file: str) -> Remote:
        waits = iter(_FILE_WAITS)
        while True:
            self._emit("batch", batch=batch.token, file=file, status="creating")
            await self._save()
            try:
                return await self._api.create(batch.token, file)
            except (JobFault, RowFault) as refusal:
                if "file" not in str(refusal).lower() or (wait := next(waits, None)) is None:
                    raise JobFault(f"batch refused: {refusal}") from None
            await asyncio.sleep(wait)

    async def settle(self, batch: Batch) -> None:
        """Find out what became of a batch that has no id, and give its rows back if nothing did."""
        if not batch.file:
            files = await self._api.uploads(batch.token, batch.since)
            return await self.close(batch, files, "not sent")
        found = await self._api.find(batch.token, batch.file, batch.since)
        if not found and abs(time.time() - batch.since) >= SETTLE_SECONDS:
            # A request that is still on its way can make no batch once its file is gone.
            await self._api.delete(batch.file)
            if not (found := await self._api.find(batch.token, batch.file, batch.since)):
                await self.close(batch, [], "not sent")
        if found:
            self._emit("batch", batch=batch.token, id=found.id, status=found.status)

    def queue_was_full(self, batch: Batch, refusal: QueueFull, lines: int) -> None:
        others = sum(other.tokens for other in self._batches.open if other is not batch)
        self.room.refused(refusal, batch.tokens, others, divisible=lines > 1)

    async def close(self, batch: Batch, files: list[str], status: str) -> None:
        """Remove a batch's files, free its money, and queue the rows that it has not ended."""
        for file in files:
            try:
                await self._api.delete(file)
            except (JobFault, RowFault, Pause) as fault:
                text = f"The file {file} is still at the provider, so remove it there: {fault}"
                self._emit("notice", text=text)
        left = [row for row in dict.fromkeys(batch.rows) if self._batches.out.get(row) is batch]
        if batch.held:
            self._emit("held", cost=-batch.held, batch=batch.token)
        self._emit("batch", batch=batch.token, status=status, closed=True)
        self.put_back(left)
