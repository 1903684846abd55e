"""``job.cascade``: what a cascade asked, saved and guaranteed."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from nbagents._core.values import Json
from nbagents._ui import markup
from nbagents._ui.reports import views
from nbagents._verbs.cascade.findings import class_name, warnings

_NOT_ACCURACY = (
    "Agreement is not accuracy: it counts the strong model's mistakes as right. To measure "
    "accuracy, label a sample with out.agents.audit(column)."
)
_SHOWN = 20


@dataclass(frozen=True, repr=False, eq=False)
class CascadeReport:
    """What a cascade asked, saved and guaranteed.

    Attributes
    ----------
    strong, cheap
        The two names in ``result_model``.
    rows, asked, saved
        The rows that had a question, those that went to the strong model, and the others.
    agreement, recall
        The shares that were asked for.
    agreement_low, recall_low
        The least that they are, with 95% confidence.
    by_class
        For each class: the ``rows`` that got it, how many rows of the random check the strong
        model gave it (``checked``) and how many of those were guessed right (``agreed``), the
        least share of its rows that got it (``low``), and whether it is ``too_rare`` to vouch for.
    saved_nothing
        Why every row had to be asked about, or None.

    Examples
    --------
    >>> out = df.agents.filter("It is urgent: {body}", model=nbagents.Cascade("gpt-5.4"))
    >>> out.agents.job.cascade.saved
    """

    strong: str
    cheap: str
    rows: int
    asked: int
    saved: int
    agreement: float
    agreement_low: float
    recall: float | None
    recall_low: float | None
    by_class: pd.DataFrame
    saved_nothing: str | None
    _warnings: list[str]

    @classmethod
    def of(cls, stored: Json) -> CascadeReport:
        figures = dict(stored)
        fields, classes = figures.pop("fields"), figures.pop("by_class")
        names = [label[0] if len(fields) == 1 else class_name(label) for label, *_ in classes]
        by_class = pd.DataFrame(
            [counts for _, *counts in classes],
            pd.Index(names, name=class_name(fields)),
            ["rows", "checked", "agreed", "low", "too_rare"],
        )
        return cls(**figures, by_class=by_class, _warnings=warnings(stored))

    def __repr__(self) -> str:
        return "\n".join([self._split(), self._guarantee(), *self._warnings, _NOT_ACCURACY])

    def _repr_html_(self) -> str:
        rows = [
            [markup.short(name), f"{n:,}", f"{agreed:,} of {checked:,}", _at_least(low)]
            for name, n, checked, agreed, low, _ in self.by_class.head(_SHOWN).itertuples()
        ]
        headers = ["Class", "Rows", "Guessed right in the check", "Found, at least"]
        more = len(self.by_class) > _SHOWN
        figures = {
            "Asked": f"{self.asked:,} of {self.rows:,}",
            "Saved": f"{self.saved / self.rows:.0%}",
            "Agreement, at least": _at_least(self.agreement_low),
        }
        return views.card(
            views.heading("Cascade", f"{self.strong} and {self.cheap}"),
            views.figures(figures),
            views.note(self._guarantee()),
            *(markup.note(text, "warn") for text in self._warnings),
            markup.table(rows, ["40%"], headers),
            views.note(f"The {_SHOWN} largest classes. by_class has them all.") * more,
            views.note(_NOT_ACCURACY),
        )

    def _split(self) -> str:
        return (
            f"Cascade: {self.asked:,} of {self.rows:,} rows went to {self.strong}, and "
            f"{self.saved:,} ({self.saved / self.rows:.0%}) to {self.cheap}."
        )

    def _guarantee(self) -> str:
        found = self.recall_low
        recall = "" if found is None else f", as do at least {_at_least(found)} of its true rows"
        return (
            f"With 95% confidence, at least {_at_least(self.agreement_low)} of the rows have the "
            f"answer that {self.strong} would give{recall}."
        )


def _at_least(share: float) -> str:
    return f"{int(share * 1000 + 1e-9) / 1000:.1%}"
