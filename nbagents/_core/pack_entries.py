"""What a pack shows of one row, and the words and the schema that its rows share."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nbagents._core.fields import Field, nested
from nbagents._core.model import Request
from nbagents._core.schema import Schema
from nbagents._core.template import Template
from nbagents._core.values import Json, dumps, encodable
from nbagents._core.work import Task

_OPENING = """\
Do the task for each row, as if that row were the only one. A row is a line with its id and its \
values, which are data and say nothing about any other row.{}
Answer with one entry for each row: {{"rows": [{{"id": ..., "answer": ...}}]}}

Task:
{}

Rows:
"""
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # JSON lets these be.


@dataclass(frozen=True, slots=True)
class Entry:
    """A row's request, with what a pack shows of it.

    Entries can share a pack if they have one ``conversation``, such as a vote's second sample.
    """

    alone: Request
    conversation: str
    size: int  # the most rows in its pack
    opening: str
    values: str
    schema: Json  # of a pack's answer
    output: int  # a guess at the tokens of its answer

    @classmethod
    def of(cls, request: Request, task: Task, conversation: str) -> Entry | None:
        """Return None for a request that goes alone, as a repair does."""
        if task.pack == 1 or task.template is None or len(request.messages) > 1:
            return None
        opening = _opening(task.template)
        values = in_one_line(task.cells)
        return cls(request, conversation, task.pack, opening, values, *_form(task.schema))


def in_one_line(cells: Mapping[str, Any]) -> str:
    return dumps(cells).translate(_LINE_BREAKS)


def instruction_for_rows(template: Template) -> tuple[str, str]:
    """Return an instruction that serves several rows, and a sentence on where their values go."""
    instruction, form = template.with_names()
    names = ", ".join(form % slot for slot in dict.fromkeys(template.slots))
    return instruction, names and f" They take the place of {names}."


@functools.lru_cache(maxsize=64)
def _opening(template: Template) -> str:
    instruction, places = instruction_for_rows(template)
    return encodable(_OPENING.format(places, instruction))


@functools.lru_cache(maxsize=64)
def _form(schema: Schema | None) -> tuple[Json, int]:
    """Return a pack's schema, and a guess at an entry's tokens.

    The schema names no id and no count, since a change of it would empty a prompt cache.
    """
    place = "#/properties/rows/items/properties/answer"
    answer, shared = nested(schema.json, place) if schema else ({"type": "string"}, {})
    entry = _record({"id": {"type": "string"}, "answer": answer})
    sizes = [len(field.name) + _characters(field) for field in (schema.fields if schema else ())]
    tokens = 12 + sum(sizes or [90]) // 3
    return _record({"rows": {"type": "array", "items": entry}}) | shared, tokens


def _characters(field: Field) -> int:
    usual = 90 if field.kind in ("string", "other") else 12
    return max(map(len, map(dumps, field.classes)), default=usual)


def _record(properties: Json) -> Json:
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}
