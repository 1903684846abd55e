"""One run of a streamed job: it starts parts, takes in their outcomes, and counts the rows."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import time
from collections.abc import Iterator, Sequence

from nbagents._core import state as states
from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter
from nbagents._core.state import JobState
from nbagents._core.values import dumps
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._jobs import inner_jobs, launch, registry
from nbagents._jobs.live_job import INTERRUPTED, LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._jobs.streaming.row_table import (
    BLOCKED,
    COMPLETED,
    FAILED,
    PENDING,
    REUSED,
    SKIPPED,
    Outcome,
)
from nbagents._jobs.streaming.scan import Scan
from nbagents._store import lookups

# A part stores its rows. They start small, so that a low cap does not store many unasked ones.
FIRST_ROWS, MOST_ROWS, MOST_BYTES = 1_250, 10_000, 16_000_000
_MOST_OPEN = 10  # A slow row, or a batch, keeps its part open while later ones run.
_POLL_SECONDS, _COUNT_SECONDS = 0.05, 1.0


@dataclasses.dataclass
class _Part:
    """A part under way. ``read`` counts the ended rows that have been taken in."""

    job: LiveJob
    positions: Sequence[int]
    read: int = 0

    @property
    def has_queue(self) -> bool:
        state = self.job.state
        return state.progress.pending > len(state.batches.out)


class Parts:
    """The parts of one run. It blocks, so it is for a thread other than the loop's."""

    def __init__(self, job: LiveJob, scan: Scan, coordinator: LocalCoordinator) -> None:
        assert job.file.writer
        self._job, self._scan, self._rows, self._coordinator = job, scan, scan.rows, coordinator
        self._emit = Emitter(job.file.writer.record)
        self._open: list[_Part] = []
        self._reason: StopReason | None = None  # why a part has stopped early
        self._ran, self._counted_at = 0, 0.0
        self._last: object = None

    def stage(self) -> str | None:
        return next(filter(None, (part.job.hindrance() for part in self._open[:])), None)

    def run(self, status: str) -> None:
        """Ask the rows that have a status, until none is left or the job stops."""
        inner_jobs.catch_up(self._job)
        try:
            for prepared, again in self._calls(status):
                self._start(prepared, again)
                del prepared, again
                while not (self._stopped() or self._has_room()):
                    self._wait()
                if self._stopped():
                    break
            while self._open and not self._coordinator.halted:
                self._wait()
        finally:
            for part in self._open:
                part.job.stop(self._coordinator.halted or INTERRUPTED)
            while self._open:
                self._wait()
            self._count(at_once=True)
            self._job.led = self._job.led[-1:]
            registry.keep(self._job)
        if self._reason:
            self._coordinator.halt(self._reason)

    def _stopped(self) -> bool:
        return bool(self._reason or self._coordinator.halted)

    def _has_room(self) -> bool:
        if len(self._open) >= _MOST_OPEN or any(part.has_queue for part in self._open):
            return False
        return _running([part.job.state for part in self._open]) < self._job.plan().concurrency

    def _calls(self, status: str) -> Iterator[tuple[PreparedCall, LiveJob | None]]:
        """Yield the parts that an earlier run left with their steps and batches, then new ones."""
        reuses, given = self._job.plan().call.reuse, set[int]()
        query = "SELECT DISTINCT part FROM outcomes WHERE status = ? AND part NOTNULL"
        for (part_id,) in [] if reuses and status == FAILED else self._rows.query(query, status):
            with contextlib.suppress(AgentsError):  # It was deleted, or another process has it.
                part = registry.open_job(self._job.environment, part_id)
                if positions := positions_of(part.state, self._scan):
                    given.update(positions)
                    yield self._named(self._scan.call_on(positions), part.state.name), part
        after, size = -1, FIRST_ROWS
        while not self._stopped() and (found := self._rows.with_status(status, after, size)):
            after, size = found[-1], min(2 * size, MOST_ROWS)
            if not (positions := [position for position in found if position not in given]):
                continue
            prepared = self._scan.call_on(positions, MOST_BYTES)
            after = positions[len(prepared.items) - 1]  # Large rows leave some to the next part.
            # An earlier part may have had the same tasks.
            answers = prepared.answers(attended=self._job.approvals.attended)
            answers = {r: a for r, a in answers.items() if positions[r] not in self._scan.chosen}
            self._rows.record([Outcome(positions[row], REUSED, *a) for row, a in answers.items()])
            if left := [row for row in range(len(prepared.items)) if row not in answers]:
                name = f"from row {positions[left[0]] + 1:,}: {self._job.state.name}"
                yield self._named(prepared.subset(left, name), name), None
            self._count()

    def _named(self, prepared: PreparedCall, name: str) -> PreparedCall:
        """The account has the cap, and the latest call the other limits."""
        plan = self._job.plan()
        call = dataclasses.replace(plan.call, name=name, max_cost=None)
        plan = dataclasses.replace(plan, call=call, task=plan.task.unwatched())
        return dataclasses.replace(prepared, plan=plan)

    def _start(self, prepared: PreparedCall, again: LiveJob | None) -> None:
        outer, earlier = self._job, [part.job.state for part in self._open]

        def join(job: LiveJob) -> None:
            job.approvals = outer.approvals
            job.running_beside = functools.partial(_running, earlier)
            inner_jobs.begin(outer, job)

        info, positions = outer.state.info, prepared.table.frame.index.tolist()
        job, _ = launch.start(
            prepared,
            attended=outer.approvals.attended,
            member_of=launch.Membership(info.account, info.group),
            before_spending=join,
            quiet=True,
            again=again,
            replaced=self._scan.to_replace(positions),
        )
        part = _Part(job, positions)
        part.read = len(job.state.finished)
        self._rows.record(outcomes_of(job.state, part.positions, range(len(part.positions))))
        self._open.append(part)
        outer.led = [one.job for one in self._open]

    def _wait(self) -> None:
        ends = [part.job.ended for part in self._open]
        concurrent.futures.wait(ends, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        for part in self._open[:]:
            ended, state = not part.job.running, part.job.state
            rows = state.finished[part.read :]
            part.read, self._ran = part.read + len(rows), self._ran + len(rows)
            self._rows.record(outcomes_of(state, part.positions, sorted({*rows})))
            if ended:
                self._close(part)
            elif part is not self._open[0]:
                part.job.limits_changed()
        self._count()

    def _close(self, part: _Part) -> None:
        self._open.remove(part)
        job = part.job
        self._rows.record(outcomes_of(job.state, part.positions, job.state.rows(states.PENDING)))
        inner_jobs.pass_on(self._job, job.state)
        self._reason = self._reason or job.ended.result()
        for notice in job.state.notices:
            if notice not in self._job.state.notices:
                self._emit("notice", text=notice)
        job.running_beside = int
        if len(part.positions) >= MOST_ROWS // 2:
            gc.collect()  # It frees earlier parts. While rows run, Python seldom looks for cycles.

    def _count(self, *, at_once: bool = False) -> None:
        if not at_once and time.monotonic() - self._counted_at < _COUNT_SECONDS:
            return
        self._counted_at, parts = time.monotonic(), [part.job for part in self._open]
        running = _running([part.state for part in parts])
        now = self._rows.counts, running, [part.state.totals for part in parts]
        if now != self._last:
            self._last = now
            for part in parts:
                inner_jobs.begin(self._job, part)
            count(self._emit, self._scan, running, self._ran)


def count(emit: Emitter, scan: Scan, running: int = 0, ran: int = 0) -> None:
    """Give a job that holds no rows its progress."""
    rows, counts = scan.rows, scan.rows.counts
    failed = counts[FAILED] + counts[BLOCKED]
    emit(
        "counted",
        total=rows.size,
        completed=counts[COMPLETED] + counts[REUSED] + counts[SKIPPED],
        reused=counts[REUSED],
        skipped=counts[SKIPPED],
        failed=failed,
        running=min(running, counts[PENDING]),
        ran=ran,
        causes=dict(rows.causes.most_common(states.LISTED_FAILURES)),
        failures=rows.first_failures(states.LISTED_FAILURES) if failed else [],
    )


def _running(parts: Sequence[JobState]) -> int:
    return sum(state.progress.running for state in parts)


def positions_of(part: JobState, scan: Scan) -> list[int]:
    """Return where a part's rows are in the table, or nothing if they are no longer there."""
    positions = [int(label) if label.isdigit() else -1 for label in part.items.labels or ()]
    return positions if scan.rows.column("key", positions) == part.items.keys else []


def outcomes_of(part: JobState, positions: Sequence[int], rows: Sequence[int]) -> list[Outcome]:
    found = []
    for row in rows:
        status, error = part.statuses[row], part.errors.get(row)
        if status == states.COMPLETED and (answer := part.answer(row)):
            outcome = Outcome(positions[row], REUSED if part.reused[row] else COMPLETED, *answer)
        elif status == states.FAILED and error:
            outcome = Outcome(positions[row], FAILED, error=error)
        else:
            outcome = Outcome(positions[row], PENDING)
        old = part.outdated.get(row)
        found.append(outcome._replace(part=part.info.id, outdated=old and dumps(old)))
    return found


def take_in_earlier(job: LiveJob, scan: Scan, *, with_failures: bool) -> None:
    """Give a new scan what the job's parts have that no lookup finds."""
    store, reuses = job.environment.store, job.state.recipe["reuse"]
    for part_id in job.state.inner_job_ids:
        entry = store.ask(lookups.job, part_id)
        failures = with_failures and entry and entry.failed
        if not entry or (reuses and entry.status == "completed" and not failures):
            continue
        with contextlib.suppress(AgentsError):  # It was deleted, or another process has it.
            part = registry.open_job(job.environment, part_id).state
            positions = positions_of(part, scan)
            before = scan.rows.outcomes(positions)
            rows = [row for row, one in enumerate(before) if one.status in (PENDING, FAILED)]
            if chosen := [*part.chosen_at] * bool(positions):  # An earlier answer is not theirs.
                rows = sorted({*rows, *chosen})
                scan.chosen |= {positions[row] for row in chosen}
            # With reuse, an answer that the lookup has left out no longer holds.
            stale = [states.COMPLETED] * reuses + [states.FAILED] * (not with_failures)
            rows = [row for row in rows if part.statuses[row] not in stale]
            scan.rows.record(outcomes_of(part, positions, rows))
