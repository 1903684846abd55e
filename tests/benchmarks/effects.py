"""Coverage and width of the intervals of audit.mean and audit.regress, in seeded simulations.

Each repeat draws a new table, and the truth is that of the source of the tables. The model's errors
depend on the other variables. "Labels alone" is statsmodels' weighted fit to the labelled rows,
with the usual HC3 interval.

Run: python tests/benchmarks/effects.py [repeats] [labels] [part of a case's name]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from nbagents import AgentsError
from nbagents._verbs.audit import sampling
from nbagents._verbs.audit.classes import Classes
from nbagents._verbs.audit.effects import formulas, means, regression
from nbagents._verbs.audit.effects.variable import Variable
from nbagents._verbs.audit.scores import Evidence

ROWS = 4000


def flags(random, chance):
    return random.random(len(chance)) < chance


def scores(random, rows, wrong=0.4):
    """A score whose mean is 3 + 0.8 x. The model is kind where x is high, and harsh elsewhere."""
    x = random.uniform(-1, 1, rows)
    truth = 1 + random.binomial(4, 0.5 + 0.2 * x)
    miss = flags(random, np.full(rows, wrong)) * np.where(flags(random, expit(1 + 3 * x)), 1, -1)
    return pd.DataFrame({"x": x, "v": np.clip(truth + miss, 1, 5), "truth": truth})


def good_scores(random, rows):
    return scores(random, rows, wrong=0.02)


def useless_scores(random, rows):
    return scores(random, rows).assign(v=random.integers(1, 6, rows))


def small_group(random, rows):
    """The model's only mistakes are in a group of 8% of the rows."""
    frame = scores(random, rows, wrong=0).assign(x=flags(random, np.full(rows, 0.08)) * 1.0)
    return frame.assign(v=np.minimum(5, frame.v + flags(random, 0.2 * frame.x)))


def complaints(random, rows):
    """The log odds of a complaint are -1 + 0.8 x. The model's mistakes go with x."""
    x = random.normal(size=rows)
    truth = flags(random, expit(-1 + 0.8 * x))
    wrong = flags(random, np.where(truth, expit(-2.2 + 0.6 * x), expit(-2.6 - 0.6 * x)))
    return pd.DataFrame({"x": x, "v": truth ^ wrong, "truth": truth})


def spending(random, rows):
    """A complaint adds 0.30, and a plain regression finds about 0.19."""
    frame = complaints(random, rows)
    frame["v"] ^= flags(random, np.full(rows, 0.05))
    return frame.assign(y=0.3 * frame.truth + 0.2 * frame.x + random.normal(0, 0.3, rows))


def churn(random, rows):
    """The model also finds more complaints among those who left."""
    frame = complaints(random, rows)
    left = flags(random, expit(-0.8 + frame.truth - 0.5 * frame.x))
    return frame.assign(y=left, v=frame.v | flags(random, 0.08 * left))


# The table, the formula, and the true coefficients. The last is the one that is shown.
CASES = {
    "mean": (scores, None, [3]),
    "linear, outcome": (scores, "v ~ x", [3, 0.8]),
    "logistic, outcome": (complaints, "v ~ x", [-1, 0.8]),
    "linear, predictor": (spending, "y ~ x + v", [0, 0.2, 0.3]),
    "logistic, predictor": (churn, "y ~ x + v", [-0.8, -0.5, 1]),
    "mean, 98% right": (good_scores, None, [3]),
    "mean, random answers": (useless_scores, None, [3]),
    "linear, small group": (small_group, "v ~ x", [3, 0]),
}


def audited(random, frame, formula, labels, balanced):
    """Do what an audit does with a frame and its labels, but for storing them."""
    classes = Classes([True, False] if frame.v.dtype == bool else [1, 2, 3, 4, 5])
    coding = {value: (at,) for at, value in enumerate(classes.values)}
    answers = [coding[value] for value in frame.v.tolist()]
    groups = sampling.strata(answers) if balanced else None
    drawn = sampling.draw(random.random(len(frame)), labels, groups)
    weights = sampling.weights(groups, drawn) if balanced else None
    given = [coding[value] for value in frame.truth[drawn].tolist()]
    evidence = Evidence(pd.Index(classes.values, name="v"), False, answers, drawn, given, weights)
    variable = Variable(evidence, classes, [1] * labels, [1] * labels)
    if formula is None:
        found = means.means(variable, frame[[]])
    else:
        parsed = formulas.Formula(formula, list(frame), "v")
        found = regression.regress(parsed, variable, frame[parsed.columns].drop(columns="v"))
    return found, alone(frame.iloc[drawn], formula or "v ~ 1", variable.weights)


def alone(labelled, formula, weights):
    """Return the half-widths of the labels alone."""
    outcome, terms = formula.split(" ~ ")
    rows = labelled.assign(v=labelled.truth, one=1)
    x = rows[["one", *terms.split(" + ")] if terms != "1" else ["one"]].to_numpy(float)
    family = families.Binomial() if rows[outcome].dtype == bool else families.Gaussian()
    with warnings.catch_warnings(action="ignore"):
        fit = GLM(rows[outcome].to_numpy(float), x, family, var_weights=weights).fit()
    # GLM's own "HC3" is HC0, so its parts are put together here.
    bread, free = fit.normalized_cov_params, 1 - fit.get_hat_matrix_diag()
    moves = x @ bread * (weights * fit.resid_response / free)[:, None]
    return 1.96 * np.linalg.norm(moves, axis=0)


def simulate(case, balanced, repeats, labels=300, rows=ROWS):
    table, formula, truth = CASES[case]
    random, runs = np.random.default_rng([0, balanced]), []
    for _ in range(repeats):
        try:
            found, margins = audited(random, table(random, rows), formula, labels, balanced)
        except AgentsError:
            continue
        covered = (found.low <= truth) & (truth <= found.high)
        runs.append([found.raw, found.estimate, covered, (found.high - found.low) / 2, margins])
    raw, estimate, coverage, margin, margin_alone = np.array(runs, dtype=float).mean(axis=0)
    return {
        "true": truth[-1],
        "raw": raw[-1],
        "estimate": estimate[-1],
        "margin": margin[-1],
        "labels alone": margin_alone[-1],
        "lowest coverage": coverage.min(),
        "widest ratio": (margin / margin_alone).max(),
        "refused": repeats - len(runs),
    }


if __name__ == "__main__":
    repeats, labels, part = [*sys.argv[1:], *["1000", "300", ""][len(sys.argv) - 1 :]]
    for case in (case for case in CASES if part in case):
        for balanced in False, True:
            found = simulate(case, balanced, int(repeats), int(labels))
            figures = ", ".join(f"{name} {value:.3f}" for name, value in found.items())
            print(f"{case}, {'balanced' if balanced else 'random'}: {figures}", flush=True)
