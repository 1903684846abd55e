"""The columns of an export: the input's, then Codex's ten, then the result's fields."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Container
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.state import JobState
from nbagents._core.values import dumps
from nbagents._files import export_cells
from nbagents._files.export_cells import Column
from nbagents._tables import decimals, merge
from nbagents._tables.cells import MapCell, leaves
from nbagents._tables.corrections import Corrected
from nbagents._tables.layout import BOOKKEEPING, CORRECTED, MODEL, Layout, free_name

_TEXT = ("object", "str", "string")  # the dtypes whose stored values are all that is known

CODEX_COLUMNS = (
    "job_id",
    "item_id",
    "row_index",
    "source_id",
    "status",
    "attempt_count",
    "last_error",
    "result_json",
    "reported_at",
    "completed_at",
)


def columns_of(
    state: JobState, corrected: Corrected, given: pd.DataFrame | None, suffix: str
) -> dict[str, Column]:
    """Return each column under a unique name. ``given`` is the input, if it is in memory."""
    statuses, results = state.outcomes()
    prefix, placed = state.info.layout["prefix"], state.info.layout["fields"]
    columns = _input(state, given, whole=suffix in (".parquet", ".jsonl"))
    for row, values_of_row in corrected.earlier.items():
        for name in values_of_row.keys() & columns.keys():
            columns[name] = cells = export_cells.of(columns[name])
            cells[row] = values_of_row[name]
    corrections = corrected.own.by_row
    theirs = {*columns, *placed.values()}
    for name, values in zip(CODEX_COLUMNS, _bookkeeping(state, statuses, results), strict=True):
        columns[_aside(name, theirs)] = values
    # A key that a model made up must not move a column that scripts look for.
    taken = {*columns, *theirs, *(prefix + name for name in BOOKKEEPING)}
    for field, values in merge.field_values(state, corrections, results).items():
        name = placed.get(field) or free_name(field, prefix, taken)
        exact = decimals.declared(state.info.schema, [field]) and decimals.parsed(values)
        typed = _for_parquet(state, field, values) if suffix == ".parquet" else None
        columns[name] = exact or (values if typed is None else typed)
        for end, title in Layout.of(state.info).beside(field).items():
            numbers = merge.ratings(state, end, field, values, corrections, results)
            columns[title] = pd.Series(numbers, dtype="Float64")
        taken.add(name)
    for name, times in merge.time_column(state, results).items():
        columns[_aside(name, columns)] = times
    if (models := merge.answering_models(state, results)) is not None:
        columns[_aside(prefix + MODEL, columns)] = models
    if corrections:
        marks = [dumps(corrections[r]) if r in corrections else None for r in range(len(results))]
        columns[_aside(prefix + CORRECTED, columns)] = marks
    return columns


def _for_parquet(state: JobState, name: str, values: list[Any]) -> pd.Series[Any] | None:
    if (field := merge.declared_fields(state.info).get(name)) is None:
        return None
    if field.kind == "date-time":  # As in a frame, a time without a zone is given none.
        return merge.typed_column(values, field)
    return export_cells.as_declared(values, field, state.info.result_schema or state.info.schema)


def _input(state: JobState, given: pd.DataFrame | None, *, whole: bool) -> dict[str, Column]:
    """Return the input as it is stored, but with the types that JSON lacks.

    With ``whole``, it also has the vectors and bytes that the store leaves out.
    """
    lacking = (
        Decimal,
        dt.date,
        *((np.ndarray, np.generic, bytes, dt.time, MapCell) if whole else ()),
    )
    columns: dict[str, Column] = {**merge.input_values(state)}
    dtypes = state.info.layout["dtypes"]
    if given is None and not all(dtype in _TEXT for dtype in dtypes):
        given = merge.stored_input(state)
    for at, name in enumerate(columns) if given is not None else ():
        column = given.iloc[:, at]  # type: ignore[union-attr]
        holds_more = dtypes[at] == "object" and any(
            isinstance(part, lacking)
            for cell in column.tolist()
            if type(cell) is not str
            for part in (cell, *leaves(cell))
        )
        if holds_more or dtypes[at] not in _TEXT:
            columns[name] = column
    return columns


def _aside(name: str, taken: Container[str]) -> str:
    numbered = (f"agent_{name}_{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain([name, f"agent_{name}"], numbered) if n not in taken)


def _bookkeeping(
    state: JobState, statuses: list[str], results: list[str | None]
) -> list[list[Any]]:
    errors, size = dict(state.errors), len(statuses)
    seconds = list(map(int, state.finished_at))
    answered = [int(at) or end for at, end in zip(state.answered_at, seconds, strict=True)]
    stamps = {at: dt.datetime.fromtimestamp(at, dt.UTC).isoformat() for at in {*seconds, *answered}}
    ends = list(map(stamps.__getitem__, seconds))
    return [
        [state.info.id] * size,
        state.items.ids,
        list(range(size)),
        state.items.source_ids,
        statuses,
        state.attempts.tolist(),
        [errors.get(row) if status == "failed" else None for row, status in enumerate(statuses)],
        results,
        [
            stamps[at] if s == "completed" else None
            for at, s in zip(answered, statuses, strict=True)
        ],
        [
            at if s in ("completed", "failed") else None
            for at, s in zip(ends, statuses, strict=True)
        ],
    ]
