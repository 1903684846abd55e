"""Which row starts when, and what becomes of it when it ends."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbagents._core.faults import Pause
from nbagents._core.work import Task
from nbagents._engine.desk import FrontDesk, Halt
from nbagents._engine.orders import Crew, Order, Outcome, Setup

_STREAK = 5  # rows in a row that the server must fail before it, not they, gets the blame
_LOSSES = 3  # machines that may die under one row before the row gets the blame
_REPLY_TURNS = 4  # of the event loop, for a reply to get from its socket to the store


class _Doubt(NamedTuple):
    """A row that the server failed, while it is not known whether the server works."""

    turn: int
    order: Order
    outcome: Outcome


class Scheduler:
    def __init__(
        self, desk: FrontDesk, crew: Crew, setup: Setup, task_of: Callable[[int], Task], limit: int
    ) -> None:
        self._desk, self._state, self._crew, self._setup = desk, desk.state, crew, setup
        self._task_of, self._limit = task_of, limit
        self._queue: deque[int] = deque()
        self._equals: dict[int, list[int]] = {}  # rows that take another row's answer
        self._running: set[asyncio.Task[None]] = set()
        self._doubts: list[_Doubt] = []
        self._losses: dict[int, int] = {}
        self._turns = 0
        self._last_success = 0  # the turn of the latest row to start that has completed

    async def run(self, rows: Sequence[int], *, merge_equal: bool) -> None:
        """Return when every row has ended or the job has halted. Cancelling it cancels the rows."""
        self._enqueue(rows, merge_equal)
        try:
            await self._fill()
            while self._running:
                await self._desk.changed.wait()
                self._desk.changed.clear()
                await self._fill()
            self._judge_doubts()
        finally:
            for task in self._running:
                task.cancel()
            if self._running:
                await asyncio.wait(self._running)
            for doubt in self._doubts:
                self._end("requeued", doubt.order, reason=doubt.outcome.text)

    def _enqueue(self, rows: Sequence[int], merge_equal: bool) -> None:
        first: dict[str, int] = {}
        for row in rows:
            leader = first.setdefault(self._state.items.keys[row], row) if merge_equal else row
            if leader == row:
                self._queue.append(row)
            else:
                self._equals.setdefault(leader, []).append(row)

    async def _fill(self) -> None:
        while self._queue and len(self._running) < self._limit and self._may_start():
            agent, nickname = await self._desk.name(self._setup.profile.nicknames)
            with contextlib.suppress(Pause):
                await self._desk.take_slot(agent, urgent=False)
            if not self._may_start():
                self._desk.give_slot(agent)
                return
            row = self._queue.popleft()
            task = asyncio.create_task(self._work(Order(row, agent, nickname, self._task_of(row))))
            self._running.add(task)
            task.add_done_callback(self._done)
            # Replies that have arrived are stored before more is sent, so a crash loses fewer.
            for _ in range(_REPLY_TURNS):
                await asyncio.sleep(0)

    def _may_start(self) -> bool:
        return self._desk.halted is None and len(self._doubts) < _STREAK

    def _done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._desk.changed.set()
        if not task.cancelled() and task.exception():
            self._desk.halt(Halt("paused", f"internal error: {task.exception()!r}", fatal=True))

    async def _work(self, order: Order) -> None:
        turn = self._turns = self._turns + 1
        named = {"nickname": order.nickname, "role": self._setup.profile.role}
        attempts = self._state.attempts[order.row] + 1
        self._desk.emit("spawned", order.row, order.agent, **named, attempts=attempts)
        try:
            outcome = await self._crew.work(order)
        except BaseException:
            self._desk.clear(order.row, order.agent)
            self._end("requeued", order, reason="cancelled")
            raise
        finally:
            self._desk.give_slot(order.agent)
        self._conclude(turn, order, outcome)

    def _conclude(self, turn: int, order: Order, outcome: Outcome) -> None:
        if outcome.kind == "completed":
            files = {"files": outcome.files} if outcome.files else {}
            self._end("completed", order, result=outcome.text, **files)
            self._last_success = max(self._last_success, turn)
        elif outcome.kind == "failed":
            self._end("failed", order, error=outcome.text)
        elif outcome.kind in ("rejected", "exhausted"):
            self._doubts.append(_Doubt(turn, order, outcome))
        elif outcome.kind == "lost":
            self._run_again(order, outcome)
        else:
            self._end("requeued", order, reason=outcome.text)
            fatal = outcome.kind == "fatal"
            if fatal or not self._desk.halted:
                self._desk.halt(Halt("failed" if fatal else "paused", outcome.text, fatal))
        for doubt in [doubt for doubt in self._doubts if self._is_the_rows_own(doubt)]:
            self._doubts.remove(doubt)
            self._end("failed", doubt.order, error=doubt.outcome.text)

    def _is_the_rows_own(self, doubt: _Doubt) -> bool:
        if doubt.outcome.kind == "rejected":
            return self._state.progress.completed > 0
        return doubt.turn < self._last_success  # The server has answered a later row.

    def _judge_doubts(self) -> None:
        """With no row left to tell, blame the server for a streak and the rows for a few."""
        if not self._doubts or self._desk.halted:
            return
        last = self._doubts[-1].outcome
        few = len(self._doubts) < 3 and self._state.progress.completed > 0
        if last.kind == "exhausted" and not few:
            self._desk.halt(Halt("paused", f"The server keeps failing ({last.text})"))
            return
        if last.kind == "rejected" and (self._queue or len(self._doubts) == self._turns):
            advice = "Every row so far met this. Check the model and its parameters."
            self._desk.halt(Halt("failed", f"{last.text} {advice}", fatal=True))
        while self._doubts:
            doubt = self._doubts.pop(0)
            self._end("failed", doubt.order, error=doubt.outcome.text)

    def _run_again(self, order: Order, outcome: Outcome) -> None:
        self._desk.clear(order.row, order.agent)
        losses = self._losses[order.row] = self._losses.get(order.row, 0) + 1
        if losses > _LOSSES:
            self._end("failed", order, error=outcome.text)
        else:
            self._end("requeued", order, reason=outcome.text)
            self._queue.append(order.row)

    def _end(self, kind: str, order: Order, **data: Any) -> None:
        attempts = self._state.attempts
        self._desk.emit(kind, order.row, order.agent, **data, attempts=attempts[order.row])
        for row in self._equals.pop(order.row, ()) if kind != "requeued" else ():
            self._desk.emit(kind, row, **data, reused=True, attempts=attempts[row])
