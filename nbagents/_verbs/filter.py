"""``df.agents.filter``: the rows for which an instruction holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from nbagents._api import frame_export, running
from nbagents._api.job import handle, keep_while_alive, raise_if_stopped
from nbagents._core.errors import AgentsError, JobError, warn
from nbagents._core.template import Template
from nbagents._jobs import report
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables import cells
from nbagents._tables.layout import FILTER_PREFIX, KEEP
from nbagents._tables.merge import field_values
from nbagents._verbs import history

HOW_TO_ANSWER = '\n\nSet "keep" to true if that holds (the answer is yes), and to false if not.'
_LISTED = 5


class Undecided(NamedTuple):
    """The rows without a verdict: the ids of the first few, their count, and the first's error."""

    ids: Sequence[str]
    rows: int
    error: str | None


def question(call: Call, names: Sequence[str], on_failure: str) -> Call:
    if not (isinstance(on_failure, str) and on_failure in ("raise", "drop")):
        raise AgentsError(f'on_failure must be "raise" or "drop", not {on_failure!r:.80}.')
    Template.parse(call.instruction, names)
    return replace(
        call,
        instruction=call.instruction + HOW_TO_ANSWER,
        output_schema={KEEP: bool},
        prefix=FILTER_PREFIX,
        name=call.name or f"filter: {' '.join(call.instruction.split())[:52]}",
    )


def filter_rows(
    frame: pd.DataFrame, call: Call, environment: Environment, on_failure: str
) -> pd.DataFrame:
    prepared = PreparedCall.of(frame, question(call, cells.headers(frame), on_failure), environment)
    table = replace(prepared.table, layout=replace(prepared.table.layout, filters=True))
    job = running.run(replace(prepared, table=table))
    raise_if_stopped(job)
    state = job.state
    verdicts = field_values(state, job.corrections(), state.results)[KEEP]
    kept = frame.iloc[[row for row, verdict in enumerate(verdicts) if verdict]].copy()
    frame_export.mark_as_result(kept, job)
    history.add(kept, job.id, job.template.seen, (), kept=len(kept))
    keep_while_alive(kept, handle(job))
    skipped = set(state.info.skipped)
    missing = [
        row for row, verdict in enumerate(verdicts) if verdict is None and row not in skipped
    ]
    ids = [state.items.ids[row] for row in missing[:_LISTED]]
    error = state.errors.get(missing[0]) if missing else None
    announce(job, kept, Undecided(ids, len(missing), error), on_failure)
    return kept


def announce(job: LiveJob, kept: Any, undecided: Undecided, on_failure: str) -> None:
    """Raise or warn about the rows without a verdict, with all else that the user must hear."""
    state = job.state
    notices = [*report.on_corrections(job.corrected().own, FILTER_PREFIX), *state.notices]
    if undecided.rows:
        ids = [*undecided.ids[:_LISTED]] + ["…"] * (undecided.rows > _LISTED)
        cause = state.error or undecided.error or "cleared by a correction"
        problem = (
            f"{undecided.rows:,} of {state.progress.total:,} rows have no answer: {', '.join(ids)} "
            f"({cause[:200].rstrip('.')})."
        )
        if on_failure == "raise":
            reuses = state.goes_on
            again = "The same call asks" if reuses else "error.job.retry() and resume() ask"
            advice = (
                f'{again} only about those. To leave them out, pass on_failure="drop". This '
                "error's .result has the rows kept so far, and its .job has every row."
            )
            raise JobError(" ".join([problem, advice, *notices]), handle(job), kept)
        notices.append(f"{problem} They are left out. The result's .agents.job has every row.")
    if notices:
        warn(" ".join(notices))
