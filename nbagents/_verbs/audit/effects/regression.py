"""Corrected coefficients of a formula that has the audited column in it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._verbs.audit.effects.correction import Design, Sample, Unfit, corrected
from nbagents._verbs.audit.effects.formulas import Formula
from nbagents._verbs.audit.effects.variable import Codes, Variable
from nbagents._verbs.audit.scores import FEWEST_LABELS

_LABELS_A_TERM, _FEWEST_EVENTS, _LISTED = 10, 10, 5
_UNFIT = {
    "singular": "The design is singular: in the labelled rows, {terms} never varies or follows "
    "from the other terms. Drop a term, merge rare classes or label more rows.",
    "alone": "Too few labels: {terms} rests on one labelled row. Merge rare classes or label "
    "more rows.",
    "separated": "The labelled rows are separated: {terms} predicts the outcome of some of them "
    "perfectly, so a logistic coefficient is infinite. Drop a term, merge rare classes or label "
    "more rows.",
}


def regress(formula: Formula, audited: Variable, others: pd.DataFrame) -> pd.DataFrame:
    """``others`` has the formula's other columns, for each of the ``audited`` column's rows."""
    complete = others.notna().all(axis=1).to_numpy()
    answers = np.where(complete, audited.answers, -1)
    labels = np.where(complete[audited.rows], audited.labels, -1)
    _check_enough(size := int((labels >= 0).sum()), terms=1)
    rows = formula.prepared(others.reset_index(drop=True)[complete])
    used = np.unique(np.concatenate([answers[answers >= 0], labels[labels >= 0]]))

    def having(at: Codes, codes: Codes) -> pd.DataFrame:
        part = rows.loc[at].reset_index(drop=True)
        return part.assign(**{audited.name: audited.column(codes, used)})

    def design(at: Codes, codes: Codes, real: bool = True) -> Design:
        x, y = np.zeros((len(at), len(formula.terms))), np.full(len(at), np.nan)
        if (known := codes >= 0).any():
            x[known], y[known] = formula.design(having(at[known], codes[known]), real=real)
        return Design(x, y)

    # A column of ids would make a term of each row, so the labelled rows are tried first.
    few = having(audited.rows[labels >= 0], labels[labels >= 0])
    formula.learn(few.apply(_used_categories))
    _check_enough(size, len(formula.terms))
    # A row's own class has no part in what is learnt here, as long as each class occurs.
    counted = np.flatnonzero(complete & (audited.counts > 0))
    formula.learn(having(counted, np.resize(used, len(counted))))
    _check_enough(size, len(formula.terms))

    everything = design(np.arange(len(answers)), answers)
    sample = Sample(
        design(audited.rows, labels),
        design(audited.rows, answers[audited.rows]),
        (design(audited.rows, wrong, real=False) for wrong in audited.mistakes(labels, used)),
        audited.weights,
        audited.copies,
        audited.together,
    )
    for alone, among in zip(sample.answers, everything, strict=True):
        if not np.allclose(alone, among[audited.rows], atol=1e-12, equal_nan=True):
            raise AgentsError(
                "A term of the formula depends on other rows, as a mean, a rank or a lag does. "
                "Make it a column of the frame first, or write out its constants."
            )
    logistic = _is_logistic(formula.outcome, sample.labels, everything)
    try:
        found = corrected(sample, everything, audited.counts, logistic=logistic)
    except Unfit as unfit:
        terms = " or ".join(repr(formula.terms[at]) for at in unfit.terms[-_LISTED:])
        raise AgentsError(_UNFIT[unfit.cause].format(terms=terms)) from None
    index = pd.Index(formula.terms, name="term")
    table = pd.DataFrame(found, index, ["estimate", "low", "high", "raw"])
    table.attrs = {
        "kind": "logistic" if logistic else "linear",
        "rows": int(audited.counts[complete].sum()),
        "incomplete": int(audited.counts[~complete].sum()),
        "labels": size,
    }
    return table


def _used_categories(column: pd.Series[Any]) -> pd.Series[Any]:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return column.cat.remove_unused_categories() if is_category else column


def _check_enough(labels: int, terms: int) -> None:
    if labels < (needed := max(FEWEST_LABELS, _LABELS_A_TERM * terms)):
        hint = " Text makes a term of each value, so convert dates with pd.to_datetime."
        raise AgentsError(
            f"Too few labels: the formula needs at least {needed:,}, or {_LABELS_A_TERM} for each "
            f"coefficient, and {labels:,} labelled rows have all its values. Label more rows, or "
            f"use fewer terms.{hint * (terms > 2 * _LISTED)}"
        )


def _is_logistic(outcome: str, labelled: Design, everything: Design) -> bool:
    """Say if the outcome is a yes or a no, and refuse one that the labelled rows hardly show."""
    known, said = (design.y[~np.isnan(design.y)] for design in (labelled, everything))
    values, counts = np.unique(known, return_counts=True)
    logistic = bool(np.isin(values, (0, 1)).all() and np.isin(said, (0, 1)).all())
    if (rarer := len(known) - counts.max()) < (needed := _FEWEST_EVENTS if logistic else 1):
        raise AgentsError(
            f"Too few labels: {outcome!r} is {values[counts.argmax()]:g} in all but {rarer} of the "
            f"labelled rows, and the regression needs {needed} that differ. Label more rows."
        )
    return logistic
