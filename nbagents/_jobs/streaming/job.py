"""A streamed job in this process. Its file has counts and spending, and no row."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nbagents._core import loop
from nbagents._core import state as states
from nbagents._core.errors import AgentsError
from nbagents._core.state import JobState
from nbagents._core.values import dumps
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs import job_corrections
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob, Work, no_item
from nbagents._jobs.streaming import parts, results
from nbagents._jobs.streaming.row_table import BLOCKED, FAILED, PENDING, SKIPPED, Outcome
from nbagents._jobs.streaming.scan import Scan
from nbagents._sources import kinds, sinks
from nbagents._sources.sinks import Sink
from nbagents._sources.source import Source
from nbagents._tables import corrections

_AGAIN = "Run the call that started it again: its finished rows are reused."


class StreamedJob(LiveJob):
    """A job whose rows are in a ``Scan``. Another process reads the source again for that."""

    def __init__(self, state: JobState, environment: Environment, call: Call | None) -> None:
        super().__init__(state, environment, call)
        self.scan: Scan | None = None
        self._source: Source | None = None
        self._sink: Sink | None = None
        self._unwritten = False

    def take(self, scan: Scan, sink: Sink | None, *, called: bool) -> None:
        """Go on with these rows. A call runs the failed ones again, and a resume does not."""
        parts.take_in_earlier(self, scan, with_failures=not called)
        self.scan, self._source, self._sink = scan, scan.source, sink

    def scanned(self, *, changed_too: bool = False) -> Scan:
        """Return the job's rows, after reading them again if this process lacks them."""
        stream = self.state.info.stream
        if self.scan is None:
            if self._source is None and not stream["paths"]:
                raise AgentsError(
                    f"Job {self.id[:8]} stores no table, and this process lacks it. {_AGAIN}"
                )
            source = self._source or kinds.opened(stream["paths"], on_disk=self.environment.on_disk)
            call = dataclasses.replace(self.plan().call, **stream["options"])
            scan = Scan(source, call, self.environment)
            if scan.digest != stream["digest"] and not (changed_too and call.reuse):
                raise AgentsError(f"The rows of job {self.id[:8]} have changed since. {_AGAIN}")
            scan.look_up(attended=self.approvals.attended)
            self.take(scan, self._sink, called=False)
        assert self.scan is not None
        return self.scan

    @property
    def is_unfinished(self) -> bool:
        return self._unwritten or super().is_unfinished

    def drop_rows(self) -> None:
        self.scan = self._corrected = None

    def has_more(self, status: int) -> bool:
        if status == states.FAILED:
            return bool(self.state.progress.failed)
        # All that is left may be the output.
        return self.state.status != "completed" or bool(
            self.scan and self.scan.rows.counts[PENDING]
        )

    def to_ask_again(self, item_ids: Sequence[str]) -> list[int]:
        """Make them pending in the scan. The job itself has no rows to return."""
        rows = (scan := self.scanned()).rows
        if rows.counts[PENDING]:
            raise AgentsError("The job has rows that are pending. Resume it, and then retry these.")
        found = {item_id: rows.position_of(item_id) for item_id in item_ids}
        for item_id in (item_id for item_id, position in found.items() if position is None):
            raise no_item(item_id)
        positions = [position for position in found.values() if position is not None]
        positions = rows.sharing_tasks(positions) if self.state.recipe["reuse"] else positions
        again = [
            Outcome(
                one.position, PENDING, outdated=dumps(one.answer) if one.result else one.outdated
            )
            for one in rows.outcomes(positions)
            if one.status not in (SKIPPED, BLOCKED)
        ]
        rows.record(again)
        scan.chosen |= {one.position for one in again}
        return []

    def own_work(self, status: int) -> Work:
        stream = self.state.info.stream
        if stream["into"] and not (self._sink or stream["path"]):
            raise AgentsError(
                f"Job {self.id[:8]} writes {stream['into']} through a connection that only its own "
                f"process had. {_AGAIN}"
            )
        scan = self.scanned(changed_too=True)
        if stream["path"] and not self._sink:
            self._sink = sinks.sink(stream["path"], scan.source)
        self._unwritten = self._sink is not None
        return functools.partial(_run, scan, FAILED if status == states.FAILED else PENDING)

    def write(self, scan: Scan, coordinator: LocalCoordinator) -> None:
        """Put the output in its place, unless the job is stopped first."""
        if (sink := self._sink) is None:
            return
        path = self.state.info.stream["path"]
        if path and self.leaves_to_later_job(path, coordinator.emitter()):
            self._unwritten = False
            return
        tables, halted = results.Tables(self.state.info, scan, self.corrected()), coordinator.halted
        try:
            for table in tables:
                if coordinator.halted is not halted:
                    return
                sink.write(table)
            if tables.undecided_count and self.state.info.stream["on_failure"] == "raise":
                raise AgentsError(
                    f"{tables.undecided_count:,} rows have no answer, so {sink.describe()} is not "
                    'written. job.retry() asks them again, and on_failure="drop" leaves them out.'
                )
            sink.finish()
            self._unwritten = False
        finally:
            sink.discard()

    def table(self) -> tuple[Any, results.Tables]:
        """Return the result as the source's own kind of table."""
        scan = self.scanned()
        sink = sinks.sink(None, scan.source, self.environment.executor)
        for table in (tables := results.Tables(self.state.info, scan, self.corrected())):
            sink.write(table)
        return sink.finish(), tables

    def corrected(self) -> corrections.Corrected:
        store = self.environment.store
        notes = store.notes(corrections.TOPIC)
        if self._corrected is None or self._corrected[0] != notes:
            id_column = self.state.info.stream["options"]["id_column"]
            found = job_corrections.of_batches(self.state.info, store, self._frames, id_column)
            self._corrected = notes, found
        return self._corrected[1]

    def correct(self, values: Mapping[int, Mapping[str, Any]]) -> None:
        info, rows = self.state.info, self.scanned().rows
        job_corrections.write_in_batches(
            info,
            self.environment.store,
            self._frames,
            info.stream["options"]["id_column"],
            values,
            lambda position: rows.column("id", [position])[0],
            dict(rows.shown("position, result", sorted(values))),
        )

    def _frames(self) -> Iterator[Any]:
        return self.scanned().frames()

    def position_of(self, item_id: str) -> int | None:
        return self.scanned().rows.position_of(item_id)

    def loaded(self, positions: Sequence[int]) -> LiveJob:
        """Return an ordinary job of some rows, to read and never to run."""
        scan = self.scanned()
        prepared = scan.call_on(positions)
        info = dataclasses.replace(self.state.info, stream={})
        state = results.state_of(info, scan, positions, prepared.items)
        state.status, state.version = self.state.status, self.state.version
        state.spent = self.state.spent
        job = LiveJob(state, self.environment, None)
        job.input = prepared.table.frame
        return job


async def _run(
    scan: Scan, status: str, job: LiveJob, coordinator: LocalCoordinator, rows: Sequence[int]
) -> None:
    assert isinstance(job, StreamedJob)
    running = parts.Parts(job, scan, coordinator)
    coordinator.stage = running.stage
    await loop.in_thread(running.run, status)
    if not scan.rows.counts[PENDING]:
        coordinator.stage = lambda: f"Writing {job.state.info.stream['into']}."
        await loop.in_thread(job.write, scan, coordinator)
