"""Raw, corrected and true shares of a CSV's ``label``, when the local model reads its ``text``.

Run: python tests/benchmarks/audit_banking.py banking5_200.csv [workspace folder]
"""

import sys

import pandas as pd

import nbagents

LABELS = 80


def main(path, folder="."):
    data = pd.read_csv(path)
    out = data.agents.map(
        "Classify the intent of this bank customer's message.\n\nText: {text}",
        output_schema={"intent": sorted(set(data.label))},
        model="local",
        workspace=nbagents.Workspace(folder),
    )
    compare_with_truth(out)


def compare_with_truth(out):
    audit = out.agents.audit("intent", n=LABELS, seed=0)
    audit.record(out.label)
    shares = audit.shares().assign(true=out.label.value_counts(normalize=True))
    print((100 * shares[["raw", "estimate", "low", "high", "true"]]).round(1).to_string())
    print(audit.accuracy(), f"All rows: {(out.intent.astype(object) == out.label).mean():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
