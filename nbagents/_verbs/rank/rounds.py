"""Which groups of rows the judge orders next. It knows nothing of jobs.

The next round depends only on the orders so far, so a ranking that has ended asks nothing more,
and one that was cut short or has new rows asks what it lacks.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nbagents._verbs.rank import scores
from nbagents._verbs.rank.scores import Fit, Order

Shown = tuple[int, ...]  # the rows of one request, as it lists them

SIZE = 8  # Showings are counted in groups of this size.
_SHOWINGS, _MOST_SHOWINGS = 6, 14
_FINALISTS = 3.2  # for each of the best k
_ANCHORS = 2  # rows with a known place, in a group of new ones
_CHANCE = 0.5  # the weight of a random draw beside a row's score, in choosing its group
# Orders within these shares of a block count for no showing, and for a whole one.
PART, WHOLE = 0.6, 0.8
_CONSISTENT = 0.02  # contradictions
_TRIES = 2  # failures beside a row that is known to be sound, after which a row has failed
_MOST_TRIALS = 40  # pairs that may fail before any order is given


class Standing:
    """What is known of some rows. ``blocks`` has each one's block, within which it is ranked.

    ``failures`` are the groups of this call that got no answer.
    """

    def __init__(
        self,
        blocks: np.ndarray,
        orders: Sequence[Order],
        failures: Sequence[Shown],
        k: int | None,
        size: int,
        seed: int,
    ) -> None:
        self._blocks, self._k, self._size = blocks, k, size
        self._random = np.random.default_rng([len(orders), len(failures), seed, 1])
        self.fit, self.wins = Fit(len(blocks), orders), scores.verdicts(orders)
        self._totals = np.bincount(blocks)[blocks]  # the rows in each one's block
        self._showings = np.zeros(len(blocks))
        for rows, _, rivals in orders:
            total = self._totals[rows[0]]
            worth = min(1.0, _bits(len(rows)) / _bits(min(SIZE, total)))
            # An order within a part of the block says nothing of how that part stands to the rest.
            self._showings[[*rows]] += worth * np.interp(rivals / total, (PART, WHOLE), (0.01, 1))
        self.compared = self._showings > 0
        self._find_faults(orders, failures)
        self.ranks = scores.ranks(self.fit.scores, blocks, ~self.failed)
        self.in_doubt = self._too_seldom_shown() & ~self.failed

    def _find_faults(self, orders: Sequence[Order], failures: Sequence[Shown]) -> None:
        """One row can spoil a request, so the rows of a failed one are then tried in pairs."""
        self._suspect, tries = np.zeros(len(self._blocks), bool), np.zeros(len(self._blocks))
        blameless = 0
        for group in failures:
            unproven = [row for row in group if not self.compared[row]]
            self._suspect[unproven], blameless = True, blameless + (not unproven)
            tries[unproven] += 1 if len(unproven) == 1 else 0.25 * (len(group) == 2)
        self.failed = tries >= _TRIES
        self._whole_groups = sum(len(rows) > 2 or self._size == 2 for rows, *_ in orders)
        orders_nothing = not orders and sum(len(group) == 2 for group in failures) >= _MOST_TRIALS
        self.hopeless = orders_nothing or blameless > 2 + self._whole_groups  # They are too large.

    def _too_seldom_shown(self) -> np.ndarray:
        """With ``k``, each showing halves the field, and the finalists are shown more often."""
        showings, alone = self._showings + 0.25, self._in_block(~self.failed) < 2
        wanted: np.ndarray = (showings < _SHOWINGS) & ~alone
        if self._k is not None:
            finalists = max(_FINALISTS * self._k, 2 * SIZE)
            most = np.clip(_SHOWINGS * self._totals / finalists / 2, _SHOWINGS, _MOST_SHOWINGS)
            field = np.maximum(self._totals / 2 ** np.floor(showings), finalists)
            wanted = (self.ranks <= field) & (showings < most) & ~alone
            # The edge of the field never rests, so a few rows there do not earn a round.
            urgent = wanted & ((self.ranks <= self._k) | ~self.compared)
            wanted &= (self._in_block(urgent) > 0) | (self._in_block(wanted) >= SIZE)
        return wanted

    def _in_block(self, marked: np.ndarray) -> np.ndarray:
        counts: np.ndarray = np.bincount(self._blocks, marked)[self._blocks]
        return counts

    def next_round(self, asked: Collection[Shown]) -> list[Shown]:
        """Return groups in shuffled positions, none of them as it was ``asked`` before."""
        if self.hopeless:
            return []
        # Rows of like scores teach the most. Chance lets a row whose score is unsure try others.
        keys = (1 - _CHANCE) * self.fit.scores + _CHANCE * self.fit.draws(1, self._random)[:, 0]
        order = np.lexsort((-keys, self._blocks))
        order = order[~self.failed[order]]
        blocks = np.split(order, np.flatnonzero(np.diff(self._blocks[order])) + 1)
        groups = [group for rows in blocks for group in self._alike(rows[~self._suspect[rows]])]
        pairs = (pair for rows in blocks for pair in self._trials(rows))
        groups += itertools.islice(pairs, None if self._whole_groups else SIZE)
        return self._shuffled(groups, asked) or self._shuffled([*self._strangers()], asked)

    def _alike(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Cut a block's rows in doubt into groups, and fill each up with its nearest others."""
        wanted, size = self.in_doubt[rows], self._size
        own, others = np.flatnonzero(wanted), np.flatnonzero(~wanted)
        if not len(own):
            return
        # Rows that were added would otherwise be ranked only among themselves.
        showings = self._showings[rows]
        if len(own) < 3 * len(others) and showings[own].mean() + 0.5 < showings[others].mean():
            size -= min(_ANCHORS, size // 2)
        for part in np.array_split(own, math.ceil(len(own) / size)):
            free = others if len(others) >= self._size else np.arange(len(rows))
            lacking, chosen = self._size - len(part), [*part]
            for near in (part[(2 * n + 1) * len(part) // (2 * lacking)] for n in range(lacking)):
                at = np.searchsorted(free, near)
                around = set(free[max(0, at - self._size) : at + self._size]).difference(chosen)
                chosen += sorted(around, key=lambda other: (abs(other - near), other))[:1]
            yield rows[chosen]

    def _trials(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Pair each suspect of a block with a sound row, or else with another suspect."""
        suspects = self._random.permutation(rows[self._suspect[rows]])
        if len(sound := rows[~self._suspect[rows]]):
            yield from np.column_stack([suspects, self._random.choice(sound, len(suspects))])
        elif len(suspects) > 1:
            yield from np.column_stack([suspects, np.roll(suspects, 1)])

    def _strangers(self) -> Iterator[np.ndarray]:
        """A judge that does not contradict itself can settle the neighbours that never met."""
        if (scores.contradictions(self.wins) or 0) > _CONSISTENT:
            return
        order = np.lexsort((self.ranks, self._blocks))
        order, done = order[self.compared[order]], 0
        for at, (one, other) in enumerate(itertools.pairwise(order.tolist())):
            if (
                at >= done
                and self._blocks[one] == self._blocks[other]
                and not self.wins[one, other]
                and self.ranks[one] <= (self._k or math.inf)
                and max(self._showings[[one, other]]) < _MOST_SHOWINGS + _SHOWINGS * bool(self._k)
            ):
                start = max(0, at - self._size // 4)
                near, done = order[start : start + self._size], start + self._size - 1
                yield near[self._blocks[near] == self._blocks[one]]

    def _shuffled(self, groups: Sequence[np.ndarray], asked: Collection[Shown]) -> list[Shown]:
        found: list[Shown] = []
        for group in (group for group in groups if len(group) > 1):
            tries = (tuple(self._random.permutation(group).tolist()) for _ in range(50))
            found += itertools.islice((shown for shown in tries if shown not in asked), 1)
        return found


@functools.cache
def _bits(rows: int) -> float:
    """Return what an order of so many rows can say about each."""
    return math.lgamma(rows + 1) / rows
