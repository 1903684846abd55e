"""The search for the candidates that match and dedupe show to the model."""

import functools
import random
import re
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from nbagents import AgentsWarning
from nbagents._verbs.match.search import Search, Side
from nbagents.testing import ScriptedModel

SAME = "Is it the same?"


def side(texts, vectors=None):
    return Side(texts, [""] * len(texts), vectors)


def test_spelling_finds_any_script_and_ignores_case_and_accents():
    pairs = {
        "ÉÈÊ": "eee",
        "x": "X",
        "北京": "在北京大学",
        "?!": "?!",
        "PS-LX350H": "pslx350h",
        "Kuzo Engineering Incorporated": "Kuzo",
    }
    firms = [f"{c * 4} Engineering Incorporated" for c in "bcdfghjlmn"]
    search = Search(side([*pairs, "zzz", *firms]), side([*pairs.values(), *firms]))
    assert search.nearest(range(7), 1).ravel().tolist() == [0, 1, 2, 3, 4, 5, -1]


def test_meaning_finds_a_target_with_no_letters_in_common():
    vectors = np.eye(4, dtype=np.float16)
    targets = side(["cart", "card", "bus", "limo"], vectors)
    assert Search(side(["car"], vectors[3:]), targets).nearest([0], 2).tolist() == [[0, 3]]


def test_blocks_are_searched_as_if_each_were_alone():
    rng = random.Random(0)
    blocks = [rng.choice(["large", str(rng.randrange(200))]) for _ in range(1400)]
    texts = ["same" if block == "large" else chr(0x4E00 + n) for n, block in enumerate(blocks)]
    search = Search(Side(texts, blocks), None)
    found = search.nearest(range(len(texts)), 20)
    for row, block in enumerate(blocks):
        others = [n for n, other in enumerate(blocks) if other == block and n != row]
        assert found[row].tolist() == (others + [-1] * 20)[:20]
    assert (search.nearest([900, 3], 40)[:, :20] == found[[900, 3]]).all()
    assert Search(Side(["a"], ["x"]), Side(["a"], ["y"])).nearest([0], 2).tolist() == [[-1, -1]]


def shown(turn):
    """Return the record of a prompt, and its candidates by number."""
    record = re.search("Record:\n(.*)", turn.prompt)[1]
    return record, dict(re.findall(r"^(\d+)\. (.*)$", turn.prompt, re.M))


def same_title(turn):
    """A perfect model, for which a title is the only text in capitals."""
    record, candidates = shown(turn)
    title = re.search("[A-Z]+ [A-Z]+", record)[0]
    return {"pick": next((n for n, text in candidates.items() if title in text), "none")}


def products(size=60):
    """Return titles, and a function that writes unrelated prose of about so many words for each."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(400 + 2 * size)]
    titles = [f"{words.pop()} {words.pop()}".upper() for _ in range(size)]

    def prose(*sizes):
        return [" ".join(chance.choices(words, k=chance.choice(sizes))) or None for _ in titles]

    return titles, prose


def test_long_descriptions_do_not_drown_titles_in_tables_of_other_shapes_and_any_order():
    titles, prose = products()
    left = pd.DataFrame({"id": [f"l{n}" for n in range(60)], "title": titles, "text": prose(150)})
    right = pd.DataFrame(
        {"about": prose(0, 40, 80), "reviews": prose(60), "stock": "sold out", "name": titles}
    )
    model = ScriptedModel(same_title)
    out = left.agents.match(right, SAME, candidates=2, model=model)
    assert out.match_index.tolist() == [*range(60)]
    left[::-1].agents.match(right.sample(frac=1, random_state=0), SAME, candidates=2, model=model)
    assert len(model.turns) == 60


def test_an_id_does_not_drown_a_description():
    titles, prose = products()
    texts = [f"{title} {text}" for title, text in zip(titles, prose(30), strict=True)]
    left = pd.DataFrame({"id": [f"n{1000 + n}" for n in range(60)], "text": texts})
    right = left.assign(id=left.id[::-1].array)
    out = left.agents.match(right, SAME, candidates=2, model=ScriptedModel(same_title))
    assert out.match_index.tolist() == [*range(60)]


def test_short_columns_have_the_candidates_of_one_text_so_their_stored_answers_hold():
    titles, prose = products()
    apart = pd.DataFrame({"name": titles, "address": [*prose(4, 12)[1:], prose(40)[0]]})
    offered = []
    for table in (apart, (apart.name + " " + apart.address).to_frame("both")):
        model = ScriptedModel(same_title)
        table.agents.match(table, SAME, model=model)
        offered.append({frozenset(re.findall("[A-Z]{6} [A-Z]{6}", t.prompt)) for t in model.turns})
    assert offered[0] == offered[1]
    assert len(offered[0]) == 60


@pytest.mark.parametrize("size", [20, 120])
def test_the_interval_of_missed_matches_covers_those_below_the_deeper_search(size):
    titles, prose = products(size)
    right = pd.DataFrame({"text": prose(8), "title": titles})
    texts = [*right.text[: size // 2], *prose(8)[size // 2 :]]  # Half say nothing of their match.
    texts[-1] = f"{texts[0]} {right.text.iloc[-1][:34]}"  # This one's ranks second.
    left = pd.DataFrame({"text": [*texts, *[texts[0]] * 200], "title": titles + titles[:1] * 200})
    model = ScriptedModel(same_title)
    with pytest.warns(AgentsWarning, match="claim the same") as said:
        out = left.agents.match(
            right, SAME, on="text", columns=["title"], candidates=1, model=model
        )
    missed, truth = out.attrs["missed_matches"], out.match_index[:size].isna().mean()
    assert missed["low"] <= missed["share"] < truth - 0.1
    assert missed["high"] == pytest.approx(truth)  # Each unmatched row does have a match.
    if size == 20:  # The sample has every unmatched row, so the deeper search finds a match.
        assert f"to {truth:.1%} in all" in str(said[0].message)


def test_no_match_is_missed_once_the_model_has_seen_the_whole_block():
    titles, _ = products(5)
    left = pd.DataFrame({"title": [titles[0], "QQQ RRR"], "land": "a"})
    right = pd.DataFrame({"title": titles, "land": [*"aaabb"]})
    model = ScriptedModel(same_title)
    high = [
        left.agents.match(right, SAME, on="title", block=block, candidates=1, model=model).attrs[
            "missed_matches"
        ]["high"]
        for block in ("land", None)
    ]
    assert high == [0, 0.5]


def test_a_releases_matches_are_kept_and_its_unmatched_rows_asked_again(
    server, folder, monkeypatch
):
    shutil.unpack_archive(ROOT / "tests/stores/format-2.zip", folder)
    titles, prose = products()
    left, right = (pd.DataFrame({"title": titles, "text": prose(size)}) for size in (150, 40))
    server.script = same_title
    with monkeypatch.context() as release, warnings.catch_warnings(action="ignore"):
        as_released = functools.partial(Search, as_released=True)
        release.setattr("nbagents._verbs.match.choosing.Search", as_released)
        unmatched = left.agents.match(right, SAME).match_index.isna().sum()
    assert 0 < unmatched < 60
    server.requests.clear()
    for _ in range(2):
        assert left.agents.match(right, SAME).match_index.tolist() == [*range(60)]
    assert len(server.requests) == unmatched
