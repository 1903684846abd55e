"""The labels of a frame in which a merge has repeated rows. A row's copies share its label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbagents._core.values import digest
from nbagents._tables import written
from nbagents._verbs.audit.column import Column
from nbagents._verbs.audit.labels import Label, Labels


def labels_of(column: Column) -> Labels:
    repeats = len(set(column.originals)) < len(column.frame)
    return _Shared(column) if repeats else Labels(column)


class _Shared(Labels):
    def __init__(self, column: Column) -> None:
        place = {row: at for at, row in enumerate(dict.fromkeys(column.originals))}
        self._original = [place[row] for row in column.originals]
        self._marks = written.texts(column.frame, column.visible)
        super().__init__(column.within(list(place)))

    def lots(self, seed: int) -> NDArray[np.float64]:
        """One copy keeps the row's lot, and each other is drawn on its own."""
        lots, copies = super().lots(seed)[self._original], Counter[int]()
        for row in sorted(range(len(lots)), key=self._marks.__getitem__):
            if number := copies[self._original[row]]:
                lots[row] = int(digest(f"{lots[row]:.15f} {number}")[:13], 16) / 16**13
            copies[self._original[row]] += 1
        return lots

    def read(self) -> dict[int, dict[str, Label]]:
        found = super().read()
        return {row: found[at] for row, at in enumerate(self._original) if at in found}

    def add(self, labels: Mapping[int, Any], coder: str, sample: Sequence[int]) -> None:
        once = {self._original[row]: label for row, label in labels.items()}
        super().add(once, coder, [self._original[row] for row in sample])

    def reach(self, sample: Sequence[int]) -> dict[str | None, int]:
        return super().reach([self._original[row] for row in sample])
