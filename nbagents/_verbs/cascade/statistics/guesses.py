"""Cheap answers for the tasks: from a cheaper model, or from a classifier trained in rounds."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from nbagents._verbs.cascade.statistics.answers import NO_CLASS, Answers
from nbagents._verbs.cascade.statistics.classifier import Classifier, finite
from nbagents._verbs.cascade.statistics.target import Target

_POOL = 30_000
_ROUNDS = 8
_SMALLEST_ROUND = 40
_ENOUGH = 0.7

Cheap = tuple[Sequence[Hashable | None], Sequence[float | None] | np.ndarray]


class Guesses(NamedTuple):
    """Each task's likely class or `NO_CLASS`, and a rough chance that it is wrong."""

    classes: np.ndarray
    doubt: np.ndarray


def from_cheap_model(answers: Answers, order: np.ndarray, cheap: Cheap) -> Guesses:
    labels, confidences = list(cheap[0]), np.asarray(cheap[1], float)
    classes = np.full(len(order), NO_CLASS)
    for task in order[np.isfinite(confidences[order])].tolist():
        if labels[task] is not None:
            classes[task] = answers.number(labels[task])
    return Guesses(classes, np.clip(1 - np.nan_to_num(confidences), 0, 1))


def training_pool(order: np.ndarray, earlier: Sequence[int] | np.ndarray | None) -> np.ndarray:
    """The tasks to train on: an earlier run's, unless the table has outgrown them."""
    fresh = order[:_POOL]
    kept = order[np.isin(order, [] if earlier is None else earlier)][:_POOL]
    return kept if 2 * len(kept) >= len(fresh) else fresh


def from_vectors(
    answers: Answers,
    order: np.ndarray,
    pool: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    target: Target,
) -> Guesses:
    """Train on random tasks of `pool`, then on the least sure, until the target seems near."""
    guesses = Guesses(np.full(len(order), NO_CLASS), np.ones(len(order)))
    centre = finite(vectors[pool]).mean(axis=0)
    size = max(_SMALLEST_ROUND, round(len(pool) / 50))
    answers.call(pool[:size])
    if (answers.classes == NO_CLASS).all():
        return guesses
    allowed = 1 - target.agreement
    if target.recall is not None:
        true = target.is_true(answers.classes[pool[:size]], answers.labels)
        allowed = min(allowed, (1 - target.recall) * true.mean())
    # A table much larger than the pool repays every round, however good the classifier seems.
    enough = _ENOUGH * allowed * weights[pool].sum() * (len(order) < 3 * _POOL)
    trials = np.empty(0)
    for rounds in range(1, _ROUNDS + 1):
        taught = pool[answers.classes[pool] != NO_CLASS]
        classifier = Classifier(vectors[taught], answers.classes[taught], centre)
        rest = pool[~answers.called[pool]]
        classes, margins = classifier.guess(vectors, rest)
        slope = _slope(trials)
        expected = weights[rest] @ expit(-slope * margins)
        if rounds == _ROUNDS or len(rest) < 2 * size or (rounds > 2 and expected < enough):
            break
        chosen = np.argsort(margins, kind="stable")[:size]
        # A few random tasks show how margins relate to mistakes, and find classes not yet seen.
        chosen = np.union1d(chosen[: size - size // 10], np.arange(size // 10))
        answers.call(rest[chosen])
        truth = answers.classes[rest[chosen]]
        signed = np.where(truth == classes[chosen], 1, -1) * margins[chosen]
        trials = np.concatenate([trials[-2 * size :], signed[truth != NO_CLASS]])
    guesses.classes[order], margins = classifier.guess(vectors, order)
    guesses.doubt[order] = expit(-slope * margins)
    return guesses


def _slope(trials: np.ndarray) -> float:
    """How fast mistakes thin out as margins grow. `trials` are margins, negative if wrong."""
    fit = minimize_scalar(
        lambda slope: np.logaddexp(0, -slope * trials).sum(), bounds=(2, 20), method="bounded"
    )
    return float(fit.x)
