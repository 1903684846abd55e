"""Exporting a frame as it is, and telling when a job's export would hold more than a frame."""

from __future__ import annotations

import contextlib
import operator
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._files import export, export_cells
from nbagents._jobs import writers
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, decimals, matching, merge
from nbagents._tables.layout import ATTRS_KEY

_RETURNED = "returned"  # in attrs: the shape of a result that is not its job's own frame
_RECAST = {"true": "1", "false": "0", "<na>": "", "nan": "", "nat": "", "none": ""}


def write(frame: pd.DataFrame, path: Path, environment: Callable[[], Environment]) -> None:
    export.check_path(path, None)
    columns = export_cells.named_columns(typed_for(path, frame, environment))
    export.write_table(columns, path, styled=True)


def typed_for(
    path: Path, frame: pd.DataFrame, environment: Callable[[], Environment]
) -> pd.DataFrame:
    """Return the frame with its answers in the types of their schema that pandas has no dtype for.

    These are Decimals and, in Parquet, lists and records.
    """
    owners, frame = frame.attrs.get(ATTRS_KEY, {}).get("columns", {}), frame.copy(deep=False)
    recognised = writers.recognised(frame)
    for at, name in enumerate(frame.columns):
        if name not in owners and name not in recognised:
            continue
        column = frame.iloc[:, at]
        amounts = decimals.parsed(values := cells.to_compare(column))
        if not (amounts or (column.dtype == object and path.suffix.lower() == ".parquet")):
            continue
        if not (writer := recognised.get(name) or writers.find(owners[name], environment())):
            continue
        info, field = writer.info, merge.declared_fields(writer.info).get(writer.field_of(name))
        if amounts and decimals.declared(info.schema, [writer.field_of(name)]):
            frame.isetitem(at, pd.array(amounts, dtype=object))
        elif field and not amounts:
            typed = export_cells.as_declared(values, field, info.result_schema or info.schema)
            frame.isetitem(at, (column if typed is None else typed).array)
    return frame


def mark_as_result(frame: pd.DataFrame, job: LiveJob, **more: Any) -> None:
    """Tie the result of a filter or a match to its job, and note all that it has."""
    returned = {"rows": len(frame), "columns": cells.headers(frame)}
    ours = {**frame.attrs.get(ATTRS_KEY, {}), "job": job.id, _RETURNED: returned, **more}
    frame.attrs = {**frame.attrs, ATTRS_KEY: ours}


def answers_in(frame: pd.DataFrame, job: LiveJob) -> dict[str, pd.Series[Any]]:
    """Return the columns that a job wrote."""
    owners = frame.attrs[ATTRS_KEY].get("columns", {})
    return _columns(frame, {name for name, owner in owners.items() if owner == job.id})


def is_untouched(frame: pd.DataFrame, job: LiveJob, answers: dict[str, pd.Series[Any]]) -> bool:
    """Say at little cost if a frame is sure to have all of its job's input, and these answers."""
    if job.input is None or len(frame) != len(job.input):
        return False
    ours = _columns(frame)
    if any(name not in ours for name in _expected(frame, job)["columns"]):
        return False
    with contextlib.suppress(KeyError, TypeError, ValueError):  # A cell may be any object.
        given = [*_columns(job.input).items()]
        given += [(name, answers[name]) for name in answers_in(frame, job)]
        return all(n in ours and _same(ours[n], column) for n, column in given)
    return False


def _same(one: pd.Series[Any], other: pd.Series[Any]) -> bool:
    # pandas compares objects by a recursion that an array within itself crashes.
    if one.dtype == other.dtype == object:
        return all(map(operator.is_, one.to_numpy(), other.to_numpy())) and len(one) == len(other)
    return one.equals(other)


