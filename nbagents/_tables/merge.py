"""From a job's results back to a frame with typed columns."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pandas as pd

from nbagents._core.confidence import SUFFIX, rating
from nbagents._core.fields import Field, fields_of
from nbagents._core.int_arrays import unpack
from nbagents._core.records import JobInfo
from nbagents._core.state import JobState
from nbagents._core.values import Json, dumps, loads_in_batches
from nbagents._tables import cells
from nbagents._tables.layout import (
    ATTRS_KEY,
    BOOKKEEPING,
    CORRECTED,
    HISTORY,
    MODEL,
    Layout,
    free_name,
)

_DTYPES = {"boolean": "boolean", "integer": "Int64", "number": "Float64", "string": "string"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TYPES: dict[str, set[type]] = {
    "boolean": {bool},
    "integer": {int, float},
    "number": {int, float},
    "string": {str},
}
_KINDS = {
    frozenset({bool}): "boolean",
    frozenset({int}): "integer",
    frozenset({float}): "number",
    frozenset({int, float}): "number",
    frozenset({str}): "string",
}


def field_values(
    state: JobState, corrections: Mapping[int, Json], results: list[str | None] | None = None
) -> dict[str, list[Any]]:
    """Return each field's JSON values by row, corrections on top. A row without one has None."""
    size = len(state.results)
    found: dict[str, list[Any]] = {name: [None] * size for name in state.info.layout["fields"]}
    declared = bool(state.info.fields)
    # A job stored without result_schema shows renamed fields only by lacking a required one.
    required = set((state.info.result_schema or state.info.schema or {}).get("required", ()))
    texts = [text or "{}" for text in (state.outcomes()[1] if results is None else results)]
    for row, result in enumerate(itertools.chain.from_iterable(loads_in_batches(texts))):
        for name, value in (result | corrections[row] if row in corrections else result).items():
            if name not in found and not (declared and required <= result.keys()):
                found[name] = [None] * size
            if name in found:
                found[name][row] = value
    return found


def confidence_of(state: JobState, row: int, field: str, corrected: Json) -> float | None:
    return rating(SUFFIX, field, state.extras.get(row, {}), None, corrected)


def confidence_columns(
    state: JobState, field: str, corrections: Mapping[int, Json], results: list[str | None]
) -> dict[str, list[Any]]:
    """Return the column of a field's confidence, if the call asked for it."""
    if (name := state.info.layout.get("confidences", {}).get(field)) is None:
        return {}
    return {name: ratings(state, SUFFIX, field, [None] * len(results), corrections, results)}


def ratings(
    state: JobState,
    suffix: str,
    field: str,
    values: list[Any],
    corrections: Mapping[int, Json],
    results: list[str | None],
) -> list[float | None]:
    """Return the confidences or the expected scores that stand beside a field's ``values``."""
    extras = (state.extras.get(row, {}) if result else {} for row, result in enumerate(results))
    return [
        rating(suffix, field, extra, value, corrections.get(row, {}))
        for row, (value, extra) in enumerate(zip(values, extras, strict=True))
    ]


def time_column(state: JobState, results: list[str | None]) -> dict[str, pd.Series[Any]]:
    """Return the column that says when a model gave each result, if the call has ``max_age``."""
    if not (name := state.info.layout.get("time")):
        return {}
    answers = (result and state.answer(row) for row, result in enumerate(results))
    return {name: times([answer.at if answer else None for answer in answers])}


def times(seconds: list[int | None]) -> pd.Series[Any]:
    return pd.to_datetime(pd.Series(seconds, dtype=float), unit="s", utc=True).dt.as_unit("us")


