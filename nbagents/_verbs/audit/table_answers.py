"""The answers in a table of any size, counted by kind, since a column of classes has few."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.values import blank, dumps
from nbagents._tables import cells, matching, ownership
from nbagents._verbs.audit.column import status_column


class Kind(NamedTuple):
    """All that an audit needs to know of a row's answer."""

    shown: Any
    own: Any  # in result_json
    corrected: Any  # The same, unless result_corrected has another.
    answered: bool
    skipped: bool


class TableAnswers:
    """The kinds of answer that have been met in one column, and how often."""

    def __init__(self, column: str) -> None:
        self._column, self._numbers = column, dict[object, int]()
        self.kinds: list[Kind] = []
        self.counts = Counter[tuple[int, float | None]]()  # by kind and confidence
        self.described = False  # by result_json

    def numbers(self, frame: pd.DataFrame) -> list[int]:
        """Return the number of each row's kind. The frame's columns must be named by text."""
        shown, size = cells.values(frame[self._column]), len(frame)
        own, corrected, answered = [None] * size, [None] * size, [False] * size
        if found := ownership.described(frame).get(self._column):
            self.described, corrected = True, found.shown
            own = [result.get(found.field) for result in found.results]
            answered = list(map(bool, found.results))
        name = status_column(list(frame.columns), self._column)
        skipped = (frame[name] == "skipped").fillna(False).tolist() if name else [False] * size
        return list(map(self._number, zip(shown, own, corrected, answered, skipped, strict=True)))

    def _number(self, row: tuple[Any, ...]) -> int:
        try:
            number = self._numbers.setdefault(row, len(self.kinds))
        except TypeError:  # It has a list.
            number = self._numbers.setdefault(dumps(row), len(self.kinds))
        if number == len(self.kinds):
            self.kinds.append(Kind(*row))
        return number

    def sizes(self) -> list[int]:
        found = [0] * len(self.kinds)
        for (kind, _), count in self.counts.items():
            found[kind] += count
        return found

    def said(self) -> tuple[list[Any], set[int]]:
        """Return each kind's answer before any correction, and the kinds whose answer is null."""
        given = [p for p in zip(self.kinds, self.sizes(), strict=True) if p[0].shown is not None]
        same = sum(size for kind, size in given if matching.alike(kind.shown, kind.corrected))
        own = self.described and same >= ownership.MOSTLY * sum(size for _, size in given)
        said = [kind.own if own else kind.shown for kind in self.kinds]
        return said, {
            at for at, kind in enumerate(self.kinds) if kind.answered and said[at] is None
        }

    def skipped(self) -> set[int]:
        pairs = enumerate(zip(self.kinds, self.said()[0], strict=True))
        return {at for at, (kind, said) in pairs if kind.skipped and blank(said)}
