"""Ask the strong model about some tasks, guess the rest, and bound how many guesses are wrong.

The guesses and their order are fixed first. One random check then bounds the mistakes for every
cut of that order at once, and the tasks past the furthest safe cut are asked about.
`docs/cascade.md` explains it for users.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbagents._verbs.cascade.statistics.answers import NO_CLASS, Answers, Ask
from nbagents._verbs.cascade.statistics.bound import Bet
from nbagents._verbs.cascade.statistics.guesses import (
    Cheap,
    Guesses,
    from_cheap_model,
    from_vectors,
    training_pool,
)
from nbagents._verbs.cascade.statistics.target import Target

__all__ = ["ClassAgreement", "Outcome", "Target", "run"]

RISK = 0.05
FEWEST_TASKS = 200


class ClassAgreement(NamedTuple):
    """How one label fared.

    `rows` got the label. The strong model gave it to `checked` tasks of the random check, and
    `agreed` of those had been guessed right. Of the rows that the strong model would give it, at
    least `low` got it, with 95% confidence for this label alone. `too_rare` says that half of them
    could be missing.
    """

    label: Hashable
    rows: int
    checked: int
    agreed: int
    low: float
    too_rare: bool


@dataclass(frozen=True)
class Outcome:
    """Every task's label, and what is guaranteed of them.

    A task on which the strong model failed has the label None and is not `asked`. It is reported
    as a failure, so `low` and `recall_low` do not count it as a wrong answer. `pool` is the tasks
    from which the classifier chose its examples.
    """

    labels: list[Hashable | None]
    asked: np.ndarray
    low: float
    recall_low: float | None
    by_class: list[ClassAgreement]
    saved_nothing: str | None
    pool: Sequence[int] = ()


class _Check(NamedTuple):
    """The guessed tasks, surest first, and what the random check showed of them."""

    tasks: np.ndarray
    guessed: np.ndarray
    truth: np.ndarray
    drawn: np.ndarray
    rates: np.ndarray
    agreement: Bet
    recall: Bet | None


def run(
    ask: Ask,
    keys: Sequence[str] | Sequence[bytes],
    weights: Sequence[int] | np.ndarray,
    known: Mapping[int, Hashable],
    target: Target,
    seed: int,
    *,
    vectors: np.ndarray | None = None,
    cheap: Cheap | None = None,
    pool: Sequence[int] | None = None,
) -> Outcome:
    """Label every task, with 95% confidence that `target` is met.

    A task is a distinct prompt with the digest `keys[i]`, shared by `weights[i]` rows. `ask` puts
    tasks to the strong model in one round and leaves failures out of its reply. `known` answers
    are never asked for again, and always replace a guess. For a table that has grown, pass the
    tasks of the last outcome's `pool`: they train the same classifier, so few rows are asked.
    """
    rows = np.asarray(weights, float)
    answers = Answers(ask, known, len(keys))
    order, luck = _draws(keys, seed)
    if len(keys) < FEWEST_TASKS:
        reason = f"fewer than {FEWEST_TASKS} distinct rows are too few to check guesses on"
        return _ask_all(answers, order, rows, target, reason)
    if target.agreement >= 1 or (target.recall or 0) >= 1:
        return _ask_all(answers, order, rows, target, "a guarantee of 100% allows no guess")
    training = order[:0] if cheap is not None else training_pool(order, pool)
    if cheap is not None:
        guesses = from_cheap_model(answers, order, cheap)
    elif vectors is not None:
        guesses = from_vectors(answers, order, training, vectors, rows, target)
    else:
        raise TypeError("A cascade needs vectors or cheap answers.")
    if (guesses.classes == NO_CLASS).all():
        reason = (
            "the strong model failed on all of the first rows"
            if cheap is None
            else "the cheap model gave no answer with a confidence"
        )
        return _ask_all(answers, order, rows, target, reason)

    check = _check(answers, order, luck, guesses, rows, target)
    low, recall_low = _bounds(check, answers, rows, target)
    safe = (low >= target.agreement) & (recall_low >= (target.recall or 0))
    cut = int(np.flatnonzero(safe)[-1])
    kept = check.tasks[:cut][~check.drawn[:cut]]
    # Guesses that are mostly wrong would only spend the allowed mistakes, and save no more.
    if len(kept) <= min(2 * (1 - target.agreement), 0.1) * len(keys):
        return _ask_all(answers, order, rows, target, _why_unsafe(check, low, target))

    is_kept = np.zeros(len(keys), bool)
    is_kept[kept] = True
    answers.call(order[~is_kept[order]])
    answers.call(np.fromiter(known, int))
    classes = np.where(answers.called, answers.classes, guesses.classes)
    if answers.called.all():
        return _ask_all(answers, order, rows, target, "every row already had a stored answer")
    return Outcome(
        _labels(answers, classes),
        answers.classes != NO_CLASS,
        float(low[cut]),
        None if target.recall is None else float(recall_low[cut]),
        _by_class(check, cut, answers, classes, rows),
        None,
        training.tolist(),
    )


def _draws(keys: Sequence[str] | Sequence[bytes], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A random order of the tasks and, independent of it, an exponential draw for each."""
    salt = f"{seed}:".encode()
    digests = b"".join(
        hashlib.blake2b(salt + (k.encode() if isinstance(k, str) else k), digest_size=16).digest()
        for k in keys
    )
    place, luck = np.frombuffer(digests, "<u8").reshape(-1, 2).T
    return np.argsort(place), -np.log((luck + 0.5) / 2.0**64)


