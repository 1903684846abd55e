"""A field's value as a person gives it, perhaps through a spreadsheet."""

from __future__ import annotations

import contextlib
import functools
import json
from typing import Any

from nbagents._core.answer_text import decode
from nbagents._core.errors import AgentsError
from nbagents._core.faults import InvalidAnswer
from nbagents._core.fields import Field, fields_of, options
from nbagents._core.records import JobInfo
from nbagents._core.schema import Schema
from nbagents._core.sourced import flat_schema
from nbagents._core.values import Json, dumps, plain
from nbagents._tables.class_names import ClassNames
from nbagents._tables.matching import comparable


def class_names(field: Field | None) -> ClassNames:
    """Return the reader of a field's classes. A field that is no choice has none."""
    return _class_names(dumps(field.classes if field else ()))


@functools.lru_cache(64)
def _class_names(listed: str) -> ClassNames:
    """The key is JSON, since as a tuple (1, 0) would be (True, False)."""
    return ClassNames(json.loads(listed))


def read(field: Field | None, cell: Any) -> Any:
    """Return the value that a cell spells. One that spells none is returned as it is."""
    value = plain(cell)
    if field is None or value is None:
        return value
    text, names = comparable(value).strip(), class_names(field)
    if names.values:
        positions, unknown = names.read(value, multiple=bool(field.members))
        classes = [names.values[at] for at in positions]
        if field.members:
            return classes + unknown
        if unknown or not (classes or field.nullable):
            return value
        return classes[0] if classes else None
    if field.kind in ("date", "string") and not isinstance(value, list | dict):
        return value if field.kind == "string" and isinstance(value, str) else text
    if field.kind == "integer" and isinstance(value, float):
        value = text
    if isinstance(value, str) and field.kind in ("integer", "number", "other"):
        with contextlib.suppress(ValueError, InvalidAnswer):
            return decode(text)
    return value


def check_for_job(info: JobInfo, values: Json) -> None:
    """A value that the model could have given stays as welcome as one that a result may hold."""
    if not (info.result_schema and info.fields):
        return check(info.schema, values, "The correction")
    asked = {field.name for field in fields_of(info.schema)}
    for name, value in values.items():
        try:
            check(info.result_schema, {name: value}, "The correction")
        except AgentsError:
            if name not in asked or isinstance(value, dict | list):
                raise
            check(flat_schema(info.schema or {}) or info.schema, {name: value}, "The correction")


def check(schema: Json | None, values: Json, what: str) -> None:
    """Refuse values of some fields that their schema would."""
    if schema and values:
        properties = {
            k: v for f in options(schema, schema) for k, v in f.get("properties", {}).items()
        }
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        try:
            Schema({"type": "object", "properties": properties, **shared}).validate(dict(values))
        except InvalidAnswer as problem:
            raise AgentsError(f"{what} does not fit the schema: {problem}.") from None
