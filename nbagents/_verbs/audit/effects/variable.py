"""The audited column as a variable: what the model said, and what the labels say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._verbs.audit.classes import Classes, Coding
from nbagents._verbs.audit.effects.correction import Numbers
from nbagents._verbs.audit.scores import Evidence

Codes = NDArray[np.int64]  # positions in ``Variable.values``, or -1 for a missing value


class Variable:
    """The values of a single choice. On a scale or a boolean, no class is a missing value."""

    def __init__(
        self, evidence: Evidence, classes: Classes, copies: Sequence[int], together: Sequence[int]
    ) -> None:
        self.name, self._ordered = str(evidence.classes.name), bool(classes.points)
        named = classes.values[:-1] if classes.none else classes.values
        plain = self._ordered or all(isinstance(value, bool) for value in named)
        self.values: pd.Index[Any] = pd.Index(named if plain else classes.values)
        self._plain = plain
        self.answers, self.labels = self._codes(evidence.answers), self._codes(evidence.labels)
        self.rows = np.array(evidence.rows, dtype=np.int64)
        self.copies, self.together = np.array([copies, together], dtype=float)
        size, counts, weights = len(self.answers), evidence.counts, evidence.weights
        self.counts: Numbers = np.ones(size) if counts is None else counts.astype(float)
        even = np.full(len(self.rows), evidence.size / len(self.rows))
        self.weights: Numbers = even if weights is None else weights

    def column(self, codes: Codes, used: Codes) -> Any:
        """Return the values as a formula sees them. A class that is not ``used`` gets no term."""
        values = self.values.take(codes)
        return values.to_numpy() if self._plain else pd.Categorical(values, self.values.take(used))

    def mistakes(self, labels: Codes, used: Codes) -> Iterator[Codes]:
        """Yield what a model may give in their place: the next points, or else any class."""
        if not self._ordered:
            yield from (np.where(labels < 0, -1, code) for code in used)
            return
        for step in -1, 1:
            near = np.clip(np.searchsorted(used, labels) + step, 0, len(used) - 1)
            yield np.where(labels < 0, -1, used[near])

    def _codes(self, codings: Sequence[Coding | None]) -> Codes:
        codes = np.array([coding[0] if coding else -1 for coding in codings], dtype=np.int64)
        return np.where(codes < len(self.values), codes, -1)
