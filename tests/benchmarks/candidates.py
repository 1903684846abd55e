"""Measure the search for candidates: what it finds, what a change disturbs, and its speed.

    python tests/benchmarks/candidates.py abt-buy FOLDER [--vectors]
    python tests/benchmarks/candidates.py columns FOLDER
    python tests/benchmarks/candidates.py scale [--rows 100000] [--blocks 1] [--vectors]

The folder holds ``abt.csv``, ``buy.csv`` and ``abt_buy_matches.csv``; its vectors are MiniLM's.
The run on columns also needs Amazon-Google's three files, and searches with and without ``on=``.
The scale run makes up firms with addresses, and looks for a damaged copy of each. Its vectors are
random, so they show time and memory only.
"""

import argparse
import random
import resource
import time
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from nbagents._models.embedders import _minilm
from nbagents._verbs.match.records import Records
from nbagents._verbs.match.search import Search, Side


def side(texts, vectors=None, blocks=None):
    return Side(list(texts), blocks or [""] * len(texts), vectors)


def nearest(queries, targets, k=10):
    return Search(queries, targets).nearest(range(len(queries.texts)), k)


def recall(found, truth):
    hits = found == np.asarray(truth)[:, None]
    ks = [k for k in (1, 5, 10, 20) if k <= found.shape[1]]
    return ", ".join(f"{hits[:, :k].any(axis=1).mean():.1%} among {k}" for k in ks)


def changed(before, after):
    return int((np.sort(before) != np.sort(after[: len(before)])).any(axis=1).sum())


def abt_buy(folder, vectors):
    abt, buy, truth = (pd.read_csv(folder / f"{n}.csv") for n in ("abt", "buy", "abt_buy_matches"))

    def read(texts):
        return side(texts, np.array([*_minilm().embed(texts)], np.float16) if vectors else None)

    left, right = list(abt["name"]), list(buy["name"])
    queries, targets = read(left), read(right)
    print("True matches:", recall(nearest(queries, targets, 20)[truth.abt_id], truth.buy_id))
    before = nearest(queries, targets)
    edited = read([right[0] + " refurbished", *right[1:]])
    print(f"Of {len(left)} queries, those with other candidates after")
    print("  one edited target:", changed(before, nearest(queries, edited)))
    more = [text + " refurbished" for text in right[::100]]
    print("  1% more targets:", changed(before, nearest(queries, read(right + more))))
    for start in range(0, 100, 20):
        grown = nearest(read(left + right[start::100]), targets)
        print(f"  1% more queries, draw {start // 20 + 1}:", changed(before, grown))


def columns(folder):
    for one, other, title in (("abt", "buy", "name"), ("amazon", "google", "title")):
        tables = {name: pd.read_csv(folder / f"{name}.csv") for name in (one, other)}
        truth = pd.read_csv(folder / f"{one}_{other}_matches.csv")
        for names in ((one, other), (other, one)):
            for way, on in (("title", title), ("one text", None), ("no on=", None)):
                records = [Records.of(tables[name], name, on, None, [], None) for name in names]
                sides = (
                    Side(r.texts, r.blocks, short=None if way == "one text" else r.short)
                    for r in records
                )
                left, right = (
                    np.array(r.of_row)[truth[f"{name}_id"]]
                    for r, name in zip(records, names, strict=True)
                )
                found = nearest(*sides, 20)[left]
                print(f"{names[0]} in {names[1]}, {way}:", recall(found, right), flush=True)


def firms(count):
    """Return made-up firms, whose words follow Zipf's law, and a damaged copy of each."""
    rng = random.Random(0)
    syllables = [a + b + c for a in "bcdfghklmnprstvw" for b in "aeiou" for c in ["", *"nrls"]]
    words = ["".join(rng.choices(syllables, k=rng.randint(2, 3))).title() for _ in range(20_000)]
    shares = list(accumulate(1 / rank for rank in range(5, len(words) + 5)))
    trades = ["Trading", "Holdings", "Services", "Engineering", "International", "Consulting"]
    forms = [("Limited", "Ltd"), ("Incorporated", "Inc"), ("Company", "Co")]
    roads = [("Street", "St"), ("Road", "Rd"), ("Avenue", "Ave")]
    whole, damaged = [], []
    for _ in range(count):
        first, second, street = rng.choices(words, cum_weights=shares, k=3)
        trade, form, road = rng.choice(trades), rng.choice(forms), rng.choice(roads)
        number, name = rng.randint(1, 300), f"{first} {second}"
        whole.append(f"{name} {trade} {form[0]}, {number} {street} {road[0]}")
        at = rng.randrange(len(name))
        parts = [name[:at] + name[at + 1 :], trade, rng.choice(form), str(number)]
        if rng.random() < 0.5:
            del parts[rng.randint(1, 3)]
        damaged.append(" ".join([*parts, street, rng.choice(road)]))
    return whole, damaged


def random_vectors(count, seed):
    vectors = np.random.default_rng(seed).standard_normal((count, 384), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors.astype(np.float16)


def scale(rows, blocks, vectors):
    names = [str(row % blocks) for row in range(rows)]
    targets, queries = (
        side(texts, random_vectors(rows, seed) if vectors else None, names)
        for seed, texts in enumerate(firms(rows))
    )
    wall, cpu = time.perf_counter(), time.process_time()
    found = nearest(queries, targets)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000  # Linux counts kilobytes.
    print(f"{rows:,} x {rows:,} in {blocks:,} blocks: {wall:.0f} s, {cpu:.0f} CPU s, {peak} MB")
    print("True matches:", recall(found, range(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", choices=["abt-buy", "columns", "scale"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--blocks", type=int, default=1)
    parser.add_argument("--vectors", action="store_true")
    given = parser.parse_args()
    if given.run == "abt-buy":
        abt_buy(given.folder, given.vectors)
    elif given.run == "columns":
        columns(given.folder)
    else:
        scale(given.rows, given.blocks, given.vectors)
