"""How often the audit's 95% interval holds the true share, in seeded simulations.

Run: python tests/benchmarks/audit_coverage.py [repeats]
"""

import sys

import numpy as np
import pandas as pd

from nbagents._verbs.audit.intervals import Tally, proportion, share


def simulate(true_share, accuracy, labels, *, rows=50_000, repeats=4_000, seed=0):
    """Draw frames whose answers are right with the chance ``accuracy``, and audit each."""
    hit, miss = accuracy, 1 - accuracy
    # Confirmed, missed, wrongly claimed, and rightly left out.
    chances = np.outer([true_share, 1 - true_share], [hit, miss]).ravel()[[0, 1, 3, 2]]
    random = np.random.default_rng(seed)
    labelled = random.multinomial(labels, chances, repeats).tolist()
    others = random.multinomial(rows - labels, chances, repeats).tolist()
    found = []
    for (confirmed, missed, wrong, _), rest in zip(labelled, others, strict=True):
        claimed = confirmed + wrong
        tally = Tally(rows, claimed + rest[0] + rest[2], labels, claimed, confirmed, missed)
        alone = proportion(confirmed + missed, labels)
        found.append((*share(tally), tally.claimed_rows / rows, alone.high - alone.low))
    estimate, low, high, raw, alone = np.array(found).T
    return {
        "raw": raw.mean(),
        "estimate": estimate.mean(),
        "coverage": ((low <= true_share) & (true_share <= high)).mean(),
        "margin": (high - low).mean() / 2,
        "labels_alone": alone.mean() / 2,
        "narrower": 1 - (high - low).mean() / alone.mean(),
    }


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 4_000
    results = {
        (true_share, accuracy, labels): simulate(true_share, accuracy, labels, repeats=repeats)
        for true_share in (0.5, 0.2, 0.01)
        for accuracy in (0.7, 0.92, 0.99)
        for labels in (10, 50, 200, 400)
    }
    table = pd.DataFrame(results).T.rename_axis(["share", "accuracy", "labels"])
    print((100 * table).round(1).to_string())
