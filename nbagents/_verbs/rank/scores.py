"""Scores for all rows from a judge's orders of small groups: a Plackett-Luce model.

A row's strength in a request is its score plus a bonus for being shown early. Scores have a normal
prior whose spread is fitted too, so it shrinks to nothing if the orders are no better than chance.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SPREADS = 0.02, 50.0  # from a judge that guesses to one that never errs
_BONUS_SPREAD = 3.0
_PROBES, _DRAWS, _AT_ONCE = 16, 400, 20


class Order(NamedTuple):
    """Rows from best to worst, and where each was shown: from 0.5 for first to -0.5 for last."""

    rows: tuple[int, ...]
    places: tuple[float, ...]
    rivals: float  # how many of their block's rows were there when they were drawn


class Fit:
    """The most probable ``scores`` of ``count`` rows, with a normal approximation around them."""

    def __init__(self, count: int, orders: Sequence[Order]) -> None:
        self._count, width = count, max((len(order.rows) for order in orders), default=1)
        # The parameters are the scores and then the bonus. A short order is padded with weight 0.
        self._lengths = np.array([len(order.rows) for order in orders], int)
        self._rows = np.zeros((len(orders), width), int)
        self._places = np.zeros((len(orders), width))
        for at, (rows, places, _) in enumerate(orders):
            self._rows[at, : len(rows)], self._places[at, : len(rows)] = rows, places
        self._sorted = np.argsort(self._rows, axis=None, kind="stable")
        self._shown, self._starts = np.unique(self._rows.flat[self._sorted], return_index=True)
        self._x, spread = np.zeros(count + 1), 1.0
        probes = np.zeros((count + 1, _PROBES))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], count)
        probes[np.arange(count), np.arange(count) % _PROBES] = signs
        for _ in range(15):
            self._prior = np.append(np.full(count, spread**-2), _BONUS_SPREAD**-2)
            self._climb()
            # MacKay's update: the scores' sum of squares, over how many of them the data settle.
            settled = count - np.sum(probes * self._solve(probes)) / spread**2
            better = np.clip(np.sqrt(self.scores @ self.scores / max(settled, 1e-9)), *_SPREADS)
            if not orders or abs(better / spread - 1) < 0.02:
                break
            spread = better

    @property
    def scores(self) -> np.ndarray:
        return self._x[:-1]

    def draws(self, number: int, random: np.random.Generator) -> np.ndarray:
        """Return sets of scores that the orders allow, one in each column."""
        roots = np.linalg.cholesky(self._curvature + 1e-12 * np.eye(self._rows.shape[1]))
        noise = self._collect(roots @ random.normal(size=(*self._rows.shape, number)))
        noise += np.sqrt(self._prior)[:, None] * random.normal(size=noise.shape)
        drawn: np.ndarray = (self._x[:, None] + self._solve(noise))[:-1]
        return drawn

    def rank_bounds(self, blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the lower and the upper ends of the 95% intervals for ``ranks``."""
        random = np.random.default_rng(0)
        sets = (one for _ in range(_DRAWS // _AT_ONCE) for one in self.draws(_AT_ONCE, random).T)
        drawn = np.array([ranks(scores, blocks, weights) for scores in sets])
        bounds: np.ndarray = np.quantile(drawn, [0.025, 0.975], axis=0, method="nearest")
        return bounds

    def _climb(self) -> None:
        """Newton's method, with shorter steps where a whole one would overshoot."""
        height, slope = self._look(self._x)
        for _ in range(30):
            step = self._solve(slope[:, None])[:, 0]
            if slope @ step < 1e-4:
                break
            for _ in range(30):
                if (found := self._look(self._x + step))[0] >= height:
                    break
                step /= 2
            self._x, (height, slope) = self._x + step, found

    def _look(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log posterior and its gradient, and keep its curvature for each order.

        Plackett-Luce picks the best, then the best of the rest, which says little about the last
        rows. So half of the weight goes to picking from the worst up.
        """
        strengths = self._spread_out(x[:, None])[..., 0]
        height, slopes = -self._prior @ x**2 / 2, np.zeros_like(strengths)
        self._curvature = np.zeros((*strengths.shape, strengths.shape[1]))
        for length, sign in itertools.product(np.unique(self._lengths), (1, -1)):
            some, left = self._lengths == length, np.tri(length, dtype=bool).T[::sign, ::sign]
            own = sign * strengths[some, :length]
            offered = np.where(left, own[:, None, :], -np.inf)  # by order, pick and row
            totals = np.logaddexp.reduce(offered, axis=2)
            chances = np.exp(offered - totals[..., None])
            height += np.sum(own - totals) / 2
            slopes[some, :length] += sign * (1 - chances.sum(1)) / 2
            outer = chances.transpose(0, 2, 1) @ chances
            diagonal = chances.sum(1)[..., None] * np.eye(length)
            self._curvature[some, :length, :length] += (diagonal - outer) / 2
        return height, self._collect(slopes[..., None])[:, 0] - self._prior * x

    def _spread_out(self, x: np.ndarray) -> np.ndarray:
        """From parameters to the strength of each row in each order."""
        strengths: np.ndarray = x[self._rows] + self._places[..., None] * x[-1]
        return strengths

    def _collect(self, parts: np.ndarray) -> np.ndarray:
        """The transpose of ``_spread_out``."""
        flat = parts.reshape(-1, parts.shape[-1])
        sums = np.zeros((self._count + 1, flat.shape[1]))
        sums[self._shown] = np.add.reduceat(flat[self._sorted], self._starts)
        sums[-1] = self._places.ravel() @ flat
        return sums

    def _solve(self, targets: np.ndarray) -> np.ndarray:
        """Apply the inverse curvature by conjugate gradients: its matrix has rows² entries."""
        own = np.einsum("gii->gi", self._curvature)
        scale = self._collect(own[..., None]) + self._prior[:, None]
        scale[-1] = np.sum(own * self._places**2) + self._prior[-1]
        solution, left = np.zeros_like(targets), targets.copy()
        direction = left / scale
        size = first = np.sum(left * direction, axis=0) + 1e-300
        for _ in range(300):
            bent = self._collect(self._curvature @ self._spread_out(direction))
            bent += self._prior[:, None] * direction
            step = size / (np.sum(direction * bent, axis=0) + 1e-300)
            solution += step * direction
            left -= step * bent
            before, size = size, np.sum(left**2 / scale, axis=0) + 1e-300
            if np.all(size <= 1e-6 * first + 1e-200):
                break
            direction = left / scale + size / before * direction
        return solution


def ranks(scores: np.ndarray, blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return 1 plus the weight of the rows that score higher in the same block."""
    order = np.lexsort((-scores, blocks))
    above = np.cumsum(weights[order]) - weights[order]
    found = np.empty(len(scores), np.int32)
    found[order] = 1 + above - above[np.searchsorted(blocks[order], blocks[order])]
    return found


def position_bias(orders: Sequence[Order]) -> float | None:
    """Return the share of pairs that the row shown earlier won, less the share that it lost."""
    pairs = (pair for order in orders for pair in itertools.combinations(order.places, 2))
    won = Counter(winner > loser for winner, loser in pairs)
    return (won[True] - won[False]) / won.total() if won else None


def verdicts(orders: Sequence[Order]) -> Counter[tuple[int, int]]:
    """Count how often each row was put above each other."""
    return Counter(pair for order in orders for pair in itertools.combinations(order.rows, 2))


def contradictions(wins: Counter[tuple[int, int]]) -> float | None:
    """Return how often two verdicts on the same two rows differ."""
    differ = sum(count * wins[loser, winner] for (winner, loser), count in wins.items())
    agree = sum(count * (count - 1) for count in wins.values())
    return differ / (differ + agree) if differ + agree else None
