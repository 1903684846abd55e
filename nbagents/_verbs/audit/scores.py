"""What labels say about a model's answers: its accuracy, and the true share of each class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._ui.reports import views
from nbagents._verbs.audit import intervals

NO_ANSWER = "(no answer)"


@dataclass(frozen=True, repr=False, eq=False)
class Accuracy:
    """How often the model's own answer equals the label. A row without an answer is wrong.

    Attributes
    ----------
    estimate, low, high
        The accuracy and its 95% interval.
    labels
        The number of labelled rows.
    classes
        The ``precision`` and ``recall`` of each class, each with its ``_low`` and ``_high``.
    confusion
        Counts of rows, with labels down and the model's answers across.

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

    def __repr__(self) -> str:
        return (
            f"<Accuracy {self.estimate:.1%} (95% interval {self.low:.1%} to {self.high:.1%}) "
            f"from {self.labels:,} labels>"
        )

    def _repr_html_(self) -> str:
        return views.card(accuracy_html(self))


def accuracy_html(found: Accuracy) -> str:
    return views.accuracy((found.estimate, found.low, found.high), found.classes, found.confusion)


@dataclass(frozen=True)
class Counts:
    """The counts of answers and labels that an audit rests on.

    Both arrays end with a place for the rows without an answer.
    """

    classes: pd.Index[Any]
    answers: NDArray[np.int64]  # of all rows, by answer
    confusion: NDArray[np.int64]  # of the labelled rows, by label and answer

    def accuracy(self) -> Accuracy:
        table, labels = self.confusion, int(self.confusion.sum())
        rows = [
            (*_proportion(right, table[:, at].sum()), *_proportion(right, table[at].sum()))
            for at, right in enumerate(table.diagonal())
        ]
        names = [name + end for name in ("precision", "recall") for end in ("", "_low", "_high")]
        answers = pd.Index([*self.classes, NO_ANSWER], name="model")
        confusion = pd.DataFrame(table, self.classes.rename("label"), answers)
        return Accuracy(
            *_proportion(table.trace(), labels),
            labels,
            pd.DataFrame(rows, self.classes, names),
            confusion if table[:, -1].any() else confusion.iloc[:, :-1],
        )

    def shares(self, margin: float) -> pd.DataFrame:
        tallies = [self._tally(at) for at in range(len(self.classes))]
        shares = pd.DataFrame(map(intervals.share, tallies), self.classes)
        shares["raw"] = [tally.claimed_rows / tally.rows for tally in tallies]
        more = [intervals.more_labels(tally, margin) for tally in tallies]
        shares["more_labels"] = pd.array(more, dtype="Int64")
        shares.attrs = {
            "rows": int(self.answers.sum()),
            "unanswered": int(self.answers[-1]),
            "labels": int(self.confusion.sum()),
            "margin": margin,
        }
        return shares

    def _tally(self, at: int) -> intervals.Tally:
        table, right = self.confusion, self.confusion[at, at]
        labelled = (table.sum(), table[:, at].sum(), right, table[at].sum() - right)
        return intervals.Tally(*map(int, (self.answers.sum(), self.answers[at], *labelled)))


def _proportion(hits: Any, trials: Any) -> intervals.Interval:
    return intervals.proportion(int(hits), int(trials))
