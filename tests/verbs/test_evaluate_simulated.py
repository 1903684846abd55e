"""Coverage and false positives over seeded draws, which are too many to run as jobs.

For the figures in the docs: python tests/verbs/test_evaluate_simulated.py
"""

import numpy as np
import pandas as pd
import pytest

from nbagents._core.fields import Field
from nbagents._verbs.evaluate import scores, uncertainty
from nbagents._verbs.evaluate.answers import Answers, Compared
from nbagents._verbs.evaluate.kinds import Items, Kind, Number

SCALE, NUMBER = Number(Field("x", "choice", (1, 2, 3, 4, 5))), Number(Field("x", "number"))
LIST = Items(Field("x", "other"), NUMBER)


def scale(draw, size):
    truth = draw.integers(1, 6, size)
    return SCALE, truth, np.clip(np.round(truth + draw.normal(0, 0.8, (2, size))), 1, 5)


def normal_errors(draw, size):
    truth = draw.normal(0, 2, size)
    return NUMBER, truth, truth + draw.normal(0, 1, (2, size))


def skewed_errors(draw, size):
    truth = draw.lognormal(0, 1, size)
    return NUMBER, truth, truth * (1 + draw.normal(0, 0.3, (2, size)))


def rare_errors(draw, size):
    truth = draw.uniform(0, 100, size)
    wild = draw.uniform(0, 100, (2, size))
    return NUMBER, truth, np.where(draw.random((2, size)) < 0.05, wild, truth)


def lists(draw, size):
    def said(items):
        return [item for item in items if draw.random() < 0.9] + [-1] * (draw.random() < 0.2)

    truth = [list(range(length)) for length in draw.poisson(2, size)]
    return LIST, truth, [list(map(said, truth)) for _ in range(2)]


def own_metric(draw, size):
    return Kind(NUMBER.field), *normal_errors(draw, size)[1:]


TASKS = scale, normal_errors, skewed_errors, rare_errors, lists, own_metric


def measured(task, draw, size):
    """Measure two runs that are equally good."""
    kind, truth, said = task(draw, size)
    shown = pd.DataFrame(index=range(size))
    runs = [Answers([Compared(kind, [*truth], [*one])], [None] * size, 0, shown) for one in said]
    if task is own_metric:
        return scores.by_metric(runs, np.arange(size), lambda truth, answer: -abs(truth - answer))
    return scores.measured(runs, np.arange(size))


def rates(task, size, trials, population):
    """Return how often each measure's interval holds, and how often its test sees a lead."""
    draw, found = np.random.default_rng(0), []
    true = {name: m.interval.estimate for name, m in measured(task, draw, population)[0].items()}
    for _ in range(trials):
        first, second = measured(task, draw, size)
        for name, own in first.items():
            holds = own.interval.low <= true[name] <= own.interval.high
            found.append((name, holds, uncertainty.paired(own, second[name], 2) < 0.05))
    return pd.DataFrame(found, columns=["measure", "covered", "false"]).groupby("measure").mean()


@pytest.mark.parametrize("task", [scale, rare_errors, lists, own_metric])
def test_intervals_hold_and_equal_runs_are_seldom_told_apart(task):
    found = rates(task, 40, trials=150, population=5000)
    assert found.covered.min() >= 0.9
    assert found.false.max() <= 0.08


if __name__ == "__main__":
    every = {(t.__name__, n): rates(t, n, 2000, 200_000) for t in TASKS for n in (30, 200)}
    print(pd.concat(every).to_string())
