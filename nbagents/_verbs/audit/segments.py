"""True shares within each segment of a frame."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._core.errors import AgentsError, warn
from nbagents._core.template import find_column
from nbagents._verbs.audit.scores import Evidence

MOST_SEGMENTS, _LISTED = 1000, 5


def columns_in(by: Hashable | Sequence[Hashable], columns: Sequence[Any], verb: str) -> list[str]:
    wanted = by if isinstance(by, list | tuple) else [by]
    if not wanted or not all(isinstance(name, Hashable) for name in wanted):
        raise AgentsError("by takes the name of a column of the audited frame, or a list of them.")
    names = (find_column(str(name), list(columns), f"{verb}(by={name!r})") for name in wanted)
    return list(dict.fromkeys(names))


def shares(evidence: Evidence, frame: pd.DataFrame, margin: float) -> pd.DataFrame:
    """Return shares by class, within each segment of the frame's columns."""
    segments = members(frame)
    parts = [evidence.within(rows) for rows in segments.values()]
    tables = [part.shares(margin).assign(labels=len(part.labels)) for part in parts]
    found = pd.concat(tables)
    found.index = pd.MultiIndex.from_tuples(
        [(*key, name) for key in segments for name in evidence.classes],
        names=[*frame.columns, evidence.classes.name],
    )
    found.attrs = {"rows": evidence.size, "labels": len(evidence.labels), "margin": margin}
    named = list(zip(segments, parts, strict=True))
    empty = [key for key, part in named if not part.answers]
    missed = [key for key, part in named if part.answers and not part.labels]
    gaps = [f"{listed(empty)}: the frame has no such row."] if empty else []
    if missed:
        gaps.append(f"{listed(missed)}: no labelled row is there. Label a larger sample.")
    if gaps:
        warn(" ".join(f"No estimate for {gap}" for gap in gaps))
    return found


def groups_of(columns: pd.DataFrame) -> NDArray[Any]:
    """Return the number of each row's segment, or refuse columns that make none or too many."""
    try:
        groups = columns.groupby(list(columns), dropna=False, observed=columns.shape[1] > 1)
        numbers = groups.ngroup().to_numpy()
    except TypeError:
        raise AgentsError("by needs columns with one value to a row, not lists.") from None
    if groups.ngroups > MOST_SEGMENTS:
        raise AgentsError(
            f"by gives {groups.ngroups:,} segments, and the limit is {MOST_SEGMENTS:,}. "
            "Group the values first, as with pd.cut."
        )
    return numbers


def members(columns: pd.DataFrame) -> dict[tuple[Any, ...], list[int]]:
    """Missing values are a segment, and so is an unused category of a single column."""
    numbers = groups_of(columns)
    rows_of = [np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers)]
    firsts = columns.iloc[[rows[0] for rows in rows_of]].itertuples(index=False, name=None)
    found = dict(zip(firsts, rows_of, strict=True))
    if columns.shape[1] == 1 and isinstance(kind := columns.dtypes.iloc[0], pd.CategoricalDtype):
        return {(name,): [] for name in kind.categories} | found
    return found


def listed(keys: Sequence[tuple[Any, ...]]) -> str:
    names = [repr("/".join(map(str, key))) for key in keys[:_LISTED]]
    return ", ".join(names) + f" and {len(keys) - _LISTED:,} more" * (len(keys) > _LISTED)
