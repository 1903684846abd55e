"""What a job wrote beside each text, which a frame loses in a chain or with ``result_json``.

An entry has a digest of each column's value under ``shown``, and the model's own answers under
``said``, unless they were dropped. It may have any of the other things that a ``Cell`` has.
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


class Cell(NamedTuple):
    """One of a frame's answers, as its job knows it. The defaults are for a row that it lacks."""

    said: Any
    known: bool = False  # whether ``said`` is the model's own
    unedited: bool = False
    as_said: bool = False  # as in a frame from before a correction
    status: str | None = None
    error: str | None = None
    files: str = ""
    id: str | None = None
    cost: float | None = None  # if its job was pruned
    twins: int = 0  # the job's rows with this text


def columns_of(frame: pd.DataFrame, job_id: str) -> set[str]:
    return {name for name, owner in frame.attrs[ATTRS_KEY]["columns"].items() if owner == job_id}


def entries(state: JobState, frame: pd.DataFrame, placed: Mapping[str, str]) -> Entries:
    """Describe a job's own frame, whose columns must be named by text."""
    shown = {name: marks(frame[name]) for name in columns_of(frame, state.info.id)}
    statuses, results = state.outcomes()
    said = merge.field_values(state, {}, results)
    files, errors, labels = row_identity.files_of(state), dict(state.errors), marks(frame.index)
    found: Entries = {}
    for row, text in enumerate(texts(frame, Layout.of(state.info).template.seen)):
        entry = {
            "shown": {name: column[row] for name, column in shown.items()},
            "said": {placed[field]: said[field][row] for field in said.keys() & placed.keys()},
            "status": statuses[row],
            "error": errors.get(row),
            "files": files[row] if files else "",
            "label": labels[row],
        }
        found.setdefault(text, []).append(entry)
    return found


def cells_of(frame: pd.DataFrame, column: str, seen: Sequence[str], known: Entries) -> list[Cell]:
    """Look a column's rows up. Among equal texts, a row is the one with its label and value."""
    values = cells.values(frame[column])
    alike: dict[tuple[str, ...], list[Json]] = {}
    for text, twins in known.items():
        for entry in reversed(twins):
            label, mark = entry["label"] or "", entry["shown"].get(column) or "?"
            for key in (text, label, mark), (text, mark), (text, label), (text,):
                alike.setdefault(key, []).append(entry)
    found = []
    rows = zip(texts(frame, seen), marks(frame.index), marks(frame[column]), values, strict=True)
    for text, label, mark, value in rows:
        keys = (text, label, mark), (text, mark), (text, label), (text,)
        if not (twins := next(filter(None, map(alike.get, keys)), [])):
            found.append(Cell(value))
            continue
        entry = twins.pop() if len(twins) > 1 and "id" in twins[-1] else twins[-1]
        said = entry.get("said", {})
        unedited = mark == entry["shown"].get(column)
        as_said = column in said and matching.alike(value, said[column])
        about: list[Any] = [*map(entry.get, ("status", "error", "files", "id", "cost"))]
        about.append(len(known[text]))
        found.append(Cell(said.get(column, value), "said" in entry, unedited, as_said, *about))
    return found


def texts(frame: pd.DataFrame, seen: Sequence[str]) -> list[str]:
    columns = [map(matching.comparable, cells.values(frame[name])) for name in seen]
    rows = zip(*columns, strict=True) if seen else [()] * len(frame)
    return [digest(dumps(row))[:16] for row in rows]


def marks(column: pd.Series[Any] | pd.Index[Any]) -> list[str]:
    return [digest(matching.comparable(value))[:8] for value in cells.values(column)]
