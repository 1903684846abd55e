"""``match`` and ``dedupe``."""

import random
import re

import pandas as pd
import pytest
from support import ROOT
from support.linking import SAME, by_code, tables

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._verbs.match.groups import groups


@pytest.fixture(autouse=True)
def _by_code(server):
    server.script = by_code


def test_the_left_frame_gets_the_matched_rows_and_no_match_is_not_failure(server):
    left, right = tables()
    more = pd.DataFrame({"name": ["lamp 999", None, " ", "refuse lamp"]}, [1, 1, 1, 1])
    left, right = (
        pd.concat([left, more]),
        pd.concat([right, right[:1].assign(name="").rename({"r0": "x"})]),
    )
    with pytest.warns(AgentsWarning, match="content_filter"):
        out = left.agents.match(right, SAME, on="name")
    assert list(out) == [
        "name",
        "name_match",
        "sku",
        "match_index",
        "result_status",
        "result_error",
    ]
    assert out.index.equals(left.index)
    assert out.match_index[:40].tolist() == [f"r{n}" for n in range(40)]
    assert out.sku[:40].tolist() == [2**60 + n for n in range(40)]
    assert out.match_index[40:].isna().all()
    assert out.result_status[40:].tolist() == ["completed", "skipped", "skipped", "failed"]
    assert len(server.requests) == 42 + 1
    assert out.attrs["missed_matches"] == {
        "share": 0,
        "low": 0,
        "high": 0,
        "sampled": 1,
        "found": 0,
    }
    assert out.agents.job.to_frame().match_pick.nunique() > 6  # The best is not always first.


def test_a_shuffle_asks_nothing_and_a_changed_right_row_only_the_rows_that_see_it(server):
    left, right = tables()
    first = left.agents.match(right, SAME, on="name", candidates=3)
    again = left.sample(frac=1).agents.match(right.sample(frac=1), SAME, on="name", candidates=3)
    assert again.match_index.loc[left.index].equals(first.match_index)
    assert len(server.requests) == 40
    old, new = right.name["r5"], f"{right.name['r5']} red"
    saw = {seen.prompt for seen in server.requests if old in seen.prompt}
    left.agents.match(right.replace(old, new), SAME, on="name", candidates=3)
    assert 0 < len(server.requests[40:]) <= len(saw | {p for p in server.prompts if new in p})


def test_blocks_several_matches_and_rows_that_claim_one():
    left = pd.DataFrame({"text": ["a 100", "b 100", "c 100"], "land": [1.0, 1.0, None]})
    right = pd.DataFrame({"title": ["x 100", "y 100", "a 100"], "land": [1, 1, 2]})
    options = {"on": "text", "right_on": "title", "block": "land"}
    out = left.agents.match(right, SAME, many=True, **options)
    assert out.match_index.tolist() == [[0, 1], [0, 1], None]
    assert (
        out.agents.audit("match_index").sample.title.sort_values().tolist()
        == ["x 100"] * 2 + ["y 100"] * 2
    )
    with pytest.warns(AgentsWarning, match="claim the same right row"):
        left.agents.match(right[:1], SAME, **options)


def test_a_deeper_search_tells_what_the_candidates_lacked():
    left = pd.DataFrame({"name": ["blue desk lamp 100", "oak table 200"]})
    right = pd.DataFrame({"name": ["blue desk lamp 101", "lamp 100", "oak table 200"]})
    with pytest.warns(AgentsWarning, match=r"lacked about 50\.0%"):
        out = left.agents.match(right, SAME, candidates=1)
    assert out.attrs["missed_matches"]["found"] == 1


def test_an_embedder_finds_a_candidate_by_meaning_and_embeds_each_text_once(server):
    left, right = tables()
    left["v"], right["v"] = ([[n == at for at in range(40)] for n in range(40)],) * 2
    server.script = lambda seen: {"pick": "1"}
    out = left.assign(name=[f"#{chr(0x4E00 + n)}" for n in range(40)]).agents.match(
        right, SAME, on="name", candidates=1, embedder="v"
    )
    assert out.match_index.tolist() == right.index.tolist()
    hosted = nbagents.OpenAIModel("text-embedding-3-small")
    for _ in range(2):
        left[:1].agents.match(right, SAME, on="name", embedder=hosted)
    assert len(server.embedded) == 41
    assert nbagents.sql("FROM agents").cost.sum() == pytest.approx(410 * 0.02e-6)


def test_a_batch_and_a_cap(server):
    left, right = tables(6)
    model = nbagents.OpenAIModel("standin", price=(1000, 0), batch=True, max_tokens=20)
    with pytest.warns(AgentsWarning, match="max_cost"):
        out = left.agents.match(right, SAME, on="name", model=model, max_cost=0.01)
    assert set(out.result_status) == {"pending"}
    out = left.agents.match(right, SAME, on="name", model=model, max_cost=99)
    assert out.match_index.notna().all()


def test_rows_with_nothing_to_read_are_not_duplicates_of_each_other(server):
    out = pd.DataFrame({"name": ["\u200b", "\u200b", [], []]}).agents.dedupe(SAME, on="name")
    assert (out.is_duplicate.tolist(), server.requests) == ([False] * 4, [])


