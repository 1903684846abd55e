"""Which rows an audit draws, and how many rows each drawn one stands for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from nbagents._verbs.audit.classes import Coding

Counts = NDArray[np.int64] | None  # how many rows each entry stands for, unless that is 1


def totals(answers: Sequence[Coding | None], counts: Counts) -> Counter[Coding | None]:
    """Return the number of rows with each answer."""
    if counts is None:
        return Counter(answers)
    found = Counter[Coding | None]()
    for answer, count in zip(answers, counts.tolist(), strict=True):
        found[answer] += count
    return found


def strata(answers: Sequence[Coding | None], counts: Counts = None) -> NDArray[np.int64]:
    """Group rows by the rarest class that the model gave them. No class and no answer are apart."""
    given = Counter[int]()
    for answer, count in totals(answers, counts).items():
        given.update(dict.fromkeys(answer or (), count))
    groups = {
        answer: min(answer, key=given.__getitem__) + 2 if answer else int(answer is None)
        for answer in set(answers)
    }
    return np.array([groups[answer] for answer in answers])


def draw(
    lots: NDArray[np.float64], size: int, groups: NDArray[np.int64] | None, counts: Counts = None
) -> list[int]:
    """Return the rows with the lowest lots, lowest first. Lots are uniform from 0 to 1.

    Each of ``groups`` gets rows in proportion to the square root of its size. Equal numbers would
    starve a large group, where the rows of a rare class that the model missed are to be found.
    """
    order = lots
    if groups is not None:
        order = lots * np.sqrt(np.bincount(groups, counts))[groups[: len(lots)]]
    return [int(row) for row in np.argsort(order, kind="stable")[:size]]


def weights(
    groups: NDArray[np.int64], labelled: Sequence[int], counts: Counts = None
) -> NDArray[np.float64]:
    """Return how many rows each labelled row of a balanced sample stands for."""
    sizes, drawn = np.bincount(groups, counts), groups[list(labelled)]
    labels = np.bincount(drawn, minlength=len(sizes))
    if labels[sizes > 0].all():
        return np.asarray(sizes[drawn] / labels[drawn], dtype=float)
    # The counts would leave out the groups without a label, so the chances of the draw are used.
    roots = np.sqrt(sizes)
    return np.asarray(np.maximum(1.0, roots[drawn] * roots.sum() / len(drawn)), dtype=float)


def counted(sample: Sequence[int], own: Collection[int], earlier: Collection[int]) -> list[int]:
    """Return the labelled rows that form a random sample, in the order of ``sample``.

    ``own`` rows were labelled for this sample. ``earlier`` ones were labelled for another, such
    as that of a subset, and would outweigh the rest while it is unfinished. They count in the
    proportion in which the rest is labelled, or as far as the sample has no gap.
    """
    gaps = (at for at, row in enumerate(sample) if row not in own and row not in earlier)
    unbroken, rest = next(gaps, len(sample)), len(sample) - len(earlier)
    due = math.floor(len(earlier) * len(own) / rest + 0.5) if rest else 0
    taken = {*[row for row in sample if row in earlier][:due], *sample[:unbroken]}
    return [row for row in sample if row in own or row in taken]
