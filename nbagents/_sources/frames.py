"""From Arrow to pandas, so that equal rows are the same tasks whatever table they were in."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nbagents._core.values import dumps, plain
from nbagents._tables.arrow_types import classes_of
from nbagents._tables.cells import MapCell

ATTRS = b"PANDAS_ATTRS"
# A field's metadata, for cells that Arrow has no type for.
AS_JSON = {b"nbagents.cells": b"json"}
AS_INTEGERS = {b"nbagents.cells": b"integers"}

_Convert = Callable[[Any], Any]


def to_pandas(table: pa.Table, *, gaps: bool = False) -> pd.DataFrame:
    """Return a frame with nothing rounded: whole numbers stay whole beside a null.

    With ``gaps``, they have a type that takes nulls even if this table has none.
    """
    pairs = zip(table.schema, table.columns, strict=True)
    columns = {field.name: _series(field, column, gaps) for field, column in pairs}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
    frame.attrs = {**attrs_of(table.schema)}
    return frame


def attrs_of(schema: pa.Schema) -> dict[Any, Any]:
    found: dict[Any, Any] = json.loads((schema.metadata or {}).get(ATTRS, "{}"))
    return found


def metadata_of(attrs: Mapping[Any, Any]) -> dict[bytes, bytes]:
    """Return attrs as pandas stores them in a Parquet file."""
    return {ATTRS: dumps(plain(attrs)).encode()} if attrs else {}


def with_attrs(table: pa.Table, attrs: Mapping[Any, Any]) -> pa.Table:
    others = {key: value for key, value in (table.schema.metadata or {}).items() if key != ATTRS}
    return table.replace_schema_metadata(others | metadata_of(attrs))


def has_mark(field: pa.Field, mark: Mapping[bytes, bytes]) -> bool:
    return mark.items() <= (field.metadata or {}).items()


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return not types.is_map(kind) and types.is_nested(kind) and hasattr(kind, "value_type")


def nullable_dtype(kind: pa.DataType) -> Any:
    """Return pandas' type for whole numbers or booleans with gaps, and None for any other."""
    if types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("int", "Int").replace("u", "U"))
    return pd.BooleanDtype() if types.is_boolean(kind) else None


def _series(field: pa.Field, column: pa.ChunkedArray, gaps: bool = True) -> pd.Series[Any]:
    kind = field.type
    if has_mark(field, AS_JSON):
        return _objects(column, json.loads)
    if has_mark(field, AS_INTEGERS):
        return _objects(column, int)
    if types.is_dictionary(kind):
        return _categories(field, column)
    if types.is_string_view(kind):
        column = column.cast(pa.large_string())
    elif is_list(kind) and types.is_floating(kind.value_type):
        pass  # Vectors stay arrays, which are small, and which a job leaves out of its store.
    elif types.is_nested(kind) or types.is_interval(kind) or _is_foreign(kind):
        return _objects(column, _converter(kind))
    elif (types.is_date32(kind) or types.is_timestamp(kind)) and _has_infinity(column):
        return pd.Series(list(map(_time_or_infinity, column)), dtype=object)
    found: pd.Series[Any] = column.to_pandas(
        types_mapper=nullable_dtype if gaps or column.null_count else None
    )
    return found


def _has_infinity(column: pa.ChunkedArray) -> bool:
    return any(isinstance(_time_or_infinity(end), str) for end in pc.min_max(column).values())


def _time_or_infinity(cell: pa.Scalar) -> Any:
    """Warehouses mark an open end with a time that Python has no value for."""
    try:
        return cell.as_py()
    except (OverflowError, ValueError):
        return "infinity" if cell.value > 0 else "-infinity"


def _is_foreign(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and not kind.extension_name.startswith("pandas.")


def _categories(field: pa.Field, column: pa.ChunkedArray) -> pd.Series[Any]:
    kind = field.type
    if not is_text(kind.value_type):
        chunks = [chunk.dictionary.take(chunk.indices) for chunk in column.chunks]
        return _series(field.with_type(kind.value_type), pa.chunked_array(chunks, kind.value_type))
    listed = [name for chunk in column.chunks for name in chunk.dictionary.to_pylist()]
    names = dict.fromkeys([*(classes_of(field) or ()), *listed])
    place = {name: at for at, name in enumerate(name for name in names if name is not None)}
    codes = [np.empty(0, np.int64)]
    for chunk in column.chunks:
        own = np.array([*(place.get(name, -1) for name in chunk.dictionary.to_pylist()), -1])
        codes.append(own[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
    dtype = pd.CategoricalDtype(list(place), kind.ordered)
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), dtype=dtype))


def _objects(column: pa.ChunkedArray, convert: _Convert | None) -> pd.Series[Any]:
    cells = column.to_pylist()
    return pd.Series(list(map(_or_none(convert), cells)) if convert else cells, dtype=object)


def _converter(kind: pa.DataType) -> _Convert | None:
    """Return what makes Python's value of an Arrow cell that of a pandas cell, if they differ."""
    if types.is_map(kind):
        item = _or_none(_converter(kind.item_type))
        key = _or_none(_key_text if types.is_nested(kind.key_type) else _converter(kind.key_type))
        return lambda pairs: MapCell({key(name): item(value) for name, value in pairs})
    if is_list(kind):
        inner = _converter(kind.value_type)
        return (lambda items: list(map(_or_none(inner), items))) if inner else None
    if types.is_struct(kind):
        parts = {part.name: _or_none(found) for part in kind if (found := _converter(part.type))}
        return (lambda cell: cell | {n: f(cell[n]) for n, f in parts.items()}) if parts else None
    if types.is_interval(kind):
        return _interval
    if types.is_duration(kind):
        return pd.Timedelta
    return np.float32 if types.is_float32(kind) else np.float16 if types.is_float16(kind) else None


def _key_text(key: Any) -> str:
    return dumps(plain(key))


def _interval(cell: Any) -> Any:
    """A month has no length, so an interval with months is text."""
    rest = pd.Timedelta(days=cell.days) + pd.Timedelta(nanoseconds=cell.nanoseconds)
    return f"{cell.months} months {rest}" if cell.months else rest


def _or_none(convert: _Convert | None) -> _Convert:
    return lambda cell: cell if cell is None or convert is None else convert(cell)
