"""Which columns of a frame nbagents wrote, and nobody has edited since."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.confidence import EXPECTED_SUFFIX, SUFFIX
from nbagents._core.values import Json, as_text
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY, BOOKKEEPING, CORRECTED, TIME, names_for

# Given a job's id and one of its columns: whether the frame has that column as the job wrote it.
Written = Callable[[str, str], bool | None]
MOSTLY = 0.75


class Described(NamedTuple):
    """What a frame's ``result_json`` and ``result_corrected`` say of one of its columns."""

    field: str
    results: list[Json]
    corrections: list[Json]

    @property
    def shown(self) -> list[Any]:
        pairs = zip(self.corrections, self.results, strict=True)
        return [fixed.get(self.field, result.get(self.field)) for fixed, result in pairs]


def bookkeeping(names: Sequence[str]) -> set[str]:
    """Return the ``result_json`` columns and their siblings, whatever their prefix and suffix."""
    affixes = [("", ""), *_affixes(names)]
    found = {start + name + end for start, end in affixes for name in BOOKKEEPING} & set(names)
    return found | {name for start, end in affixes for name in time_column(names, start, end)}


def time_column(names: Sequence[str], prefix: str, suffix: str = "") -> set[str]:
    """Return a call's ``result_time``. Its place tells it from a user's column of that name."""
    spellings = {
        n + end for n in itertools.islice(names_for(TIME, prefix), 2) for end in (suffix, "")
    }
    status = f"{prefix}result_status{suffix}"
    return {after for name, after in itertools.pairwise(names) if name == status} & spellings


def is_expected(before: str, name: str) -> bool:
    """Say if a column is an expected score. Its place tells it from a field of that name."""
    stem = name.removesuffix(EXPECTED_SUFFIX)
    return stem != name and before.endswith(stem + SUFFIX)


def expected_columns(names: Iterable[str]) -> set[str]:
    return {name for before, name in itertools.pairwise(names) if is_expected(before, name)}


def result_columns(frame: pd.DataFrame, fields: Sequence[str], written: Written) -> dict[str, str]:
    """Return each unedited result column, with its job's id if the frame remembers it.

    The frame's columns must be named by text. ``fields`` are those that the next call will write.
    """
    remembered = frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
    ours = {
        name: remembered.get(name, "")
        for name, found in described(frame, fields).items()
        if all(map(_same, cells.values(frame[name]), found.shown))
    }
    for name, after in itertools.pairwise(frame.columns):
        if name in ours and after == name + SUFFIX and not remembered:
            numbers = pd.to_numeric(frame[after].dropna().replace("", "0"), errors="coerce")
            if numbers.between(0, 1).all():  # A file has lost its attrs.
                ours[after] = ""
        if name in ours and is_expected(name, after) and not remembered:
            ours[after] = ""
    # An earlier call in a chain has lost its result_json, so its job is asked.
    for name, job_id in remembered.items():
        if name in frame and name not in ours and written(job_id, name):
            ours[name] = job_id
    return ours


def _affixes(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return each call's prefix, and the suffix that a merge of two results gave its columns."""
    parts = [name.rpartition("result_json") for name in names if "result_json" in name]
    return [(a, b) for a, _, b in parts if not a + b or f"{a}result_status{b}" in names]


def described(frame: pd.DataFrame, fields: Sequence[str] = ()) -> dict[str, Described]:
    """Return the columns that ``result_json`` describes: if it is blank, those of ``fields``."""
    found, ours = {}, bookkeeping(list(frame.columns))
    place = {name: at for at, name in enumerate(frame.columns) if name not in ours}
    for prefix, suffix in _affixes(list(frame.columns)):
        results = _objects(frame[f"{prefix}result_json{suffix}"])
        fixed = frame.get(prefix + CORRECTED + suffix, frame.get(prefix + CORRECTED))
        corrections = [{}] * len(frame) if fixed is None else _objects(fixed)
        keys = dict.fromkeys(key for one in (*results, *corrections) for key in one)
        if suffix and prefix + CORRECTED + suffix not in frame:  # They may be the other side's.
            keys = dict.fromkeys(key for one in results for key in one)
        for field in keys or fields:
            # If the user has a column of that name too, ours was added after theirs.
            names = list(itertools.islice(names_for(field, prefix), 9))
            present = [n + suffix for n in names if n + suffix in place]
            if present := present or [n for n in names if n in place]:
                found[max(present, key=place.__getitem__)] = Described(field, results, corrections)
    return found


def mostly(shown: Sequence[Any], same: Sequence[bool]) -> bool:
    """A few edited cells are corrections. A column that was recoded is another column."""
    given = [alike for value, alike in zip(shown, same, strict=True) if value is not None]
    return sum(given) >= MOSTLY * len(given)


def corrected_rows(frame: pd.DataFrame, column: str) -> set[int]:
    """Return the rows in which a ``result_corrected`` gives a column the value that it has."""
    marks = (name for name in bookkeeping(list(frame.columns)) if CORRECTED in name)
    values = cells.values(frame[column])
    rows = (pair for name in marks for pair in enumerate(_objects(frame[name])))
    return {row for row, fixed in rows if column in fixed and _same(values[row], fixed[column])}


def _objects(column: pd.Series[Any]) -> list[Json]:
    """Parse each distinct text once: a column of choices has few."""
    texts = column.tolist()
    parsed = {text: _object(text) for text in {t for t in texts if isinstance(t, str)}}
    return [parsed[text] if isinstance(text, str) else {} for text in texts]


def _object(text: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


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
