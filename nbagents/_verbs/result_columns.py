"""Which columns of a frame hold a model's answers, and what the model itself said."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field
from nbagents._core.values import Json
from nbagents._jobs import registry
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, matching, ownership
from nbagents._tables.layout import ATTRS_KEY, CORRECTED, Layout, names_for
from nbagents._tables.merge import field_for, field_values


def model_columns(frame: pd.DataFrame) -> set[str]:
    """Return the columns of fields, edited or not. The frame's columns must be named by text."""
    remembered = frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
    return {*_described(frame), *(name for name in remembered if name in frame)}


def job_of(frame: pd.DataFrame, column: str | None, environment: Environment) -> LiveJob | None:
    """Return the job that wrote a column, or else the frame, if it is remembered and stored."""
    remembered = frame.attrs.get(ATTRS_KEY, {})
    job_id = remembered.get("job") if column is None else remembered.get("columns", {}).get(column)
    if job_id:
        try:
            return registry.find(job_id, environment)
        except AgentsError:
            return None
    return None


def declared(job: LiveJob, column: str) -> Field | None:
    name = field_of(job, column)
    if all(field.name != name for field in job.state.info.fields):
        return None
    return field_for(job.state.info, name, field_values(job.state, {}).get(name, []))


def field_of(job: LiveJob, column: str) -> str:
    placed = job.state.info.layout["fields"] or job.frame()[1]
    return next((field for field, name in placed.items() if name == column), column)


def job_rows(frame: pd.DataFrame, job: LiveJob) -> list[int] | None:
    """Return where each of the frame's rows is in the job, if all of them are."""
    info = job.state.info
    seen = Layout.of(info).template.seen
    if not seen or not set(seen) <= set(frame.columns):
        return None
    ours = matching.of_frame(frame, [name for name in info.headers if name in frame])
    found = matching.pairs(ours, matching.of_job(job.state), seen)
    return list(found.values()) if len(found) == len(frame) else None


def own_answers(frame: pd.DataFrame, column: str, job: LiveJob | None) -> list[Any]:
    """Return a column as the model wrote it, before any correction or edit."""
    shown = cells.values(frame[column])
    if described := _described(frame).get(column):
        field, results, corrected = described
        own = [result.get(field) for result in results]
        expected = [fixed.get(field, value) for fixed, value in zip(corrected, own, strict=True)]
        if _mostly_equal(shown, expected):
            return own
    # An earlier call in a chain has lost its result_json, so its job is asked.
    if job and (rows := job_rows(frame, job)):
        field, state = field_of(job, column), job.state
        said = field_values(state, {}).get(field)
        fixed = field_values(state, job.corrections()).get(field)
        if said and fixed and _mostly_equal(shown, [fixed[row] for row in rows]):
            return [said[row] for row in rows]
    return shown


def null_answers(frame: pd.DataFrame, column: str, job: LiveJob | None) -> set[int]:
    """Return the rows that the model answered, and in which it left the column's field empty."""
    if described := _described(frame).get(column):
        field, results, _ = described
    elif job and (rows := job_rows(frame, job)):
        field = field_of(job, column)
        results = [_object(job.state.results[row] or "") for row in rows]
    else:
        return set()
    return {row for row, result in enumerate(results) if result and result.get(field) is None}


def _mostly_equal(shown: Sequence[Any], expected: Sequence[Any]) -> bool:
    """A few edited cells are corrections. A column that was recoded is another column."""
    given = [(a, b) for a, b in zip(shown, expected, strict=True) if a is not None]
    same = sum(matching.comparable(a).lower() == matching.comparable(b).lower() for a, b in given)
    return same >= 0.75 * len(given)


def _described(frame: pd.DataFrame) -> dict[str, tuple[str, list[Json], list[Json]]]:
    """Return, for each column that a ``result_json`` describes, its field, results and fixes."""
    found = {}
    ours = ownership.bookkeeping(list(frame.columns))
    place = {name: at for at, name in enumerate(frame.columns) if name not in ours}
    for name in sorted(name for name in ours if name.endswith("result_json")):
        prefix, results = name.removesuffix("result_json"), _objects(frame[name])
        fixed = frame.get(prefix + CORRECTED)
        corrected = [{}] * len(frame) if fixed is None else _objects(fixed)
        for field in {key for result in results for key in result}:
            # If the user has a column of that name too, ours was added after theirs.
            if present := [n for n in itertools.islice(names_for(field, prefix), 9) if n in place]:
                found[max(present, key=place.__getitem__)] = (field, results, corrected)
    return found


def _objects(column: pd.Series[Any]) -> list[Json]:
    """Parse each distinct text once: a column of choices has few."""
    texts = column.tolist()
    parsed = {text: _object(text) for text in {t for t in texts if isinstance(t, str)}}
    return [parsed[text] if isinstance(text, str) else {} for text in texts]


def _object(text: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
