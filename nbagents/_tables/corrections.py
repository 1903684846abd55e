"""A person's values for a row, which outlive the job that they were given on."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.faults import InvalidAnswer
from nbagents._core.fields import fields_of, options
from nbagents._core.records import JobInfo
from nbagents._core.schema import Schema
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps, plain
from nbagents._tables.layout import Layout
from nbagents._tables.merge import field_values

TOPIC = "corrections"


def notes_for(state: JobState, row: int, values: Mapping[str, Any]) -> list[Json]:
    """Return the notes that correct a row, or with no values those that undo that."""
    known = field_values(state, {}, None if not state.info.layout["fields"] else [])
    for name in values:
        if name not in known:
            raise AgentsError(f"The job has no field {name!r}. {suggest(name, known)}")
    given = _validated(state.info.schema, plain(values))
    key = next(key for position, key in enumerate(_row_keys(state)) if position == row)
    about = {"row": key, "instruction": digest(state.info.instruction)}
    return [
        {**about, "field": name, "scope": _scope(state.info, name)}
        | ({"value": given[name]} if given else {})
        for name in given or known
    ]


def applying(state: JobState, notes: Iterable[Json]) -> tuple[dict[int, Json], int]:
    """Return the corrections by row, and how many were given under another instruction."""
    latest: dict[str, dict[str, Json]] = {}
    scopes: dict[str, str] = {}
    for note in notes:
        name = note["field"]
        if note["scope"] == (scopes.get(name) or scopes.setdefault(name, _scope(state.info, name))):
            latest.setdefault(note["row"], {})[name] = note
    found: dict[int, Json] = {}
    carried, instruction = 0, digest(state.info.instruction)
    for row, key in enumerate(_row_keys(state)) if latest else ():
        if standing := [note for note in latest.get(key, {}).values() if "value" in note]:
            found[row] = {note["field"]: note["value"] for note in standing}
            carried += any(note["instruction"] != instruction for note in standing)
    return found, carried


def _scope(info: JobInfo, name: str) -> str:
    """A typed field keeps its corrections when the prompt is tuned. Plain text does not."""
    for field in fields_of(info.schema):
        if field.name == name:
            return digest(
                dumps([info.layout["prefix"], field.kind, sorted(map(dumps, field.choices))])
            )
    return digest(dumps([info.layout["prefix"], info.instruction, info.schema]))


def _row_keys(state: JobState) -> Iterator[str]:
    """Know a row by what the model saw of it, not by its position."""
    template, repeats = Layout.of(state.info).template, Counter[str]()
    for text, source in zip(state.items.rows, state.items.source_ids, strict=True):
        key = digest(dumps([sorted(template.cells(json.loads(text)).items()), source]))
        repeats[key] += 1
        yield f"{key}-{repeats[key]}"


def _validated(schema: Json | None, values: Json) -> Json:
    if schema and values:
        properties = {
            k: v for f in options(schema, schema) for k, v in f.get("properties", {}).items()
        }
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        try:
            Schema({"type": "object", "properties": properties, **shared}).validate(dict(values))
        except InvalidAnswer as problem:
            raise AgentsError(f"The correction does not fit the schema: {problem}.") from None
    return values
