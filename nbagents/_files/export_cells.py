"""A frame's columns as the cells of an export: JSON's values, Decimals, dates and times."""

from __future__ import annotations

import datetime as dt
import math
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nbagents._core.fields import Field
from nbagents._core.values import Json, dumps, plain
from nbagents._tables import arrow_types, cells

Column: TypeAlias = "pd.Series[Any] | list[Any]"  # A list holds cells already.


def named_columns(frame: pd.DataFrame) -> list[tuple[str, pd.Series[Any]]]:
    """Return a frame's columns, after the levels of its index that say something."""
    found = [(_name(label), frame.iloc[:, at]) for at, label in enumerate(frame.columns)]
    taken, levels = dict(found), []
    for at, label in enumerate(frame.index.names):
        level = pd.Series(frame.index.get_level_values(at))
        numbers_rows = frame.index.nlevels == 1 and (level.dtype.kind in "iu" or level.empty)
        name = "index" if label is None else _name(label)
        if (label is None and numbers_rows) or (name in taken and of(taken[name]) == of(level)):
            continue
        while name in taken:
            name += "_index"
        taken[name] = level
        levels.append((name, level))
    return levels + found


def as_declared(values: list[Any], field: Field, schema: Json | None) -> pd.Series[Any] | None:
    """Return lists, records or dates in the type that Parquet has for their field, if all fit.

    The values alone would give no type to a column of empty lists, and none to a date in a record.
    """
    import pyarrow as pa

    column = arrow_types.arrow_field(field.name, field, schema)
    if not (pa.types.is_nested(column.type) or pa.types.is_date(column.type)):
        return None
    array, unfit = arrow_types.arrow_array(values, column)
    return None if unfit else pd.Series(pd.arrays.ArrowExtensionArray(array))


def _name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return "_".join(filter(None, map(str, parts)))


def of(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    if str(column.dtype).lower().startswith(("float32", "float16")):
        return cells.values(column)
    found = column.tolist()
    return found if set(map(type, found)) <= {str, int, bool} else list(map(_cell_or_mark, found))


def _cell_or_mark(value: Any) -> Any:
    try:
        return _cell(value, cells.DEPTH)
    except RecursionError:
        return cells.TOO_DEEP


def _cell(value: Any, room: int) -> Any:
    if room < 0:
        raise RecursionError
    if isinstance(value, Decimal):
        return value if value.is_finite() else None if value.is_nan() else float(value)
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, dt.date):
        return None if value is pd.NaT else value
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_cell(item, room - 1) for item in value]
    if isinstance(value, dict):
        return {text(plain(key)): _cell(item, room - 1) for key, item in value.items()}
    return plain(value, room)


def text(cell: Any) -> str:
    """Return a cell as a text file shows it. A time has its offset from UTC, if it has a zone."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, dt.date):
        return cell.isoformat()
    return str(cell) if isinstance(cell, float) else json_text(cell)


def json_text(cell: Any) -> str:
    try:
        return dumps(cell)
    except (TypeError, ValueError):  # The json module cannot write a Decimal as a number.
        if isinstance(cell, list):
            return f"[{','.join(map(json_text, cell))}]"
        if isinstance(cell, dict):
            return "{" + ",".join(f"{dumps(k)}:{json_text(v)}" for k, v in cell.items()) + "}"
        return str(cell) if isinstance(cell, Decimal) else dumps(plain(cell))
