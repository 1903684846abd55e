"""The audit's shares of a single choice, by number of classes and quality of the model.

Run: python tests/benchmarks/audit_shares.py [repeats] [labels] [balanced]
"""

import sys

import numpy as np
import pandas as pd

from nbagents._verbs.audit import sampling
from nbagents._verbs.audit.scores import Evidence

# The share of right answers, and whether the wrong ones favour a few classes.
MODELS = {
    "perfect": (1, False),
    "90%": (0.9, False),
    "90%, biased": (0.9, True),
    "50%, biased": (0.5, True),
}


def column(random, classes, accuracy, biased, rows):
    """Return answers and the truth. The largest class is three times the smallest."""
    sizes = np.linspace(3, 1, classes)
    truth = random.choice(classes, rows, p=sizes / sizes.sum())
    other = (truth + random.integers(1, classes, rows)) % classes
    errors = np.full(classes, 1 - accuracy)
    if biased:  # Some classes are hard, and each is taken for one particular other.
        other = (np.arange(classes) + random.integers(1, classes, classes))[truth] % classes
        errors *= np.linspace(1.9, 0.1, classes)
        errors *= (1 - accuracy) / errors[truth].mean()
    return np.where(random.random(rows) < errors[truth], other, truth), truth


def simulate(classes, model, labels=200, *, balanced=False, repeats=300, rows=10_000):
    """Audit one frame many times. Errors and margins are means over classes and audits."""
    random = np.random.default_rng(0)
    said, truth = column(random, classes, *MODELS[model], rows)
    answers, true = [(at,) for at in said.tolist()], np.bincount(truth) / rows
    groups, tables = sampling.strata(answers) if balanced else None, []
    for _ in range(repeats):
        drawn = sampling.draw(random.random(rows), labels, groups)
        weights = sampling.weights(groups, drawn) if balanced else None
        given = [(at,) for at in truth[drawn].tolist()]
        evidence = Evidence(pd.RangeIndex(classes), False, answers, drawn, given, weights)
        tables.append(evidence.shares(0.4).iloc[:, :4].to_numpy().T)
    estimate, low, high, raw = np.stack(tables, axis=1)
    covered = (low <= true) & (true <= high)
    return {
        "coverage": covered.mean(),
        "worst class": covered.mean(axis=0).min(),
        "margin": (high - low).mean() / 2,
        "least sum": estimate.sum(axis=1).min(),
        "most sum": estimate.sum(axis=1).max(),
        "zeros": (estimate == 0).mean(),
        "farthest from raw": np.abs(estimate - raw).max(axis=1).mean(),
        "error": np.abs(estimate - true).mean(),
        "raw error": np.abs(raw - true).mean(),
        "bias": np.abs(estimate.mean(axis=0) - true).max(),
    }


def main(repeats=300, labels=200, balanced=""):
    results = {
        (classes, model): simulate(
            classes, model, int(labels), balanced=bool(balanced), repeats=int(repeats)
        )
        for classes in (2, 5, 77)
        for model in MODELS
    }
    table = pd.DataFrame(results).T.rename_axis(["classes", "model"])
    print((100 * table).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
