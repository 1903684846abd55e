"""A regression on the labels, sharpened by the same regression on the model's answers.

    estimate = fit to the labels + trust * (fit to all answers - fit to the labelled rows' answers)

The bracket is only the luck of the draw, so any ``trust`` is valid however the model errs. Each
coefficient gets the one that makes its variance least, and 0 leaves the labels alone.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS

Numbers = NDArray[np.float64]

# Labels that show few mistakes understate their variance. Two more mend that, as they do in
# Agresti and Coull's interval for a proportion.
_UNSEEN_MISTAKES = 2
_TINY, _SINGULAR = 1e-7, 1e-13


class Design(NamedTuple):
    """The terms and the outcome of some rows. ``y`` is NaN in a row that takes no part."""

    x: Numbers
    y: Numbers


class Sample(NamedTuple):
    """The labelled rows, in three versions."""

    labels: Design
    answers: Design
    mistakes: Iterable[Design]  # each with another wrong value for every row
    weights: Numbers  # how many rows each stands for
    copies: Numbers  # how often a merge has repeated each
    together: Numbers  # how many of those copies one choice put into the sample


class Unfit(Exception):
    """The rows do not determine these ``terms``."""

    def __init__(self, cause: str, terms: Numbers) -> None:
        self.cause, self.terms = cause, np.flatnonzero(abs(terms) > 0.01 * abs(terms).max())


class Fit:
    """A weighted linear or logistic regression, and how far each row moves its coefficients."""

    def __init__(self, design: Design, weights: Numbers, logistic: bool) -> None:
        self._design, self._logistic = design, logistic
        used = ~np.isnan(design.y) & (weights > 0)
        self._weights = np.where(used, weights, 0.0)
        # In these units, neither the check nor the fit depends on those of the columns.
        units = np.linalg.norm(design.x[used], axis=0)
        units[units == 0] = 1
        x, y, w = design.x[used] / units, design.y[used], weights[used]
        sizes, directions = np.linalg.eigh(x.T @ x)
        if sizes[0] < _SINGULAR:
            raise Unfit("singular", abs(directions[:, sizes < _SINGULAR]).max(axis=1))
        with warnings.catch_warnings(action="ignore"):  # Separation is an error, below.
            if logistic:
                found = GLM(y, x, families.Binomial(), var_weights=w / w.mean()).fit(maxiter=50)
            else:
                found = WLS(y, x, w).fit()
        self.coefficients: Numbers = found.params / units
        fitted = self._fitted(design.x)
        self._variances = fitted * (1 - fitted) if logistic else np.ones_like(fitted)
        root = np.linalg.pinv(x * np.sqrt(w * self._variances[used])[:, None], rcond=0)
        # At a maximum, one more of Newton's steps moves nothing. Under separation it never ends.
        step = root @ root.T @ (x.T @ (w * (y - fitted[used])))
        if logistic and not (found.converged and abs(x @ step).max() < 0.01):
            raise Unfit("separated", step)
        self._bread = root @ root.T / np.outer(units, units)

    def moves(self, design: Design) -> Numbers:
        """Return each row's part in each coefficient's error, if the rows had these values."""
        residuals = np.nan_to_num(design.y - self._fitted(design.x))
        return np.asarray(design.x @ self._bread * (self._weights * residuals)[:, None])

    def influence(self) -> Numbers:
        """Return how far leaving out each row would move each coefficient, as in HC3 errors."""
        pulls = self._design.x @ self._bread
        free = 1 - self._weights * self._variances * (pulls * self._design.x).sum(axis=1)
        if free.min() < _TINY:
            raise Unfit("alone", pulls[free.argmin()] * np.linalg.norm(self._design.x, axis=0))
        return np.asarray(self.moves(self._design) / free[:, None])

    def freedom(self) -> Numbers:
        """Return Satterthwaite's degrees of freedom: few, if few rows carry a coefficient."""
        parts = (self._design.x @ self._bread) ** 2 * (self._weights**2 * self._variances)[:, None]
        return np.asarray(np.maximum(1, parts.sum(axis=0) ** 2 / (parts**2).sum(axis=0) - 1))

    def _fitted(self, x: Numbers) -> Numbers:
        linear = x @ self.coefficients
        return np.asarray(special.expit(linear) if self._logistic else linear)


def corrected(
    sample: Sample, answers: Design, counts: Numbers, *, logistic: bool = False
) -> Numbers:
    """Return each coefficient's estimate, low, high and raw value. ``answers`` are all rows'."""
    fit = Fit(sample.labels, sample.weights, logistic)
    own = fit.influence()
    raw, luck, proxy = np.full_like(own[0], np.nan), np.zeros_like(own[0]), np.zeros_like(own)
    try:
        raw = Fit(answers, counts, logistic).coefficients
        drawn = Fit(sample.answers, sample.weights, logistic)
        proxy, luck = drawn.influence(), raw - drawn.coefficients
    except Unfit:
        pass  # The answers have no fit, as when all are the same, so the labels stand alone.

    unseen = _unseen(fit, sample)
    # The draw adds no error where every row is labelled.
    undrawn = (1 - 1 / sample.weights) * sample.together
    penalty = unseen * (undrawn * sample.together).mean()
    spread = undrawn @ proxy**2 + penalty
    trust = np.clip(undrawn @ (own * proxy) / np.where(spread > 0, spread, np.inf), 0, 1)
    of_source = (sample.copies / sample.weights) @ own**2
    variance = of_source + undrawn @ (own - trust * proxy) ** 2 + trust**2 * penalty
    variance = np.where(np.nanstd(sample.labels.y) > _SINGULAR, variance, unseen)
    estimate = fit.coefficients + trust * luck
    margin = special.stdtrit(fit.freedom(), 0.975) * np.sqrt(variance)
    return np.column_stack([estimate, estimate - margin, estimate + margin, raw])


def _unseen(fit: Fit, sample: Sample) -> Numbers:
    """Return the variance that a few more mistakes would add, in rows where they would matter."""
    right = fit.moves(sample.labels)
    shifts = np.zeros_like(right)
    for wrong in sample.mistakes:
        shifts = np.maximum(shifts, abs(fit.moves(wrong) - right))
    totals = shifts.sum(axis=0)
    return np.asarray(_UNSEEN_MISTAKES * (shifts**3).sum(axis=0) / np.where(totals, totals, 1))