def check_nothing_dropped(frame: pd.DataFrame, job: LiveJob) -> None:
    """Refuse the export of a job that was reached through a frame which has less than it had."""
    if lack := _lack(frame, job):
        raise AgentsError(
            f"This job was reached through a frame {lack}, which the job's export would bring "
            "back. Use frame.agents.export(path) to write exactly that frame, or "
            f'nbagents.job("{job.id[:8]}") to export the whole job.'
        )


def _lack(frame: pd.DataFrame, job: LiveJob) -> str | None:
    ours, expected, info = _columns(frame), _expected(frame, job), job.state.info
    if dropped := [name for name in expected["columns"] if name not in ours]:
        return f"without the column {dropped[0]!r}"
    if len(frame) < expected["rows"]:
        return f"without {expected['rows'] - len(frame):,} of its {expected['rows']:,} rows"
    # A cell that was masked is dropped too. Earlier answers may differ by a correction.
    names = [n for n in info.headers if n in ours and n not in info.layout["owners"]]
    seen, stored = set(job.template.seen), matching.of_job(job.state)
    texts = [map(matching.comparable, cells.values(ours[n], seen=n in seen)) for n in names]
    theirs = Counter(zip(*(stored[name] for name in names), strict=True))
    shared = Counter(zip(*texts, strict=True)) & theirs
    if shared.total() < min(expected["rows"], theirs.total()):
        return "in which some of the input was replaced"
    return _replaced_answers(frame, job, expected["rows"])


def _replaced_answers(frame: pd.DataFrame, job: LiveJob, rows: int) -> str | None:
    """Look for answers that the job never had: not before a correction, nor while it ran."""
    ours, now = _columns(frame), job.frame()[0]
    assert job.input is not None
    shown, said = _columns(now), _columns(merge.merged(job.input, job.state, {}, {})[0])
    earlier = Counter(map(_untyped, job.environment.store.note_files.values_seen()))
    status = ours.get(job.state.info.layout["prefix"] + "result_status", ())
    earlier[""] += sum(str(one) in ("pending", "running", "failed") for one in status)
    owners, theirs = (one.attrs[ATTRS_KEY].get("columns", {}) for one in (frame, now))
    answers = {name for name, _ in owners.items() & theirs.items()}
    for name in sorted(answers.intersection(ours, shown, said)):
        held, *had = (Counter(map(_untyped, cells.values(c[name]))) for c in (ours, shown, said))
        if (held - (had[0] | had[1]) - earlier).total() > len(frame) - rows:
            return f"in which some answers of {name!r} were replaced"
    return None


def _untyped(cell: Any) -> str:
    """Return a plain value as text that ``astype`` leaves as it is."""
    text = "" if cell is None else matching.comparable(cell)
    with contextlib.suppress(KeyError):
        return _RECAST[text.casefold()]
    with contextlib.suppress(ValueError):
        return matching.comparable(float(text))
    return text


def _expected(frame: pd.DataFrame, job: LiveJob) -> Json:
    ours, layout = frame.attrs[ATTRS_KEY], job.state.info.layout
    answers = [name for name, owner in ours.get("columns", {}).items() if owner == job.id]
    whole = {
        "rows": len(job.state.items),
        "columns": [*job.state.info.headers, *layout["fields"].values(), *answers],
    }
    found = ours.get(_RETURNED, whole)
    return {**found, "columns": [*found["columns"], *filter(None, layout["index_names"])]}


def _columns(frame: pd.DataFrame, only: set[str] | None = None) -> dict[str, pd.Series[Any]]:
    """A column that has become the index is still there."""
    levels = [(name, at) for at, name in enumerate(frame.index.names) if name is not None]
    found = {str(name): pd.Series(frame.index.get_level_values(at)) for name, at in levels}
    positions = frame.copy(deep=False)
    positions.index, positions.attrs = pd.RangeIndex(len(frame)), {}
    wanted = [name for name in positions if only is None or str(name) in only]
    found = {name: column for name, column in found.items() if only is None or name in only}
    return found | {str(name): positions[name] for name in wanted}
