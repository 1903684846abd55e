"""Filling a batch within its limits, and submitting it so that it cannot be submitted twice."""

from __future__ import annotations

import asyncio
import math
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import IO

from nbagents._core.batches import Batch
from nbagents._core.faults import Fault, JobFault, PassingFault, Pause, RowFault
from nbagents._core.model import Model
from nbagents._engine.agent import size_of
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs.batches.rows import Rows
from nbagents._models.openai import batch_api
from nbagents._models.openai.batch_api import BatchApi, QueueFull, Remote
from nbagents._models.openai.formats import Format

SETTLE_SECONDS = 15.0  # for a batch whose creation got no reply to show in the provider's list
_FILE_WAITS = (0.2, 1, 3, 10, 30, 60)  # seconds, for a new file to become known
_TURN = 64  # rows between two turns of the event loop


@dataclass
class _Draft:
    """The rows of a file that is being written."""

    rows: list[int] = field(default_factory=list)
    tokens: int = 0
    most: float = 0.0
    limit: int | None = None


class Sender:
    """What makes a run's batches. ``save`` returns when the events so far are on disk."""

    def __init__(
        self,
        coordinator: LocalCoordinator,
        model: Model,
        api: BatchApi,
        rows: Rows,
        save: Callable[[], Awaitable[None]],
    ) -> None:
        self._coordinator, self._model, self._api = coordinator, model, api
        self._rows, self._save, self._emit = rows, save, coordinator.emitter()
        self._batches = coordinator.state.batches
        self._queue_limit = math.inf  # tokens: no provider tells it before it refuses a batch
        self.form = api.fixed_form or Format.JSON_SCHEMA

    async def send(self) -> bool:
        """Submit the next rows, and say if any fitted. The others wait for a batch to end."""
        with tempfile.TemporaryFile() as content:
            draft = _Draft()
            try:
                await self._fill(content, draft)
                await self._afford(draft.most)
            except Fault as fault:
                self._rows.queue.extendleft(reversed(draft.rows))
                if isinstance(fault, Pause) and self._batches.open:
                    return False
                raise
            if not draft.rows or self._coordinator.halted:
                return False
            await self._submit(content, draft)
        return True

    async def _fill(self, content: IO[bytes], draft: _Draft) -> None:
        queue, others = self._rows.queue, self._batches.open
        tokens, dollars = self._queue_limit - sum(batch.tokens for batch in others), math.inf
        room = min(self._rows.room(), batch_api.MOST_REQUESTS)
        while queue and len(draft.rows) < room:
            try:
                request = await self._rows.request(row := queue[0])
                size = size_of(request, self._model)
                if not draft.rows:
                    draft.limit = self._rows.limit(
                        size, await self._afford(self._rows.most(size, 1))
                    )
                request = replace(request, max_tokens=draft.limit)
                line = self._api.line(f"row-{row}", request, self.form)
                if len(line) > batch_api.MOST_BYTES:
                    raise RowFault(f"request too large: its {len(line):,} bytes fit in no batch.")
            except RowFault as fault:
                await self._rows.failed(None, queue.popleft(), str(fault))
                continue
            most = self._rows.most(size, draft.limit)
            if not draft.rows:
                dollars = await self._afford(most)
            elif draft.most + most > dollars or content.tell() + len(line) > batch_api.MOST_BYTES:
                return
            if draft.tokens + size // 4 > tokens and (draft.rows or others):
                return
            content.write(line)
            draft.rows.append(queue.popleft())
            draft.tokens, draft.most = draft.tokens + size // 4, draft.most + most
            if not len(draft.rows) % _TURN:
                await asyncio.sleep(0)

    async def _afford(self, most: float) -> float:
        """Wait for room under every cap, and return the dollars that are left. Raises ``Pause``."""
        budgets = self._coordinator.budgets
        while most and (full := next((b for b in budgets if not b.has_room(most)), None)):
            await full.wait(most)
        return self._coordinator.funding.left()

    async def _submit(self, content: IO[bytes], draft: _Draft) -> None:
        token, emit, form = uuid.uuid4().hex, self._emit, int(self.form)
        emit("batch", batch=token, rows=draft.rows, api=self._api.api, form=form)
        emit(
            "batch",
            batch=token,
            tokens=draft.tokens,
            logprobs=self._rows.logprobs,
            limit=draft.limit or 0,
            status="uploading",
        )
        if draft.most:
            emit("held", cost=draft.most, batch=token)
        batch = self._batches.by_token[token]
        file = await self._api.upload(token, content)
        if self._coordinator.halted:
            return await self.close(batch, [file], "not sent")
        try:
            remote = await self._create(batch, file)
        except PassingFault:  # The batch may exist, so it stays open until ``settle`` knows.
            raise
        except Fault as fault:
            await self.close(batch, [file], "refused")
            if not isinstance(fault, QueueFull):
                raise
            self.lower_limit(batch, fault)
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

    def lower_limit(self, batch: Batch, refusal: QueueFull) -> None:
        others = sum(other.tokens for other in self._batches.open if other is not batch)
        if not others and len(batch.rows) == 1:
            raise Pause(f"{refusal} Resume when the account's other batches have ended.")
        tried, stated = others + batch.tokens, 0.9 * (refusal.limit or math.inf)
        lower = stated if stated < min(tried, self._queue_limit) else max(others, batch.tokens / 2)
        self._queue_limit = min(self._queue_limit, lower)

    async def close(self, batch: Batch, files: list[str], status: str) -> None:
        """Remove a batch's files, free its money, and queue the rows that it has not ended."""
        for file in files:
            try:
                await self._api.delete(file)
            except (JobFault, RowFault, Pause) as fault:
                text = f"The file {file} is still at the provider, so remove it there: {fault}"
                self._emit("notice", text=text)
        left = [row for row in batch.rows if self._batches.out.get(row) is batch]
        if batch.held:
            self._emit("held", cost=-batch.held, batch=batch.token)
        self._emit("batch", batch=batch.token, status=status, closed=True)
        self._rows.put_back(left)