def merged(
    frame: pd.DataFrame,
    state: JobState,
    corrections: Mapping[int, Json],
    earlier: Mapping[int, Json],
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the input with the results beside it, by position, and each field's column.

    ``earlier`` has the corrections of input columns.
    """
    frame = _with_corrected_input(frame, earlier) if earlier else frame
    layout = Layout.of(state.info)
    statuses, results = state.outcomes()
    errors = dict(state.errors)
    values = field_values(state, corrections, results)
    placed = _placed(list(values), layout, cells.headers(frame))
    new, declared = {}, declared_fields(state.info)
    for field, column in values.items():
        new[placed[field]] = _typed(column, fitting(declared.get(field), column))
        for suffix, name in layout.beside(field).items():
            numbers = ratings(state, suffix, field, column, corrections, results)
            new[name] = pd.Series(numbers, dtype="Float64")
    owners = layout.owners | dict.fromkeys(new, state.info.id)
    rows = range(len(frame))
    texts = [results, statuses, [errors.get(row) for row in rows]]
    if marks := {r: earlier.get(r, {}) | corrections.get(r, {}) for r in (*earlier, *corrections)}:
        texts.append([dumps(marks[row]) if row in marks else None for row in rows])
    for name, text in zip(BOOKKEEPING, texts, strict=False):
        new[layout.prefix + name] = pd.Series(text, dtype="string")
        new |= time_column(state, results) if name == "result_status" else {}
    if (models := answering_models(state, results)) is not None:
        name = free_name(MODEL, layout.prefix, {*cells.headers(frame), *new})
        new[name], owners[name] = pd.Series(models, dtype="string"), state.info.id
    replaced = {*new, layout.prefix + CORRECTED}
    wanted = [str(name) not in replaced for name in frame.columns]
    kept = frame if all(wanted) else frame.loc[:, wanted]
    out = pd.concat([kept.reset_index(drop=True), pd.DataFrame(new, copy=False)], axis=1)
    out.index = frame.index
    out.columns.name = frame.columns.name
    history = {
        key: calls for key, calls in frame.attrs.get(ATTRS_KEY, {}).items() if key == HISTORY
    }
    out.attrs = {**frame.attrs, ATTRS_KEY: {"job": state.info.id, "columns": owners, **history}}
    return out, placed


def answering_models(state: JobState, results: list[str | None]) -> list[str | None] | None:
    """Return who gave each of a cascade's results, or None for any other job."""
    if "cascade" not in state.recipe:
        return None
    decided = state.facts
    models = [state.info.model if result else None for result in results]
    for row in unpack(decided["cheap_rows"]).nonzero()[0].tolist() if "report" in decided else ():
        models[row] = models[row] and decided["report"]["cheap"]
    for row in state.info.skipped:
        models[row] = None
    return models


def _with_corrected_input(frame: pd.DataFrame, earlier: Mapping[int, Json]) -> pd.DataFrame:
    names, frame = cells.headers(frame), frame.copy(deep=False)
    for name in {name for values in earlier.values() for name in values} & set(names):
        column = frame.iloc[:, names.index(name)]
        values = [earlier.get(row, {}).get(name, cell) for row, cell in enumerate(column.tolist())]
        typed = pd.Series(values, dtype=object)
        with contextlib.suppress(TypeError, ValueError):
            if isinstance(column.dtype, pd.CategoricalDtype):  # It may lack the corrected class.
                lacking = typed[~typed.isin(column.cat.categories)].dropna().unique()
                column = column.cat.add_categories(list(lacking))
            typed = typed.astype(column.dtype)
        frame.isetitem(names.index(name), typed.array)
    return frame


def _placed(fields: list[str], layout: Layout, headers: list[str]) -> dict[str, str]:
    placed = dict(layout.fields)
    taken = {*headers, *(layout.prefix + name for name in BOOKKEEPING)} - set(layout.replaceable)
    taken |= set(placed.values())
    for field in fields:
        if field not in placed:
            placed[field] = free_name(field, layout.prefix, taken)
            taken.add(placed[field])
    return placed


def declared_fields(info: JobInfo) -> dict[str, Field]:
    asked = fields_of(info.schema) if info.result_schema else ()
    return {field.name: field for field in (*asked, *info.fields)}


def fitting(field: Field | None, values: list[Any]) -> Field:
    """Return a field as declared, unless a serializer has written values of another kind."""
    return field if field and _holds(field, values) else _inferred(values)


def typed_column(values: list[Any], field: Field | None) -> pd.Series[Any]:
    """Return JSON values in the type of their field or, if they do not fit one, in their own."""
    return _typed(values, fitting(field if field and field.kind != "other" else None, values))


def _holds(field: Field, values: list[Any]) -> bool:
    present = [value for value in values if value is not None]
    types = set(map(type, present))
    if field.kind == "choice":
        return types.isdisjoint({list, dict}) and set(present) <= set(field.choices)
    if field.kind in ("date", "date-time"):
        return types <= {str} and all(map(_ISO_DATE.match, present))
    return types <= _TYPES.get(field.kind, types)


def _inferred(values: list[Any]) -> Field:
    types = frozenset(map(type, values)) - {type(None)}
    return Field("", _KINDS.get(types or frozenset({str}), "other"))


def _typed(values: list[Any], field: Field) -> pd.Series[Any]:
    """Fall back to objects for what pandas' types cannot hold, such as 2**70."""
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        if field.ordered:
            return _typed(values, _inferred(list(field.choices)))
        if field.kind == "choice":
            return pd.Series(pd.Categorical(values, categories=list(field.choices)))
        if field.kind in ("date", "date-time"):
            times = [None if value is None else pd.Timestamp(value) for value in values]
            zoned = any(time is not None and time.tzinfo for time in times)
            return pd.to_datetime(pd.Series(times, dtype=object), utc=zoned).dt.as_unit("us")
        if field.kind in _DTYPES:
            return pd.Series(values, dtype=object).astype(_DTYPES[field.kind])  # type: ignore[call-overload,no-any-return]
    return pd.Series(values, dtype=object)


def input_values(state: JobState) -> dict[str, list[Any]]:
    """Return each input column's JSON values by row."""
    columns: dict[str, list[Any]] = {name: [] for name in state.info.headers}
    for rows in loads_in_batches(state.items.rows):
        by_column = zip(*map(dict.values, rows), strict=True)
        # A row's attachments come after its columns.
        for column, values in zip(columns.values(), by_column, strict=False):
            column += values
    return columns


def stored_input(state: JobState) -> pd.DataFrame:
    """Rebuild the input frame from the store, with its index and, where it can, its types."""
    layout, items = Layout.of(state.info), state.items
    typed = map(_restored, input_values(state).values(), layout.dtypes)
    frame = pd.DataFrame(
        dict(zip(state.info.headers, typed, strict=True)), pd.RangeIndex(len(items))
    )
    if items.labels:
        labels = [json.loads(label) for label in items.labels]
        levels = zip(*labels, strict=True) if len(layout.index_names) > 1 else [labels]
        frame = frame.set_index(list(map(_restored, map(list, levels), layout.index_dtypes)))
    frame.index.names = layout.index_names
    return frame


def _restored(values: list[Any], dtype: str) -> pd.Series[Any]:
    if dtype.startswith("decimal"):
        values = [None if value is None else Decimal(value) for value in values]
    column = pd.Series(values, dtype=object)
    with contextlib.suppress(TypeError, ValueError, ImportError, NotImplementedError):
        if dtype.startswith("datetime64") and "," in dtype:
            column = pd.to_datetime(column, utc=True, format="ISO8601")
        if dtype == "str" and pd.api.types.pandas_dtype(dtype).kind == "U":
            return column  # pandas 2 lacks this dtype, and would turn None into "None".
        return column.astype(dtype)  # type: ignore[call-overload,no-any-return]
    return column
