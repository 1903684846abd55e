"""``df.agents.explode``: a row for each item of a column of lists."""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError, warn
from nbagents._core.fields import Field, item_fields
from nbagents._core.records import JobInfo
from nbagents._core.sourced import companions
from nbagents._core.template import find_column
from nbagents._jobs import writers
from nbagents._jobs.environment import Environment
from nbagents._tables import cells, decimals
from nbagents._tables.layout import ATTRS_KEY
from nbagents._tables.merge import typed_column
from nbagents._verbs import history

_EXPLODED = "exploded"  # in attrs: each new column's job, then the fields that lead to it


def explode(frame: pd.DataFrame, column: Hashable, environment: Environment) -> pd.DataFrame:
    names = cells.headers(frame)
    name = find_column(str(column), names, f"{column!r} in explode")
    at = names.index(name)
    lists = [_items(cell, row, name) or [None] for row, cell in enumerate(frame.iloc[:, at])]
    items = list(itertools.chain.from_iterable(lists))
    frame = writers.remembering(frame)
    origin = _origin(frame, name, environment)
    writer = writers.find(origin[0], environment) if origin else None
    info = writer.info if writer else None
    whole, fields = _declared(origin, info)

    def typed(values: list[Any], field: Field | None, *keys: str) -> pd.Series[Any]:
        path = [step for name in origin[1:] for step in (name, None)]
        exact = info and decimals.declared(info.schema, [*path, *keys]) and decimals.parsed(values)
        return pd.Series(exact, dtype=object) if exact else typed_column(values, field)

    records = [item if isinstance(item, Mapping) else {} for item in items]
    keys = list(dict.fromkeys(itertools.chain(fields, *records)))
    values = [None if isinstance(item, Mapping) else _value(item) for item in items]
    new = {}
    if not keys or any(value is not None for value in values):
        new[frame.columns[at]] = typed(values, whole)
    placed = _placed(keys, name, {*names} if new else {*names} - {name})
    for key in keys:
        new[placed[key]] = typed([_value(r.get(key)) for r in records], fields.get(key), key)

    rows = frame.take(np.repeat(np.arange(len(frame)), [len(found) for found in lists]).astype(int))
    flat = rows.reset_index(drop=True)
    for other in (split := _beside(origin, info, names)):
        texts: list[Any] = []
        for row, cell in enumerate(frame.iloc[:, names.index(other)]):
            own = _items(cell, row, other)
            texts += own if len(own) == len(lists[row]) else [None] * len(lists[row])
        flat.isetitem(names.index(other), pd.Series(texts, dtype="string").array)
    out = pd.concat([flat.iloc[:, :at], pd.DataFrame(new), flat.iloc[:, at + 1 :]], axis=1)
    out.index, out.columns.name = rows.index, frame.columns.name
    out.attrs = {**frame.attrs}
    if origin:
        known = frame.attrs.get(ATTRS_KEY, {})
        owners = {n: job for n, job in known.get("columns", {}).items() if n not in (name, *split)}
        paths = {n: path for n, path in known.get(_EXPLODED, {}).items() if n != name}
        paths |= {placed[key]: [*origin, key] for key in fields}
        out.attrs[ATTRS_KEY] = {**known, "columns": owners, _EXPLODED: paths}
        read = [seen for seen in (writer.layout.template.seen if writer else ()) if seen in names]
        history.add(out, origin[0], read, [*split, *map(str, new)], exploded=name)
    return out


def _origin(frame: pd.DataFrame, name: str, environment: Environment) -> list[str]:
    """Return the id of the job that wrote a column and the path of its field, or nothing."""
    if writer := writers.of(frame, name, environment):
        return [writer.info.id, writer.field_of(name)]
    return list(frame.attrs.get(ATTRS_KEY, {}).get(_EXPLODED, {}).get(name, ()))


def _beside(origin: list[str], info: JobInfo | None, names: list[str]) -> list[str]:
    """Return the columns that have a source and a quote for each item of a list of ``Sourced``."""
    if not (info and len(origin) == 2):
        return []
    listed = {field.name for field in info.fields if field.kind == "other"}
    fields = listed.intersection(companions(info.result_schema).get(origin[1], ()))
    return [name for field in fields if (name := info.layout["fields"][field]) in names]


def _declared(origin: list[str], info: JobInfo | None) -> tuple[Field | None, dict[str, Field]]:
    if not (info and info.schema):
        return None, {}
    whole, fields = item_fields(info.result_schema or info.schema, origin[1:])
    return whole, {field.name: field for field in fields}


def _items(cell: Any, row: int, name: str) -> list[Any]:
    if isinstance(cell, str) and cell in ("none", "(none)"):  # as job.export writes an empty list
        return []
    found = _value(_parsed(cell) if isinstance(cell, str) else cell)
    if isinstance(found, list | tuple):
        return list(found)
    if found is None or isinstance(found, Mapping):
        return [found]
    raise AgentsError(
        f"Row {row + 1} of {name!r} holds {cell!r:.60}, which is no list. Name a column of lists, "
        'such as that of the field "items": [{"amount": float}].'
    )


def _parsed(text: str) -> Any:
    """A list comes back from a file as JSON if a job exported it, and as Python if pandas did."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text.strip() or None


def _value(cell: Any) -> Any:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return None
    return cell.tolist() if isinstance(cell, np.ndarray | np.number | np.bool_) else cell


def _placed(keys: list[Any], name: str, theirs: set[str]) -> dict[Any, str]:
    """Give each key a column: its own name if that is free, or else one after the list's."""
    placed, taken = {}, theirs | set(map(str, keys))
    for key in keys:
        numbered = (f"{name}_{key}_{number}" for number in itertools.count(2))
        free = (n for n in itertools.chain([f"{name}_{key}"], numbered) if n not in taken)
        placed[key] = next(free) if str(key) in theirs else str(key)
        taken.add(placed[key])
        theirs.add(placed[key])
    if moved := [
        f"The column {str(key)!r} is kept, and that field of {name!r} goes to {column!r}."
        for key, column in placed.items()
        if column != str(key)
    ]:
        warn(" ".join(moved))
    return placed
