"""The true share of every class at once, from a model's answers and a sample of labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbagents._verbs.audit.intervals import Tally

_Numbers = NDArray[np.float64]

# The other classes say as much about a class as two of its own mistakes would, if there are this
# many. Fewer say far less, and pooling a boolean's two would only pull it toward its raw share.
_POOLED_MISTAKES, _MANY_CLASSES = 2.0, 30


def shares(
    tallies: Sequence[Tally], labelled: _Numbers, unchecked: _Numbers, *, multiple: bool
) -> _Numbers:
    """Count labelled rows by their labels, and the others by their answers, less the mistakes.

    ``labelled`` has each class's labels, and ``unchecked`` its claimed rows that have no label.
    Unless a row may have ``multiple`` classes, what one class loses goes to the others.
    """
    rows, labels = tallies[0].rows, tallies[0].labels
    raw, claimed, confirmed, unclaimed, missed = np.array(
        [(t.claimed_rows / rows, t.claimed, t.confirmed, t.unclaimed, t.missed) for t in tallies]
    ).T
    sizes = raw + labelled / labels
    kept = unchecked * (1 - _rates(claimed - confirmed, claimed, np.ones_like(sizes)))
    gained = (rows - labels - unchecked) * _rates(missed, unclaimed, sizes)
    if not multiple:
        left, placed = max(0.0, rows - labels - kept.sum()), gained.sum()
        # Scaling up would give all rows without an answer to the class of one chance mistake.
        gained += (left - placed) * (gained / placed if placed > left else sizes / sizes.sum())
    return np.clip((labelled + kept + gained) / rows, 0.0, 1.0)


def _rates(mistakes: _Numbers, trials: _Numbers, sizes: _Numbers) -> _Numbers:
    """Return each class's rate of mistakes, drawn toward a common one in proportion to ``sizes``.

    With two or three labels to a class, its own rate is mostly chance. That rate counts for more
    as more mistakes are to be expected, or as their number departs from that by more than chance.
    """
    if not mistakes.any():
        return np.zeros_like(sizes)
    common = np.minimum(1.0, sizes * mistakes.sum() / (trials @ sizes))
    expected = common * trials
    pooled = _POOLED_MISTAKES * min(1.0, len(sizes) / _MANY_CLASSES) ** 2
    by_number = expected / (expected + pooled)
    by_departure = 1 - _ratio(np.maximum(mistakes, expected), (mistakes - expected) ** 2, 1.0)
    trust = np.maximum(by_number, by_departure)
    return np.asarray(trust * _ratio(mistakes, trials, 0.0) + (1 - trust) * common, dtype=float)


def _ratio(above: _Numbers, below: _Numbers, otherwise: float) -> _Numbers:
    return np.divide(above, below, out=np.full_like(above, otherwise), where=below > 0)