def _check(
    answers: Answers,
    order: np.ndarray,
    luck: np.ndarray,
    guesses: Guesses,
    rows: np.ndarray,
    target: Target,
) -> _Check:
    """Fix the order and the bets without a look at `luck`, then ask about the tasks it draws."""
    tasks = order[~answers.called[order] & (guesses.classes[order] != NO_CLASS)]
    allowed = (1 - target.agreement) * rows.sum()
    harm = rows / allowed
    if target.recall is not None:
        likely = np.where(answers.called, answers.classes, guesses.classes)
        true = target.is_true(likely, answers.labels)
        # Recall is met if misses and false finds, so weighed, stay within a share of all finds.
        loss = rows * np.where(true, 1 - target.recall, target.recall)
        allowed_loss = (1 - target.recall) * max(rows[true].sum(), 1)
        harm = np.maximum(harm, loss / allowed_loss)
    tasks = tasks[np.argsort((guesses.doubt * harm)[tasks], kind="stable")]
    doubt = guesses.doubt[tasks]
    agreement, recall = Bet.sized(rows[tasks], allowed), None
    rates = agreement.rates(doubt)
    if target.recall is not None:
        recall = Bet.sized(loss[tasks], allowed_loss)
        rates = np.maximum(rates, recall.rates(doubt))
    drawn = luck[tasks] < rates
    answers.call(np.concatenate([tasks[drawn], order[guesses.classes[order] == NO_CLASS]]))
    truth = answers.classes[tasks]
    return _Check(tasks, guesses.classes[tasks], truth, drawn, rates, agreement, recall)


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(values)])


def _unseen(check: _Check, bet: Bet, wrong: np.ndarray, risk: float) -> np.ndarray:
    """For each cut, the most that the unchecked mistakes before it can weigh."""
    caught = _running(bet.penalties(check.rates) * (check.drawn & wrong))
    return np.asarray(np.minimum(bet.slack(risk) + caught, _running(bet.weights * ~check.drawn)))


def _bounds(
    check: _Check, answers: Answers, rows: np.ndarray, target: Target
) -> tuple[np.ndarray, np.ndarray]:
    """Agreement and recall for each cut. A checked task that failed counts as a wrong guess."""
    risk = RISK if check.recall is None else RISK / 2
    low = 1 - _unseen(check, check.agreement, check.truth != check.guessed, risk) / rows.sum()
    if check.recall is None or not target.recall:
        return low, np.ones_like(low)
    guessed_true = target.is_true(check.guessed, answers.labels)
    wrong = (guessed_true != target.is_true(check.truth, answers.labels)) | (
        check.truth == NO_CLASS
    )
    loss = _unseen(check, check.recall, wrong, risk)
    found = rows[target.is_true(answers.classes, answers.labels)].sum()
    found = found + _running(rows[check.tasks] * (guessed_true & ~check.drawn))
    recall = found / np.maximum(found + loss / target.recall, 1e-12)
    return low, np.where(loss > 0, recall, 1)


def _why_unsafe(check: _Check, low: np.ndarray, target: Target) -> str:
    if target.recall is not None and low[-1] >= target.agreement:
        return "the true rows are too few, or too hard to guess, to guarantee this recall"
    checked, agreed = check.drawn.sum(), (check.drawn & (check.truth == check.guessed)).sum()
    return (
        f"the guesses matched the strong model on {agreed:,} of {checked:,} checked rows, "
        "which is too little evidence for the guarantee"
    )


def _labels(answers: Answers, classes: np.ndarray) -> list[Hashable | None]:
    labels = answers.labels
    return [None if number == NO_CLASS else labels[number] for number in classes.tolist()]


def _totals(answers: Answers, classes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The sum of `amounts` for each class."""
    return np.bincount(classes - NO_CLASS, amounts, len(answers.labels) + 1)[1:]


def _by_class(
    check: _Check, cut: int, answers: Answers, classes: np.ndarray, rows: np.ndarray
) -> list[ClassAgreement]:
    caught = check.agreement.penalties(check.rates) * (check.drawn & (check.truth != check.guessed))
    caught[cut:] = 0
    slack = check.agreement.slack(RISK / 2)
    given, certain = _totals(answers, classes, rows), _totals(answers, answers.classes, rows)
    found = np.maximum(certain, given - slack - _totals(answers, check.guessed, caught))
    missed = slack + _totals(answers, check.truth, caught) + caught[check.truth == NO_CLASS].sum()
    low = found / (found + np.minimum(missed, rows[~answers.called].sum()))
    checked = _totals(answers, check.truth, check.drawn)
    agreed = _totals(answers, check.truth, check.truth == check.guessed)
    return _largest_first(
        [
            ClassAgreement(
                label,
                int(given[n]),
                int(checked[n]),
                int(agreed[n]),
                float(low[n]),
                bool(low[n] < 0.5),
            )
            for n, label in enumerate(answers.labels)
        ]
    )


def _largest_first(classes: list[ClassAgreement]) -> list[ClassAgreement]:
    return sorted((entry for entry in classes if entry.rows), key=lambda entry: -entry.rows)


def _ask_all(
    answers: Answers, order: np.ndarray, rows: np.ndarray, target: Target, reason: str
) -> Outcome:
    answers.call(order)
    given = _totals(answers, answers.classes, rows)
    by_class = [
        ClassAgreement(label, int(count), 0, 0, 1.0, False)
        for label, count in zip(answers.labels, given, strict=True)
    ]
    return Outcome(
        _labels(answers, answers.classes),
        answers.classes != NO_CLASS,
        1.0,
        None if target.recall is None else 1.0,
        _largest_first(by_class),
        reason,
    )
