"""What labels say about a model's answers: its accuracy, and the true share of each class."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._core.intervals import Interval, proportion
from nbagents._ui.reports import views
from nbagents._verbs.audit import distances, estimates, intervals
from nbagents._verbs.audit.classes import Coding
from nbagents._verbs.audit.sampling import Counts, totals

NO_ANSWER = "(no answer)"
FEWEST_LABELS = 10
_Flags = NDArray[np.bool_]


@dataclass(frozen=True, repr=False, eq=False)
class Accuracy:
    """How often the model's own answer equals the label. A row without an answer is wrong.

    A list is right if it has exactly the label's classes.

    Attributes
    ----------
    estimate, low, high
        The accuracy and its 95% interval.
    labels
        The number of labelled rows.
    classes
        The ``precision`` and ``recall`` of each class, each with its ``_low`` and ``_high``.
    confusion
        Counts of rows, with labels down and the model's answers across. For lists, each
        class's rows by who gave it: ``both``, ``label_only``, ``model_only`` or ``neither``.
    distance
        On a scale, the ``estimate``, ``low`` and ``high`` of the ``mean_error`` (answer less
        label), ``mean_absolute_error``, ``weighted_kappa`` and share ``within_one`` point, in the
        rows that have both scores. Otherwise None.

    Examples
    --------
    >>> accuracy = audit.accuracy()
    >>> accuracy.low, accuracy.classes.loc["billing", "recall"]
    """

    estimate: float
    low: float
    high: float
    labels: int
    classes: pd.DataFrame
    confusion: pd.DataFrame
    distance: pd.DataFrame | None

    def __repr__(self) -> str:
        off = (
            ""
            if self.distance is None
            else f", off by {self.distance.estimate.iloc[1]:.2g} on average"
        )
        return (
            f"<Accuracy {self.estimate:.1%} (95% interval {self.low:.1%} to {self.high:.1%}) "
            f"from {self.labels:,} labels{off}>"
        )

    def _repr_html_(self) -> str:
        return views.card(accuracy_html(self))


def accuracy_html(found: Accuracy) -> str:
    interval = (found.estimate, found.low, found.high)
    return views.accuracy(interval, found.labels, found.classes, found.confusion, found.distance)


@dataclass(frozen=True)
class Evidence:
    """The answers and labels that an audit's estimates rest on. None is no answer."""

    classes: pd.Index[Any]
    multiple: bool
    answers: Sequence[Coding | None]  # of all rows
    rows: Sequence[int]  # those that are labelled
    labels: Sequence[Coding]
    weights: NDArray[np.float64] | None = None  # of the labels, unless all had the same chance
    counts: Counts = None  # of ``answers``
    points: Sequence[float] = ()  # if the first classes are a scale

    @functools.cached_property
    def size(self) -> int:
        return len(self.answers) if self.counts is None else int(self.counts.sum())

    def accuracy(self) -> Accuracy:
        right = np.array([a == b for a, b in zip(self._said, self.labels, strict=True)])
        rows = [
            (*self._proportion(true, claimed), *self._proportion(claimed, true))
            for claimed, true in zip(*self._flags, strict=True)
        ]
        names = [name + end for name in ("precision", "recall") for end in ("", "_low", "_high")]
        return Accuracy(
            *self._proportion(right, np.ones_like(right)),
            len(self.labels),
            pd.DataFrame(rows, self.classes, names),
            self._overlap() if self.multiple else self._confusion(),
            self._distance(),
        )

    def shares(self, margin: float) -> pd.DataFrame:
        """Without a label, only the raw shares are known."""
        given = totals(self.answers, self.counts)
        size, claims = self.size, np.zeros(len(self.classes), dtype=np.int64)
        for answer, count in given.items():
            claims[list(answer or ())] += count
        shares = pd.DataFrame(np.nan, self.classes, ["estimate", "low", "high", "raw"])
        more: list[int | None] = [None] * len(claims)
        if self.labels:
            tallies = list(map(self._tally, claims.tolist(), *self._flags))
            checked, labelled = self._flags.sum(axis=2)
            found = estimates.shares(tallies, labelled, claims - checked, multiple=self.multiple)
            shares.iloc[:, :3] = np.array(list(map(intervals.around, found.tolist(), tallies)))
            more = [intervals.more_labels(tally, margin) for tally in tallies]
        shares["raw"] = claims / size if size else np.nan
        shares["more_labels"] = pd.array(more, dtype="Int64")
        shares.attrs = {
            "rows": size,
            "unanswered": given[None],
            "labels": len(self.labels),
            "margin": margin,
        }
        return shares

    def within(self, segment: Sequence[int]) -> Evidence:
        """Return the evidence about some of the rows."""
        place = {row: at for at, row in enumerate(segment)}
        kept = [at for at, row in enumerate(self.rows) if row in place]
        return Evidence(
            self.classes,
            self.multiple,
            [self.answers[row] for row in segment],
            [place[self.rows[at]] for at in kept],
            [self.labels[at] for at in kept],
            None if self.weights is None else self.weights[kept],
            None if self.counts is None else self.counts[list(segment)],
            self.points,
        )

    @functools.cached_property
    def _said(self) -> list[Coding | None]:
        return [self.answers[row] for row in self.rows]

    @functools.cached_property
    def _flags(self) -> _Flags:
        """Which labelled rows the model put in each class, and which the labels do."""
        flags = np.zeros((2, len(self.classes), len(self.labels)), dtype=bool)
        for side, codings in enumerate((self._said, self.labels)):
            for row, coding in enumerate(codings):
                for at in coding or ():
                    flags[side, at, row] = True
        return flags

    def _count(self, hits: _Flags, among: _Flags) -> tuple[float, float]:
        weights = np.ones(len(hits)) if self.weights is None else self.weights
        return intervals.effective(hits[among], weights[among])

    def _proportion(self, hits: _Flags, among: _Flags) -> Interval:
        return proportion(*self._count(hits, among))

    def _tally(self, claimed_rows: int, claimed: _Flags, true: _Flags) -> intervals.Tally:
        confirmed, inside = self._count(true, claimed)
        missed, outside = self._count(true, ~claimed)
        counts = (inside, confirmed, outside, missed)
        return intervals.Tally(self.size, claimed_rows, len(self.labels), *counts)

    def _distance(self) -> pd.DataFrame | None:
        pairs = {
            at: [(said[0], label[0])]
            for at, (said, label) in enumerate(zip(self._said, self.labels, strict=True))
            if said and label and max(said[0], label[0]) < len(self.points)
        }
        weights = None if self.weights is None else self.weights[list(pairs)]
        return distances.between(list(pairs.values()), self.points, weights)

    def _confusion(self) -> pd.DataFrame:
        table = np.zeros((len(self.classes), len(self.classes) + 1), dtype=np.int64)
        for label, answer in zip(self.labels, self._said, strict=True):
            table[label[0], answer[0] if answer else -1] += 1
        answers = pd.Index([*self.classes, NO_ANSWER], name="model")
        confusion = pd.DataFrame(table, self.classes.rename("label"), answers)
        return confusion if table[:, -1].any() else confusion.iloc[:, :-1]

    def _overlap(self) -> pd.DataFrame:
        rows = [
            [int(flags.sum()) for flags in (said & true, ~said & true, said & ~true, ~said & ~true)]
            for said, true in zip(*self._flags, strict=True)
        ]
        return pd.DataFrame(rows, self.classes, ["both", "label_only", "model_only", "neither"])
