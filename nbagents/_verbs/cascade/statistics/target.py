"""What a cascade must guarantee."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Target:
    """The shares to guarantee. `recall` is over the rows whose label is among `true_labels`."""

    agreement: float
    recall: float | None = None
    true_labels: Sequence[Hashable] = (True,)

    def is_true(self, classes: np.ndarray, labels: Sequence[Hashable]) -> np.ndarray:
        """Which of `classes`, each a position in `labels`, count as true."""
        return np.isin(classes, [n for n, label in enumerate(labels) if label in self.true_labels])
