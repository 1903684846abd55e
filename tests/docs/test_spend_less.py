"""The recipe that puts the four prices of a job side by side, with the real local embedder."""

import re

import pandas as pd
import pytest
from support import ROOT
from support.server import Say


def test_the_four_prices(server):
    def script(seen):
        return Say({"team": "billing" if "charged" in seen.prompt else "shipping"}, tokens=(90, 9))

    server.script = script
    kinds = ("I was charged twice for order", "Where is my parcel, number")
    texts = [f"{kinds[n % 2]} {n}" for n in range(1200)]
    pd.DataFrame({"text": texts}).to_csv("tickets.csv", index=False)
    page, names = (ROOT / "docs/spend-less.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    plain, batch, cascade, both = names["prices"].values()
    assert (batch, both) == pytest.approx((plain / 2, cascade / 2))
    assert 0 < cascade < plain / 2
