"""The tally of a streamed job, which asks the job's table of rows and holds none."""

from __future__ import annotations

import concurrent.futures
import contextlib
import json
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.field_classes import MISSING, Group
from nbagents._core.records import Answer
from nbagents._core.state import cause_of
from nbagents._core.values import Json
from nbagents._jobs import origins, registry
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.streaming import results
from nbagents._jobs.streaming.job import StreamedJob
from nbagents._jobs.streaming.row_table import SKIPPED
from nbagents._jobs.streaming.scan import Scan
from nbagents._ui.dashboard.tally import CAUSES, Row, Tally

_KEPT_CELLS = 40  # rows
_WAIT_SECONDS = 1.0


class StreamedTally(Tally):
    """It never reads the source. Without the rows, it has only the job's commonest failures."""

    job: StreamedJob

    def __init__(self, job: LiveJob) -> None:
        super().__init__(job)
        self._counts = Counter[Group]()
        self._cells: dict[int, Json] = {}
        self._examples: dict[str, int] = {}
        self._scan: Scan | None = None
        self._version = -1
        self._reading: concurrent.futures.Future[tuple[int, dict[int, Json]]] | None = None

    @property
    def scan(self) -> Scan:
        if self._scan is None:
            raise AgentsError("This process no longer has the job's rows. Run its call again.")
        return self._scan

    @property
    def size(self) -> int:
        return self._scan.rows.size if self._scan else 0

    @property
    def has_results(self) -> bool:
        return True  # Its table lists pending rows too, so only a filter leaves it empty.

    @property
    def lag(self) -> str:
        return "The corrections are being read, and do not all show yet." * bool(self._reading)

    def catch_up(self) -> None:
        if self.job.scan is not self._scan:
            self._scan, self._cells, self._examples = self.job.scan, {}, {}
            self._version, self._notes_size, self._reading, self.corrections = -1, 0, None, {}
        if self._scan is None:
            causes = self.state.causes
            if causes.total() < self.state.progress.failed:
                causes = Counter(dict(causes.most_common(CAUSES - 1)))
                causes["Other causes"] = self.state.progress.failed - causes.total()
            self._counts = Counter({(None, cause): times for cause, times in causes.items()})
        elif self._newly_corrected() or self._version != self._scan.rows.version:
            self._count()

    def _read_corrections(self) -> tuple[int, dict[int, Json]]:
        """That passes over the table, so a dashboard goes on meanwhile."""
        read = super()._read_corrections
        if not self.may_lag:
            return read()
        if (reading := self._reading) is None:
            reading = self._reading = concurrent.futures.Future()
            threading.Thread(target=_fulfil, args=(reading, read), daemon=True).start()
            concurrent.futures.wait([reading], _WAIT_SECONDS)
        if not reading.done():
            return -1, self.corrections
        self._reading = None
        return reading.result()

    def _count(self) -> None:
        with (rows := self.scan.rows).lock:
            self._version, counts = rows.version, rows.groups.copy()
            counts.update({(field.name, MISSING): rows.counts[SKIPPED] for field in self.charted})
            corrected = rows.shown("position, result", [*self.corrections])
        for row, text in corrected:
            answer = json.loads(text or "{}")
            counts.subtract(self.classes(answer) if text else ())
            counts.update(self.classes(answer | self.corrections[row]))
        self._counts = +counts

    def _sizes(self) -> dict[Group, int]:
        return self._counts

    def row(self, row: int) -> Row:
        return Row(*self.scan.rows.shown("id, status, result, error, at", [row])[0])

    def answer(self, row: int) -> Json:
        answer: Json = json.loads(self.row(row).result or "{}")
        return answer

    def earlier(self, row: int) -> Answer | None:
        return None if self.row(row).result else self.scan.rows.outdated([row]).get(0)

    def cells(self, rows: Sequence[int]) -> dict[int, Json]:
        kept = self._cells if len(self._cells) < _KEPT_CELLS else {}
        if lacking := sorted({*rows} - kept.keys()):
            texts = zip(lacking, self.scan.call_on(lacking).items.rows, strict=True)
            kept |= {row: self.job.template.cells(json.loads(text)) for row, text in texts}
        self._cells = kept
        return kept

    def _extra(self, row: int) -> Json:
        return results.state_of(self.state.info, self.scan, [row]).extras.get(0, {})

    def latest(self) -> list[int]:
        return self._scan.rows.latest[::-1] if self._scan else []

    def example(self, cause: str) -> str:
        if self._scan is None:
            given = (f"{item}: {e}" for item, _, e in self.state.failures if cause_of(e) == cause)
            return next(given, "")
        row = self._examples.get(cause)
        if row is None or cause_of(self.row(row).error or "") != cause:
            if (row := self._scan.rows.first_with(cause)) is None:
                return ""
            self._examples[cause] = row
        return f"{(failed := self.row(row)).item}: {failed.error}"

    def alike(self, row: int) -> int:
        return self.scan.rows.times_asked(row) - 1

    def with_input(self, row: int) -> tuple[LiveJob, int]:
        return self.job.loaded([row]), 0

    def with_agent(self, row: int) -> tuple[LiveJob, int]:
        environment, [outcome] = self.job.environment, self.scan.rows.outcomes([row])
        with contextlib.suppress(AgentsError):  # The part was deleted, or another process has it.
            if outcome.part:
                part = registry.open_job(environment, outcome.part)
                return part, (part.state.items.labels or []).index(str(row))
            for origin in origins.of(self.job.loaded([row]), [0]).values():
                if origin.job in self.state.inner_job_ids:  # An earlier run of this job asked it.
                    return registry.open_job(environment, origin.job), origin.row
        return self.with_input(row)


def _fulfil(future: concurrent.futures.Future[Any], work: Callable[[], Any]) -> None:
    """An executor's thread would hold up the end of the process."""
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
