"""What a cascade asks, whether its guarantee holds, and what a million rows cost.

    python tests/benchmarks/cascade.py table banking77.csv [vectors.npy]
    python tests/benchmarks/cascade.py guarantee
    python tests/benchmarks/cascade.py million

`table` reads the columns `text` and `label`, and the labels stand in for the strong model. It
embeds the texts with MiniLM, and keeps the vectors in the second file if one is named.
"""

import csv
import resource
import sys
import time
from pathlib import Path

import numpy as np

from nbagents._verbs.cascade.statistics.method import Target, run

MINILM = "Xenova/all-MiniLM-L6-v2"


def cascade(truth, target, seed, *, weights=None, known=None, fails=(), **source):
    """The outcome and the rounds of a run in which `truth` is the strong model."""
    rounds = []

    def ask(tasks):
        rounds.append(tasks)
        return {task: truth[task] for task in tasks if task not in fails}

    keys = [str(task) for task in range(len(truth))]
    weights = np.ones(len(truth)) if weights is None else weights
    return run(ask, keys, weights, known or {}, target, seed, **source), rounds


def share(rounds, truth):
    return sum(map(len, rounds)) / len(truth)


def reached(outcome, truth, weights=None):
    """The real agreement and recall. A row that is reported as failed is not a wrong answer."""
    weights = np.ones(len(truth)) if weights is None else weights
    pairs = list(zip(outcome.labels, truth, strict=True))
    right = np.array([given in (None, wanted) for given, wanted in pairs])
    true = np.array([wanted is True and given is not None for given, wanted in pairs])
    recall = np.average(right[true], weights=weights[true]) if true.any() else 1.0
    return np.average(right, weights=weights), recall


def embed(texts, cache):
    if cache and Path(cache).exists():
        return np.load(cache)
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(
        MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384, "onnx/model_quantized.onnx"
    )
    vectors = np.array(list(TextEmbedding(MINILM).embed(texts, batch_size=32)), np.float32)
    if cache:
        np.save(cache, vectors)
    return vectors


def erratic(labels, rate, rng):
    others = rng.choice(sorted(set(labels)), len(labels)).tolist()
    return [b if rng.random() < rate else a for a, b in zip(labels, others, strict=True)]


def table(path, cache=None):
    with Path(path).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    vectors = embed([row["text"] for row in rows], cache)
    intents = [row["label"] for row in rows]
    card = ["card" in intent for intent in intents]
    for name, truth, target in [
        ("77 intents", intents, Target(0.95)),
        ("77 intents, 99%", intents, Target(0.99)),
        ("77 intents, 3% random", erratic(intents, 0.03, np.random.default_rng(0)), Target(0.95)),
        ("card", card, Target(0.95)),
        ("card, recall 95%", card, Target(0.95, 0.95)),
    ]:
        figures = []
        for seed in range(5):
            outcome, rounds = cascade(truth, target, seed, vectors=vectors)
            figures.append([share(rounds, truth), len(rounds), *reached(outcome, truth)])
        asked, count, _, _ = np.mean(figures, axis=0)
        _, _, agreement, recall = np.min(figures, axis=0)
        print(f"{name}: {asked:.1%} asked in {count:.1f} rounds", end="; ")
        print(f"worst {agreement=:.1%}", f"{recall=:.1%}" if target.recall else "")
    for added in (0.01, 0.1):
        again = []
        for seed in range(5):
            mixed = np.random.default_rng(seed).permutation(len(rows))
            truth, old = [intents[task] for task in mixed], int(len(rows) / (1 + added))
            first, _ = cascade(truth[:old], Target(0.95), seed, vectors=vectors[mixed[:old]])
            known = {task: truth[task] for task in np.flatnonzero(first.asked).tolist()}
            grown = {"known": known, "vectors": vectors[mixed]}
            runs = [cascade(truth, Target(0.95), seed, pool=p, **grown) for p in (first.pool, None)]
            again.append([share(rounds, truth) for _, rounds in runs])
        kept, anew = np.mean(again, axis=0)
        print(f"grown by {added:.0%}: {kept:.1%} asked with the earlier pool, {anew:.1%} without")


def clusters(rng, count, classes, width, spread):
    labels = rng.integers(classes, size=count)
    centres = rng.normal(size=(classes, width))
    vectors = np.empty((count, width), np.float16)
    for start in range(0, count, 10_000):
        part = centres[labels[start : start + 10_000]]
        vectors[start : start + 10_000] = part + spread * rng.normal(size=part.shape)
    return labels, vectors


def scene(kind, rng):
    """A made-up table of one kind: the strong answers, the target and the other arguments."""
    labels, vectors = clusters(rng, 4000, 8, 16, 1.0)
    truth, target, options = labels.tolist(), Target(0.95), {"vectors": vectors}
    if kind == "erratic":
        truth = erratic(truth, rng.uniform(0.03, 0.12), rng)
    elif kind == "useless":
        truth = (rng.random(4000) < rng.uniform(0.04, 0.3)).tolist()
    elif kind == "sorted":
        truth, options["vectors"] = sorted(truth), vectors[np.argsort(labels)]
        truth[-260:] = [8] * 260
    elif kind == "repeated rows":
        truth = erratic(truth, 0.07, rng)
        options["weights"] = np.minimum(rng.zipf(2.0, 4000), 500)
    elif kind == "only easy rows stored":
        truth = erratic(truth, 0.08, rng)
        options["known"] = {n: truth[n] for n in range(1000) if truth[n] == labels[n]}
    elif kind == "hard rows fail":
        truth = erratic(truth, 0.08, rng)
        options["fails"] = set(np.flatnonzero(labels != truth).tolist())
    elif kind == "overconfident cheap model":
        options = {"cheap": (erratic(truth, 0.08, rng), rng.uniform(0.98, 1, 4000))}
    elif kind == "recall":
        truth, target = erratic((labels < 2).tolist(), 0.08, rng), Target(0.9, 0.9)
    return truth, target, options


def guarantee():
    for kind in [
        "erratic",
        "useless",
        "sorted",
        "repeated rows",
        "only easy rows stored",
        "hard rows fail",
        "overconfident cheap model",
        "recall",
    ]:
        missed, overstated, asked = 0, 0, []
        for seed in range(25):
            truth, target, options = scene(kind, np.random.default_rng(seed))
            outcome, rounds = cascade(truth, target, seed, **options)
            agreement, recall = reached(outcome, truth, options.get("weights"))
            missed += agreement < target.agreement or recall < (target.recall or 0)
            overstated += agreement < outcome.low or recall < (outcome.recall_low or 0)
            asked.append(share(rounds, truth))
        print(
            f"{kind}: of 25, {missed} under the target and {overstated} under the reported bound; "
            f"{np.mean(asked):.0%} asked"
        )


def million():
    labels, vectors = clusters(np.random.default_rng(0), 1_000_000, 77, 384, 3.0)
    truth, start = labels.tolist(), time.process_time()
    outcome, rounds = cascade(truth, Target(0.95), 0, vectors=vectors)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{seconds:.0f} s of CPU, {peak:.2f} GB with the vectors")
    print(f"{share(rounds, truth):.1%} asked, agreement {reached(outcome, truth)[0]:.1%}")


if __name__ == "__main__":
    {"table": table, "guarantee": guarantee, "million": million}[sys.argv[1]](*sys.argv[2:])
