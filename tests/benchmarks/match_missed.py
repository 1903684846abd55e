"""The estimate of missed matches beside the truth, with a perfect model and poor searches.

    python tests/benchmarks/match_missed.py path/to/data

The folder holds the Abt-Buy and Amazon-Google benchmarks of the Database Group Leipzig.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import pandas as pd

import nbagents
from nbagents.testing import ScriptedModel


def perfect(turn):
    record, *candidates = (json.loads(text) for text in re.findall(r"\{.*\}", turn.prompt))
    same = (str(n) for n, one in enumerate(candidates, 1) if one["thing"] == record["thing"])
    return {"pick": next(same, "none")}


warnings.simplefilter("ignore", nbagents.AgentsWarning)
data = Path(sys.argv[1])
for one, other, title in (("abt", "buy", "name"), ("amazon", "google", "title")):
    left, right = (pd.read_csv(data / f"{name}.csv") for name in (one, other))
    truth = pd.read_csv(data / f"{one}_{other}_matches.csv", index_col=0).iloc[:, 0]
    # The model reads this column. It holds numbers, so the search does not.
    left["thing"], right["thing"] = left.id.map(truth).fillna(-1 - left.id), right.id
    for on, candidates in ((None, 10), (None, 2), (title, 1), ("description", 10)):
        out = left.agents.match(
            right,
            "Is it the same product?",
            on=on,
            columns=["thing"],
            candidates=candidates,
            model=ScriptedModel(perfect),
            workspace=nbagents.Workspace(store=None, progress=False),
        )
        asked = out[(out.thing >= 0) & (out.result_status == "completed")]
        lacked, said = asked.match_index.isna().mean(), out.attrs["missed_matches"]
        print(
            f"{one} in {other}, on={on}, candidates={candidates}: {lacked:.1%} missed, estimated "
            f"{said['share']:.1%} ({said['low']:.1%} to {said['high']:.1%})",
            flush=True,
        )
