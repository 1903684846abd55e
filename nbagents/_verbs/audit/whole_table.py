"""``audit`` on a table that is read a part at a time."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from nbagents._api.workspace import Workspace
from nbagents._core.errors import AgentsError
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs.audit.audit import Audit, checked
from nbagents._verbs.audit.labels import Labels
from nbagents._verbs.audit.links import of_links_or_column
from nbagents._verbs.audit.sample import Sample
from nbagents._verbs.audit.table_column import Frames, TableColumn, concatenated
from nbagents._verbs.match.choosing import PAIRS
from nbagents._verbs.match.dedupe import IS_DUPLICATE

_HELD_ROWS, _HELD_BYTES = 20_000, 100_000_000


def of_batches(
    frames: Frames,
    attrs: dict[Any, Any],
    column: Hashable,
    n: int,
    seed: int,
    workspace: Workspace | None,
    labels: pd.Series[Any] | Mapping[Any, Any] | str | None,
    sampling: str,
    coder: str | None,
) -> Audit:
    """Audit a table whose rows ``frames`` yields in order, each time that it is called."""
    n, seed = checked(n, seed, labels, sampling, coder)
    if (whole := _if_small(frames)) is not None:
        whole.attrs = attrs
        return of_links_or_column(whole, column, n, seed, workspace, labels, sampling, coder)
    links = attrs.get(ATTRS_KEY, {}).get(PAIRS)
    if links and (str(column) == links["by"] or str(column).endswith(IS_DUPLICATE)):
        raise AgentsError(
            "An audit of links puts rows side by side, and so needs them in memory. Use "
            "df.agents.audit."
        )
    balanced = sampling == "balanced"
    audited = TableColumn(
        frames, attrs, column, workspace, n=n, seed=seed, labels=labels, balanced=balanced
    )
    return _TableAudit(audited, n, seed, labels, sampling, coder)


class _TableAudit(Audit):
    def __init__(
        self, column: TableColumn, n: int, seed: int, labels: Any, sampling: str, coder: str | None
    ) -> None:
        stored = _DrawnLabels(column)
        self._begin(Sample(column, stored, column.given, n, seed, labels, sampling, coder))


def _if_small(frames: Frames) -> pd.DataFrame | None:
    parts, rows, weight = [], 0, 0
    for frame in frames():
        rows, weight = rows + len(frame), weight + int(frame.memory_usage(deep=True).sum())
        if rows > _HELD_ROWS or weight > _HELD_BYTES:
            return None
        parts.append(frame)
    if not rows:
        raise AgentsError("The table has no rows to audit.")
    return concatenated(parts).reset_index(drop=True)


class _DrawnLabels(Labels):
    """The labels of the drawn rows, which are known as they are in the whole table.

    A text that repeats gets one more row, which stands for those that were not drawn. Without it,
    the label of one of those would pass to the row that was.
    """

    def __init__(self, column: TableColumn) -> None:
        tickets, seen = column.tickets, copy.copy(column)
        drawn = column.frame.astype(object).set_axis([ticket.name for ticket in tickets])
        twins = {ticket.text: at for at, ticket in enumerate(tickets) if not ticket.alone}
        undrawn = drawn.iloc[list(twins.values())].set_axis(list(twins))
        for name in set(drawn.columns) - set(column.by):
            undrawn[name] = pd.Series(list(twins), undrawn.index, dtype=object)
        seen.frame = pd.concat([drawn, undrawn]) if twins else drawn
        super().__init__(seen)
        self._keys = [ticket.key for ticket in tickets]
