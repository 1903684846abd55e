"""One run of a job through a Batch API: send what fits, wait, and collect what has ended.

A row runs as any other does, until its worker makes a request. That waits for a batch, and the
reply becomes one of the row's steps. Then the row runs again, and gets further.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import IO

from nbagents._core import loop, rate_headers
from nbagents._core.batches import Batch
from nbagents._core.faults import Fault, JobFault, PassingFault, Pause, RateLimited, RowFault
from nbagents._core.state import PENDING
from nbagents._engine import calls
from nbagents._engine.batches.collecting import Collector
from nbagents._engine.batches.packing import Gatherer
from nbagents._engine.batches.sending import Sender
from nbagents._engine.batches.waiting import Waiting
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._engine.protocols import WorkerConfig
from nbagents._engine.scheduler import Defer, Question, Scheduler
from nbagents._engine.steps import Line
from nbagents._models.openai import batch_api
from nbagents._models.openai.batch_api import FINAL, NotFound
from nbagents._models.openai.model import OpenAIModel

_FIRST_WAIT, _LONGEST_WAIT, _GROWTH = 0.05, 30.0, 1.3  # seconds between two looks
_FAILED_CANCELS = 5  # in a row, before the job says so


class BatchChannel:
    """The loop of one run, inside ``model.connected()``. Cancelling it only stops the waiting.

    ``save`` returns when the events so far are on disk, and ``spool`` is an empty file.
    """

    def __init__(
        self,
        coordinator: LocalCoordinator,
        config: WorkerConfig,
        question: Question,
        model: OpenAIModel,
        new_scheduler: Callable[[Defer], Scheduler],
        save: Callable[[], Awaitable[None]],
        spool: IO[bytes],
        temporary_file: Callable[[], IO[bytes]],
    ) -> None:
        self._coordinator, self._state, self._emit = (
            coordinator,
            coordinator.state,
            coordinator.emitter(),
        )
        logprobs = any("logprobs" in wrapper.needs for wrapper in config.wrappers)
        self._acts, self._save, self._api = config.acts, save, model.batch_api(logprobs=logprobs)
        self._scheduler, self._waiting = new_scheduler(self._defer), Waiting(spool)
        self._gatherer = Gatherer(self._waiting, self._state.batches, model, question.group)
        self._sender = Sender(
            coordinator,
            model,
            self._api,
            self._waiting,
            self._put_back,
            save,
            temporary_file,
            takes_turns=config.takes_turns,
        )
        self._collector = Collector(coordinator, config, question, self._api, self._sender, save)
        self._wanted: set[int] = set()  # the rows that this run may send
        self._unknown: dict[str, Fault] = {}  # why a batch cannot be followed, by its token
        self._checked, self._failed_sends, self._attempts = False, 0, config.max_attempts
        self._clock = asyncio.get_running_loop().time
        self._quiet_until = 0.0  # The provider has asked us to wait, or has just failed.
        self._limited_since: float | None = None

    async def run(self, rows: Sequence[int], *, merge_equal: bool) -> None:
        """Collect the job's open batches, and send ``rows`` in new ones."""
        out, shared = self._state.batches.out, self._scheduler.shared
        first = sorted(rows, key=lambda row: row not in out)
        self._wanted = set(leaders := self._scheduler.leaders(first, merge_equal=merge_equal))
        self._waiting.later.extend(row for row in leaders if row not in out)
        wait, changed = _FIRST_WAIT, self._coordinator.changed
        while True:
            await self._work()
            changed.clear()
            sent = self._may_send() and bool(self._waiting.queue) and await self._send()
            if (halted := self._coordinator.halted) and halted.status != "cancelled":
                return
            before = len(self._followed())
            await self._look()
            if shared.elsewhere and self._may_send():
                await shared.look_again()
            await self._work()
            more = self._may_send() and (self._waiting or shared.elsewhere)
            if not (more or self._followed()):
                break
            if sent or (len(self._followed()) < before and not self._failed_sends):
                wait = _FIRST_WAIT
                continue
            await loop.wait_at_most(changed, wait)
            wait = _FIRST_WAIT if changed.is_set() else min(_LONGEST_WAIT, wait * _GROWTH)
        await self._save()
        if stop := next(iter(self._unknown.values()), self._collector.stop):
            self._coordinator.halt(
                StopReason.of(stop, fatal=not isinstance(stop, Pause | PassingFault))
            )

    async def _work(self) -> None:
        """Run the rows that are back, and as many new ones as a batch can take."""
        later, queue = self._waiting.later, self._scheduler.queue
        room = batch_api.MOST_REQUESTS - len(self._waiting.queue) if self._may_send() else 0
        queue.extend(later.popleft() for _ in range(min(room, len(later))))
        if queue:
            await self._scheduler.run(more_rows=lambda: bool(self._waiting))
            self._gatherer.flush()

    def _defer(self, row: int, lines: Sequence[Line]) -> None:
        if row in self._wanted:
            self._gatherer.add(row, lines)

    def _put_back(self, rows: Iterable[int]) -> None:
        """A row that this run was not given may finish, but not use tools."""
        pending = (row for row in rows if self._state.statuses[row] == PENDING)
        self._scheduler.queue.extend(r for r in pending if r in self._wanted or not self._acts)

    def _followed(self) -> list[Batch]:
        return [batch for batch in self._state.batches.open if batch.token not in self._unknown]

    def _may_send(self) -> bool:
        return not (self._coordinator.halted or self._collector.stop or self._unknown)

    async def _send(self) -> bool:
        if self._clock() < max(self._quiet_until, self._sender.room.when):
            return False
        try:
            if not self._checked:
                await self._api.check()
                self._checked = True
            sent = await self._sender.send()
        except Fault as fault:
            self._failed_sends += 1
            if not (isinstance(fault, PassingFault) and self._may_try_again(fault)):
                self._collector.stop = fault
            return False
        self._failed_sends, self._limited_since = 0, None
        return sent

    def _may_try_again(self, fault: PassingFault) -> bool:
        """As for a live request, a rate limit uses up no attempt."""
        now, asked = self._clock(), rate_headers.retry_after(fault.headers) or 0
        self._quiet_until = now + max(asked, calls.backoff(self._failed_sends, fault))
        if not isinstance(fault, RateLimited):
            return self._failed_sends < self._attempts
        self._limited_since = self._limited_since or now
        return self._quiet_until - self._limited_since < RateLimited.LONGEST

    async def _look(self) -> None:
        halted = self._coordinator.halted
        if halted and halted.status == "cancelled":
            for batch in self._followed():
                if not batch.cancel:
                    self._emit("batch", batch=batch.token, cancel=True)
        if self._clock() < self._quiet_until and not (halted or self._collector.stop):
            return
        self._coordinator.trouble = self._sender.room.trouble
        for batch in self._followed():
            try:
                await self._follow(batch)
            except PassingFault as fault:  # A laptop may be offline for hours.
                self._coordinator.trouble = f"The provider is being asked again: {fault}"
                asked = rate_headers.retry_after(fault.headers) or 0
                self._quiet_until = self._clock() + min(asked, RateLimited.LONGEST)
                if batch.cancel:
                    self._note_failed_cancel(batch, fault)
            except Fault as fault:
                await self._lose(batch, fault)

    def _note_failed_cancel(self, batch: Batch, fault: Fault) -> None:
        self._failed_sends += 1
        if self._failed_sends >= _FAILED_CANCELS:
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
