"""A job's results beside the Arrow columns that it read."""

from __future__ import annotations

import json
from typing import Any

import pandas as pd
import pyarrow as pa

from nbagents._core.errors import AgentsError, warn
from nbagents._core.fields import Field
from nbagents._core.records import JobInfo
from nbagents._sources.column_types import array_of, field_for, type_of
from nbagents._sources.frames import is_text, metadata_of
from nbagents._tables import cells
from nbagents._tables.arrow_types import arrow_array, arrow_field
from nbagents._tables.layout import ATTRS_KEY, BOOKKEEPING, CORRECTED, MODEL, Layout, free_name
from nbagents._tables.merge import declared_fields

Column = tuple[pa.Field, Any]


def with_results(
    table: pa.Table, out: pd.DataFrame, info: JobInfo, *, whole: bool = False
) -> pa.Table:
    """Return ``table`` with what the job wrote in ``out``, which ``merged`` gave for its rows.

    Every part of a stream gets the same columns: ``result_corrected`` is always there, and a field
    that the schema does not declare is only in ``result_json``. A ``whole`` result has the columns
    of ``out``.
    """
    layout = Layout.of(info)
    written, unfit = _answers(out, info, layout)
    for name in layout.ratings:
        written[name] = (
            pa.field(name, pa.float64()),
            pa.array(cells.values(out[name]), pa.float64()),
        )
    texts = [layout.prefix + name for name in BOOKKEEPING]
    own = [name for name, job in out.attrs[ATTRS_KEY]["columns"].items() if job == info.id]
    if model := _model_column(own, layout, info):
        texts.append(model)
    failing = {f"{layout.prefix}result_status": "failed", f"{layout.prefix}result_error": ""}
    for name in texts:
        values = cells.values(out[name]) if name in out else [None] * len(out)
        for row, cause in unfit.items() if name in failing else ():
            values[row] = failing[name] or cause
        written[name] = pa.field(name, pa.string()), pa.array(values, pa.string())
    if layout.time:
        written[layout.time] = inferred(layout.time, out[layout.time])
        texts.insert(texts.index(f"{layout.prefix}result_status") + 1, layout.time)
    if whole:
        written |= {name: inferred(name, out[name]) for name in own if name not in written}
    marks = cells.values(out[name]) if (name := layout.prefix + CORRECTED) in out else ()
    corrected = {row: json.loads(mark) for row, mark in enumerate(marks) if mark}
    kept = {
        name: _corrected(table, name, out, corrected if name not in own else {})
        for name in table.column_names
        if name in out and name not in written
    }
    fields = [n for f, name in layout.fields.items() for n in (name, *layout.beside(f).values())]
    order = list(out.columns) if whole else [*kept, *fields, *texts]
    return table_of([written.get(name) or kept[name] for name in order], out.attrs)


def table_of(columns: list[Column], attrs: Any) -> pa.Table:
    schema = pa.schema([field for field, _ in columns], metadata_of(attrs))
    return pa.Table.from_arrays([array for _, array in columns], schema=schema)


def inferred(name: str, column: pd.Series[Any]) -> Column:
    """Return a column that no schema describes, in the type of its values."""
    if column.dtype != object:
        array = pa.array(column)
        if pa.types.is_dictionary(array.type):
            if is_text(array.type.value_type):
                choice = arrow_field(name, Field(name, "choice", (*column.cat.categories,)), None)
                return choice, arrow_array(cells.values(column), choice)[0]
            array = array.dictionary_decode()
        return pa.field(name, array.type), array
    values = [None if gap else cell for cell, gap in zip(column, column.isna(), strict=True)]
    field = field_for(name, type_of(values, one_number=True))
    return field, array_of(values, field)


def _model_column(own: list[str], layout: Layout, info: JobInfo) -> str | None:
    """Return the column in which a cascade says who answered."""
    name = free_name(MODEL, layout.prefix, {*info.headers, *layout.fields.values()})
    return name if name in own else None


def _answers(
    out: pd.DataFrame, info: JobInfo, layout: Layout
) -> tuple[dict[str, Column], dict[int, str]]:
    """Return the fields' columns, and why each row fails whose answer they cannot hold."""
    declared, found, causes = declared_fields(info), {}, {}
    for key, name in layout.fields.items():
        field = declared.get(key, Field(key, "string"))
        column = arrow_field(name, field, info.result_schema or info.schema)
        values = cells.to_compare(out[name])
        if field.kind == "date":  # pandas holds a date as a time.
            values = [v.partition("T")[0] if isinstance(v, str) else v for v in values]
        array, unfit = arrow_array(values, column)
        for row in unfit:
            causes[row] = (
                f"unfit answer: {values[row]!r:.60} does not fit the column {name!r}, which is "
                f"{column.type}. It is in {layout.prefix}result_json. Ask for it as text."
            )
        found[name] = column, array
    if causes:
        warn(f"{len(causes):,} rows are marked as failed: {causes[min(causes)]}")
    return found, causes


def _corrected(table: pa.Table, name: str, out: pd.DataFrame, marks: dict[int, Any]) -> Column:
    """Return an input column, with a person's corrections of the earlier job that wrote it."""
    field, column = table.field(name), table.column(name)
    rows = [row for row, mark in marks.items() if name in mark]
    if not rows or name not in out.attrs[ATTRS_KEY]["columns"]:
        return field, column
    values = [marks[row][name] for row in rows]
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    fresh, unfit = arrow_array(values, pa.field(name, kind))
    if unfit:
        raise AgentsError(
            f"The correction {values[unfit[0]]!r:.60} does not fit the column {name!r}, which is "
            f"{kind}. Cast the column to a type that holds it, or correct that row again."
        )
    places = dict(zip(rows, range(len(column), len(column) + len(rows)), strict=True))
    both = pa.chunked_array([*column.chunks, fresh.cast(field.type)], field.type)
    return field, both.take([places.get(row, row) for row in range(len(column))])
