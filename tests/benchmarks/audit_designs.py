"""Coverage of the audit's intervals for lists, segments and balanced samples, in simulations.

Run: python tests/benchmarks/audit_designs.py [repeats]
"""

import sys

import numpy as np
import pandas as pd

from nbagents._verbs.audit import intervals, sampling
from nbagents._verbs.audit.scores import Evidence


def choices(random, rows):
    """Six classes from 50% to 2%. The model is right on 85% of rows, and fails on 1%."""
    truth = random.choice(6, rows, p=[0.5, 0.25, 0.12, 0.07, 0.04, 0.02])
    said = np.where(random.random(rows) < 0.7, truth, random.choice(truth, rows))
    said = np.where(random.random(rows) < 0.5, truth, said)
    failed = random.random(rows) < 0.01
    answers = [None if lost else (int(at),) for at, lost in zip(said, failed, strict=True)]
    return 6, answers, [(int(at),) for at in truth]


def lists(random, rows):
    """Five classes from 40% to 2%, each with a recall of 80% and 3% of false claims."""
    truth = random.random((rows, 5)) < [0.4, 0.2, 0.1, 0.05, 0.02]
    said = random.random((rows, 5)) < np.where(truth, 0.8, 0.03)
    return 5, *([tuple(np.flatnonzero(row).tolist()) for row in side] for side in (said, truth))


def rare(random, rows):
    """A 2% class, first of two, with a recall of 90% and a precision of 60%."""
    truth = random.random(rows) < 0.02
    said = random.random(rows) < np.where(truth, 0.9, 0.012 / 0.98)
    return 2, *([(int(not flag),) for flag in side] for side in (said, truth))


def audits(kind, labels, balanced, repeats, rows):
    """Yield the evidence of many samples of one frame, with the frame's truth."""
    random = np.random.default_rng(0)
    size, answers, truth = kind(random, rows)
    groups = sampling.strata(answers) if balanced else None
    for _ in range(repeats):
        drawn = sampling.draw(random.random(rows), labels, groups)
        weights = sampling.weights(groups, drawn) if balanced else None
        given = [truth[row] for row in drawn]
        yield Evidence(pd.RangeIndex(size), kind is lists, answers, drawn, given, weights), truth


def coverage(kind, labels, *, balanced=False, segment=1.0, repeats=2000, rows=20_000):
    """Return the lowest coverage among the classes' shares, and that of the accuracy."""
    shares, accuracies, true, size = [], [], None, int(segment * rows)
    for whole, truth in audits(kind, labels, balanced, repeats, rows):
        found = whole.within(range(size)) if segment < 1 else whole
        if true is None:
            true = pd.Series([np.mean([at in t for t in truth[:size]]) for at in found.classes])
            right = np.mean([a == t for a, t in zip(found.answers, truth, strict=False)])
        if found.labels:
            table, accuracy = found.shares(0.4), found.accuracy()
            shares.append(true.between(table.low, table.high).to_numpy())
            accuracies.append(accuracy.low <= right <= accuracy.high)
    return {"share": np.mean(shares, axis=0).min(), "accuracy": np.mean(accuracies)}


def margin(labels, *, balanced, repeats=300, rows=50_000):
    """Return the mean half-width of the 2% class's interval."""
    tables = (found.shares(0.4) for found, _ in audits(rare, labels, balanced, repeats, rows))
    return np.mean([table.high[0] - table.low[0] for table in tables]) / 2


def labels_alone(wanted=0.005):
    """Return how many random labels reach that margin without the model's answers."""
    found = ((size, intervals.proportion(0.02 * size, size)) for size in range(10, 10_000, 10))
    return next(size for size, (_, low, high) in found if high - low <= 2 * wanted)


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 2000
    results = {
        (kind.__name__, balanced, segment, labels): coverage(
            kind, labels, balanced=balanced, segment=segment, repeats=repeats
        )
        for kind in (choices, lists, rare)
        for balanced in (False, True)
        for segment, labels in ((1.0, 50), (1.0, 300), (0.2, 300))
    }
    table = pd.DataFrame(results).T.rename_axis(["column", "balanced", "segment", "labels"])
    print((100 * table).round(1).to_string())
    print(f"±0.5 points on the 2% class takes {labels_alone():,} labels alone.")
    for balanced, sizes in ((True, (800, 900, 1000)), (False, (1600, 1800, 2000))):
        found = {size: round(100 * float(margin(size, balanced=balanced)), 3) for size in sizes}
        print("balanced" if balanced else "random", found)
