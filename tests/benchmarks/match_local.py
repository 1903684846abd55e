"""``match`` on the local model, beside the search's first candidate alone.

    python tests/benchmarks/match_local.py path/to/data [rows]

The folder holds abt.csv, buy.csv and abt_buy_matches.csv, from the Abt-Buy benchmark of the
Database Group Leipzig.
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import nbagents
from nbagents.testing import ScriptedModel

data, rows = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100
abt, buy = (pd.read_csv(data / f"{name}.csv", index_col="id") for name in ("abt", "buy"))
truth = set(pd.read_csv(data / "abt_buy_matches.csv").itertuples(index=False, name=None))
sample = abt.sample(rows, random_state=0)
ways = {
    "The first candidate": {"model": ScriptedModel({"pick": "1"}), "candidates": 1},
    "The local model": {"model": nbagents.LocalModel("HuggingFaceTB/SmolLM2-360M-Instruct")},
}
with tempfile.TemporaryDirectory() as folder:
    for way, options in ways.items():
        began, workspace = time.perf_counter(), nbagents.Workspace(folder)
        out = sample.agents.match(
            buy, "Is it the same product?", on="name", workspace=workspace, **options
        )
        linked = out.match_index.dropna()
        print(
            f"{way}: {len(truth.intersection(linked.items()))} right, {len(linked)} linked of "
            f"{rows}, in {time.perf_counter() - began:.0f} s",
            flush=True,
        )
