"""The groups of rows that a verb's ``by=`` names."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.template import find_column
from nbagents._core.values import Json, plain


def groups_by(frame: pd.DataFrame, by: Any) -> list[tuple[Hashable, Json, list[int]]]:
    """Return each group's key, its cells and its rows. A missing value is the key None."""
    if by is None:
        return [(None, {}, list(range(len(frame))))]
    several = isinstance(by, list | tuple)
    names = [
        find_column(str(name), list(frame.columns), f"{name!r:.80} in by=")
        for name in (by if several else [by])
    ]
    if not names:
        raise AgentsError("by= names no column. Leave it out to take all rows together.")
    columns = [frame[name].astype(object).where(frame[name].notna(), None) for name in names]
    groups: dict[tuple[Any, ...], list[int]] = {}
    try:
        for row, key in enumerate(zip(*columns, strict=True)):
            groups.setdefault(key, []).append(row)
    except TypeError:
        raise AgentsError(
            f"by={by!r} holds lists or objects. Explode or join them first."
        ) from None
    return [
        (key if several else key[0], dict(zip(names, plain(key), strict=True)), rows)
        for key, rows in groups.items()
    ]
