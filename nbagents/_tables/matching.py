"""Recognising a row in another frame or job, whatever its position."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core.state import JobState
from nbagents._core.values import as_text, digest
from nbagents._tables import cells

Columns = Mapping[Hashable, Sequence[str]]  # the comparable text of each cell, by column
INDEX, SOURCE_ID = 0, 1  # keys of ``Columns`` that no column's name can be

_NO_TEXT = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?|-?\d{0,6}(\.\d+)?|\w{0,2}|true|false")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d.*)")


def comparable(cell: Any) -> str:
    """Return a plain value as text that a trip through a file leaves as it is."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.12g}"
    if isinstance(cell, list | dict):
        return str(cell)
    text = as_text(cell)
    if time := _TIME.fullmatch(text):
        return time[1] if time[2] == "00:00:00" else f"{time[1]} {time[2]}"
    return text


def is_telling(cell: Any) -> bool:
    """Say if a cell could be someone's own: no date, small number, flag or initial is."""
    return not _NO_TEXT.fullmatch(comparable(cell))


def one_line(row: Iterable[Any]) -> str:
    """Join cells by spaces. A line break in one could pass for the start of another record."""
    # One blank makes a column of integers floats.
    whole = (int(c) if isinstance(c, float) and c.is_integer() else c for c in row)
    return " ".join(word for cell in whole for word in as_text(cell).split())


def alike(a: Any, b: Any) -> bool:
    return comparable(a).lower() == comparable(b).lower()


def gist(cell: Any) -> str | None:
    """Digest what a trip through a file leaves of a text. Digits may come back as anything."""
    if not isinstance(cell, str):
        return None
    letters = re.sub(r"_x\w{4}_|[\W_]", "", comparable(cell)[:2000])
    return None if letters.isdigit() else digest(letters[:500].casefold())[:8]


def contradicts(cell: Any, written: str | None) -> bool:
    """Say if a cell that has been through a file is another text than the one with this gist."""
    return isinstance(cell, str) and written is not None and gist(cell) != written


def of_frame(frame: pd.DataFrame, names: Iterable[str]) -> dict[Hashable, Sequence[str]]:
    found = {INDEX: list(map(cells.plain_or_marked, frame.index))} | {
        n: cells.to_compare(frame[n]) for n in names
    }
    return {name: list(map(comparable, values)) for name, values in found.items()}


def of_job(state: JobState) -> dict[Hashable, Sequence[str]]:
    items = state.items
    found: dict[Hashable, list[str]] = {name: [] for name in state.info.headers}
    for text in items.rows:
        for name, cell in zip(state.info.headers, json.loads(text).values(), strict=False):
            found[name].append(comparable(cell))
    labels = map(json.loads, items.labels) if items.labels else range(len(items))
    found[INDEX] = list(map(comparable, labels))
    if any(items.source_ids):
        found[SOURCE_ID] = [source or "" for source in items.source_ids]
    return dict(found)


def id_column(headers: Sequence[str], rows: Iterable[tuple[str, str | None]]) -> str | None:
    """Return the column that holds the ids of these stored rows, each given with its source id."""
    found, named = list(headers), False
    for text, source in rows:
        if source:
            row, named = json.loads(text), True
            found = [name for name in found if comparable(row[name]) == source]
    return found[0] if named and found else None


def pairs(left: Columns, right: Columns, needed: Sequence[Hashable]) -> dict[int, int]:
    """Pair rows that are equal in ``needed``, each once, and those equal in more columns first."""
    shared = [name for name in left if name in right and name != INDEX]
    found: dict[int, int] = {}
    for names in ([*shared, INDEX], shared, [*needed, INDEX], needed):
        if len(found) == len(left[INDEX]):
            break
        taken, free = set(found.values()), dict[tuple[str, ...], deque[int]]()
        for row, key in enumerate(zip(*(right[name] for name in names), strict=True)):
            if row not in taken:
                free.setdefault(key, deque()).append(row)
        for row, key in enumerate(zip(*(left[name] for name in names), strict=True)):
            if row not in found and free.get(key):
                found[row] = free[key].popleft()
    return dict(sorted(found.items()))
