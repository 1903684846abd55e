"""How far apart two scores of the same rows are: a model's and a label, or two coders'."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._core.intervals import proportion
from nbagents._verbs.audit import intervals

Pair = tuple[int, int]  # two positions on the scale
_Numbers = NDArray[np.float64]

_DRAWS = 2000
_NAMES = ["mean_error", "mean_absolute_error", "weighted_kappa"]


def between(
    rows: Sequence[Sequence[Pair]], points: Sequence[float], weights: _Numbers | None = None
) -> pd.DataFrame | None:
    """Return each measure with its 95% interval. An error is a pair's first less its second.

    Intervals are from a Bayesian bootstrap of the rows. One more row, with a miss of any size, is
    allowed for, so they do not collapse when the sample has none.
    """
    if not rows:
        return None
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    scale = np.array(points, dtype=float) - points[0]
    moments = np.array([_moments(scale[np.array(pairs)]).mean(axis=0) for pairs in rows])
    kinds, counts = np.unique(moments * weights[:, None], axis=0, return_counts=True)
    misses = _moments(np.array([(a, end) for a in scale for end in scale[[0, -1]]]))
    random = np.random.default_rng(0)
    seen = random.gamma(counts, size=(_DRAWS, len(counts))) @ kinds
    unseen = random.gamma(1 / len(misses), size=(_DRAWS, len(misses))) @ misses
    estimate = _measures(counts[None] @ kinds)[0]
    ends = [np.quantile(_measures(s), [0.025, 0.975], axis=0) for s in (seen, seen + unseen)]
    reach = np.vstack([estimate, *ends])
    table = np.column_stack([estimate, reach.min(axis=0), reach.max(axis=0)])
    found = pd.DataFrame(table, _NAMES, ["estimate", "low", "high"])
    # Not by position: a column that has lost its job has only the points that occur in it.
    step = np.diff(scale).min() * (1 + 1e-9)
    near = np.array([np.ptp(scale[np.array(pairs)]) <= step for pairs in rows])
    found.loc["within_one"] = list(proportion(*intervals.effective(near, weights)))
    return found


def _moments(pairs: _Numbers) -> _Numbers:
    a, b = pairs.T
    return np.column_stack([np.ones_like(a), a, b, a**2 + b**2, abs(a - b), (a - b) ** 2])


def _measures(sums: _Numbers) -> _Numbers:
    """Kappa has quadratic weights. It is NaN if every score is the same."""
    _, a, b, squares, distance, squared = (sums / sums[:, :1]).T
    by_chance = squares - 2 * a * b
    kappa = 1 - squared / np.where(by_chance > 1e-9 * squares, by_chance, np.nan)
    return np.column_stack([a - b, distance, kappa])
