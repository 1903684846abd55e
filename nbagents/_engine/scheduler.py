"""Which row starts when, and what becomes of it when it ends."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from nbagents._core import loop
from nbagents._core.events import Event
from nbagents._core.faults import Fault, JobFault, Pause
from nbagents._core.model import Part
from nbagents._core.records import Answer
from nbagents._core.schema import Schema
from nbagents._core.template import ATTACHMENTS, Template
from nbagents._core.work import Splitting, Task
from nbagents._engine import checkpoints
from nbagents._engine.blame import Blame, SuspectRow, Verdict
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._engine.protocols import Assignment, Executor, Outcome, WorkerConfig
from nbagents._engine.shared_rows import POLL_SECONDS, Claim, SharedRows

_LOSSES = 3  # machines that may die under one row before the row gets the blame
_GROUP = 8  # rows that start together: a turn of the loop costs a tenth of a row
_REPLY_TURNS = 4  # of the event loop, for a reply to get from its socket to the store


@dataclass(frozen=True)
class Question:
    """What every row of a job is asked."""

    template: Template
    schema: Schema | None
    reports: bool
    may_stop: bool
    load: Callable[[int], Awaitable[Sequence[Part]]]  # a row's attachments
    split: Callable[[int], Splitting] | None = None  # It reads the store.
    sampled: Callable[[int], Mapping[str, str]] | None = None  # So does this.

    def task(self, row_json: str) -> Task:
        row, template = json.loads(row_json), self.template
        attachments = row[ATTACHMENTS] if template.files else ()
        asked = template.render(row), self.schema, template.cells(row), self.reports
        return Task(*asked, of_row=True, attachments=attachments, may_stop=self.may_stop)


class Scheduler:
    """The queue of one run: it starts rows when there is room, and records how each one ends.

    A live job makes one for each run, on the shared loop. ``limit`` gives the most rows at once,
    and ``events`` reads a row's events from the store.
    """

    def __init__(
        self,
        coordinator: LocalCoordinator,
        executor: Executor,
        config: WorkerConfig,
        question: Question,
        limit: Callable[[], int],
        claim: Claim | None,
        events: Callable[[int], Sequence[Event]],
    ) -> None:
        self._coordinator, self._state = coordinator, coordinator.state
        self._executor, self._config = executor, config
        self._question, self._limit, self._events = question, limit, events
        self._funding = coordinator.funding
        self._queue: deque[int] = deque()
        self._shared = SharedRows(claim, self._queue, self._reuse)
        self._equals: dict[int, list[int]] = {}  # rows that take another row's answer
        self._running: set[asyncio.Task[None]] = set()
        self._clock = asyncio.get_running_loop().time
        self._blame = Blame(self._clock)
        self._losses: dict[int, int] = {}
        self._turns, self._starts = 0, itertools.count(1)

    async def run(self, rows: Sequence[int], *, merge_equal: bool) -> None:
        """Return when every row has ended or the job has halted. Cancelling it cancels the rows."""
        self._enqueue(rows, merge_equal)
        try:
            await self._fill()
            while self._running or (self._shared.elsewhere and self._may_start()):
                await self._next_change()
                await self._fill()
            self._settle_suspects()
        finally:
            for task in self._running:
                task.cancel()
            if self._running:
                await asyncio.wait(self._running)
            self._follow([(suspect, "pending") for suspect in self._blame.suspects])

    async def _next_change(self) -> None:
        changed = self._coordinator.changed
        if self._shared.elsewhere and not self._queue:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), POLL_SECONDS)
            changed.clear()
            await self._shared.look_again()
        else:
            await changed.wait()
            changed.clear()

    def _reuse(self, row: int, answer: Answer) -> None:
        files: Any = {"files": json.loads(answer.files)} if answer.files else {}
        for each in (row, *self._equals.pop(row, ())):
            self._coordinator.emitter(each)(
                "completed",
                result=answer.result,
                reused=True,
                attempts=self._state.attempts[each],
                **files,
            )

    def _enqueue(self, rows: Sequence[int], merge_equal: bool) -> None:
        first: dict[str, int] = {}
        if self._config.acts and (why := self._state.interrupted):  # Half-paid rows go first.
            capped = ("max_cost", "budget")
            rows = sorted(rows, key=lambda row: not why.get(row, "").startswith(capped))
        for row in rows:
            leader = first.setdefault(self._state.items.keys[row], row) if merge_equal else row
            if leader == row:
                self._queue.append(row)
            else:
                self._equals.setdefault(leader, []).append(row)

    async def _fill(self) -> None:
        while self._queue and len(self._running) < self._limit() and self._may_start():
            row = self._queue[at := self._blame.next_position(len(self._queue))]
            del self._queue[at]
            if not await self._shared.may_start(row, self._limit()):
                continue
            agent, nickname = await self._coordinator.name(self._config.profile.nicknames)
            with contextlib.suppress(Pause):
                await self._coordinator.take_slot(agent, urgent=False)
            if self._coordinator.halted:
                self._coordinator.give_slot(agent)
                return
            asked = self._question.task(self._state.items.rows[row])
            task = asyncio.create_task(self._work(Assignment(row, agent, nickname, asked)))
            self._running.add(task)
            if self._config.acts:
                self._funding.began(row)
            task.add_done_callback(self._done)
            # Replies that have arrived are stored before more is sent, so a crash loses fewer.
            for _ in range(0 if next(self._starts) % _GROUP else _REPLY_TURNS):
                await asyncio.sleep(0)

    def _may_start(self) -> bool:
        stopped = self._coordinator.halted or self._blame.blames_job
        return not stopped and self._funding.may_start()

    def _done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._coordinator.changed.set()
        if not task.cancelled() and task.exception():
            self._coordinator.halt(
                StopReason("paused", f"internal error: {task.exception()!r}", fatal=True)
            )

    async def _work(self, assignment: Assignment) -> None:
        turn = self._turns = self._turns + 1
        began = self._clock()
        attempts = self._state.attempts[assignment.row] + 1
        self._coordinator.emitter(assignment.row, assignment.agent)(
            "spawned",
            nickname=assignment.nickname,
            role=self._config.profile.role,
            attempts=attempts,
        )
        try:
            outcome = await self._outcome(await self._with_saved_turns(assignment))
        except BaseException:
            self._coordinator.clear(assignment.row, assignment.agent)
            self._end("requeued", assignment, reason="cancelled")
            raise
        finally:
            self._coordinator.give_slot(assignment.agent)
        self._conclude(turn, began, assignment, outcome)
        self._funding.ended(assignment.row, finished=outcome.kind == "completed")

    async def _outcome(self, assignment: Assignment) -> Outcome:
        if self._question.split:
            split = await loop.in_thread(self._question.split, assignment.row)
            assignment = replace(assignment, task=replace(assignment.task, split=split))
        if self._question.sampled:
            sampled = await loop.in_thread(self._question.sampled, assignment.row)
            assignment = replace(assignment, task=replace(assignment.task, sampled=sampled))
        if assignment.task.attachments:
            try:
                parts = await self._question.load(assignment.row)
            except Fault as fault:
                return Outcome("fatal" if isinstance(fault, JobFault) else "failed", str(fault))
            assignment = replace(assignment, task=replace(assignment.task, parts=parts))
        return await self._executor.work(assignment)

    async def _with_saved_turns(self, assignment: Assignment) -> Assignment:
        if not (self._config.acts and assignment.row in self._state.interrupted):
            return assignment
        saved = await loop.in_thread(lambda: checkpoints.latest(self._events(assignment.row)))
        return replace(assignment, task=replace(assignment.task, saved=saved))

    def _conclude(self, turn: int, began: float, assignment: Assignment, outcome: Outcome) -> None:
        if outcome.kind == "completed":
            files = {"files": outcome.files} if outcome.files else {}
            self._end("completed", assignment, result=outcome.text, **files)
            self._follow(self._blame.succeeded(turn))
        elif outcome.kind in ("failed", "unusable"):
            self._end("failed", assignment, error=outcome.text)
            if outcome.kind == "unusable" and not self._state.answered:
                self._blame.unusable(outcome)
        elif outcome.kind in ("rejected", "exhausted", "stalled", "broken"):
            suspect = SuspectRow(assignment, outcome, turn, self._turns)
            self._follow(self._blame.suspect(suspect, began))
        elif outcome.kind == "lost":
            self._run_again(assignment, outcome)
        else:
            self._end("requeued", assignment, reason=outcome.text)
            fatal = outcome.kind == "fatal"
            if fatal or not self._coordinator.halted:
                self._coordinator.halt(
                    StopReason("failed" if fatal else "paused", outcome.text, fatal)
                )

    def _follow(self, verdicts: list[Verdict]) -> None:
        for suspect, verdict in verdicts:
            if verdict == "failed":
                self._end("failed", suspect.assignment, error=suspect.outcome.text)
            else:
                self._end("requeued", suspect.assignment, reason=suspect.outcome.text)
            if verdict == "again":
                self._queue.appendleft(suspect.assignment.row)

    def _settle_suspects(self) -> None:
        if not self._coordinator.halted:
            verdicts, reason = self._blame.conclude(
                rows_left=bool(self._queue), any_done=self._state.answered > 0
            )
            self._follow(verdicts)
            if reason:
                self._coordinator.halt(reason)

    def _run_again(self, assignment: Assignment, outcome: Outcome) -> None:
        self._coordinator.clear(assignment.row, assignment.agent)
        losses = self._losses[assignment.row] = self._losses.get(assignment.row, 0) + 1
        if losses > _LOSSES:
            self._end("failed", assignment, error=outcome.text)
        else:
            self._end("requeued", assignment, reason=outcome.text)
            self._queue.append(assignment.row)

    def _end(
        self, kind: Literal["completed", "failed", "requeued"], assignment: Assignment, **data: Any
    ) -> None:
        attempts = self._state.attempts
        ending: Any = kind  # Each caller gives the data of its own kind.
        self._coordinator.emitter(assignment.row, assignment.agent)(
            ending, **data, attempts=attempts[assignment.row]
        )
        for row in self._equals.pop(assignment.row, ()) if kind != "requeued" else ():
            self._coordinator.emitter(row)(ending, **data, reused=True, attempts=attempts[row])
