"""One run of a job through a Batch API: send what fits, wait, and collect what has ended."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Sequence

from nbagents._core.batches import Batch
from nbagents._core.faults import Fault, JobFault, PassingFault, Pause, RowFault
from nbagents._core.state import PENDING
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._engine.scheduler import Question
from nbagents._engine.shared_rows import Claim
from nbagents._jobs.batches.collecting import Collector
from nbagents._jobs.batches.rows import Rows
from nbagents._jobs.batches.sending import Sender
from nbagents._jobs.plan import Plan
from nbagents._models.openai.batch_api import FINAL, NotFound
from nbagents._models.openai.model import OpenAIModel

_FIRST_WAIT, _LONGEST_WAIT, _GROWTH = 0.05, 30.0, 1.3  # seconds between two looks
_FAILED_SENDS = 5  # in a row, before the job pauses
_CLAIMED = 4096  # rows at once


async def run(
    coordinator: LocalCoordinator,
    plan: Plan,
    question: Question,
    rows: Sequence[int],
    claim: Claim | None,
    save: Callable[[], Awaitable[None]],
) -> None:
    """Collect the job's open batches, and send ``rows`` in new ones."""
    model = plan.config.profile.model
    if not isinstance(model, OpenAIModel):
        raise JobFault("This job has batches out. Collect them with the model that sent them.")
    async with model.connected():
        work = Rows(coordinator, plan.config, question)
        await _Runner(coordinator, model, work, claim, save).run(rows, plan.call.reuse)


class _Runner:
    """The loop of one run. Cancelling its task only stops the waiting."""

    def __init__(
        self,
        coordinator: LocalCoordinator,
        model: OpenAIModel,
        rows: Rows,
        claim: Claim | None,
        save: Callable[[], Awaitable[None]],
    ) -> None:
        self._coordinator, self._state = coordinator, coordinator.state
        self._rows, self._claim, self._emit = rows, claim, coordinator.emitter()
        self._api = model.batch_api()
        self._sender = Sender(coordinator, model, self._api, rows, save)
        self._collector = Collector(coordinator, self._api, rows, self._sender, save)
        self._elsewhere: list[int] = []  # rows that another job is at work on
        self._unknown: dict[str, Fault] = {}  # why a batch cannot be followed, by its token
        self._checked, self._failed_sends = False, 0

    async def run(self, rows: Sequence[int], merge_equal: bool) -> None:
        await self._take(self._leaders(rows, merge_equal), again=False)
        wait, changed = _FIRST_WAIT, self._coordinator.changed
        while True:
            changed.clear()
            sent = self._may_send() and bool(self._rows.queue) and await self._send()
            if (halted := self._coordinator.halted) and halted.status != "cancelled":
                return
            before = len(self._followed())
            await self._look()
            if self._elsewhere and self._may_send():
                await self._take(self._elsewhere, again=True)
            more = self._may_send() and (self._rows.queue or self._elsewhere)
            if not (more or self._followed()):
                break
            if sent or (len(self._followed()) < before and not self._failed_sends):
                wait = _FIRST_WAIT
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await changed.wait()
            wait = _FIRST_WAIT if changed.is_set() else min(_LONGEST_WAIT, wait * _GROWTH)
        if stop := next(iter(self._unknown.values()), self._collector.stop):
            fatal = not isinstance(stop, Pause | PassingFault)
            self._coordinator.halt(StopReason("failed" if fatal else "paused", str(stop), fatal))

    def _followed(self) -> list[Batch]:
        return [batch for batch in self._state.batches.open if batch.token not in self._unknown]

    def _may_send(self) -> bool:
        return not (self._coordinator.halted or self._collector.stop or self._unknown)

    def _leaders(self, rows: Sequence[int], merge_equal: bool) -> list[int]:
        """Return the rows to send: none that is out, and one of those that are equal."""
        keys, out = self._state.items.keys, self._state.batches.out
        first = {keys[row]: row for row in out if self._state.statuses[row] == PENDING}
        for row in rows:
            leader = first.setdefault(keys[row], row) if merge_equal and row not in out else row
            if leader != row:
                self._rows.equals.setdefault(leader, []).append(row)
            else:
                self._rows.wanted.add(row)
        return [row for row in rows if row in self._rows.wanted and row not in out]

    async def _take(self, rows: Sequence[int], *, again: bool) -> None:
        self._elsewhere = []
        if self._claim is None:
            return self._rows.put_back(rows)
        for start in range(0, len(rows), _CLAIMED):
            some = rows[start : start + _CLAIMED]
            claimed = await self._claim(some, again and not start)
            for row in some:
                if answer := claimed.answered.get(row):
                    emit = self._rows.emitter(row)
                    data = {"files": json.loads(answer.files)} if answer.files else {}
                    data |= {"result": answer.result, "reused": True}
                    self._rows.end(None, row, "completed", emit, **data)
                else:
                    (self._elsewhere if row in claimed.elsewhere else self._rows.queue).append(row)

    async def _send(self) -> bool:
        try:
            if not self._checked:
                await self._api.check()
                self._checked = True
            sent = await self._sender.send()
        except Fault as fault:
            self._failed_sends += 1
            if not isinstance(fault, PassingFault) or self._failed_sends >= _FAILED_SENDS:
                self._collector.stop = fault
            return False
        self._failed_sends = 0
        return sent

    async def _look(self) -> None:
        halted = self._coordinator.halted
        if halted and halted.status == "cancelled":
            for batch in self._followed():
                if not batch.cancel:
                    self._emit("batch", batch=batch.token, cancel=True)
        self._coordinator.trouble = None
        for batch in self._followed():
            try:
                await self._follow(batch)
            except PassingFault as fault:  # A laptop may be offline for hours.
                self._coordinator.trouble = f"The provider is being asked again: {fault}"
                if batch.cancel:
                    self._note_failed_cancel(batch, fault)
            except Fault as fault:
                await self._lose(batch, fault)

    def _note_failed_cancel(self, batch: Batch, fault: Fault) -> None:
        self._failed_sends += 1
        if self._failed_sends >= _FAILED_SENDS:
            self._unknown[batch.token] = JobFault(
                f"batch {batch.id} may still be running: {fault} Call cancel() again."
            )

    async def _follow(self, batch: Batch) -> None:
        if not batch.id:
            return await self._sender.settle(batch)
        remote = await self._api.get(batch.id)
        if batch.cancel and remote.status not in (*FINAL, "cancelling"):
            with contextlib.suppress(RowFault):  # It has ended meanwhile, or is about to.
                await self._api.cancel(batch.id)
            remote = await self._api.get(batch.id)
        if (remote.status, remote.done) != (batch.status, batch.done):
            self._emit("batch", batch=batch.token, status=remote.status, done=remote.done)
        if remote.status in FINAL:
            await self._collector.collect(batch, remote)

    async def _lose(self, batch: Batch, fault: Fault) -> None:
        """Its rows may be paid for, so only the user's ``cancel`` frees them."""
        if not isinstance(fault, NotFound):
            self._unknown[batch.token] = fault
        elif batch.cancel:
            text = f"Batch {batch.id} was not found, so it is given up. It may still be billed."
            self._emit("notice", text=text)
            await self._sender.close(batch, [], "not found")
        else:
            self._unknown[batch.token] = JobFault(
                f"batch not found: the provider does not show {batch.id} or its results ({fault}). "
                "Use a key of the project that sent it. To give it up and pay for its rows again, "
                f'call nbagents.job("{self._state.info.id[:8]}").cancel().resume().'
            )
