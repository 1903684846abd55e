"""Which columns of a frame nbagents wrote, and nobody has edited since."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from nbagents._core.confidence import SUFFIX
from nbagents._core.values import Json, as_text, dumps
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY, BOOKKEEPING, CORRECTED, names_for

# Given a job's id and one of its columns: the columns that it saw, and what it wrote for them.
Written = Callable[[str, str], tuple[Sequence[str], set[str]] | None]


def bookkeeping(names: Sequence[str]) -> set[str]:
    """Return the ``result_json`` columns and their siblings, whatever their prefix."""
    return {prefix + name for prefix in ["", *_prefixes(names)] for name in BOOKKEEPING} & set(
        names
    )


def result_columns(frame: pd.DataFrame, fields: Sequence[str], written: Written) -> dict[str, str]:
    """Return each unedited result column, with its job's id if the frame remembers it.

    The frame's columns must be named by text. ``fields`` are those that the next call will write.
    """
    remembered = frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
    ours = {
        name: remembered.get(name, "")
        for prefix in _prefixes(list(frame.columns))
        for name in _matching_result_json(frame, prefix, fields)
    }
    for name, after in itertools.pairwise(frame.columns):
        if name in ours and after == name + SUFFIX and not remembered:
            numbers = pd.to_numeric(frame[after].dropna().replace("", "0"), errors="coerce")
            if numbers.between(0, 1).all():  # A file has lost its attrs.
                ours[after] = ""
    # An earlier call in a chain has lost its result_json, so its job is asked.
    for name, job_id in remembered.items():
        record = written(job_id, name) if name in frame and name not in ours else None
        if record and set(record[0]) <= set(frame.columns):
            rows = zip(*(cells.values(frame[column]) for column in (*record[0], name)), strict=True)
            if all(row[-1] is None or dumps(row) in record[1] for row in rows):
                ours[name] = job_id
    return ours


def _prefixes(names: Sequence[str]) -> list[str]:
    found = [name.removesuffix("result_json") for name in names if name.endswith("result_json")]
    return [prefix for prefix in found if not prefix or f"{prefix}result_status" in names]


def _matching_result_json(frame: pd.DataFrame, prefix: str, fields: Sequence[str]) -> list[str]:
    results = _objects(frame[f"{prefix}result_json"])
    if prefix + CORRECTED in frame:
        results = [a | b for a, b in zip(results, _objects(frame[prefix + CORRECTED]), strict=True)]
    keys = dict.fromkeys(key for result in results for key in result) or fields
    place = {name: at for at, name in enumerate(frame.columns) if name not in bookkeeping([name])}
    matching = []
    for key in keys:
        # If the user has a column of that name too, ours was added after theirs.
        present = [name for name in itertools.islice(names_for(key, prefix), 9) if name in place]
        if present:
            name = max(present, key=place.__getitem__)
            pairs = zip(cells.values(frame[name]), results, strict=True)
            if all(_same(cell, result.get(key)) for cell, result in pairs):
                matching.append(name)
    return matching


def _objects(column: pd.Series[Any]) -> list[Json]:
    found = []
    for text in column.tolist():
        try:
            value = json.loads(text)
        except (TypeError, ValueError):
            value = None
        found.append(value if isinstance(value, dict) else {})
    return found


def _same(cell: Any, value: Any) -> bool:
    """Compare as loosely as a trip through a CSV file needs, and no more."""
    if cell == value:
        return True
    if cell is None or value is None:
        return (value if cell is None else cell) in ("", "NA", "N/A", "n/a", "None", "null", "NaN")
    if as_text(cell) in (as_text(value), str(value)):
        return True
    if isinstance(cell, bool):
        return str(cell).lower() == str(value).lower()
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if isinstance(cell, int | float) or isinstance(value, int | float):
            return math.isclose(float(cell), float(value), rel_tol=1e-14)
        return bool(cell[4:5] == "-" and pd.Timestamp(cell) == pd.Timestamp(value))
    return False
