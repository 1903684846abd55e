"""Correcting and auditing the links of ``match`` and ``dedupe``."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import released_links, run_python
from support.linking import SAME, by_code, tables

import nbagents
from nbagents import AgentsError, AgentsWarning

pytestmark = pytest.mark.filterwarnings("ignore:Several rows claim")


@pytest.fixture(autouse=True)
def _by_code(server):
    server.script = by_code


def test_a_correction_names_any_right_row_and_holds_whatever_the_candidates_become(server, folder):
    left, right = tables()
    job = left.agents.match(right, SAME, on="name", candidates=2).agents.job
    for label in range(1, 20):
        job.correct(label, match_index=f"r{label}")
    job.correct(job.items().item_id[0], pick="none")
    assert job.to_frame().match_pick.iloc[0] == "none"
    asked = len(server.requests)
    out = left.agents.match(right, SAME, on="name", candidates=2)
    assert len(server.requests) == asked
    wanted = out.match_index.sort_index()
    assert wanted.loc[1:19].tolist() == [f"r{n}" for n in range(1, 20)]
    assert wanted.isna().tolist() == [False] * 39 + [True]

    more = right.assign(name=right.name.str[:-3] + "999").rename(lambda label: f"new {label}")
    grown = pd.concat([more, right]).sample(frac=1, random_state=0)
    out = left[::-1].agents.match(grown, SAME, on="name", columns=["sku"], candidates=3)
    assert out.match_index.sort_index().equals(wanted)
    assert "lamp" not in (folder / ".nbagents/corrections.jsonl").read_text()

    out.agents.job.correct(1)
    assert left.agents.match(right, SAME, on="name", candidates=2).match_index[1] == "r39"


def test_a_correction_answers_only_its_question_and_only_for_a_table_with_its_rows():
    left, right = tables(3)
    job = left.agents.match(right, SAME).agents.job
    job.correct(3, match_index=None)
    job.correct(2, match_index="r2")
    assert left.agents.match(right, "A spare part?").match_index.tolist() == ["r0", "r1", "r2"]
    assert left.agents.match(right, SAME, many=True).match_index.tolist() == [[], ["r2"], ["r2"]]
    with pytest.warns(AgentsWarning, match="1 corrections are not applied, such as that of row 2"):
        out = left[:2].agents.match(right[1:2].assign(name="oak 100"), SAME)
    assert out.match_index.tolist()[0] == "r1"
    with pytest.warns(AgentsWarning, match="not applied"):  # The refused row stays refused.
        out = left[:2].agents.match(right[:2], SAME)
    assert out.match_index.isna().all()
    assert out.result_status.tolist() == ["completed", "failed"]


def test_a_row_without_candidates_a_failed_row_and_one_of_equal_right_rows():
    left = pd.DataFrame({"name": ["IBM 100", "refuse lamp 200"], "id": ["a", "b"]})
    right = pd.DataFrame({"name": ["lamp", "lamp", "International Business"], "shop": [*"xyz"]})
    options = {"on": "name", "candidates": 1, "id_column": "id"}
    with pytest.warns(AgentsWarning, match="content_filter"):
        job = left.agents.match(right, SAME, **options).agents.job
    for item, fields, words in (
        (0, {"match_index": 1}, "no item 0"),
        ("a", {"match_index": 7}, "label 7"),
        ("a", {"pick": "1"}, "no candidate 1"),
        ("a", {"match": 1}, "match_index"),
    ):
        with pytest.raises(AgentsError, match=words):
            job.correct(item, **fields)
    job.correct("a", match_index=2)
    job.correct("b", match_index=1)
    with pytest.warns(AgentsWarning, match="content_filter"):
        out = left.agents.match(right[::-1].reset_index(drop=True), SAME, **options)
    assert (out.shop.tolist(), set(out.result_status)) == (["z", "y"], {"completed"})


def test_a_correction_on_the_deeper_search_in_another_process_reaches_the_result():
    left = pd.DataFrame({"name": ["blue desk lamp 100", "oak table 200"]})
    right = pd.DataFrame({"name": ["blue desk lamp 101", "lamp 100", "oak table 200"]})
    with pytest.warns(AgentsWarning, match="lacked"):
        left.agents.match(right, SAME, candidates=1)
    jobs = nbagents.sql("FROM agent_jobs")
    [deeper] = jobs[jobs.name.str.contains("deeper")].id
    run_python(f"""
