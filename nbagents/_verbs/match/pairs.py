"""The rows that the model of a match or a dedupe has linked, side by side for an audit."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY
from nbagents._tables.matching import comparable
from nbagents._verbs.match.choosing import PAIRS
from nbagents._verbs.match.dedupe import GROUP, IS_DUPLICATE


def about(frame: pd.DataFrame, column: Hashable) -> Json | None:
    """Return what a frame notes of its links, if ``column`` is the one that holds them."""
    found = frame.attrs.get(ATTRS_KEY, {}).get(PAIRS)
    return (
        found if found and found["by"] == re.sub(f"{IS_DUPLICATE}$", GROUP, str(column)) else None
    )


def side_by_side(frame: pd.DataFrame, links: Json, *, in_order: bool = False) -> pd.DataFrame:
    """Return a row for each of the model's own links, and a column that claims it.

    That column is named by the question, so labels belong to it. A duplicate stands beside the
    least of its group's texts, in any order of the table, or else beside the first ``in_order``.
    """
    named, own = frame.set_axis(cells.headers(frame), axis=1), links.get("by_model")
    needed = {links["by"], *links["left"], *links.get("right", ()), *filter(None, [own])}
    if lacking := needed - set(named.columns):
        raise AgentsError(f"An audit of the links needs the column {min(lacking)!r}.")
    pairs = _of_match(named, links) if "right" in links else _of_dedupe(named, links, in_order)
    if pairs.empty:
        raise AgentsError("The model has linked no rows, so there is nothing to audit.")
    pairs = pairs.assign(**{links["question"]: True})
    pairs.attrs = {}
    return pairs


def _of_dedupe(frame: pd.DataFrame, links: Json, in_order: bool) -> pd.DataFrame:
    by, columns = str(links.get("by_model") or links["by"]), [*map(str, links["left"])]
    frame = frame[frame[by].notna().to_numpy()]
    texts = [*zip(*(map(comparable, cells.values(frame[name])) for name in columns), strict=True)]
    order = range(len(frame)) if in_order else sorted(range(len(frame)), key=texts.__getitem__)
    later = np.empty(len(frame), bool)
    later[[*order]] = frame[by].iloc[[*order]].duplicated().to_numpy()
    first = frame[~later].set_index(by).loc[frame[by][later], columns]
    first = first.add_suffix("_other").set_axis(frame.index[later])
    return frame.loc[later, columns].assign(**{str(name): first[name].array for name in first})


def _of_match(frame: pd.DataFrame, links: Json) -> pd.DataFrame:
    theirs, many = [*links["right"], links["by"]], links["many"]
    pairs = frame[[*links["left"], *theirs]]
    if own := links.get("by_model"):
        said = [text and json.loads(text) for text in cells.values(frame[str(own)])]
        for name in theirs:
            values = frame[name].tolist()
            for at, rows in enumerate(said):
                if rows is not None:
                    held = [row[name] for row in rows]
                    values[at] = held if many else next(iter(held), None)
            pairs = pairs.assign(**{name: pd.Series(values, dtype=object).array})
    pairs = pairs.explode(theirs) if many else pairs
    return pairs[pairs[links["by"]].notna().to_numpy()].drop(columns=links["by"])