def test_empty_tables_and_bad_arguments(server):
    left, right = tables(3)
    assert left[:0].agents.match(right, SAME, on="name").empty
    assert left.agents.match(right[:0], SAME, on="name").match_index.isna().all()
    assert left[:0].agents.dedupe(SAME).empty
    for options, words in (
        ({"on": "nme"}, "'nme' in the left table"),
        ({"on": "name", "right_on": "title"}, "'title' in the right table"),
        ({"block": "sku"}, "block="),
        ({"columns": ["x"]}, "columns="),
        ({"candidates": 101}, "at most 100"),
    ):
        with pytest.raises(AgentsError, match=words):
            left.agents.match(right, SAME, **options)
    assert not server.requests


def test_dedupe_marks_groups_and_drops_nothing():
    names = ["Ann 100", "Bo 200", "ann lee 100", None, None, "Ann 100", "refuse 300"]
    with pytest.warns(AgentsWarning, match="content_filter"):
        out = pd.DataFrame({"name": names}).agents.dedupe(SAME)
    assert out.duplicate_group.tolist() == [0, 1, 0, 2, 3, 0, pd.NA]
    assert out.is_duplicate.tolist()[:6] == [False, False, True, False, False, True]
    assert out.is_duplicate.isna()[6]
    assert out.agents.audit("duplicate_group").sample.name_other.tolist() == ["Ann 100"] * 2


def test_a_row_without_an_answer_is_never_called_unique():
    names = ["refuse 100", "Ann 100", "refuse 200", "refuse 300"]
    with pytest.warns(AgentsWarning, match="content_filter"):
        out = pd.DataFrame({"name": names}).agents.dedupe(SAME)
    assert out.is_duplicate.tolist() == [pd.NA, True, pd.NA, pd.NA]
    assert out.duplicate_group.tolist() == [0, 0, pd.NA, pd.NA]
    assert out.agents.audit("duplicate_group").sample.name_other.tolist() == ["Ann 100"]


def test_many_is_true_or_false_and_a_trimmed_match_exports_no_job(server):
    left, right = tables(3)
    with pytest.raises(AgentsError, match="many must be"):
        left.agents.match(right, SAME, many="no")
    assert not server.requests
    linked = left.agents.match(right, SAME)
    assert len(pd.read_csv(linked.agents.job.export("out.csv"))) == 3
    with pytest.raises(AgentsError, match="without the column 'name_match'"):
        linked.drop(columns="name_match").agents.job.export("out.csv")


@pytest.mark.parametrize("seed", range(20))
def test_one_wrong_link_never_chains_two_groups(seed):
    chance = random.Random(seed)
    records = chance.sample(range(16), 16)
    halves = records[: (cut := chance.randint(3, 13))], records[cut:]
    votes = {(a, b): 1 for half in halves for a in half for b in half if a != b}
    one, other = map(chance.choice, halves)
    votes |= {(one, other): 1, (other, one): 1}
    found = groups(16, votes)
    assert [len({found[record] for record in half}) for half in halves] == [1, 1]
    assert found[one] != found[other]


@pytest.mark.filterwarnings("ignore:Several rows claim")
def test_the_page_on_matching_runs():
    left, right = tables(12)
    left.to_csv("orders.csv", index=False)
    right.to_csv("products.csv", index=False)
    people = {"name": ["Ann Lee", "A. Lee", "Bo"], "address": ["100 Elm", "Elm 100", "200 Oak"]}
    pd.DataFrame(people).to_csv("customers.csv", index=False)
    names = {}
    for step in re.findall(r"```python\n(.*?)```", (ROOT / "docs/match.md").read_text(), re.S):
        exec(step, names)
    assert names["linked"].match_index.tolist() == [pd.NA, 7, *range(2, 12)]
    assert names["unique"].name.tolist() == ["Ann Lee", "Bo"]


@pytest.mark.filterwarnings("ignore:Several rows claim")
def test_one_of_two_equal_rows_is_corrected_and_a_second_run_replaces_the_first():
    left, right = tables(3)
    left = pd.concat([left, left[:1]], ignore_index=True)
    job = left.agents.match(right, SAME).agents.job
    job.correct(job.items().item_id[0], pick="none")
    out = left.agents.match(right, SAME)
    assert out.match_index.isna().tolist() == [True, False, False, False]
    assert list(out.agents.match(right, SAME)) == list(out)
    with pytest.warns(AgentsWarning, match="this match is in 'match_index_match'"):
        out[1:3].agents.match(right, "Is it alike?", on="name")


def test_further_left_rows_change_no_rows_candidates(server):
    left, right = tables(120)
    left[:6].agents.match(right, SAME, on="name", candidates=4)
    left.agents.match(right, SAME, on="name", candidates=4)
    assert len(server.requests) == 120


def test_blocks_that_pandas_calls_equal_are_one():
    left, right = tables(2)
    noon = pd.Timestamp("2026-01-01 12:00", tz="UTC")
    right = right.assign(at=noon.tz_convert("Europe/Oslo"), new=1)
    out = left.assign(at=noon, new=True).agents.match(right, SAME, block=["at", "new"])
    assert out.match_index.tolist() == ["r0", "r1"]
