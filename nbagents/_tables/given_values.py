"""A field's value as a person gives it, perhaps through a spreadsheet."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Sequence
from typing import Any

from nbagents._core.answer_text import decode
from nbagents._core.errors import AgentsError
from nbagents._core.faults import InvalidAnswer
from nbagents._core.fields import Field, fields_of, options
from nbagents._core.records import JobInfo
from nbagents._core.schema import Schema
from nbagents._core.values import Json, plain
from nbagents._tables.matching import comparable

_TRUTH = dict.fromkeys(("true", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "no", "n", "0"), False)


def read(field: Field | None, cell: Any) -> Any:
    """Return the value that a cell spells. One that spells none is returned as it is."""
    value = plain(cell)
    if field is None or value is None:
        return value
    text = comparable(value).strip()
    if field.members:
        return _members(field.members, value)
    if field.kind == "choice":
        found = _choice(field.choices, value)
        absent = found not in field.choices and field.nullable and text.casefold() == "none"
        return None if absent else found
    if field.kind == "boolean":
        return _TRUTH.get(text.casefold(), value)
    if field.kind in ("date", "string") and not isinstance(value, list | dict):
        return value if field.kind == "string" and isinstance(value, str) else text
    if field.kind == "integer" and isinstance(value, float):
        value = text
    if isinstance(value, str) and field.kind in ("integer", "number", "other"):
        with contextlib.suppress(ValueError, InvalidAnswer):
            return decode(text)
    return value


def _choice(choices: Sequence[Any], value: Any) -> Any:
    if value in choices:
        return choices[choices.index(value)]
    text = comparable(value).strip().casefold()
    alike = [choice for choice in choices if comparable(choice).casefold() == text]
    return alike[0] if len(alike) == 1 else value


def _members(choices: Sequence[Any], value: Any) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value.strip())
    if not isinstance(value, list):
        if not isinstance(value, str) or _choice(choices, value) in choices:
            value = [value]
        else:
            parts = re.split(r"[;|]" if re.search(r"[;|]", value) else ",", value)
            value = [part.strip() for part in parts if part.strip().casefold() not in ("", "none")]
    found = [_choice(choices, item) for item in value]
    return [c for c in choices if c in found] + [item for item in found if item not in choices]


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
            check(info.schema, {name: value}, "The correction")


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
