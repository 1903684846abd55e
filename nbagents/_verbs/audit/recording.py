"""Putting the labels that a user hands in on their rows, or refusing them all."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, warn
from nbagents._core.values import blank, plain
from nbagents._tables import cells, matching
from nbagents._ui.markup import count
from nbagents._verbs.audit import coders
from nbagents._verbs.audit.classes import Classes, Coding
from nbagents._verbs.audit.column import Column
from nbagents._verbs.audit.row_names import Pairs, RowNames, pairs_of

_CHANCE = 3  # So few labels may fit another order by chance.
_RENUMBERED = (
    "They are numbered from 0, as if their index was lost, so no label was recorded. Read the file "
    "with index_col=0 or, if they are in the sample's order, use "
    "labels.set_axis(audit.sample.index). If those numbers do name their rows, pass "
    "labels.dropna().to_dict()."
)


class Recorder:
    """Reads a Series, a dict or a saved sample. ``name`` says how a message names a row."""

    def __init__(
        self, column: Column, classes: Classes, index: pd.Index[Any], name: Callable[[int], str]
    ) -> None:
        self._column, self._classes, self._index, self._name = column, classes, index, name

    def rows_of(self, labels: Any) -> set[int]:
        return {row for row, _, value in self._entries(labels, [0]) if value is not None}

    def fit_answers(self, labels: Any, answers: Sequence[Coding | None]) -> bool:
        """Say if labels agree with the model so far above chance that they are on their rows."""
        entries = self._entries(labels, [0])
        pairs = [(self._classes.read(v), answers[row]) for row, _, v in entries if row >= 0]
        given, said = (Counter(pair[at] for pair in pairs) for at in (0, 1))
        chance = sum(given[label] * said[label] for label in given) / max(1, len(pairs)) ** 2
        spread = math.sqrt(len(pairs) * chance * (1 - chance))
        return sum(label == answer for label, answer in pairs) > len(pairs) * chance + 3 * spread

    def check_index_kept(self, labels: Any) -> None:
        """Refuse labels of a part of the frame that would go to its first rows."""
        if self._from_zero(labels) and len(labels) < self._column.size:
            size = f"{count(len(labels), 'label')} for {count(self._column.size, 'row')}"
            raise AgentsError(f"There are {size}. {_RENUMBERED}")

    def record(
        self,
        labels: Any,
        sample: Sequence[int],
        who: str,
        stored: Mapping[int, Mapping[str, Coding]],
        store: Callable[[Mapping[int, Coding | None], str], None],
    ) -> None:
        entries, rows = self._entries(labels, sample), set(sample)
        found: dict[int, Coding | None] = {}
        for row, key, value in entries:
            if row in rows:
                label = None if value is None else self._classes.read(value)
                if label is None and value is not None:
                    raise self._classes.unknown(value, key)
                if found.setdefault(row, label) != label:
                    raise AgentsError(f"Row {key!r} has two different labels. Keep one of them.")
        if len(found) < len(rows) and (outside := sum(row not in rows for row, *_ in entries)):
            problem = (
                f"{outside:,} of the {len(entries):,} labels are for rows outside audit.sample"
            )
            if not found:
                raise AgentsError(f"{problem}. Label its rows, and keep its index.")
            self.check_index_kept(labels)
            warn(f"{problem}, and are left out.")
        before = {row: given for row, given in stored.items() if row in found}
        if others := [r for r, given in before.items() if found[r] is None and who not in given]:
            raise AgentsError(
                f"{self._name(others[0])} has no label of the coder {coders.shown(who)} to remove. "
                f"Its coders are {', '.join(map(coders.shown, before[others[0]]))}: pass coder=."
            )
        changed = [r for r, old in before.items() if found[r] not in (None, old.get(who, found[r]))]
        if changed and len(labels) == len(sample) and self._from_zero(labels):
            # A sample of all the rows has the same numbers in another order.
            pairs = zip(sample, pairs_of(labels, self._index, self._column.header), strict=True)
            said = {
                row: self._classes.read(plain(v)) for row, (_, v) in pairs if not blank(plain(v))
            }
            fit = [old[who] == said.get(row) for row, old in stored.items() if who in old]
            if 2 * fit.count(False) < len(changed) > _CHANCE:
                raise AgentsError(
                    f"The labels would change {len(changed):,} stored ones, which they fit in the "
                    f"order of audit.sample. {_RENUMBERED}"
                )
        store(found, who)
        if changed and not isinstance(labels, Mapping):
            warn(
                f"{count(len(changed), 'label')} of the coder {coders.shown(who)} changed, such as "
                f"that of {self._name(changed[0])}. The labels of another person need coder=."
            )

    def _from_zero(self, labels: Any) -> bool:
        """Whether labels are numbered from 0, and have no text by which to check their rows."""
        if isinstance(labels, Mapping):
            return False
        if isinstance(labels, pd.DataFrame) and {*self._column.by} & {*labels.columns}:
            return False
        keys = [key for key, _ in pairs_of(labels, self._index, self._column.header)]
        return keys == list(range(len(keys)))

    def _entries(self, labels: Any, sample: Sequence[int]) -> list[tuple[int, Any, Any]]:
        """Return each label's row, key and plain value. A value of None asks for its removal.

        A row of the table that is not held is -1.
        """
        pairs = pairs_of(labels, self._index, self._column.header)
        given = [
            (key, plain(value))
            for key, value in pairs
            if not blank(plain(value)) or (value is None and isinstance(labels, Mapping))
        ]
        values = [v for _, v in pairs if v is not None or not isinstance(labels, Mapping)]
        column = pd.Series(values, dtype=object, name=getattr(labels, "name", None) or "label")
        self._classes.names.check_not_lost(column, bool(column.isna().any()))
        names = RowNames(self._index, self._column.item_ids)
        held = [key for key, _ in given if not self._column.is_elsewhere(key)]
        rows = dict(zip(held, names.rows(held, sample), strict=True))
        if isinstance(labels, pd.DataFrame):
            self._check_texts(labels, pairs, rows)
        return [(rows.get(key, -1), key, value) for key, value in given]

    def _check_texts(self, table: pd.DataFrame, pairs: Pairs, rows: Mapping[Any, int]) -> None:
        """Refuse a saved sample whose index no longer names the rows that it shows."""
        for name in set(self._column.by).intersection(table.columns):
            own = cells.values(self._column.frame[name])
            for (key, _), cell in zip(pairs, cells.values(table[name]), strict=True):
                if key in rows and matching.contradicts(cell, matching.gist(own[rows[key]])):
                    raise AgentsError(
                        f"Row {key!r} of the labels has another {name!r} than that row of the "
                        "frame, so no label was recorded. Save audit.sample with its index. If "
                        'only the text was edited, pass the column alone: labels["label"].'
                    )
