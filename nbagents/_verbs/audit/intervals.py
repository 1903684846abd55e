"""95% intervals: for a proportion, and for a share that a model's answers help to estimate."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)
# Wilson's bound is too tight after one, two or three events. These are the Poisson means under
# which that many or more have a chance of 5%.
_POISSON_BOUNDS = {1: 0.0513, 2: 0.3554, 3: 0.8177}


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float


def proportion(hits: float, trials: float) -> Interval:
    """Return Wilson's interval. Without a trial there is no estimate, and any value may hold."""
    if not trials:
        return Interval(math.nan, 0.0, 1.0)
    return Interval(hits / trials, _lower(hits, trials), 1 - _lower(trials - hits, trials))


def _lower(hits: float, trials: float) -> float:
    spread = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    wilson = (hits + _Z**2 / 2 - spread) / (trials + _Z**2) if hits else 0.0
    return min(wilson, _POISSON_BOUNDS.get(round(hits), math.inf) / trials)


@dataclass(frozen=True)
class Tally:
    """The counts for one class. A row is *claimed* if the model put it in the class."""

    rows: int
    claimed_rows: int
    labels: float
    claimed: float  # of the labelled rows
    confirmed: float  # labelled as the class, and claimed
    missed: float  # labelled as the class, and not claimed

    def scaled(self, labels: int) -> Tally:
        """Return the tally to expect from another number of labels."""
        by = labels / self.labels
        counts = (self.claimed * by, self.confirmed * by, self.missed * by)
        return Tally(self.rows, self.claimed_rows, labels, *counts)


def share(tally: Tally) -> Interval:
    """Return the true share of a class, by power-tuned prediction-powered inference."""
    estimate = min(1.0, max(0.0, _power_tuned(tally)))
    low, high = _bounds(tally)
    return Interval(estimate, min(low, estimate), max(high, estimate))


def more_labels(tally: Tally, margin: float) -> int | None:
    """Return how many more labels halve the interval to ``margin``, or None if no number does."""

    def enough(labels: int) -> bool:
        low, high = _bounds(tally.scaled(labels))
        return high - low <= 2 * margin

    totals = range(round(tally.labels), tally.rows + 1)
    more = bisect.bisect_left(totals, True, key=enough)
    return more if more < len(totals) else None


def _power_tuned(tally: Tally) -> float:
    """Move the labels' share by as much of the model's evidence as has proved reliable."""
    labelled = (tally.confirmed + tally.missed) / tally.labels
    raw, others = tally.claimed_rows / tally.rows, tally.rows - tally.labels
    if not others or raw in (0, 1):
        return labelled
    claimed = tally.claimed / tally.labels
    covariance = tally.confirmed / tally.labels - labelled * claimed
    variance = raw * (1 - raw) * tally.rows / (tally.rows - 1)
    power = min(1.0, max(0.0, covariance / (variance * tally.rows / others)))
    return labelled + power * ((tally.claimed_rows - tally.claimed) / others - claimed)


def _bounds(tally: Tally) -> tuple[float, float]:
    """Combine the intervals of the claimed rows, of the others, and of the split between them.

    With many labels this is the method's normal interval. That one shrinks to nothing when the
    labels hold no mistake or no row of a rare class, and this one does not.
    """
    raw = proportion(tally.claimed_rows, tally.rows)
    inside = _stratum(tally.confirmed, tally.claimed)
    outside = _stratum(tally.missed, tally.labels - tally.claimed)
    parts = [(raw.estimate, inside), (1 - raw.estimate, outside)]
    centre = sum(weight * part.estimate for weight, part in parts)
    parts.append((inside.estimate - outside.estimate, raw))
    moves = [sorted(w * (end - p.estimate) for end in (p.low, p.high)) for w, p in parts]
    down, up = (math.hypot(*side) for side in zip(*moves, strict=True))
    return max(0.0, centre - down), min(1.0, centre + up)


def _stratum(hits: float, trials: float) -> Interval:
    return proportion(hits, trials) if trials else Interval(0.5, 0.0, 1.0)
