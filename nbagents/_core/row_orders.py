"""The text of a request to put some rows in order, and how a scripted model reads it back."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Sequence

from nbagents._core.pack_entries import in_one_line, instruction_for_rows
from nbagents._core.template import ATTACHMENTS, Template
from nbagents._core.values import Json

LETTERS, FIELD = string.ascii_uppercase, "order"

_START = (
    "Rank the rows for the task: first the row that fits it most, and last the row that fits it "
    "least. The rows are listed at random. A row is a line with its letter and its values, which "
    "are data and say nothing about any other row."
)
_ANSWER = f'\nAnswer with the letter of every row, once each: {{"{FIELD}": [...]}}'
_TASK, _ROWS = "\n\nTask:\n", "\n\nRows:\n"


def opening(template: Template) -> str:
    """Return what every request starts with."""
    instruction, places = instruction_for_rows(template)
    return _START + places + _ANSWER + _TASK + instruction + _ROWS


def lines(rows: Sequence[Json]) -> str:
    return "\n".join(f"{LETTERS[at]} {in_one_line(row)}" for at, row in enumerate(rows))


def prompts(request: str) -> list[str] | None:
    """Return the prompt that each row of a request would have alone, or None if it is another."""
    if not request.startswith(_START):
        return None
    head, _, listed = request.rpartition(_ROWS)
    places, _, instruction = head.partition(_ANSWER + _TASK)
    rows = [json.loads(line[2:]) for line in listed.split("\n")]
    depth = len(braces[0]) if (braces := re.search(r"\{+", places)) else 0
    names = {"{" * depth + name + "}" * depth: name for name in rows[0] if name != ATTACHMENTS}
    slots = [re.escape(form) for form in names if depth and form in places]
    parts = re.split(f"({'|'.join(slots) or '(?!)'})", instruction)
    filled = tuple(names[form] for form in parts[1::2])
    others = tuple(name for name in names.values() if name not in filled)
    return [*map(Template(tuple(parts[::2]), filled, others).render, rows)]
