"""What the parts' answers decide with no more requests: lists, and the fields they agree on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nbagents._backends.split.schemas import Path, leaves, value_at
from nbagents._core.schema import Schema
from nbagents._core.values import Json, dumps


class Joined(NamedTuple):
    """The values that are decided, and the fields that a model must settle."""

    known: dict[Path, Any]
    open: list[Path]


def joined(schema: Schema, answers: Sequence[Json]) -> Joined:
    known: dict[Path, Any] = {}
    for path, leaf in leaves(schema).items():
        values = [value_at(answer, path) for answer in answers]
        given = [value for value in values if value is not None]
        if leaf.array and given:
            entries = [entry for own in given for entry in own]
            if leaf.array.get("uniqueItems"):
                entries = list({dumps(entry): entry for entry in entries}.values())
            if len(entries) <= leaf.array.get("maxItems", len(entries)):
                known[path] = entries
        elif not given:
            if leaf.nullable or leaf.sourced or not leaf.required:
                known[path] = None
        elif len(given) == 1 or _agree([one["value"] for one in given] if leaf.sourced else given):
            known[path] = given[0]
    return Joined(known, [path for path in leaves(schema) if path not in known])


def _agree(values: Sequence[Any]) -> bool:
    """Two parts that each count 3 do not agree on 3."""
    return isinstance(values[0], str | bool) and len(set(map(dumps, values))) == 1
