"""Checking a call on a source that is read in batches, and starting its job."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from nbagents._core.errors import AgentsError, tell
from nbagents._core.events import Emitter
from nbagents._core.model import TableModel
from nbagents._core.records import JobInfo
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs import earlier_jobs, loaded_answers
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._jobs.streaming import parts, results
from nbagents._jobs.streaming.job import StreamedJob
from nbagents._jobs.streaming.row_table import PENDING, REUSED
from nbagents._jobs.streaming.scan import Scan
from nbagents._sources import sinks
from nbagents._sources.sinks import Sink
from nbagents._sources.source import Source
from nbagents._store import remains
from nbagents._tables.corrections import Applied, Corrected

_SAMPLED = 4096  # of the smallest keys, among which an account finds its own after the table grew
_PROBED, _MOST_REPEATS = 20, 200_000


@dataclasses.dataclass(frozen=True)
class StreamedCall(PreparedCall):
    """A call that stands for all the rows of a ``Scan``, and holds none."""

    scan: Scan
    sink: Sink | None
    stream: Json

    @classmethod
    def over(
        cls, source: Source, call: Call, environment: Environment, into: Any, on_failure: str = ""
    ) -> StreamedCall:
        """Read and check the source. ``on_failure`` is given for a filter."""
        sink = None if into is None else checked_sink(source, call, into)
        scan = Scan(source, call, environment, sink.folder if sink else None)
        empty, table = scan.empty, scan.empty.table
        table = dataclasses.replace(
            table, layout=dataclasses.replace(table.layout, filters=bool(on_failure))
        )
        template = table.layout.template
        stream = {
            "digest": scan.digest,
            "paths": source.paths,
            "into": sink and sink.describe(),
            "path": sink.describe() if sink and not isinstance(into, tuple | list) else None,
            "on_failure": on_failure,
            "options": {
                "columns": [*template.attached],
                "attachments": [*table.named_files] or None,
                "id_column": table.id_column,
                "prefix": call.prefix,
                "on_missing": call.on_missing,
            },
        }
        return cls(empty.plan, table, empty.items, empty.unsent, scan, sink, stream)

    @property
    def keys(self) -> Collection[str]:
        query = "SELECT DISTINCT key FROM rows ORDER BY 1 LIMIT ?"
        return [key for (key,) in self.scan.rows.query(query, _SAMPLED)]

    @property
    def size(self) -> int:
        return self.scan.rows.size

    def info(self) -> JobInfo:
        info = super().info()
        return dataclasses.replace(info, group=info.id, stream=self.stream)

    def fingerprint(self, task_identity: str) -> str:
        return digest(dumps([super().fingerprint(task_identity), self.stream]))

    def check(self, attended: bool) -> None:
        """Look up the stored answers, and refuse all that can be refused before a request."""
        scan, plan = self.scan, self.plan
        if self.sink:
            tables = results.Tables(self.info(), scan, Corrected(Applied(), {}))
            self.sink.check(tables.of(range(0), scan.take([])).schema)
        scan.look_up(attended=attended)
        if missing := scan.rows.counts[PENDING]:
            if not plan.call.may_send:
                template = self.table.layout.template
                raise loaded_answers.unanswered(plan, template, missing, self.size)
            plan.executor()
            if plan.call.reuse and not scan.rows.counts[REUSED]:
                first = scan.call_on(range(min(_PROBED, self.size)))
                if line := earlier_jobs.one_difference(first):
                    tell(line)

    def before_spending(self, job: LiveJob) -> None:
        assert isinstance(job, StreamedJob)
        job.take(self.scan, self.sink, called=True)
        # Reused rows are not stored, and ``forget`` must spare an answer that one of them shares.
        query = f"SELECT substr(key, 1, {remains.MARK}), count(*) FROM rows GROUP BY key"
        counts = dict(self.scan.rows.query(f"{query} HAVING count(*) > 1 LIMIT ?", _MOST_REPEATS))
        question = digest(dumps([self.plan.identity, self.plan.call.instruction]))
        job.environment.store.change(remains.keep, {remains.REPEATS + question: counts or None})
        with job.writing() as writer:
            parts.count(Emitter(writer.record), self.scan)


def checked_sink(source: Source, call: Call, into: Any) -> Sink:
    if isinstance(call.model, TableModel):
        raise AgentsError(
            "A Cascade decides about all rows at once, so it must hold them and cannot stream. "
            "Leave out into=, or pass the strong model itself."
        )
    if call.output_csv_path is not None:
        raise AgentsError("into= and output_csv_path= both name an output. Keep one.")
    return sinks.sink(into, source)
