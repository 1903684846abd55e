"""The recipe that defends an effect, with the labelling that a person does between."""

import re

import numpy as np
import pandas as pd
from support import ROOT

STEPS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "effects.md").read_text(), re.DOTALL)


def test_the_recipe_restores_an_effect_in_under_twenty_lines(server):
    assert len([line for step in STEPS for line in step.splitlines() if line]) < 20
    random, rows = np.random.default_rng(0), 450
    complains, tenure = random.random(rows) < 0.5, random.integers(1, 60, rows)
    churn = random.random(rows) < 1 / (1 + np.exp(1 - 2.5 * complains + 0.01 * tenure))
    tone = np.where(complains ^ (random.random(rows) < 0.2), "curt", "polite")
    texts = [f"{'Broken' if c else 'Fine'}, {tone[n]}, {n}" for n, c in enumerate(complains)]
    joined = pd.date_range("2024-01-01", periods=rows)
    customers = {"text": texts, "churn": churn, "tenure": tenure, "joined": joined}
    pd.DataFrame(customers).to_csv("customers.csv", index=False)
    server.script = lambda seen: {"complaint": "curt" in seen.prompt, "anger": 3}

    ask, correct = STEPS
    names = {}
    exec(ask, names)
    drawn = pd.read_excel("audit.xlsx")
    drawn.assign(label=drawn.text.str.startswith("Broken")).to_excel("audit.xlsx", index=False)
    exec(correct, names)

    effect, trend = names["effect"].loc["complaint"], names["trend"].iloc[1]
    assert effect.raw < effect.low < 2.5 < effect.high
    assert trend.low < 0 < trend.high
