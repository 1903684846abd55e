"""``map``, ``filter`` and ``pilot`` on a source that is read in batches."""

from __future__ import annotations

import dataclasses
from typing import Any

from nbagents._api import running
from nbagents._api.job import Job, handle, raise_if_stopped
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.streaming.job import StreamedJob
from nbagents._jobs.streaming.row_table import BLOCKED, PENDING, SKIPPED
from nbagents._jobs.streaming.scan import Scan
from nbagents._jobs.streaming.start import StreamedCall
from nbagents._sources.source import MOST_BYTES, Source
from nbagents._verbs import filter as filtering
from nbagents._verbs import native_results
from nbagents._verbs.pilot import pilot as piloting
from nbagents._verbs.pilot.projection import Range

_SURVEYED = 10_000  # rows that stand for the table in a pilot


def job(source: Source, call: Call, environment: Environment, into: Any, *, wait: bool) -> Job:
    prepared = StreamedCall.over(source, call, environment, into)
    return handle(running.run(prepared) if wait else running.start(prepared))


def filter_rows(
    source: Source, call: Call, environment: Environment, into: Any, on_failure: str
) -> Any:
    asking = filtering.question(call, source.names, on_failure)
    live = running.run(StreamedCall.over(source, asking, environment, into, on_failure))
    assert isinstance(live, StreamedJob)
    if into is not None:
        return handle(live).result()
    raise_if_stopped(live)
    kept, tables = live.table()
    kept = native_results.remembered(kept, tables.attrs)
    rows = live.scanned().rows
    first = rows.outcomes(tables.undecided[:1])
    lacking = rows.column("id", tables.undecided), tables.undecided_count, first and first[0].error
    filtering.announce(live, kept, filtering.Undecided(*lacking), on_failure)  # type: ignore[arg-type]
    return kept


def pilot(
    source: Source, call: Call, environment: Environment, n: int, seed: int
) -> piloting.Pilot:
    """Pilot some thousand random rows, and scale the projection to all that have no answer."""
    scan = Scan(source, call, environment)
    scan.look_up(attended=True)
    rows, most = scan.rows, max(1, min(_SURVEYED, int(MOST_BYTES / (scan.row_bytes or 1))))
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
    return piloting.of_call(scan.call_on(positions), n, seed, piloting.Rest(eligible, rows.size, beyond))
