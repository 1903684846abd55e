"""How a job of links puts a record and its candidates to a model, and how to read that back.

Releases used these same words and columns, so a stored job is known by them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from nbagents._core.records import JobInfo
from nbagents._core.values import Json, dumps
from nbagents._tables.matching import one_line

PREFIX, FIELD, NONE = "match_", "pick", "none"
ITEM, RECORD, CANDIDATES = "match_item", "match_record", "match_candidates"

_LINE = 100  # characters
_LAYOUT = "\n\nRecord:\n{match_record}\n\nCandidates, in no order:\n{match_candidates}\n\n"
_ONE = 'Set "pick" to the number of the candidate for which that holds, or to "none".'
_SEVERAL = 'Set "pick" to the numbers of all candidates for which that holds. It may be empty.'


def instruction(question: str, *, many: bool) -> str:
    return question + _LAYOUT + (_SEVERAL if many else _ONE)


def schema(size: int, *, many: bool) -> Json:
    numbers = [str(number) for number in range(1, size + 1)]
    several = {"type": "array", "items": {"type": "string", "enum": numbers}}
    pick = several if many else {"type": "string", "enum": [*numbers, NONE]}
    return {"type": "object", "properties": {FIELD: pick}, "required": [FIELD]}


def question_of(info: JobInfo) -> str | None:
    """Return the user's own words, or None if the job is not one of links."""
    question, layout, end = info.instruction.rpartition(_LAYOUT)
    return question if layout and end in (_ONE, _SEVERAL) else None


def takes_many(info: JobInfo) -> bool:
    return info.instruction.endswith(_SEVERAL)


def numbered(candidates: Sequence[str]) -> str:
    return "\n".join(f"{number}. {text}" for number, text in enumerate(candidates, 1)) or "(none)"


def candidates_in(row: Json) -> list[str]:
    return re.findall(r"^\d+\. (.*)$", row[CANDIDATES], re.MULTILINE)


def numbers_in(pick: object) -> list[int]:
    picks = pick if isinstance(pick, list) else [pick]
    return [int(str(number)) for number in picks if number not in (None, NONE)]


def record(lines: Mapping[str, str]) -> str:
    """Return a row as the model reads it, from each of its cells as one line."""
    said = {name: line for name, line in lines.items() if line}
    return "".join(said.values()) if len(lines) == 1 else dumps(said)


def cells_in(text: str) -> Json:
    """Return the cells of a record of several columns, and otherwise none."""
    try:
        cells = json.loads(text) if text.startswith("{") else {}
    except ValueError:
        return {}
    return cells if all(isinstance(cell, str) for cell in cells.values()) else {}


def plainly(text: str) -> str:
    """Return a record for a person to read, with its long cells last."""
    return " · ".join(sorted(cells_in(text).values(), key=lambda cell: len(cell) > _LINE)) or text


def columns_read(row: Json) -> list[str]:
    """Return the columns of a job's row from which its record was made."""
    own = [name for name in row if name not in (ITEM, RECORD, CANDIDATES)]
    named = [*cells_in(row[RECORD])]
    if named and {*named} <= {*own}:
        return named
    return [name for name in own if one_line([row[name]]) == row[RECORD]][:1] or [RECORD]
