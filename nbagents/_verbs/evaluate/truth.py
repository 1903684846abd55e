"""The known answers of a frame, and the fields that they are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.fields import Field
from nbagents._core.schema import Schema
from nbagents._core.template import find_column
from nbagents._core.values import blank, plain
from nbagents._tables import cells, sourced_values
from nbagents._tables.layout import known_fields
from nbagents._verbs.evaluate.kinds import Kind, Unreadable, kind_of


@dataclass(frozen=True)
class Truth:
    """One field, the column that has its known answers, and those ``values`` by row."""

    field: Field
    column: str
    kind: Kind
    values: list[Any]


def truth_columns(given: Any, names: Sequence[str]) -> dict[str | None, str]:
    """Return each field's column. A lone column is under None, as its field is yet to be found."""
    if not isinstance(given, Mapping):
        if given is None or pd.api.types.is_list_like(given):
            raise AgentsError("truth must be a column's name, or a dict of field to column.")
        given = {None: given}
    if not given:
        raise AgentsError("truth is empty. Give a column's name, or a dict of field to column.")
    return {
        name: find_column(str(column), names, f"{column!r} in truth=")
        for name, column in given.items()
    }


def blank_rows(frame: pd.DataFrame, truths: Sequence[Truth]) -> set[int]:
    columns = (cells.values(frame[truth.column]) for truth in truths)
    return {row for column in columns for row, cell in enumerate(column) if blank(cell)}


def truths(
    frame: pd.DataFrame, columns: Mapping[str | None, str], output_schema: Any, own_metric: bool
) -> list[Truth]:
    """Read the known answers as the fields of one schema."""
    schema = None if output_schema is None else Schema(output_schema)
    beside = sourced_values.owners(schema.result_json if schema else None)
    fields = {field.name: field for field in known_fields(schema, reports=False)}
    found = []
    for name, column in columns.items():
        if name is None:
            own = [field for field in fields.values() if field.name not in beside]
            name = column if column in fields else _lone_field(column, own, own_metric)
        if name not in fields:
            raise AgentsError(f"{name!r} in truth= names no field. {suggest(str(name), fields)}")
        field = fields[name]
        if not (kind := Kind(field) if own_metric else kind_of(field, schema)):
            raise AgentsError(
                f"The field {name!r} cannot be scored, as it is no choice, boolean, number, text, "
                "date or list of these or of records. Pass a function as metric=."
            )
        kind.classes.check_not_lost(frame[column], bool(frame[column].isna().any()))
        values = cells.held(frame[column]) if own_metric else _read(frame[column], kind)
        found.append(Truth(field, column, kind, values))
    return found


def _lone_field(column: str, fields: Sequence[Field], own_metric: bool) -> str:
    """Pass over text, which is mostly a reason, if reading the truth will check that guess."""
    choices = [field for field in fields if field.classes]
    typed = [field for field in fields if field.kind != "string"]
    likely = fields if own_metric else choices or typed or fields
    if len(likely) != 1:
        raise AgentsError(
            f"truth={column!r} could be for any of the fields {[f.name for f in likely]}. Give a "
            "dict of field to column."
        )
    return likely[0].name


def _read(column: pd.Series[Any], kind: Kind) -> list[Any]:
    found = []
    for key, cell in zip(column.index, cells.values(column), strict=True):
        try:
            found.append(None if blank(cell) else kind.read(cell))
        except Unreadable as error:
            value, problem, hint = error.args
            raise AgentsError(
                f"The truth {value!r:.80} in row {plain(key)!r} of {column.name!r} {problem}, so "
                f"nothing was sent. {hint}"
            ) from None
    return found
