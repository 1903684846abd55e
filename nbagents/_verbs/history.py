"""The calls behind a frame whose columns are not those of one job's rows.

These are filter, explode, rank, match and dedupe. A frame lists them in its attrs. pandas drops
those in ``merge`` and ``concat``, so this process also knows the latest by the rows they wrote.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.values import Json
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY, HISTORY

_latest: deque[tuple[Json, np.ndarray]] = deque(maxlen=20)


def add(
    frame: pd.DataFrame, job_id: str, read: Sequence[str], wrote: Sequence[str], **more: Any
) -> None:
    """Note in a result the call that made it, and the columns that the call read and wrote."""
    call = {"job": job_id, "read": [*read], "wrote": [*wrote], **more}
    ours = frame.attrs.get(ATTRS_KEY, {})
    frame.attrs = {**frame.attrs, ATTRS_KEY: {**ours, HISTORY: [*ours.get(HISTORY, ()), call]}}
    if wrote and (hashes := _hashes(frame, call)) is not None:
        _latest.append((call, hashes))


def of(frame: pd.DataFrame) -> list[list[Json]]:
    """Return the calls in their order. Those that wrote parts of the same columns go together."""
    found, taken = list[list[Json]](), set[str]()
    for call in reversed(frame.attrs.get(ATTRS_KEY, {}).get(HISTORY, ())):
        left = {*call["wrote"]}.intersection(frame.columns) - taken
        if left or not (call["wrote"] or [call] in found):
            found.append([call])
            taken |= left
    parts: dict[str, tuple[list[Json], np.ndarray]] = {}
    for call, theirs in reversed(_latest.copy()):
        if taken.isdisjoint(call["wrote"]) and (ours := _hashes(frame, call)) is not None:
            calls, explained = parts.setdefault(call["wrote"][0], ([], np.zeros(len(frame), bool)))
            if (new := np.isin(ours, theirs) & ~explained).any():
                calls.append(call)
                explained |= new
    return (found + [calls for calls, explained in parts.values() if explained.any()])[::-1]


def _hashes(frame: pd.DataFrame, call: Json) -> np.ndarray | None:
    place = {str(name): at for at, name in enumerate(frame.columns)}
    names = [*call["read"], *call["wrote"][-2:]]
    if not place.keys() >= {*names}:
        return None
    rows = zip(*(cells.to_compare(frame.iloc[:, place[name]]) for name in names), strict=True)
    return np.fromiter(map(hash, map(str, rows)), np.int64, len(frame))
