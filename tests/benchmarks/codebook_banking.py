"""One run of ``discover`` or ``evaluate`` on the local model, on a CSV with ``text`` and ``label``.

Run: python tests/benchmarks/codebook_banking.py discover|evaluate banking5_200.csv [workspace]
"""

import sys

import pandas as pd

import nbagents

MODEL, ROWS = "local:HuggingFaceTB/SmolLM2-360M-Instruct", 40
INSTRUCTIONS = {
    "short": "Intent? {text}",
    "long": "Classify the intent of this bank customer's message.\n\nText: {text}",
}


def discover(data, workspace):
    book = data.agents.discover(
        "What does this bank customer need help with?\n\nText: {text}",
        classes=data.label.nunique(),
        n=ROWS,
        model=MODEL,
        workspace=workspace,
    )
    print(book, book.to_frame().to_json(orient="records", indent=1), sep="\n")


def evaluate(data, workspace):
    evaluation = data.sample(ROWS, random_state=0).agents.evaluate(
        INSTRUCTIONS,
        truth="label",
        output_schema={"intent": sorted(set(data.label))},
        models=MODEL,
        workspace=workspace,
    )
    print(evaluation, evaluation.errors().answer.value_counts(), sep="\n")


def main(verb, path, folder="."):
    {"discover": discover, "evaluate": evaluate}[verb](
        pd.read_csv(path), nbagents.Workspace(folder)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
