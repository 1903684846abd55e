"""One Arrow type for a column of Python's values, or for a column that is in several files."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from nbagents._core.errors import AgentsError
from nbagents._core.values import dumps
from nbagents._sources.frames import AS_JSON, has_mark, is_list, is_text
from nbagents._tables import cells as json_cells

UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)

_LEVELS = 20
_FAMILIES = types.is_integer, types.is_decimal, types.is_timestamp, types.is_duration, types.is_time


def type_of(cells: Iterable[Any], *, one_number: bool, room: int = _LEVELS) -> pa.DataType | None:
    """Return the type that gives these values back as they are, if there is one.

    With ``one_number``, as in JSON, 1 and 1.0 are the same value.
    """
    present = [cell for cell in cells if cell is not None]
    kinds = set(map(type, present))
    if not kinds or kinds == {str}:
        return pa.string() if kinds else pa.null()
    if kinds == {dict} and room:
        # A struct would add every row's keys to each object.
        names, *others = set(map(tuple, present))
        if others or set(map(type, names)) != {str}:
            return None
        columns = {name: [cell[name] for cell in present] for name in names}
        parts = {n: type_of(c, one_number=one_number, room=room - 1) for n, c in columns.items()}
        return None if None in parts.values() else pa.struct(parts)
    if kinds <= {list, tuple, np.ndarray} and room:
        items = (item for cell in present for item in cell)
        inner = type_of(items, one_number=one_number, room=room - 1)
        return None if inner is None else pa.list_(inner)
    alike = len(kinds) == 1 or (one_number and kinds == {int, float})
    if alike and kinds.isdisjoint({dict, list, tuple, set, np.ndarray}):
        zoned = hasattr(present[0], "tzinfo")  # Arrow would give all times the first one's zone.
        if not zoned or len({str(cell.tzinfo) for cell in present}) == 1:
            with contextlib.suppress(*UNFIT):
                return pa.array(present).type
    return None


def joined(a: pa.DataType | None, b: pa.DataType | None, *, one_number: bool) -> pa.DataType | None:
    """Return a type in which the values of both read as before, if there is one."""
    if a is None or b is None:
        return None
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if types.is_dictionary(a) or types.is_dictionary(b):
        first, second = (k.value_type if types.is_dictionary(k) else k for k in (a, b))
        inner = joined(first, second, one_number=one_number)
        both = inner is not None and types.is_dictionary(a) and types.is_dictionary(b)
        return pa.dictionary(pa.int32(), inner) if both else inner
    if is_text(a) and is_text(b):
        return pa.large_string()
    if is_list(a) and is_list(b):
        inner = joined(a.value_type, b.value_type, one_number=one_number)
        return None if inner is None else pa.large_list(inner)
    if types.is_struct(a) and types.is_struct(b) and [f.name for f in a] == [f.name for f in b]:
        parts = {f.name: joined(f.type, b[f.name].type, one_number=one_number) for f in a}
        return None if None in parts.values() else pa.struct(parts)
    binary = {a, b} == {pa.binary(), pa.large_binary()}
    numbers = one_number and {a, b} == {pa.int64(), pa.float64()}
    if binary or numbers or any(family(a) and family(b) for family in _FAMILIES):
        with contextlib.suppress(*UNFIT):
            schemas = [pa.schema({"": a}), pa.schema({"": b})]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    return None


def field_for(name: str, kind: pa.DataType | None) -> pa.Field:
    """Values that have no one type are kept as JSON, which ``to_pandas`` reads back."""
    return pa.field(name, pa.string(), metadata=AS_JSON) if kind is None else pa.field(name, kind)


def array_of(cells: Sequence[Any], field: pa.Field) -> pa.Array:
    if has_mark(field, AS_JSON):
        values = map(json_cells.plain_or_marked, cells)
        return pa.array([None if value is None else dumps(value) for value in values], field.type)
    try:
        return pa.array(cells, field.type, from_pandas=True)
    except UNFIT as error:
        raise AgentsError(
            f"The column {field.name!r} has a value that does not fit its type, {field.type}: "
            f"{error}. Mend the value, or make the column text."
        ) from None


def checked(schema: pa.Schema) -> pa.Schema:
    """Refuse repeated names. Views become plain text, since a slice of one keeps all its bytes."""
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise AgentsError(f"Duplicate column name {repeated[0]!r}. Rename or drop one of them.")
    if not schema.names:
        raise AgentsError("The table has no columns. Check the source.")
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [
        f.with_type(next((v for k, v in plain.items() if k == f.type), f.type)) for f in schema
    ]
    return pa.schema(fields, schema.metadata)
