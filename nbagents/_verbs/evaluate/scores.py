"""F1, and the paired test between two runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nbagents._verbs.evaluate.truth import Chosen


def f1(known: Sequence[Chosen], said: Sequence[Chosen | None], only: int | None = None) -> float:
    """Return the mean F1 of the classes that occur in either, or that of the class ``only``."""
    hits, mentions = Counter[int](), Counter[int]()
    for truth, answer in zip(known, said, strict=True):
        hits.update(truth & (answer or frozenset()))
        mentions.update([*truth, *(answer or ())])
    scores = [2 * hits[at] / count for at, count in mentions.items() if only in (None, at)]
    return sum(scores) / len(scores) if scores else float("nan")


def paired(first: Sequence[bool], second: Sequence[bool], runs: int) -> float:
    """Return the two-sided p-value of McNemar's exact test, for a pair chosen among ``runs``.

    The best run is known only afterwards, so any pair could have been the one that is tested.
    Bonferroni's correction therefore counts every pair.
    """
    wins = sum(a and not b for a, b in zip(first, second, strict=True))
    losses = sum(b and not a for a, b in zip(first, second, strict=True))
    differing, ways, tail = wins + losses, 1, 0
    for count in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (differing - count) // (count + 1)
    return min(1.0, tail * runs * (runs - 1) / (1 << differing))
