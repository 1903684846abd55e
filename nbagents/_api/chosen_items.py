"""Which rows a user means by ``job.retry(items)``."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import plain
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, written
from nbagents._tables.rows import source_id


def ids(
    items: object, with_rows: Callable[[], LiveJob], reached_through: pd.DataFrame | None
) -> list[str]:
    """Return the item ids that one id, several, or a boolean for each row stand for."""
    if isinstance(items, pd.DataFrame):
        raise AgentsError("retry takes item ids, or booleans such as out.city.isna().")
    given = [*items] if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    if not (given and all(isinstance(one, bool | np.bool_) or one is pd.NA for one in given)):
        return [source_id(plain(one)) or "" for one in given]
    frame = (job := with_rows()).frame()[0]
    picks = items if isinstance(items, pd.Series) else pd.Series(given)
    aligned = picks.index.equals(frame.index) if picks is items else len(picks) == len(frame)
    if reached_through is not None and picks.index.equals(reached_through.index):
        # It may have been sorted and numbered anew.
        theirs, ours = (
            one.set_axis(cells.headers(one), axis=1) for one in (reached_through, frame)
        )
        seen = [name for name in job.template.seen if name in theirs]
        aligned &= written.texts(theirs, seen) == written.texts(ours, seen)
    if not aligned:
        raise AgentsError(
            "Booleans must be for every row of the job, in its order. Take them from "
            "job.to_frame(), or give item ids."
        )
    return [*itertools.compress(job.state.items.ids, picks.astype("boolean").fillna(False))]
