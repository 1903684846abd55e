"""``dedupe`` on tables with large groups, with a perfect model and one that is sometimes wrong.

    python tests/benchmarks/dedupe.py path/to/data [--seeds 3] [--sets firms ...] [--both-ways]

A verdict is whether one candidate is picked. A wrong one is wrong whenever it is asked again, and
with ``--both-ways`` also when record and candidate change places. Recall and precision are those
of all pairs of rows in a group.

- firms: made-up firms, each written in up to four styles, with typing errors.
- citations: made-up papers, of which many share authors and words, cited in three formats.
- banking: messages of BANKING77 (Casanueva et al. 2020), with their intent as the group.
- products: 400 pairs of names from Abt-Buy (Database Group Leipzig), in one table.
"""

import argparse
import random
import re
import warnings
from pathlib import Path

import pandas as pd

import nbagents
from nbagents.testing import ScriptedModel

SYLLABLES = [a + b + c for a in "bdfgklmnprstv" for b in "aeiou" for c in ["", *"nrls"]]
SIZES = [max(1, round(130 / (rank + 1) ** 0.8) - 2) for rank in range(1, 121)]  # from 73 down to 1


def words(rng, count):
    return ["".join(rng.choices(SYLLABLES, k=rng.randint(2, 3))).title() for _ in range(count)]


def mistyped(rng, text):
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *"aeiourst"]) + text[at + 1 :]
    return text


def firms(rng, _):
    towns, family = words(rng, 15), words(rng, 80)
    trades = [("Shipping", "Shpg."), ("Engineering", "Eng."), ("Holdings", "Hldgs")]
    for firm, size in enumerate(SIZES):
        (own, street), town = words(rng, 2), rng.choice(towns)
        name, (trade, short) = f"{own} {rng.choice(family)}", rng.choice(trades)
        styles = [
            f"{name} {trade} Company Limited, {rng.randint(1, 300)} {street} Road, {town}",
            f"{name} {short} Co., PO Box {rng.randint(100, 9999)}",
            f"{own} {trade} ({town})",
            f"{name} Ltd, attn. {' '.join(words(rng, 2))}",
        ][: rng.randint(2, 4)]
        yield from ((mistyped(rng, rng.choice(styles)), firm) for _ in range(size))


def citations(rng, _):
    people, terms, venues = words(rng, 30), words(rng, 150), [words(rng, 4) for _ in range(8)]
    for paper, size in enumerate(SIZES):
        authors, venue = rng.sample(people, rng.randint(1, 3)), rng.choice(venues)
        title = " ".join(rng.choices(terms, [1 / n for n in range(3, 153)], k=rng.randint(4, 7)))
        year, page = rng.randint(1988, 1998), rng.randint(1, 500)
        styles = [
            f"{', '.join(authors)}. {title}. In Proceedings of {' '.join(venue)}, {page}, {year}",
            f"{authors[0]} et al. ({year}) {title}. {''.join(word[0] for word in venue)}",
            f"{' and '.join(authors)}, {title}, Technical Report {rng.randint(100, 999)}",
        ]
        yield from ((mistyped(rng, rng.choice(styles)), paper) for _ in range(size))


def banking(rng, folder):
    for label, texts in pd.read_csv(folder / "banking77.csv").groupby("label").text:
        size = min(len(texts), rng.choice([1, 2, 5, 10, 40]))
        yield from ((text, label) for text in rng.sample([*texts], size))


def products(_, folder):
    abt, buy, truth = (pd.read_csv(folder / f"{n}.csv") for n in ("abt", "buy", "abt_buy_matches"))
    for one, other in truth[:400].itertuples(index=False):
        yield from ((abt.name[one], one), (buy.name[other], one))


def pairs(*columns):
    sizes = pd.DataFrame(dict(enumerate(columns))).value_counts()
    return (sizes * (sizes - 1) // 2).sum()


def run(truth, wrong, seed, both_ways):
    def verdict(record, other):
        pair = sorted([record, other]) if both_ways else [record, other]
        return (truth[record] == truth[other]) != (random.Random(f"{seed}{pair}").random() < wrong)

    def script(turn):
        record = re.search("Record:\n(.*)", turn.prompt)[1]
        offered = re.findall(r"^(\d+)\. (.*)$", turn.prompt.split("no order:")[1], re.M)
        return {"pick": [number for number, other in offered if verdict(record, other)]}

    model, workspace = ScriptedModel(script), nbagents.Workspace(store=None, progress=False)
    out = pd.DataFrame({"text": [*truth]}).agents.dedupe("Same?", model=model, workspace=workspace)
    real, found = [*truth.values()], [*out.duplicate_group]
    both = pairs(real, found)
    return both / pairs(real), both / pairs(found), len(model.turns) / len(real)


if __name__ == "__main__":
    sets = {made.__name__: made for made in (firms, citations, banking, products)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sets", nargs="+", choices=sets, default=[*sets])
    parser.add_argument("--both-ways", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in given.sets:
        tables = [
            {" ".join(text.split()): group for text, group in sets[name](rng, given.folder)}
            for rng in map(random.Random, range(given.seeds))
        ]
        for wrong in (0.03,) if given.both_ways else (0, 0.03):
            runs = pd.DataFrame(run(t, wrong, n, given.both_ways) for n, t in enumerate(tables))
            (recall, precision, requests), least = runs.mean(), runs.min()
            print(
                f"{name}, {len(tables[0]):,} rows, {wrong:.0%} wrong: recall {recall:.1%} (least "
                f"{least[0]:.1%}), precision {precision:.1%} (least {least[1]:.1%}), "
                f"{requests:.2f} requests a row",
                flush=True,
            )