job = nbagents.job({deeper!r})
job.correct(job.items().item_id[0], pick=job.to_frame().match_pick.iloc[0])
""")
    with pytest.warns(AgentsWarning, match="lacked"):
        assert left.agents.match(right, SAME, candidates=1).match_index.tolist() == [1, 2]


def test_forgetting_a_row_erases_its_correction():
    left, right = tables(3)
    left.agents.match(right, SAME).agents.job.correct(3, match_index="r2")
    nbagents.forget(left[:1])
    assert left.agents.match(right, SAME).match_index.tolist() == ["r0", "r1", "r2"]


def test_a_row_that_is_taken_out_of_a_large_group_leaves_it_whole():
    frame = pd.DataFrame({"name": [f"Acme 100 branch {letter * 3}" for letter in "abcdefghijkl"]})
    frame.agents.dedupe(SAME, candidates=4).agents.job.correct(0, duplicates=[])
    assert frame.agents.dedupe(SAME, candidates=4).duplicate_group.tolist() == [0] + [1] * 11


def test_dedupe_joins_any_two_rows_and_takes_one_out_of_its_group():
    names = ["Ann 100", "Ann Lee 100", "A. Lee 100", "Bo 200", "Zed 300", "Bob 200"]
    frame = pd.DataFrame({"name": names})
    job = frame.agents.dedupe(SAME, candidates=2).agents.job
    job.correct(2, duplicates=[])
    job.correct(4, duplicates=[3])
    out = frame.agents.dedupe(SAME, candidates=2)
    assert out.duplicate_group.tolist() == [0, 0, 1, 2, 2, 2]
    assert sorted(out.agents.audit("duplicate_group").sample.index) == [0, 1, 5]
    assert list(out.agents.dedupe(SAME, candidates=2)) == list(out)


@pytest.mark.parametrize("many", [False, True])
def test_an_audit_judges_the_models_own_links_in_the_workspace_of_the_match(folder, many):
    left, right = tables()
    (folder / "elsewhere").mkdir()
    options = {"on": "name", "many": many, "workspace": nbagents.Workspace("elsewhere")}
    linked = left.agents.match(right, SAME, **options)
    audit = linked.agents.audit("match_index")
    assert list(audit.sample) == ["name", "name_match"]
    audit.record({label: label > 4 for label in audit.sample.index})
    for label, row in zip(range(1, 5), [None, None, "r0", "r1"], strict=True):
        linked.agents.job.correct(label, match_index=row)
    linked = left.agents.match(right, SAME, **options)
    assert json.loads(linked.match_by_model[1]) == [
        {"name_match": right.name["r39"], "match_index": "r39"}
    ]
    assert "Corrected by a person" in linked.agents.report("links.html").read_text()
    options["workspace"].prune()
    again = linked.sample(frac=1, random_state=0).agents.audit("match_index")
    assert (again.accuracy().estimate, again.accuracy().labels) == (0.9, 40)
    shown = again._repr_html_() + again.report("audit.html").read_text()
    assert "recall" not in shown.lower() + str(again.accuracy().classes)
    assert not (folder / ".nbagents/labels.jsonl").exists()
    with pytest.raises(AgentsError, match="match_by_model"):
        linked.drop(columns="match_by_model").agents.audit("match_index")


@pytest.mark.parametrize("pruned", [False, True])
def test_the_numbered_picks_of_format_2_become_links(folder, pruned):
    shutil.unpack_archive(Path(__file__).parents[1] / "stores" / "format-2-links.zip", folder)
    if pruned:  # Its numbers can then be read only beside the same candidates.
        nbagents.prune()
        released_links.matched(released_links.RIGHT)
    grown = pd.concat([pd.DataFrame({"name": ["oak lamp 900"]}, [9]), released_links.RIGHT])
    for right in grown, released_links.RIGHT:
        assert released_links.matched(right).match_index.tolist() == [pd.NA, 2, 2]
    assert released_links.matched(grown, "A spare part?").match_index.tolist() == [0, 1, 2]
    assert released_links.deduped().duplicate_group.tolist() == [0, 1, 2]
    assert '"pick"' not in (folder / ".nbagents/corrections.jsonl").read_text()


def test_dedupe_names_rows_by_id_chains_corrections_and_sets_one_of_equal_rows_apart():
    names = ["Ann 100", "Ann 100", "Ann Lee 100", "Bo 200", "Cy 300", "Di 400"]
    frame = pd.DataFrame({"name": names, "id": range(1, 7)})
    job = frame.agents.dedupe(SAME, id_column="id").agents.job
    for item, others in (2, []), (4, [5]), (5, [6]):
        job.correct(item, duplicates=others)
    assert frame.agents.dedupe(SAME, id_column="id").duplicate_group.tolist() == [0, 1, 0, 2, 2, 2]


def test_a_label_of_a_renumbered_frame_is_refused():
    left, right = tables(3)
    linked = left.agents.match(right, SAME)
    with pytest.raises(AgentsError, match="not the row that had this label"):
        linked.reset_index(drop=True).agents.job.correct(2, match_index=None)
    with pytest.raises(AgentsError, match="many=True"):
        linked.agents.job.correct(2, match_index=["r0", "r1"])


def test_the_labels_of_duplicates_hold_in_any_order_of_the_table():
    names = [f"{form} {100 + n}" for n in range(8) for form in ("Lee", "Ann", "Mrs")]
    marked = pd.DataFrame({"name": names}).agents.dedupe(SAME, candidates=30)
    audit = marked.agents.audit("duplicate_group", n=12)
    audit.record(pd.Series(True, audit.sample.index))
    assert marked[::-1].agents.audit("duplicate_group", n=12).accuracy().labels == 12
