"""The result of ``evaluate``."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._ui.reports import evaluation_view
from nbagents._ui.reports.evaluation_view import Columns

_SIGNIFICANT = 0.05
_LEADS = {
    "accuracy": "is right on {:.1%} of the rows",
    "mae": "is off by {:,.4g} on average",
    "f1": "has an F1 of {:.2f}",
    "score": "scores {:,.4g}",
}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """How each variant did on each model, on rows with known answers.

    Attributes
    ----------
    table
        A row for each run: its ``instruction``, ``model`` and ``options``, each measure with its
        95% interval, ``cost_per_1000`` rows in dollars, the ``p_value`` of its difference from
        the best, and the counts of scored ``rows`` and of ``failed`` ones.
    best
        The row of the best run. None if no run has finished. ``map(**row.options)`` runs this or
        any other row, and reuses its answers.

    Examples
    --------
    >>> best = evaluation.best
    >>> best.accuracy
    >>> out = df.agents.map(**best.options)
    """

    table: pd.DataFrame
    best: pd.Series[Any] | None
    _errors: Mapping[str, pd.DataFrame]  # of each finished run
    _notes: Sequence[str]
    _measures: Mapping[str, Columns]  # first the one that picks the best run

    @property
    def verdict(self) -> str:
        """A sentence on whether the best run is really better than the others."""
        if self.best is None:
            return "No run has finished."
        measure = next(iter(self._measures))
        lead = f"{self.best.name!r} {_LEADS[measure].format(self.best[measure])}"
        tested = self.table["p_value"].dropna()
        if tested.empty:
            return f"{lead}."
        if close := [repr(run) for run in tested.index[tested >= _SIGNIFICANT]]:
            return f"{lead}, but is not clearly better than {', '.join(close)}."
        return f"{lead}, and is better than every other finished run (p ≤ {tested.max():.2g})."

    def errors(self, run: str | int | pd.Series[Any] | None = None) -> pd.DataFrame:
        """Return a run's wrong rows, with the ``truth``, its ``answer`` and any ``error``.

        The worst come first. ``run`` is a name in the table's index, a position or a row. By
        default it is the best.

        Examples
        --------
        >>> evaluation.errors("short")
        """
        names = list(self.table.index)
        wanted: Any = self.best if run is None else run
        if wanted is None:
            raise AgentsError("No run has finished. The same call goes on from what is done.")
        if isinstance(wanted, pd.Series):
            wanted = wanted.name
        elif isinstance(wanted, numbers.Integral) and -len(names) <= int(wanted) < len(names):
            wanted = names[int(wanted)]
        if wanted not in names:
            raise AgentsError(f"There is no run {wanted!r:.80}. {suggest(str(wanted), names)}")
        if wanted not in self._errors:
            raise AgentsError(f"The run {wanted!r} has not finished. Run the same call again.")
        return self._errors[wanted].copy()

    def __repr__(self) -> str:
        _, *others = self._measures.values()
        left_out = ["instruction", "model", "options", *(name for own in others for name in own)]
        figures = self.table.drop(columns=left_out).round(4).to_string()
        return "\n".join([figures, self.verdict, *self._notes])

    def _repr_html_(self) -> str:
        return evaluation_view.card(
            self.table, self._measures, self.verdict, self._notes, self._errors
        )
