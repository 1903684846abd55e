"""``rank`` under a simulated judge, or on the local model.

    python tests/benchmarks/rank.py
    python tests/benchmarks/rank.py path/to/sentiment_200.csv [rows_per_request]

The file has Sentiment Labelled Sentences (Kotzias et al. 2015), with their authors' labels.
"""

import sys
import time
from pathlib import Path

import pandas as pd

import nbagents

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.judges import simulated

BEST = "Which is best? {text}"


def measured(seed, *, k=None, added=0, **judging):
    frame, judge = simulated(1000 + added, seed, **judging)
    workspace = nbagents.Workspace(store=None, progress=False)
    options = {"k": k, "seed": seed, "model": judge, "workspace": workspace}
    if added:
        frame[:1000].agents.rank(BEST, **options)
    before, began = len(judge.turns), time.perf_counter()
    out = frame.agents.rank(BEST, **options).dropna(subset="rank")
    truth = frame.quality.rank(ascending=False)[out.index]
    return {
        "requests": len(judge.turns) - before,
        "correlation": None if k else truth.corr(out["rank"].astype(float)),
        "of the best ten": ((truth <= 10) & (out["rank"] <= 10)).sum(),
        "covered": truth.between(out.rank_low, out.rank_high).mean(),
        "width": (out.rank_high - out.rank_low).mean(),
        "position bias": out.attrs["position_bias"],
        "contradictions": out.attrs["contradictions"],
        "seconds": time.perf_counter() - began,
    }


def on_the_local_model(path, size=8):
    frame = pd.read_csv(path).groupby("label").sample(20, random_state=0)
    began, workspace = time.perf_counter(), nbagents.Workspace(store=None)
    out = frame.agents.rank(
        "Which review is the most positive? {text}",
        model=nbagents.LocalModel("HuggingFaceTB/SmolLM3-3B"),
        rows_per_request=int(size),
        workspace=workspace,
    )
    print(out.sort_values("rank")[["rank", "rank_low", "rank_high", "label", "text"]].to_csv())
    good, bad = (out["rank"][out.label == label].dropna() for label in ("positive", "negative"))
    right = sum(one < other for one in good for other in bad) / (len(good) * len(bad))
    print(f"{right:.1%} of positive-negative pairs in order, {time.perf_counter() - began:.0f} s")
    print({name: out.attrs[name] for name in ("position_bias", "contradictions")})
    print(f"Intervals are {(out.rank_high - out.rank_low).mean():.0f} places wide.")


if sys.argv[1:]:
    on_the_local_model(*sys.argv[1:])
else:
    cases = {"all": {}, "k=10": {"k": 10}, "50 added": {"added": 50}, "guessing": {"noise": 1e6}}
    means = {
        name: pd.DataFrame([measured(seed, **case) for seed in range(5)], dtype=float).mean()
        for name, case in cases.items()
    }
    print(pd.DataFrame(means).round(3))
