"""A person's values for a row, which outlive the job that they were given on."""

from __future__ import annotations

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.faults import InvalidAnswer
from nbagents._core.fields import fields_of, options
from nbagents._core.records import JobInfo
from nbagents._core.schema import Schema
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps, plain
from nbagents._tables.layout import Layout
from nbagents._tables.matching import comparable
from nbagents._tables.merge import field_values

TOPIC = "corrections"
FILTER_PREFIX = "filter_"


def notes_for(state: JobState, row: int, values: Mapping[str, Any]) -> list[Json]:
    """Return the notes that correct a row, or with no values those that undo that."""
    declared = state.info.layout["fields"]
    known = field_values(state, {}, [] if values and values.keys() <= declared.keys() else None)
    for name in values:
        if name not in known:
            raise AgentsError(f"The job has no field {name!r}. {suggest(name, known)}")
    given = _validated(state.info, plain(values))
    by = sorted(Layout.of(state.info).template.seen)
    key = next(itertools.islice(_row_keys(state, by), row, None))
    about = {"row": key, "by": by, "instruction": digest(state.info.instruction)}
    return [
        {**about, "field": name, "scope": _scope(state.info, name)}
        | ({"value": given[name]} if given else {})
        for name in given or known
    ]


def applying(state: JobState, notes: Iterable[Json]) -> tuple[dict[int, Json], int]:
    """Return the corrections by row, and how many were given under another instruction."""
    seen, instruction = set(Layout.of(state.info).template.seen), digest(state.info.instruction)
    scope_of = functools.cache(functools.partial(_scope, state.info))

    @functools.cache
    def rows_by(*columns: str) -> dict[str, int]:
        return {key: row for row, key in enumerate(_row_keys(state, columns))}

    latest: dict[int, dict[str, Json]] = {}
    for note in notes:
        # A tuned prompt may read more columns. One that reads others asks another question.
        fits = note["scope"] == scope_of(note["field"]) and set(note["by"]) <= seen
        if fits and (row := rows_by(*note["by"]).get(note["row"])) is not None:
            latest.setdefault(row, {})[note["field"]] = note
    found: dict[int, Json] = {}
    carried = 0
    for row, fields in latest.items():
        if standing := [note for note in fields.values() if "value" in note]:
            found[row] = {note["field"]: note["value"] for note in standing}
            carried += any(note["instruction"] != instruction for note in standing)
    return found, carried


def _scope(info: JobInfo, name: str) -> str:
    """A typed field keeps its corrections when the prompt is tuned. Plain text does not,
    and nor does a filter's verdict, whose name says nothing about the question."""
    for field in (*fields_of(info.schema), *info.fields):
        if field.name == name and info.layout["prefix"] != FILTER_PREFIX:
            return digest(
                dumps([info.layout["prefix"], field.kind, sorted(map(dumps, field.choices))])
            )
    return digest(dumps([info.layout["prefix"], info.instruction, info.schema]))


def _row_keys(state: JobState, columns: Sequence[str]) -> Iterator[str]:
    """Know a row by what the model saw of it, not by its position."""
    repeats = Counter[str]()
    for text, source in zip(state.items.rows, state.items.source_ids, strict=True):
        cells = json.loads(text)
        key = digest(dumps([[comparable(cells[name]) for name in columns], source]))
        repeats[key] += 1
        yield f"{key}-{repeats[key]}"


def _validated(info: JobInfo, values: Json) -> Json:
    """A value that the model could have given stays as welcome as one that a result may hold."""
    asked = {field.name for field in fields_of(info.schema)}
    if not (info.result_schema and info.fields):
        _check(info.schema, values)
        return values
    for name, value in values.items():
        try:
            _check(info.result_schema, {name: value})
        except AgentsError:
            if name not in asked or isinstance(value, dict | list):
                raise
            _check(info.schema, {name: value})
    return values


def _check(schema: Json | None, values: Json) -> None:
    if schema and values:
        properties = {
            k: v for f in options(schema, schema) for k, v in f.get("properties", {}).items()
        }
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        try:
            Schema({"type": "object", "properties": properties, **shared}).validate(dict(values))
        except InvalidAnswer as problem:
            raise AgentsError(f"The correction does not fit the schema: {problem}.") from None
