"""Which columns of a frame hold a model's answers, and what the model itself said."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._jobs import writers
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.writers import Writer
from nbagents._tables import cells, matching, ownership
from nbagents._tables.layout import ATTRS_KEY


def model_columns(frame: pd.DataFrame) -> set[str]:
    """Return the columns of fields, edited or not. The frame's columns must be named by text."""
    remembered = frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
    expected = ownership.expected_columns(frame.columns)
    return {*ownership.described(frame), *expected, *(name for name in remembered if name in frame)}


def item_ids(frame: pd.DataFrame, environment: Environment) -> list[str]:
    """Return the ids that a frame's rows have in the job that made it, or none if it lacks some."""
    job_id = frame.attrs.get(ATTRS_KEY, {}).get("job")
    if not (writer := writers.find(job_id, environment) if job_id else None):
        return []
    if writer.job is None:
        return writer.ids_of(frame)
    return [writer.job.state.items.ids[row] for row in job_rows(frame, writer.job) or ()]


def job_rows(frame: pd.DataFrame, job: LiveJob) -> list[int] | None:
    """Return where each of the frame's rows is in the job, if all of them are."""
    info, seen = job.state.info, job.template.seen
    if not seen or not set(seen) <= set(frame.columns):
        return None
    ours = matching.of_frame(frame, [name for name in info.headers if name in frame])
    found = matching.pairs(ours, matching.of_job(job.state), seen)
    return list(found.values()) if len(found) == len(frame) else None


def own_answers(
    frame: pd.DataFrame, column: str, writer: Writer | None
) -> tuple[list[Any], set[int]]:
    """Return a column before any correction or edit, and the rows whose answer is null."""
    said = shown = cells.values(frame[column])
    answered: Sequence[object] = ()
    if found := ownership.described(frame).get(column):
        answered = found.results
        if ownership.mostly(shown, list(map(matching.alike, shown, found.shown))):
            said = [result.get(found.field) for result in found.results]
    if said is shown and writer:  # An earlier call in a chain has lost its result_json.
        known = writer.cells_of(frame, column)
        in_json = found and any(found.field in result for result in found.results)
        if not (in_json or writer.job or all(cell.known for cell in known)):
            raise AgentsError(
                f"The job that wrote {column!r} was removed, and the store has no answer of it for "
                "some of these rows, so the model's answers cannot be told from corrections. Run "
                "the call again, or audit the column as it stands after frame.attrs.clear()."
            )
        answered = [cell.status == "completed" for cell in known]
        if ownership.mostly(shown, [cell.unedited or cell.as_said for cell in known]):
            said = [cell.said for cell in known]
    return said, {row for row, done in enumerate(answered) if done and said[row] is None}
