"""How far coders agree with each other."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._ui.reports import views
from nbagents._verbs.audit import distances
from nbagents._verbs.audit.classes import Coding

Unit = Mapping[str, Hashable]  # a row's label by coder


@dataclass(frozen=True, repr=False, eq=False)
class Agreement:
    """How far coders agree, on the sampled rows that two or more of them have labelled.

    Attributes
    ----------
    kappa
        Cohen's kappa. With more than two coders, each pair counts by the rows that it shares.
    alpha
        Krippendorff's alpha. Both are NaN if every label is the same.
    observed, rows
        The share of rows on which all their coders agree, and the number of rows.
    classes
        The ``kappa`` and ``alpha`` of each class against the rest.
    disagreements
        The rows to settle, indexed as ``audit.sample`` is, with a column for each coder.
    distance
        On a scale, the ``estimate``, ``low`` and ``high`` of the ``mean_absolute_error`` between
        coders, their ``weighted_kappa`` and the share ``within_one`` point. Otherwise None.

    Examples
    --------
    >>> audit.record(truth, coder="ann")
    >>> audit.agreement().disagreements
    """

    kappa: float
    alpha: float
    observed: float
    rows: int
    classes: pd.DataFrame
    disagreements: pd.DataFrame
    distance: pd.DataFrame | None

    def __repr__(self) -> str:
        return (
            f"<Agreement on {self.rows:,} rows: kappa {self.kappa:.2f}, alpha {self.alpha:.2f}, "
            f"{len(self.disagreements):,} to settle>"
        )

    def _repr_html_(self) -> str:
        return views.card(agreement_html(self), views.rows_to_settle(self.disagreements))


def agreement_html(found: Agreement) -> str:
    to_settle = len(found.disagreements)
    exact = views.agreement(found.kappa, found.alpha, found.observed, found.rows, to_settle)
    return exact + views.distance(found.distance)


def between(
    units: Sequence[Mapping[str, Coding]],
    classes: pd.Index[Any],
    points: Sequence[float],
    disagreements: pd.DataFrame,
) -> Agreement:
    by_class = (
        [{coder: at in label for coder, label in unit.items()} for unit in units]
        for at in range(len(classes))
    )
    table = pd.DataFrame([(kappa(u), alpha(u)) for u in by_class], classes, ["kappa", "alpha"])
    observed = sum(len(set(unit.values())) == 1 for unit in units) / len(units)
    return Agreement(
        kappa(units),
        alpha(units),
        observed,
        len(units),
        table,
        disagreements,
        _distance(units, points),
    )


def _distance(
    units: Sequence[Mapping[str, Coding]], points: Sequence[float]
) -> pd.DataFrame | None:
    """Two coders keep their sides, as in Cohen's kappa. More have none, so pairs go both ways."""
    two = len({coder for unit in units for coder in unit}) == 2
    paired = itertools.combinations if two else itertools.permutations
    scores = (
        [label[0] for _, label in sorted(unit.items()) if label and label[0] < len(points)]
        for unit in units
    )
    found = distances.between([list(paired(row, 2)) for row in scores if len(row) > 1], points)
    return None if found is None else found.drop("mean_error")


def kappa(units: Sequence[Unit]) -> float:
    """Return Cohen's kappa, pooled over every two labels of a row.

    A mean over pairs of coders would let a pair that shares one row count as much as one that
    shares them all. Rows weigh as in alpha, and chance goes by each coder's own use of the classes.
    """
    used = defaultdict[str, Counter[Hashable]](Counter)
    shared, observed = defaultdict[tuple[str, str], float](float), 0.0
    for unit in units:
        for coder, label in unit.items():
            used[coder][label] += 1
        for a, b in itertools.combinations(sorted(unit), 2):
            shared[a, b] += 1 / (len(unit) - 1)
            observed += (unit[a] != unit[b]) / (len(unit) - 1)
    expected = sum(rows * _chance_to_differ(used[a], used[b]) for (a, b), rows in shared.items())
    return 1 - observed / expected if expected else math.nan


def alpha(units: Sequence[Unit]) -> float:
    """Return Krippendorff's alpha for nominal labels. Each unit has two or more."""
    totals = Counter(label for unit in units for label in unit.values())
    observed = sum(_unequal(Counter(unit.values())) / (len(unit) - 1) for unit in units)
    expected = _unequal(totals) / (totals.total() - 1)
    return 1 - observed / expected if expected else math.nan


def _chance_to_differ(first: Counter[Hashable], second: Counter[Hashable]) -> float:
    same = sum(count * second[label] for label, count in first.items())
    return 1 - same / (first.total() * second.total())


def _unequal(counts: Counter[Hashable]) -> int:
    """Count the ordered pairs of labels that differ."""
    return counts.total() ** 2 - sum(count**2 for count in counts.values())
