"""The linked rows of a match or a dedupe, side by side for an audit."""

from __future__ import annotations

import re
from collections.abc import Hashable

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs.match.choosing import PAIRS
from nbagents._verbs.match.dedupe import GROUP, IS_DUPLICATE


def for_audit(frame: pd.DataFrame, column: Hashable) -> tuple[pd.DataFrame, Hashable]:
    """Return a row for each link and a column that claims it, if ``column`` is one of links.

    That column is named by the question, so labels belong to it. Its accuracy is the precision.
    """
    about = frame.attrs.get(ATTRS_KEY, {}).get(PAIRS)
    if not about or about["by"] != re.sub(f"{IS_DUPLICATE}$", GROUP, str(column)):
        return frame, column
    named, by = frame.set_axis(cells.headers(frame), axis=1), about["by"]
    if lacking := {by, *about["left"], *about.get("right", ())} - set(named.columns):
        raise AgentsError(f"An audit of the links needs the column {min(lacking)!r}.")
    if "right" not in about:
        named = named[named[by].notna().to_numpy()]
        later = named[by].duplicated().to_numpy()
        first = named[~later].set_index(by).loc[named[by][later], about["left"]]
        first = first.add_suffix("_other").set_axis(named.index[later])
        pairs = named.loc[later, about["left"]].assign(**{n: first[n].array for n in first})
    else:
        pairs = named[[*about["left"], *about["right"], by]]
        pairs = pairs.explode([*about["right"], by]) if about["many"] else pairs
        pairs = pairs[pairs[by].notna().to_numpy()].drop(columns=by)
    if pairs.empty:
        raise AgentsError("No rows are linked, so there is nothing to audit.")
    pairs = pairs.assign(**{about["question"]: True})
    pairs.attrs = {}
    return pairs, about["question"]
