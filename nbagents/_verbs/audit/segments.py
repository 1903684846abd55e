"""True shares within each segment of a frame."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError, warn
from nbagents._core.template import find_column
from nbagents._verbs.audit.scores import Evidence

MOST_SEGMENTS, _LISTED = 1000, 5


def shares(
    evidence: Evidence, frame: pd.DataFrame, by: Hashable | Sequence[Hashable], margin: float
) -> pd.DataFrame:
    """Return shares by segment and class. The frame's columns must be named by text."""
    wanted = by if isinstance(by, list | tuple) else [by]
    if not wanted or not all(isinstance(name, Hashable) for name in wanted):
        raise AgentsError("by takes the name of a column of the audited frame, or a list of them.")
    names = [find_column(str(name), list(frame.columns), f"shares(by={name!r})") for name in wanted]
    segments = _segments(frame[list(dict.fromkeys(names))])
    parts = [evidence.within(rows) for rows in segments.values()]
    tables = [part.shares(margin).assign(labels=len(part.labels)) for part in parts]
    found = pd.concat(tables)
    found.index = pd.MultiIndex.from_tuples(
        [(*key, name) for key in segments for name in evidence.classes],
        names=[*dict.fromkeys(names), evidence.classes.name],
    )
    found.attrs = {"rows": len(frame), "labels": len(evidence.labels), "margin": margin}
    named = list(zip(segments, parts, strict=True))
    empty = [key for key, part in named if not part.answers]
    missed = [key for key, part in named if part.answers and not part.labels]
    gaps = [f"{_listed(empty)}: the frame has no such row."] if empty else []
    if missed:
        gaps.append(f"{_listed(missed)}: no labelled row is there. Label a larger sample.")
    if gaps:
        warn(" ".join(f"No estimate for {gap}" for gap in gaps))
    return found


def _segments(columns: pd.DataFrame) -> dict[tuple[Any, ...], list[int]]:
    """Missing values are a segment, and so is an unused category of a single column."""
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
    members = [np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers)]
    firsts = columns.iloc[[rows[0] for rows in members]].itertuples(index=False, name=None)
    found = dict(zip(firsts, members, strict=True))
    if columns.shape[1] == 1 and isinstance(kind := columns.dtypes.iloc[0], pd.CategoricalDtype):
        return {(name,): [] for name in kind.categories} | found
    return found


def _listed(keys: Sequence[tuple[Any, ...]]) -> str:
    names = [repr("/".join(map(str, key))) for key in keys[:_LISTED]]
    return ", ".join(names) + f" and {len(keys) - _LISTED:,} more" * (len(keys) > _LISTED)
