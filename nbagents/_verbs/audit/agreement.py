"""How far coders agree with each other."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._ui.reports import views
from nbagents._verbs.audit.classes import Coding

Unit = Mapping[str, Hashable]  # a row's label by coder


@dataclass(frozen=True, repr=False, eq=False)
class Agreement:
    """How far coders agree, on the sampled rows that two or more of them have labelled.

    Attributes
    ----------
    kappa
        Cohen's kappa, or with more than two coders its mean over their pairs.
    alpha
        Krippendorff's alpha. Both are NaN if every label is the same.
    observed, rows
        The share of rows on which all their coders agree, and the number of rows.
    classes
        The ``kappa`` and ``alpha`` of each class against the rest.
    disagreements
        The rows to settle, indexed as ``audit.sample`` is, with a column for each coder.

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

    def __repr__(self) -> str:
        return (
            f"<Agreement on {self.rows:,} rows: kappa {self.kappa:.2f}, alpha {self.alpha:.2f}, "
            f"{len(self.disagreements):,} to settle>"
        )

    def _repr_html_(self) -> str:
        return views.card(agreement_html(self), views.rows_to_settle(self.disagreements))


def agreement_html(found: Agreement) -> str:
    to_settle = len(found.disagreements)
    return views.agreement(found.kappa, found.alpha, found.observed, found.rows, to_settle)


def between(
    units: Sequence[Mapping[str, Coding]], classes: pd.Index[Any], disagreements: pd.DataFrame
) -> Agreement:
    by_class = (
        [{coder: at in label for coder, label in unit.items()} for unit in units]
        for at in range(len(classes))
    )
    table = pd.DataFrame([(kappa(u), alpha(u)) for u in by_class], classes, ["kappa", "alpha"])
    observed = sum(len(set(unit.values())) == 1 for unit in units) / len(units)
    return Agreement(kappa(units), alpha(units), observed, len(units), table, disagreements)


def kappa(units: Sequence[Unit]) -> float:
    pairs: dict[tuple[str, str], list[tuple[Hashable, Hashable]]] = {}
    for unit in units:
        for a, b in itertools.combinations(sorted(unit), 2):
            pairs.setdefault((a, b), []).append((unit[a], unit[b]))
    found = [value for value in map(_cohen, pairs.values()) if not math.isnan(value)]
    return sum(found) / len(found) if found else math.nan


def alpha(units: Sequence[Unit]) -> float:
    """Return Krippendorff's alpha for nominal labels. Each unit has two or more."""
    totals = Counter(label for unit in units for label in unit.values())
    observed = sum(_unequal(Counter(unit.values())) / (len(unit) - 1) for unit in units)
    expected = _unequal(totals) / (totals.total() - 1)
    return 1 - observed / expected if expected else math.nan


def _cohen(pairs: Sequence[tuple[Hashable, Hashable]]) -> float:
    first, second = (Counter(side) for side in zip(*pairs, strict=True))
    expected = len(pairs) ** 2 - sum(count * second[label] for label, count in first.items())
    return 1 - len(pairs) * sum(a != b for a, b in pairs) / expected if expected else math.nan


def _unequal(counts: Counter[Hashable]) -> int:
    """Count the ordered pairs of labels that differ."""
    return counts.total() ** 2 - sum(count**2 for count in counts.values())
