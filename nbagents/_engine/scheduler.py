"""Which row starts when, and what becomes of it when it ends."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from nbagents._core import loop
from nbagents._core.faults import Fault, JobFault, Pause
from nbagents._core.model import Part
from nbagents._core.records import Answer
from nbagents._core.schema import Schema
from nbagents._core.template import ATTACHMENTS, Template
from nbagents._core.work import Task
from nbagents._engine.blame import Blame, SuspectRow, Verdict
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._engine.protocols import Assignment, Executor, Outcome, WorkerConfig
from nbagents._engine.shared_rows import Claims, SharedRows
from nbagents._engine.steps import FAILED_ALONE, Line

_LOSSES = 3  # machines that may die under one row before the row gets the blame
_BURST = 8  # rows that start in one turn: a turn of the loop costs a tenth of a row
_BURSTS = 16  # fill a large window. More would leave it half empty while replies keep coming.
_REPLY_TURNS = 4  # of the event loop, for a reply to get from its socket to the store
_groups = itertools.count(1)


Defer = Callable[[int, Sequence[Line]], None]


@dataclass(frozen=True)
class Question:
    """What every row of a job is asked."""

    template: Template
    schema: Schema | None
    reports: bool
    may_stop: bool
    load: Callable[[int], Awaitable[Sequence[Part]]]  # a row's attachments
    pack: int = 1  # These two are as in a ``Task``.
    trials: Sequence[int] = ()

    @property
    def group(self) -> int:
        """How many rows start together, to share their requests."""
        return max([self.pack, *self.trials])

    def task(self, row_json: str) -> Task:
        row, template = json.loads(row_json), self.template
        attachments = row[ATTACHMENTS] if template.files else ()
        asked = template.render(row), self.schema, template.cells(row), self.reports
        return Task(
            *asked,
            of_row=True,
            template=template,
            attachments=attachments,
            may_stop=self.may_stop,
            pack=self.pack,
            trials=self.trials,
        )


class Scheduler:
    """The queue of one run: it starts rows when there is room, and records how each one ends.

    It works on the shared loop. ``limit`` gives the most rows, or groups of rows, at once. With
    ``defer``, rows send no request, and hand it to that function.
    """

    def __init__(
        self,
        coordinator: LocalCoordinator,
        executor: Executor,
        config: WorkerConfig,
        question: Question,
        limit: Callable[[], int],
        claims: Claims,
        defer: Defer | None = None,
    ) -> None:
        self._coordinator, self._state = coordinator, coordinator.state
        self._executor, self._config = executor, config
        self._question, self._limit, self._defer = question, limit, defer
        self._funding = coordinator.funding
        self.queue: deque[int] = deque()
        self.shared = SharedRows(claims, self.queue, self._reuse, coordinator.steps)
        self._equals: dict[int, list[int]] = {}  # rows that take another row's answer
        self._running: set[asyncio.Task[None]] = set()
        self._clock = asyncio.get_running_loop().time
        self._blame = Blame(self._clock)
        self._losses: dict[int, int] = {}
        self._turns, self._starts = 0, itertools.count(1)

    def leaders(self, rows: Iterable[int], *, merge_equal: bool) -> list[int]:
        """Return the rows that must run. Each other one will take the answer of an equal row."""
        first: dict[str, int] = {}
        found: list[int] = []
        for row in rows:
            leader = first.setdefault(self._state.items.keys[row], row) if merge_equal else row
            (found if leader == row else self._equals.setdefault(leader, [])).append(row)
        return found

    async def run(self, *, more_rows: Callable[[], bool] = bool) -> None:
        """Return when the queue's rows have ended or the job has halted. A cancel cancels them.

        Rows that another job has are waited for, unless this one defers.
        """
        try:
            await self._fill()
            while self._running or (
                self.shared.elsewhere and not self._defer and self._may_start()
            ):
                await self._next_change()
                await self._fill()
            self._settle_suspects(rows_left=bool(self.queue) or more_rows())
        finally:
            for task in self._running:
                task.cancel()
            if self._running:
                await asyncio.wait(self._running)
            suspects, self._blame.suspects = self._blame.suspects, []
            self._follow([(suspect, "pending") for suspect in suspects])

    async def _next_change(self) -> None:
        changed = self._coordinator.changed
        if self.shared.elsewhere and not self.queue:
            await loop.wait_at_most(changed, self.shared.poll_seconds)
            changed.clear()
            await self.shared.look_again()
        else:
            await changed.wait()
            changed.clear()

    def _reuse(self, row: int, answer: Answer) -> None:
        data: Any = answer.data()
        for each in (row, *self._equals.pop(row, ())):
            self._coordinator.emitter(each)(
                "completed", **data, attempts=self._state.attempts[each]
            )

    async def _fill(self) -> None:
        size = 1 if self._defer else self._question.group
        while self.queue and len(self._running) + size <= (room := self._room(size)):
            if not self._may_start():
                return
            group, number = list[Assignment](), next(_groups) if size > 1 else 0
            while self.queue and len(group) < size:
                row = self.queue[at := self._blame.next_position(len(self.queue))]
                del self.queue[at]
                if await self.shared.may_start(row, room):
                    group.append(await self._assignment(row, number))
            if self._halted():
                for assignment in group:
                    self._coordinator.give_slot(assignment.agent)
                return
            for assignment in group:
                self._running.add(task := asyncio.create_task(self._work(assignment)))
                task.add_done_callback(self._done)
            if group and self._config.takes_turns and not self._defer:
                self._funding.began(group[0].row)  # whose calls are those of its group
            # Replies that have arrived are stored before more is sent, so a crash loses fewer.
            for _ in range(
                0 if next(self._starts) % max(_BURST, room // _BURSTS) else _REPLY_TURNS
            ):
                await asyncio.sleep(0)

    def _room(self, size: int) -> int:
        """One group goes ahead, so that the others know what fits in a request."""
        return size * (self._limit() if size == 1 or self._blame.has_success else 1)

    async def _assignment(self, row: int, group: int) -> Assignment:
        agent, nickname = await self._coordinator.name(self._config.profile.nicknames)
        agent = paid.id if (paid := self._state.unstarted.get(row)) else agent
        with contextlib.suppress(Pause):
            await self._coordinator.take_slot(agent, urgent=False)
        asked = self._question.task(self._state.items.rows[row])
        if old := self._state.outdated.get(row):
            asked = replace(asked, replaces=old.result)
        steps, defers = dict(self._coordinator.steps.get(row, ())), self._defer is not None
        return Assignment(row, agent, nickname, asked, steps=steps, defers=defers, group=group)

    def _halted(self) -> bool:
        """A row that neither sends nor does anything may finish from its replies after a cancel."""
        halted = self._coordinator.halted
        harmless = halted and halted.status == "cancelled" and self._defer and not self._config.acts
        return bool(halted and not harmless)

    def _may_start(self) -> bool:
        return not (self._halted() or self._blame.blames_job) and self._funding.may_start()

    def _done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._coordinator.changed.set()
        if not task.cancelled() and task.exception():
            self._coordinator.halt(
                StopReason("paused", f"internal error: {task.exception()!r}", fatal=True)
            )

    async def _work(self, assignment: Assignment) -> None:
        turn = self._turns = self._turns + 1
        began, row, coordinator = self._clock(), assignment.row, self._coordinator
        if assignment.defers:
            coordinator.hold_back(row)
        coordinator.emitter(row, assignment.agent)(
            "spawned",
            nickname=assignment.nickname,
            role=self._config.profile.role,
            attempts=self._state.attempts[row] + 1,
        )
        try:
            outcome = await self._outcome(assignment)
        except BaseException:
            if not coordinator.discard(row):
                coordinator.clear(row, assignment.agent)
                self._end("requeued", assignment, reason="cancelled")
            raise
        finally:
            coordinator.give_slot(assignment.agent)
        if self._defer and outcome.kind == "deferred":
            if not coordinator.discard(row):
                self._end("requeued", assignment, reason=outcome.text)
            return self._defer(row, outcome.lines)
        coordinator.let_through(row)
        self._conclude(turn, began, assignment, outcome)
        self._funding.ended(row, finished=outcome.kind == "completed")

    async def _outcome(self, assignment: Assignment) -> Outcome:
        if assignment.task.attachments:
            try:
                parts = await self._question.load(assignment.row)
            except JobFault as fault:
                return Outcome("fatal", str(fault))
            except Fault as fault:  # An equal row has a file of its own, which may be sound.
                if equals := self._equals.pop(assignment.row, None):
                    self.queue.extend(self.leaders(equals, merge_equal=True))
                return Outcome("failed", str(fault))
            assignment = replace(assignment, task=replace(assignment.task, parts=parts))
        return await self._executor.work(assignment)

    def _conclude(self, turn: int, began: float, assignment: Assignment, outcome: Outcome) -> None:
        if outcome.kind == "completed":
            given = {"files": outcome.files, "extra": outcome.extra, "at": outcome.at}
            beside = {name: value for name, value in given.items() if value}
            self._end("completed", assignment, result=outcome.text, **beside)
            self._follow(self._blame.succeeded(turn))
        elif outcome.kind in ("failed", "unusable"):
            self._end("failed", assignment, error=outcome.text)
            if outcome.kind == "unusable" and not self._state.answered:
                self._blame.unusable(outcome)
        elif outcome.kind in ("rejected", "exhausted", "stalled", "broken"):
            if assignment.steps.get(FAILED_ALONE):
                return self._end("failed", assignment, error=outcome.text)
            suspect = SuspectRow(assignment, outcome, turn, self._turns)
            self._follow(self._blame.suspect(suspect, began))
        elif outcome.kind == "lost":
            self._run_again(assignment, outcome)
        else:
            self._end("requeued", assignment, reason=outcome.text)
            fatal = outcome.kind == "fatal"
            if fatal or not self._coordinator.halted:
                status = "failed" if fatal else "paused"
                self._coordinator.halt(StopReason(status, outcome.text, fatal, outcome.cause))

    def _follow(self, verdicts: list[Verdict]) -> None:
        for suspect, verdict in verdicts:
            row, error = suspect.assignment.row, suspect.outcome.text
            if verdict == "failed":
                self._coordinator.emitter(row)("step", name=FAILED_ALONE, value={"error": error})
                self._end("failed", suspect.assignment, error=error)
            else:
                self._end("requeued", suspect.assignment, reason=error)
            if verdict == "again":
                self.queue.appendleft(row)

    def _settle_suspects(self, *, rows_left: bool) -> None:
        if not self._coordinator.halted:
            verdicts, reason = self._blame.conclude(
                rows_left=rows_left, has_answers=self._state.answered > 0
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
            self.queue.append(assignment.row)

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
