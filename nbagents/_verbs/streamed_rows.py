"""``map``, ``filter``, ``pilot`` and ``audit`` on a source that is read in batches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import pandas as pd

from nbagents._api import running
from nbagents._api.job import Job, handle, raise_if_stopped
from nbagents._api.workspace import environment_of
from nbagents._core.model import TableModel
from nbagents._jobs import writers
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.streaming.job import StreamedJob
from nbagents._jobs.streaming.row_table import BLOCKED, PENDING, SKIPPED
from nbagents._jobs.streaming.scan import Scan
from nbagents._jobs.streaming.start import StreamedCall, checked_sink
from nbagents._sources import room
from nbagents._sources.frames import to_pandas
from nbagents._sources.pandas_frames import DaskFrame
from nbagents._sources.source import MOST_BYTES, Source
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs import filter as filtering
from nbagents._verbs import native_results
from nbagents._verbs.audit.audit import Audit
from nbagents._verbs.pilot import pilot as piloting

_SURVEYED = 10_000  # rows that stand for the table in a pilot


def is_better(source: Source, verb: str, call: Call | None, environment: Environment) -> bool:
    """Say if a verb without ``into=`` should stream. Only a Dask table can hold all of a map."""
    if call and (isinstance(call.model, TableModel) or call.output_csv_path is not None):
        return False
    if verb in ("map", "submit") and not isinstance(source, DaskFrame):
        return False
    return environment.on_disk and room.is_large(source, verb)


class StreamedRows:
    """What ``HeldRows`` does, without holding them."""

    def __init__(self, source: Source, attrs: dict[Any, Any], into: Any) -> None:
        self._source, self._attrs, self._into = source, attrs, into

    def _asking(self, call: Call) -> Call:
        if not self._source.hidden:
            return call
        first = next(self._source.batches(), self._source.schema.empty_table())
        return native_results.FileRows(to_pandas(first), self._source, first).asking(call)

    def start(self, call: Call, environment: Environment, *, wait: bool) -> Job:
        prepared = StreamedCall.over(self._source, self._asking(call), environment, self._into)
        return handle(running.run(prepared) if wait else running.start(prepared))

    def filter(self, call: Call, environment: Environment, on_failure: str) -> Any:
        asking = filtering.question(self._asking(call), self._source.names, on_failure)
        prepared = StreamedCall.over(self._source, asking, environment, self._into, on_failure)
        job = running.run(prepared)
        assert isinstance(job, StreamedJob)
        if self._into is not None:
            return handle(job).result()
        raise_if_stopped(job)
        (kept, tables), rows = job.table(), job.scanned().rows
        errors = [outcome.error for outcome in rows.outcomes(tables.undecided)] or [None]
        ids = rows.column("id", tables.undecided)
        undecided = filtering.Undecided(ids, tables.undecided_count, errors[0])
        filtering.announce(
            job, native_results.remembered(kept, tables.attrs), undecided, on_failure
        )
        return kept

    def pilot(self, call: Call, environment: Environment, n: int, seed: int) -> piloting.Pilot:
        """Pilot some thousand random rows, and scale the projection to all without an answer."""
        if self._into is not None:
            checked_sink(self._source, call, self._into)
        scan = Scan(self._source, self._asking(call), environment)
        scan.look_up(attended=True)
        rows, most = (
            scan.rows,
            max(1, min(_SURVEYED, int(MOST_BYTES / (scan.row_bytes or 1)))),
        )
        # Keys are digests, so the smallest are a random sample, and the same one in every run.
        joined = "FROM rows JOIN outcomes USING (position) WHERE status"
        smallest = f"SELECT position {joined} %s ORDER BY key LIMIT ?"
        drawn = {at for (at,) in rows.query(smallest % "NOT IN (?, ?)", SKIPPED, BLOCKED, most)}
        positions = sorted(drawn.union(at for (at,) in rows.query(smallest % "= ?", PENDING, most)))
        counted = "DISTINCT key" if call.reuse else "*"
        [(waiting,)] = rows.query(f"SELECT count({counted}) {joined} = ?", PENDING)
        pairs = zip(rows.column("key", positions), rows.outcomes(positions), strict=True)
        here = [key for key, outcome in pairs if outcome.status == PENDING]
        beyond = waiting - len({*here} if call.reuse else here)
        eligible = [row for row, position in enumerate(positions) if position in drawn]
        return piloting.of_call(
            scan.call_on(positions), n, seed, piloting.Rest(eligible, rows.size, beyond)
        )

    def audit(self, column: Hashable, *options: Any) -> Audit:
        from nbagents._verbs.audit import whole_table

        ours = self._attrs.get(ATTRS_KEY, {})
        if writer := "job" in ours and writers.find(ours["job"], environment_of()):
            ours = ours | {"id_column": writer.id_column}
        return whole_table.of_batches(
            self._frames, self._attrs | {ATTRS_KEY: ours}, column, *options
        )

    def _frames(self) -> Iterator[pd.DataFrame]:
        start = 0
        for batch in self._source.batches():
            yield to_pandas(batch, gaps=True).set_axis(range(start, start := start + len(batch)))
