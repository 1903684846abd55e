"""Reading a batch that has ended: each row gets its answer, another try or its own cause."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Awaitable, Callable

from nbagents._core.batches import Batch
from nbagents._core.faults import (
    Fault,
    FormatRefused,
    JobFault,
    PassingFault,
    Pause,
    RateLimited,
    Rejected,
    RowFault,
)
from nbagents._core.model import Reply
from nbagents._core.state import COMPLETED
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs.batches.rows import Rows
from nbagents._jobs.batches.sending import Sender
from nbagents._models.openai import formats, logprobs
from nbagents._models.openai.batch_api import BatchApi, QueueFull, Remote, Unanswered
from nbagents._models.openai.formats import Format

_TURN = 32  # lines between two turns of the event loop
_FRUITLESS = 3  # batches in a row that may answer nothing before the job pauses


class Collector:
    """What stores the results of a run's batches. ``stop`` says why no more should be sent."""

    def __init__(
        self,
        coordinator: LocalCoordinator,
        api: BatchApi,
        rows: Rows,
        sender: Sender,
        save: Callable[[], Awaitable[None]],
    ) -> None:
        self._state, self._emit = coordinator.state, coordinator.emitter()
        self._api, self._rows, self._sender, self._save = api, rows, sender, save
        self._fruitless = 0
        self.stop: Fault | None = None

    async def collect(self, batch: Batch, remote: Remote) -> None:
        if self._waiting(batch):  # Else they are stored, and the files may be gone.
            faults = await self._read(batch, remote)
            if remote.status == "failed":
                await self._refused(batch, remote)
            else:
                await self._judge(batch, remote, faults)
        for row in self._waiting(batch):
            if self._state.statuses[row] != COMPLETED:
                emit = self._rows.emitter(row)
                self._rows.end(batch, row, "requeued", emit, reason=f"its batch {remote.status}")
                self._rows.put_back([row])
            else:
                self._rows.end(batch, row, "closed", self._rows.emitter(row), status="completed")
        await self._save()
        await self._sender.close(batch, [batch.file, *remote.files], remote.status)

    def _waiting(self, batch: Batch) -> list[int]:
        return [row for row in batch.rows if self._state.batches.out.get(row) is batch]

    async def _read(self, batch: Batch, remote: Remote) -> dict[int, Fault]:
        """Store each reply, by its ``custom_id``, and return the faults of the other lines."""
        waiting = {f"row-{row}": row for row in self._waiting(batch)}
        faults: dict[int, Fault] = {}
        for file in remote.files:
            with tempfile.TemporaryFile() as content:
                await self._api.download(file, content)
                content.seek(0)
                for number, line in enumerate(content):
                    name, outcome = self._api.result(line, batch.api) or ("", None)
                    if name in waiting and isinstance(outcome, Reply):
                        faults.pop(waiting[name], None)
                        await self._rows.answered(batch, waiting.pop(name), outcome)
                    elif name in waiting and isinstance(outcome, Fault):
                        faults[waiting[name]] = outcome
                    if not number % _TURN:
                        await asyncio.sleep(0)
        return faults

    async def _judge(self, batch: Batch, remote: Remote, faults: dict[int, Fault]) -> None:
        # If nothing was ever answered, a fault without a cause of the row's is the server's.
        served = bool(batch.counted or self._state.answered)
        missing = PassingFault(f"missing result: batch {batch.id} has no readable line for it")
        missing.billed = True
        absent = missing if remote.status == "completed" else Unanswered(f"it {remote.status}")
        fault: Fault = absent
        for number, row in enumerate(self._waiting(batch)):
            fault = faults.get(row, absent)
            if fault.billed:
                self._rows.keep_reserved(batch)
            try:
                if self._rows.lowered(batch, row, fault):
                    continue
            except RowFault as truncated:
                fault = truncated
            if (
                batch.logprobs
                and isinstance(fault, JobFault | Rejected)
                and "logprob" in str(fault)
            ):
                self._rows.logprobs = min(self._rows.logprobs, logprobs.fewer(batch.logprobs))
            elif isinstance(fault, FormatRefused):
                await self._step_down(batch, row, fault)
            elif (
                isinstance(fault, Unanswered | RateLimited)
                or (cause := await self._rows.refused(row, fault)) is None
            ):
                pass
            elif isinstance(cause, PassingFault) and self._rows.has_tries(row):
                await self._rows.retried(batch, row, str(cause))
            elif isinstance(cause, PassingFault | Rejected) and not served:
                self.stop = Pause(f"batch {batch.id} answered no row: {cause}")
            elif isinstance(cause, PassingFault | RowFault):
                await self._rows.failed(batch, row, str(cause))
            else:
                self.stop = cause
            if not number % _TURN:
                await asyncio.sleep(0)
        if remote.status == "cancelled" and not batch.cancel:
            self.stop = Pause(f"batch {batch.id} was cancelled at the provider.")
        elif isinstance(fault, Unanswered | RateLimited) and not batch.counted:
            self._count_fruitless(str(fault))
        else:
            self._fruitless = 0

    async def _step_down(self, batch: Batch, row: int, refusal: FormatRefused) -> None:
        if batch.form < self._sender.form:
            return
        lower = formats.below(Format(batch.form), await self._rows.request(row))
        if lower is None or self._api.fixed_form is not None:
            self.stop = refusal
            return
        self._sender.form = lower
        text = (
            "The server refused the answer's schema, so nbagents asks in a plainer format. Each "
            "answer is still checked against the whole schema."
        )
        self._emit("notice", text=text)

    async def _refused(self, batch: Batch, remote: Remote) -> None:
        """The whole file was refused, which costs nothing."""
        errors = remote.errors or [(None, Fault("no reason given"))]
        for line, fault in errors:
            own = (
                isinstance(line, int)
                and 0 < line <= len(batch.rows)
                and len(errors) < len(batch.rows)
            )
            if isinstance(fault, QueueFull):
                try:
                    return self._sender.lower_limit(batch, fault)
                except Pause as pause:
                    self.stop = pause
            elif line and own and isinstance(fault, RowFault):
                if self._state.batches.out.get(row := batch.rows[line - 1]) is batch:
                    await self._rows.failed(batch, row, str(fault))
            elif isinstance(fault, Pause):
                self.stop = fault
            else:
                self.stop = JobFault(f"batch {batch.id} was refused: {fault}")
        self._count_fruitless(str(errors[0][1]))

    def _count_fruitless(self, cause: str) -> None:
        self._fruitless += 1
        if self._fruitless >= _FRUITLESS and not self.stop:
            self.stop = Pause(f"{self._fruitless} batches in a row answered nothing: {cause}")
