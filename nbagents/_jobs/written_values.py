"""Answers in native types, back as their job gave them.

A struct has every key, a time has a zone, and a union is text. Left so, an answer would pass for
one that a person has edited.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa

from nbagents._core.fields import Field
from nbagents._core.values import dumps
from nbagents._jobs import writers
from nbagents._jobs.environment import Environment
from nbagents._sources.column_types import UNFIT
from nbagents._sources.frames import is_text, to_pandas
from nbagents._tables import cells, merge, ownership
from nbagents._tables.arrow_types import arrow_array
from nbagents._tables.layout import ATTRS_KEY


def as_written(
    frame: pd.DataFrame, table: pa.Table, environment: Callable[[], Environment]
) -> pd.DataFrame:
    """Return ``to_pandas(table)`` with the cells that a job wrote as they are in its own frame."""
    described = ownership.described(frame)
    owned = frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
    for name in {*described, *owned}.intersection(frame.columns):
        kind = table.field(name).type
        timed = pa.types.is_timestamp(kind)
        if not (timed or is_text(kind) or pa.types.is_nested(kind)):
            continue
        given = described[name].shown if name in described else _of_job(frame, name, environment())
        if is_text(kind) and all(value is None or isinstance(value, str) for value in given):
            continue
        try:
            native = _texts(
                to_pandas(pa.table({name: arrow_array(given, pa.field(name, kind))[0]}))
            )
        except UNFIT:  # The column has been given another type since.
            continue
        now, values = _texts(frame[[name]]), frame[name].tolist()
        meant = {text: value for text, value in zip(native, given, strict=True) if text != "null"}
        for row, text in enumerate(now):
            own = name in described and text == native[row]
            values[row] = given[row] if own else meant.get(text, values[row])
        column = pd.Series(values, dtype=object)
        if timed:
            column = merge.typed_column(cells.to_compare(column), Field(name, "date-time"))
        frame[name] = column
    return frame


def _of_job(frame: pd.DataFrame, name: str, environment: Environment) -> list[Any]:
    """An earlier call in a chain has lost its result_json, so its job is asked."""
    writer = writers.of(frame, name, environment)
    if not (writer and writer.job):
        return []
    found = merge.field_values(writer.job.state, writer.job.corrections())
    return found.get(writer.field_of(name), [])


def _texts(frame: pd.DataFrame) -> list[str]:
    return list(map(dumps, cells.to_compare(frame.iloc[:, 0])))
