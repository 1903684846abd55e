"""Answers as Arrow arrays, whose types depend on the call's schema and never on the values."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nbagents._core.fields import Field, field_of, options, types_of
from nbagents._core.values import Json, as_text, dumps, encodable

if TYPE_CHECKING:
    import pyarrow as pa

_CLASSES = b"nbagents.classes"  # A column without rows has no dictionary to hold them.
_LEVELS = 20  # Arrow cannot read a Parquet file that is nested much deeper.
_EXACT: dict[str, set[type]] = {"boolean": {bool}, "integer": {int}, "number": {int, float}}
_UNFIT = (OverflowError, TypeError, ValueError)


def arrow_field(name: str, field: Field, schema: Json | None) -> pa.Field:
    """Return the column ``name`` for a field of ``schema``, which describes the whole result.

    A choice among texts is a dictionary, and a time is in UTC. What has no one type, such as a
    union, a Decimal or an object with free keys, is text.
    """
    import pyarrow as pa

    if field.kind == "choice" and all(isinstance(choice, str) for choice in field.choices):
        classes = {_CLASSES: dumps(field.choices)}
        return pa.field(name, pa.dictionary(pa.int32(), pa.string()), metadata=classes)
    root = schema or {}
    nodes = [form.get("properties", {}).get(field.name) for form in options(root, root)]
    return pa.field(name, _type(field, nodes, root, ()))


def classes_of(column: pa.Field) -> list[str] | None:
    """Return all the classes of a column that ``arrow_field`` made for a choice."""
    found = (column.metadata or {}).get(_CLASSES)
    return json.loads(found) if found else None


def arrow_array(values: Sequence[Any], column: pa.Field) -> tuple[pa.Array, list[int]]:
    """Return JSON values in a column's type, and the rows left null since theirs does not fit."""
    import pyarrow as pa

    if (classes := classes_of(column)) is not None:
        place = {name: at for at, name in enumerate(classes)}
        codes = [place.get(value) if isinstance(value, str) else None for value in values]
        unfit = [row for row, at in enumerate(codes) if at is None and values[row] is not None]
        array = pa.DictionaryArray.from_arrays(
            pa.array(codes, column.type.index_type), pa.array(classes, column.type.value_type)
        )
        return array, unfit
    cells, unfit, convert = [], [], _converter(column.type)
    for row, value in enumerate(values):
        try:
            cells.append(convert(value))
        except _UNFIT:
            cells.append(None)
            unfit.append(row)
    return pa.array(cells, column.type), unfit


def _type(field: Field, nodes: list[Any], root: Json, outer: tuple[int, ...]) -> pa.DataType:
    import pyarrow as pa

    kinds = set(map(type, field.choices))
    kind = next((k for k, exact in _EXACT.items() if kinds and kinds <= exact), field.kind)
    simple = {
        "boolean": pa.bool_(),
        "integer": pa.int64(),
        "number": pa.float64(),
        "date": pa.date32(),
        "date-time": pa.timestamp("us", "UTC"),
    }
    if kind != "other":
        return simple.get(kind, pa.string())
    forms = [form for node in nodes for form in options(node, root) if types_of(form) != {"null"}]
    if not forms or len(outer) >= _LEVELS or id(forms[0]) in outer:  # It may contain itself.
        return pa.string()

    def inner(parts: list[Any]) -> pa.DataType:
        found = field_of("", {"anyOf": parts}, root)
        return _type(found, parts, root, (*outer, id(forms[0])))

    if all(types_of(form) - {"null"} == {"array"} for form in forms):
        loose = any("prefixItems" in form or not form.get("items") for form in forms)
        return pa.list_(pa.string() if loose else inner([form["items"] for form in forms]))
    if all(form.get("properties") and not form.get("additionalProperties") for form in forms):
        names = dict.fromkeys(name for form in forms for name in form["properties"])
        return pa.struct({n: inner([form["properties"].get(n) for form in forms]) for n in names})
    return pa.string()


def _converter(kind: pa.DataType) -> Any:
    """Return a function from a JSON value to what Arrow takes. Arrow alone would cut 1.5 to 1."""
    import pyarrow as pa

    convert: Any
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = _converter(kind.value_type)

        def convert(value: Any) -> Any:
            return list(map(item, _only(value, list)))
    elif pa.types.is_struct(kind):
        parts = {part.name: _converter(part.type) for part in kind}

        def convert(value: Any) -> Any:
            if not _only(value, dict).keys() <= parts.keys():
                raise ValueError
            return {name: parts[name](part) for name, part in value.items()}
    else:
        scalars = {
            pa.types.is_boolean: lambda value: _only(value, bool),
            pa.types.is_integer: _whole,
            pa.types.is_floating: lambda value: float(_only(value, int, float)),
            pa.types.is_date: dt.date.fromisoformat,
            pa.types.is_timestamp: _time,
        }
        convert = next((found for test, found in scalars.items() if test(kind)), _text)
    return lambda value: None if value is None else convert(value)


def _only(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError
    return value


def _whole(value: Any) -> int:
    if _only(value, int, float) != int(value) or not -(2**63) <= value < 2**63:
        raise ValueError
    return int(value)


def _time(value: Any) -> dt.datetime:
    time = dt.datetime.fromisoformat(_only(value, str).upper())
    return time.astimezone(dt.UTC) if time.tzinfo else time.replace(tzinfo=dt.UTC)


def _text(value: Any) -> str:
    return encodable(as_text(value))
