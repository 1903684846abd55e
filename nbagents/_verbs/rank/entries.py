"""The distinct rows that a ranking compares, and what a request shows of some of them."""

from __future__ import annotations

import json
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core import limits, media, row_orders
from nbagents._core.errors import AgentsError
from nbagents._core.template import ATTACHMENTS
from nbagents._core.values import Json, dumps
from nbagents._jobs.call import Call
from nbagents._tables import attachments, cells, unsent
from nbagents._tables.rows import Table
from nbagents._verbs import result_columns
from nbagents._verbs.added_columns import Outcome
from nbagents._verbs.by_groups import groups_by

ROWS, FILES = "rows", "files"  # the columns of a request

_MOST = 50_000


class Entries:
    """An entry stands for the equal rows of one block, which is a group of ``by``.

    They are sorted by digest, so a table's order changes nothing. ``left_out`` has the other rows.
    """

    def __init__(self, frame: pd.DataFrame, call: Call, by: Any, size: int) -> None:
        named = frame.set_axis(cells.headers(frame), axis=1)
        self._table = table = _table(named, call)
        self.template = template = table.layout.template
        self._items = items = table.items(distinct=False)
        groups = sorted(groups_by(named, by), key=lambda group: dumps(group[1]))
        read = {*template.seen, *(groups[0][1] if groups else ())}
        read &= result_columns.model_columns(named)
        failed = {
            row: cause for row, (_, cause) in unsent.failed_before(named, sorted(read)).items()
        }
        blank = unsent.of(named, template, failed, call.on_missing)
        self.notices = blank.blanks.notices(len(frame))
        self.left_out = dict.fromkeys(blank.skipped, Outcome("skipped"))
        self.left_out |= {row: Outcome("failed", cause) for row, cause in failed.items()}
        room = limits.CELL_CHARACTERS // size - 100
        for row, text in enumerate(items.rows):
            if len(text) > room and len(dumps(template.cells(json.loads(text)))) > room:
                cause = f"too long: beside others, a row may have {room:,} characters. Shorten it."
                self.left_out[row] = Outcome("failed", cause)

        self.block_names: list[Hashable] = [key for key, _, _ in groups]
        equal: dict[tuple[int, str], list[int]] = {}
        for block, (_, _, rows) in enumerate(groups):
            for row in (row for row in rows if row not in self.left_out):
                equal.setdefault((block, items.keys[row]), []).append(row)
        if len(equal) > _MOST:
            raise AgentsError(
                f"rank takes up to {_MOST:,} different rows, not {len(equal):,}. Score them with "
                "map, and rank the best of those."
            )
        listed = sorted(equal)
        self.blocks = np.array([block for block, _ in listed], int)
        self.digests, self.rows = [key for _, key in listed], [equal[entry] for entry in listed]
        self._row_of = {key: equal[block, key][0] for block, key in listed}

    def label(self, entry: int) -> str:
        """Return words by which a person knows an entry."""
        row = json.loads(self._items.rows[self.rows[entry][0]])
        return " ".join(map(str, self.template.cells(row).values()))

    def requests(self, groups: Sequence[Sequence[str]]) -> pd.DataFrame:
        """Return a row for each group of digests."""
        return pd.DataFrame(map(self._request, groups), columns=[ROWS, FILES])

    def _request(self, group: Sequence[str]) -> tuple[str, list[Any]]:
        """Attachments are numbered through the request, and each row says which are its own."""
        template, shown, files = self.template, list[Json](), list[Any]()
        for row in map(self._row_of.__getitem__, group):
            stored = json.loads(self._items.rows[row])
            text, own = dumps({n: stored[n] for n in template.slots + template.attached}), []
            for at, reference in enumerate(stored[ATTACHMENTS] if template.files else (), 1):
                own.append(f"[attachment {len(files) + at}]")
                text = text.replace(media.mark(reference["digest"]), own[-1])
            shown.append(json.loads(text) | ({ATTACHMENTS: own} if template.files else {}))
            for name in template.files:
                cell, named = self._table.frame[name].iloc[row], name in self._table.named_files
                files += attachments.sources(cell, named=named)
        return row_orders.lines(shown), files


def _table(frame: pd.DataFrame, call: Call) -> Table:
    """As for ``map``, a call without placeholders shows no earlier results."""
    table = Table.of(
        frame,
        call.instruction,
        fields=(),
        columns=call.columns,
        files=call.attachments,
        id_column=None,
        prefix=call.prefix,
        loose=False,
        written=lambda job_id, column: True,
    )
    if not table.layout.template.seen:
        raise AgentsError("rank has no column to show. Name one, as in {text}.")
    return table
