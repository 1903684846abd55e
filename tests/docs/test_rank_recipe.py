"""The recipe that judges and ranks."""

import re

import pandas as pd
from support import ROOT
from support.judges import in_order

(RECIPE,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "rank.md").read_text(), re.DOTALL)


def test_the_recipe_finds_the_worst_ten_in_under_twenty_lines(server):
    assert len(RECIPE.splitlines()) < 20
    texts = [f"case {n:02}" for n in range(40)]
    pd.DataFrame({"text": texts, "product": ["lamp", "desk"] * 20}).to_csv("complaints.csv")
    server.script = lambda seen: (
        in_order(seen) if "Rows:" in seen.prompt else {"harm": 4 - int(seen.prompt[-2:]) // 10}
    )
    exec(RECIPE, names := {})
    assert names["scored"].harm.mean() == 2.5
    assert names["top"].text.tolist() == texts[:10]
