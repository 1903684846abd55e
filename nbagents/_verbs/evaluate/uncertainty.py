"""The 95% intervals of a mean and of a rank correlation, and the paired test between two runs.

Rows with the same input share one answer, so they are one draw. ``draws`` numbers each row's draw.
An estimate counts every row, and its interval and test count the draws.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._core.intervals import Interval, proportion

Floats = NDArray[np.float64]
Draws = NDArray[np.intp]

_Z = NormalDist().inv_cdf(0.975)
_STEPS = 200  # The paired test rounds differences up to so many steps of the largest.
_EXACT_WORK = 2e8  # additions, past which the normal curve stands in for the exact test


class Measure(NamedTuple):
    """A run's figure, and each row's part in it, whose mean it is."""

    interval: Interval
    rows: Floats
    draws: Draws


def share(hits: Floats, draws: Draws) -> Measure:
    estimate, parts = float(hits.mean()), _of_draws(hits, draws)
    # Draws of unequal size are worth fewer equal ones.
    trials = len(parts) / max(1.0, float(parts.var() / (hits.var() or 1)))
    _, low, high = proportion(estimate * trials, trials)
    return Measure(Interval(estimate, low, high), hits, draws)


def _of_draws(values: Floats, draws: Draws) -> Floats:
    """Return each draw's part in the mean of the rows. Without repeats, that is its value."""
    sums = _sums(values - values.mean(), draws)
    return values if len(sums) == len(values) else values.mean() + sums * len(sums) / len(values)


def _sums(values: Floats, draws: Draws) -> Floats:
    return np.bincount(pd.factorize(draws)[0], values).astype(float)


def mean(values: Floats, draws: Draws, least: float, most: float) -> Measure:
    """Return the mean of values that lie between two bounds, with Gaffke's interval.

    That allows for one more row at the bound. A t interval misses far too often when nearly all
    rows are perfect and a few are very wrong, which is how models err.
    """
    estimate, parts = float(values.mean()), _of_draws(values, draws)
    low = max(least, min(_reweighted(np.append(parts, least), -_Z), estimate))
    high = min(most, _reweighted(np.append(parts, most), _Z))
    return Measure(Interval(estimate, low, high), values, draws)


def beyond(values: Floats) -> tuple[float, float]:
    """Return stand-ins for unknown bounds: twice as far from the mean as any value."""
    middle = float(values.mean())
    return 2 * float(values.min()) - middle, 2 * float(values.max()) - middle


def _reweighted(values: Floats, z: float) -> float:
    """Return a quantile of the mean under uniformly random weights, from its first 3 moments."""
    size, middle = len(values), float(values.mean())
    if not (spread := float(values.std())):
        return middle
    skew = 2 * float((((values - middle) / spread) ** 3).mean()) * math.sqrt(size + 1) / (size + 2)
    if abs(skew) > 1e-6:  # Wilson and Hilferty's quantile of a gamma distribution
        z = 2 / skew * ((1 + skew * z / 6 - skew**2 / 36) ** 3 - 1)
    return middle + z * spread / math.sqrt(size + 1)


def spearman(truth: Floats, said: Floats, draws: Draws) -> Measure:
    """Return the rank correlation. A row's part is its influence, which allows for ties."""
    size, ones = len(np.unique(draws)), np.ones(len(truth))
    x, y = 0.5 - _above(truth, ones), 0.5 - _above(said, ones)
    if len(np.unique(truth)) < 2 or len(np.unique(said)) < 2:
        return Measure(Interval(math.nan, math.nan, math.nan), ones * math.nan, draws)
    u, v = x / x.std(), y / y.std()
    rho = min(1.0, max(-1.0, float((u * v).mean())))
    parts = u * v - rho * (u**2 + v**2) / 2
    parts += _above(truth, v - rho * u) / x.std() + _above(said, u - rho * v) / y.std()
    parts += rho - parts.mean()
    if size < 4:
        return Measure(Interval(rho, -1.0, 1.0), parts, draws)
    inside = math.copysign(min(abs(rho), 1 - 1 / size), rho)
    # On Fisher's scale, the larger of the observed variance and Bonett and Wright's.
    observed = float(_of_draws(parts, draws).var()) / (1 - inside**2) ** 2
    variance = max(observed, 1 + inside**2 / 2) / (size - 3)
    low, high = (math.tanh(math.atanh(inside) + z * math.sqrt(variance)) for z in (-_Z, _Z))
    # That is too narrow where a few rows are far out of place.
    _, lower, higher = mean(parts, draws, beyond(parts)[0], float(parts.max())).interval
    low, high = max(-1, min(low, lower)), min(1, max(high, higher, rho))
    return Measure(Interval(rho, low, high), parts, draws)


def _above(values: Floats, weights: Floats) -> Floats:
    """Return the weight of the rows above each row and half that of its equals, over all rows."""
    places = pd.factorize(values, sort=True)[0]
    totals = np.bincount(places, weights)
    found: Floats = (totals.sum() - totals.cumsum() + totals / 2)[places] / len(values)
    return found


def paired(first: Measure, second: Measure, runs: int) -> float:
    """Return the two-sided p-value of the sign-flip test, for a pair chosen among ``runs``.

    For rows that are right or wrong, this is McNemar's exact test. The best run is known only
    afterwards, so any pair could have been the one that is tested. Bonferroni's correction
    therefore counts every pair.
    """
    one, other = _sums(first.rows, first.draws), _sums(second.rows, first.draws)
    if np.isnan(one - other).any():
        return math.nan
    differences = (one - other)[~np.isclose(one, other, rtol=1e-9, atol=0)]
    return min(1.0, _tail(differences) * runs * (runs - 1))


def _tail(differences: Floats) -> float:
    """Return the chance of a sum that leans this far this way, if each sign were a coin's."""
    if not (total := float(differences.sum())):
        return 0.5
    sizes = np.abs(differences)
    steps = np.ceil(sizes / sizes.max() * _STEPS).astype(np.int64)
    steps //= np.gcd.reduce(steps)
    against = int(steps[differences * math.copysign(1, total) < 0].sum())
    if against * len(steps) > _EXACT_WORK:
        return NormalDist().cdf(-abs(total) / float(np.linalg.norm(sizes)))
    chances = np.zeros(against + 1)
    chances[0] = 1
    for step in steps:
        chances[step:] += chances[:-step].copy()
        chances /= 2
    return float(chances.sum())
