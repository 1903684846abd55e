"""The entries that a reduction reads, and how they are cut into requests."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nbagents._core.values import Json, digest, dumps


@dataclass(frozen=True)
class Entry:
    """One line of JSON in a request: a row, a part of one, or the summary of ``rows``."""

    line: str
    rows: tuple[int, ...]
    anchor: str  # It outlasts an edit, so that the cuts between batches do too.

    @property
    def without_id(self) -> str:
        """Its text wherever it stands in the table, since an id may be a position."""
        return dumps(json.loads(self.line) | {"id": None})


def row_entries(row: int, item_id: str, cells: Json, room: int) -> Iterator[Entry]:
    """Yield a row's entry or, if it is longer than ``room`` bytes, one for each of its parts."""
    if size(line := dumps({"id": item_id, "row": cells})) <= room:
        yield Entry(line, (row,), item_id)
        return
    text, start = dumps(cells), 0
    for number in itertools.count(1):
        if start >= len(text):
            return
        length = room
        while True:
            line = dumps({"id": item_id, "part": number, "text": text[start : start + length]})
            if size(line) <= room or length == 1:
                break
            length = length * 7 // 8
        yield Entry(line, (row,), f"{item_id} {number}")
        start += length


def summary_line(summary: str, citations: Sequence[str]) -> str:
    return dumps({"summary": summary, "citations": list(citations)})


def size(line: str) -> int:
    return len(line.encode()) + 1


def cut(entries: Sequence[Entry], room: int) -> Iterator[Sequence[Entry]]:
    """Fill each batch at least half, and end it where a hash says.

    Filling it to the brim would let one new row move every later cut, and no batch be reused.
    """
    start = 0
    while start < len(entries):
        end, used, ends = start, 0, []
        while end < len(entries) and (end == start or used + size(entries[end].line) <= room):
            used, end = used + size(entries[end].line), end + 1
            ends += [end] * (2 * used > room)
        if end < len(entries):
            end = min(ends or [end], key=lambda at: digest(entries[at - 1].anchor))
        yield entries[start:end]
        start = end
