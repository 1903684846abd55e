"""The driver's end of one Dask worker: its rows, and its calls on the coordinator."""

from __future__ import annotations

import asyncio
import dataclasses
import json
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.events import Event, Kind
from nbagents._core.faults import Pause
from nbagents._dask.wire import Line
from nbagents._engine.protocols import Assignment, CallResult, Coordinator, Outcome

GRACE_SECONDS = 10  # for a worker to stop. Past that its line is cut, which also makes it stop.


class Link:
    """The driver's connection to one worker, with the rows that it has.

    A row ends once: by the worker's outcome, or as lost when nothing more is read from it.
    """

    def __init__(self, address: str, coordinator: Coordinator) -> None:
        self.address, self._coordinator = address, coordinator
        self.rows: dict[int, asyncio.Future[Outcome]] = {}
        self.ready = False
        self.greeted = asyncio.Event()  # It is ready, has refused or has gone.
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._tickets: dict[int, int] = {}  # by the number of the call, which the worker holds

    async def listen(self, line: Line) -> None:
        """Serve the worker until the line ends. Raises ``AgentsError`` if it refuses the job."""
        self._line = line
        try:
            async for kind, *arguments in line.messages():
                getattr(self, f"_on_{kind}")(*arguments)
        finally:
            self.ready = False
            line.cut()
            # First, so that no ticket or slot is granted after the scheduler has cleared a row.
            calls = [call for call in self._calls.values() if call.cancel()]
            lost = Outcome("lost", f"worker lost: the Dask worker {self.address} died or left")
            for row in list(self.rows):
                self._on_outcome(row, lost)
            await asyncio.gather(*calls, return_exceptions=True)

    async def work(self, assignment: Assignment) -> Outcome:
        self.rows[assignment.row] = asyncio.get_running_loop().create_future()
        ended = self.rows[assignment.row]
        task = dataclasses.replace(assignment.task, schema=None)  # The worker has it.
        self._line.send("work", dataclasses.replace(assignment, task=task))
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            self._line.send("cancel", assignment.row)
            if not (await asyncio.wait([ended], timeout=GRACE_SECONDS))[0]:
                self._line.cut()
            if (outcome := await ended).kind == "completed":
                return outcome  # It was on its way, and is paid for.
            raise

    def close(self) -> None:
        self._line.send("close")

    def _on_ready(self) -> None:
        self.ready = True
        self.greeted.set()

    def _on_refused(self, why: str) -> None:
        raise AgentsError(why)

    def _on_outcome(self, row: int, outcome: Outcome) -> None:
        if not (ended := self.rows.pop(row)).done():
            ended.set_result(outcome)

    def _on_event(self, at: float, kind: Kind, row: int, agent: str, data: str) -> None:
        self._coordinator.record(Event(at, kind, row, agent, json.loads(data)))

    def _on_stop(self) -> None:
        self._coordinator.stop()

    def _on_give_slot(self, agent: str) -> None:
        self._coordinator.give_slot(agent)

    def _on_settle(self, number: int, result: CallResult) -> None:
        self._coordinator.settle(self._tickets.pop(number), result)

    def _on_call(self, number: int, method: str, arguments: tuple[Any, ...]) -> None:
        call = self._calls[number] = asyncio.create_task(self._answer(number, method, arguments))
        call.add_done_callback(lambda _: self._calls.pop(number))

    def _on_drop(self, number: int) -> None:
        if number in self._tickets:  # The ticket and the cancellation crossed.
            self._on_settle(number, CallResult("free"))
        elif call := self._calls.get(number):
            call.cancel()

    async def _answer(self, number: int, method: str, arguments: tuple[Any, ...]) -> None:
        if method == "outlook":
            arguments = (self._tickets.get(arguments[0], -1),)
        try:
            value = await getattr(self._coordinator, method)(*arguments)
        except Exception as error:
            sent = error if isinstance(error, Pause) else RuntimeError(repr(error))
            self._line.send("reply", number, None, sent)
            return
        if method == "admit":
            self._tickets[number], value = value[0], (number, value[1])
        self._line.send("reply", number, value, None)
