"""How ``dedupe`` gets from verdicts to groups, and what it asks about them."""

import random
import re
from itertools import permutations

import pandas as pd
import pytest
from support.server import Say

import nbagents
from nbagents import AgentsWarning
from nbagents._verbs.match.groups import BY_A_PERSON, groups

SAME = "Is it the same firm?"
STYLES = ("Shipping Company Limited, Harbour Road, office", "Shpg. Co., PO Box")
NORVIK = [f"Norvik {style} {n}" for style in STYLES for n in range(12)]
FIRMS = pd.DataFrame({"name": [*NORVIK, *(f"Firm{n} bakery" for n in range(20))]})


def shown(seen):
    record = re.search("Record:\n(.*)", seen.prompt)[1]
    return record, dict(re.findall(r"^(\d+)\. (.*)$", seen.prompt, re.M))


def same_firm(record, other):
    return record.split()[0] == other.split()[0]


def model(verdict):
    def script(seen):
        record, offered = shown(seen)
        picks = [number for number, other in offered.items() if verdict(record, other)]
        return Say({"pick": picks}, tokens=(1000, 0))

    return script


def test_a_firm_in_two_styles_is_one_group_and_a_rerun_or_a_shuffle_asks_nothing(server):
    server.script = model(same_firm)
    out = FIRMS.agents.dedupe(SAME)
    assert out.duplicate_group.tolist() == [0] * 24 + [*range(1, 21)]
    assert len(FIRMS) < (asked := len(server.requests)) <= len(FIRMS) + 10
    assert len(out.agents.job.to_frame()) == len(FIRMS)
    assert len(nbagents.jobs()) == 1
    assert FIRMS.agents.dedupe(SAME).equals(out)
    assert FIRMS.sample(frac=1, random_state=0).agents.dedupe(SAME).is_duplicate.sum() == 23
    assert len(server.requests) == asked


def test_a_table_of_small_groups_takes_one_request_for_each_row(server):
    server.script = model(same_firm)
    out = pd.concat([FIRMS[24:], FIRMS[24:27] + " Ltd"]).agents.dedupe(SAME)
    assert (out.is_duplicate.sum(), len(server.requests)) == (3, 23)


def test_further_rounds_stay_within_blocks_and_search_by_meaning_too(server):
    server.script = model(lambda record, other: True)
    names = [f"{('Abc', 'Xyz', 'Abc Xyz')[row // 4]} {chr(0x4E00 + row)}" for row in range(12)]
    table = pd.DataFrame({"name": names, "land": [*"aaaaaaaabbbb"]})
    table["v"] = [[1.0, row // 4] for row in range(12)]
    options = {"on": "name", "block": "land", "candidates": 3}
    assert table.agents.dedupe(SAME, **options).duplicate_group.nunique() == 3
    out = table.agents.dedupe(SAME, embedder="v", **options)
    assert out.duplicate_group.tolist() == [0] * 8 + [1] * 4


@pytest.mark.filterwarnings("ignore:.*links were left out")
@pytest.mark.parametrize("seed", range(3))
def test_wrong_verdicts_neither_split_nor_join_large_groups(server, seed):
    def verdict(record, other):
        return same_firm(record, other) != (random.Random(f"{seed}{record}{other}").random() < 0.03)

    server.script = model(verdict)
    names = [
        f"{firm} {style} {n}"
        for firm in ("Norvik", "Bastell", "Quemby")
        for style in (f"{firm} Limited, Harbour Road", "Co., PO Box")
        for n in range(12)
    ]
    out = pd.DataFrame({"name": names}).agents.dedupe(SAME)
    assert out.duplicate_group.tolist() == [0] * 24 + [1] * 24 + [2] * 24


def test_a_link_that_only_one_row_speaks_for_is_checked(server):
    stranger = "Norvig Shipping Company Limited"
    wrong = (stranger, NORVIK[0])  # Its nearest, for which it is not the nearest.
    server.script = model(lambda *pair: same_firm(*pair) or pair == wrong)
    with pytest.warns(AgentsWarning, match="links were left out"):
        out = pd.DataFrame({"name": [*NORVIK[:4], stranger]}).agents.dedupe(SAME, candidates=1)
    assert out.duplicate_group.tolist() == [0, 0, 0, 0, 1]


def test_one_cap_covers_the_rounds_and_a_call_that_it_stops_says_so(server):
    server.script = model(same_firm)
    options = {"model": nbagents.OpenAIModel("standin", price=(10, 0)), "max_concurrency": 1}
    with pytest.warns(AgentsWarning) as said:
        out = FIRMS.agents.dedupe(SAME, max_cost=0.455, **options)
    assert re.search("max_cost.*groups may be split", " ".join(str(w.message) for w in said), re.S)
    assert set(out.result_status) == {"completed"}
    assert len(server.requests) <= 45
    assert FIRMS.agents.dedupe(SAME, max_cost=1, **options).is_duplicate.sum() == 23
    assert len(set(server.prompts)) == len(server.prompts)


def test_a_failed_further_question_is_reported_and_asked_again_by_the_next_call(server):
    def script(seen):
        record, offered = shown(seen)
        if record in NORVIK and any(
            (STYLES[0] in record) != (STYLES[0] in o) for o in offered.values()
        ):
            return Say("", finish="content_filter")
        return model(same_firm)(seen)

    server.script = script
    with pytest.warns(AgentsWarning, match="further questions about the groups got no answer"):
        assert FIRMS.agents.dedupe(SAME).is_duplicate.sum() == 22
    server.script = model(same_firm)
    assert FIRMS.agents.dedupe(SAME).is_duplicate.sum() == 23


def two_groups():
    """The model is sure of the groups 0 to 4 and 5 to 9, and that they differ."""
    return {(a, b): 1 if a // 5 == b // 5 else -1 for a, b in permutations(range(10), 2)}


def test_a_persons_link_joins_both_whole_groups():
    assert len(set(groups(10, two_groups() | {(2, 7): BY_A_PERSON}))) == 1


def test_two_wrong_links_do_not_join_groups():
    votes = {pair: vote for pair, vote in two_groups().items() if vote > 0}
    assert len(set(groups(10, votes | {(0, 5): 1, (1, 6): 1}))) == 2


@pytest.mark.parametrize("seed", range(20))
def test_corrections_of_any_pairs_all_hold_if_they_can(seed):
    chance = random.Random(seed)
    truth = [chance.randrange(3) for _ in range(10)]
    pairs = chance.sample([*permutations(range(10), 2)], 8)
    said = {(a, b): BY_A_PERSON if truth[a] == truth[b] else -BY_A_PERSON for a, b in pairs}
    found = groups(10, two_groups() | said)
    assert [found[a] == found[b] for a, b in pairs] == [truth[a] == truth[b] for a, b in pairs]
