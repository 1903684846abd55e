"""What a job wrote beside each text, which a frame loses in a chain or with ``result_json``.

An entry has a digest of each column's value under ``shown``, and under ``said`` the model's own
classes and what it said where a person corrected it. It may have a ``status`` other than completed,
an ``error``, a digest of the row's ``files``, and its ``id`` and index ``label``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._tables import cells, matching, merge, row_identity
from nbagents._tables.layout import ATTRS_KEY, Layout

Entries = dict[str, list[Json]]  # by a digest of the text that the model saw

_LATEST = 20  # of the entries of one text, among which an equal one is looked for


class Cell(NamedTuple):
    """One of a frame's answers, as its job knows it. The defaults are for a row that it lacks."""

    said: Any
    unedited: bool = False
    as_said: bool = False  # as in a frame from before a correction
    status: str | None = None
    error: str | None = None
    files: str = ""
    id: str | None = None


def entries(
    state: JobState, frame: pd.DataFrame, placed: Mapping[str, str], corrections: Mapping[int, Json]
) -> Entries:
    """Describe a job's own frame, whose columns must be named by text."""
    info, owners = state.info, frame.attrs[ATTRS_KEY]["columns"]
    shown = {name: _marks(frame[name]) for name, owner in owners.items() if owner == info.id}
    statuses, results = state.outcomes()
    said = merge.field_values(state, {}, results)
    classes = {f.name for f in info.fields if f.classes or f.kind == "integer"}
    files, errors = row_identity.files_of(state), dict(state.errors)
    # Where the index repeats, an audit's sample goes by item ids.
    labels = None if frame.index.is_unique else _marks(frame.index)
    found: Entries = {}
    for row, text in enumerate(_texts(frame, Layout.of(info).template.seen)):
        fields = said.keys() & {*classes, *corrections.get(row, ())}
        entry = {
            "shown": {name: marks[row] for name, marks in shown.items()},
            "said": {placed[field]: said[field][row] for field in fields},
            "status": statuses[row] != "completed" and statuses[row],
            "error": errors.get(row),
            "files": files and files[row],
            "id": labels and state.items.ids[row],
            "label": labels and labels[row],
        }
        entry = {key: value for key, value in entry.items() if value}
        if entry not in (twins := found.setdefault(text, []))[-_LATEST:]:
            twins.append(entry)
    return found


def cells_of(frame: pd.DataFrame, column: str, seen: Sequence[str], known: Entries) -> list[Cell]:
    """Look a column's rows up. Among equal texts, a row is the one with its label and value."""
    values = cells.values(frame[column])
    if not set(seen) <= set(frame.columns):
        return list(map(Cell, values))
    alike: dict[tuple[str, ...], list[Json]] = {}
    for text, twins in known.items():
        for entry in reversed(twins):
            label, mark = entry.get("label", ""), entry.get("shown", {}).get(column, "")
            for key in (text, label, mark), (text, mark), (text, label), (text,):
                alike.setdefault(key, []).append(entry)
    found = []
    rows = zip(_texts(frame, seen), _marks(frame.index), _marks(frame[column]), values, strict=True)
    for text, label, mark, value in rows:
        keys = (text, label, mark), (text, mark), (text, label), (text,)
        if not (twins := next(filter(None, map(alike.get, keys)), [])):
            found.append(Cell(value))
            continue
        entry = twins.pop() if len(twins) > 1 and "id" in twins[-1] else twins[-1]
        said = entry.get("said", {})
        unedited = mark == entry.get("shown", {}).get(column)
        as_said = column in said and matching.alike(value, said[column])
        about = (entry.get("status", "completed"), entry.get("error"), entry.get("files", ""))
        found.append(Cell(said.get(column, value), unedited, as_said, *about, entry.get("id")))
    return found


def _texts(frame: pd.DataFrame, seen: Sequence[str]) -> list[str]:
    columns = [map(matching.comparable, cells.values(frame[name])) for name in seen]
    rows = zip(*columns, strict=True) if seen else [()] * len(frame)
    return [digest(dumps(row))[:16] for row in rows]


def _marks(column: pd.Series[Any] | pd.Index[Any]) -> list[str]:
    return [digest(matching.comparable(value))[:8] for value in cells.values(column)]
