"""The search for the candidates that match and dedupe show to the model."""

import random

import numpy as np

from nbagents._verbs.match.search import Search, Side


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
