"""``on_missing``: rows with nothing to ask about."""

import pandas as pd
import pytest
from support import run_python
from support.server import Say, error

import nbagents
from nbagents import AgentsError, AgentsWarning

SCHEMA = {"team": ["billing", "shipping"]}
SKIP = {"output_schema": SCHEMA, "on_missing": "skip"}


@pytest.fixture
def frame():
    return pd.DataFrame({"text": ["a", None, "", " \n", float("nan"), "b"], "n": range(6)})


def test_by_default_they_are_skipped_wherever_a_status_shows(server, frame):
    out = frame.agents.map("Team? {text}", output_schema=SCHEMA)
    job, statuses = out.agents.job, ["completed", *["skipped"] * 4, "completed"]
    stored = nbagents.sql("SELECT status, result_json FROM agent_job_items")
    for table in (job.items(), stored, pd.read_csv(job.to_csv("all.csv"))):
        assert (table.status.tolist(), table.result_json.count()) == (statuses, 2)
    assert out.result_status.tolist() == statuses
    assert (job.progress.skipped, job.summary()["skipped_items"], len(server.requests)) == (4, 4, 2)


def test_a_skipped_row_does_not_show_that_the_server_works(server, frame):
    server.script = lambda seen: error(400, "no")
    with pytest.raises(nbagents.JobError, match="Every row so far"):
        frame.agents.map("Team? {text}")


def test_invisible_characters_and_empty_lists_are_nothing_to_read(server):
    out = pd.DataFrame({"text": ["\ufeff\u200b", [], {}, [0]]}).agents.map("Team? {text}")
    assert out.result_status.tolist() == ["skipped"] * 3 + ["completed"]
    with pytest.raises(AgentsError, match="no row with text"):
        out[["text"]][:3].agents.discover("Topic? {text}")


def test_warn_sends_them_and_counts_them(server, frame):
    with pytest.warns(AgentsWarning, match="4 of 6 rows have nothing in 'text'") as said:
        out = frame.agents.map("Team? {text}", output_schema=SCHEMA, on_missing="warn")
    assert (len(said), out.team.count()) == (1, 6)


def test_ask_sends_them_without_a_word_and_skip_then_shows_no_stored_answer(server, frame):
    out = frame.agents.map("Team? {text}", output_schema=SCHEMA, on_missing="ask")
    assert out.team.count() == 6
    server.requests.clear()
    assert (frame.agents.map("Team? {text}", **SKIP).team.count(), server.requests) == (2, [])


def test_skip_sends_nothing_and_a_later_ask_does_not_reuse_the_gap(server, frame):
    out = frame.agents.map("Team? {text}", **SKIP)
    assert sorted(server.prompts) == ["Team? a", "Team? b"]
    assert out.team.dropna().index.tolist() == [0, 5]
    assert set(out.result_status[1:5]) == {"skipped"}
    assert frame.agents.map("Team? {text}", **SKIP | {"on_missing": "ask"}).team.count() == 6


def test_a_row_with_some_text_is_sent_and_zero_is_not_missing(server):
    frame = pd.DataFrame({"text": ["a", None, None], "n": pd.array([1, 0, None], "Int64")})
    with pytest.warns(AgentsWarning, match="1 of 3 rows have nothing in 'text'"):
        frame.agents.map("{text}/{n}", **SKIP)
    assert sorted(server.prompts) == ["/0", "a/1"]


def test_a_frame_of_empty_rows_comes_back_with_its_columns(server, frame):
    assert (frame[1:5].agents.map("{text}", **SKIP).team.count(), server.requests) == (0, [])


def test_a_pilot_neither_sends_nor_prices_them(server, frame):
    assert frame.agents.pilot("{text}", n=0, **SKIP).remaining == 2
    assert frame.agents.pilot("{text}", n=2, **SKIP).remaining == 0
    assert sorted(server.prompts) == ["a", "b"]


def test_a_filter_neither_sends_nor_keeps_them(server, frame):
    server.script = lambda seen: {"keep": True}
    assert frame.agents.filter("{text}", on_missing="skip").text.tolist() == ["a", "b"]
    assert len(server.requests) == 2


def test_an_evaluation_neither_sends_nor_scores_them(server, frame):
    found = frame.assign(label="billing").agents.evaluate("{text}", truth="label", **SKIP)
    assert sorted(server.prompts) == ["a", "b"]
    assert found.table[["rows", "accuracy"]].to_numpy().tolist() == [[2, 1]]


def test_they_stay_unsent_when_another_process_resumes_the_job(server, frame):
    server.script = lambda seen: Say("", finish="content_filter") if seen.prompt == "b" else None
    run_python(f"pd.DataFrame({{'text': ['a', None, 'b']}}).agents.map('{{text}}', **{SKIP})")
    server.script = None
    out = nbagents.job(nbagents.jobs()["id"].iloc[0]).retry().result()
    assert out.team.notna().tolist() == [True, False, True]
    assert sorted(server.prompts) == ["a", "b", "b"]


def test_a_row_that_failed_in_one_map_is_not_sent_to_the_next(server, frame):
    server.script = lambda seen: Say("", finish="content_filter") if seen.prompt == "b" else None
    with pytest.warns(AgentsWarning):
        first = frame.agents.map("{text}", **SKIP)
    server.requests.clear()
    with pytest.warns(AgentsWarning):
        out = first.agents.map("Describe {team}", on_missing="skip")
    assert server.prompts == ["Describe billing"]
    assert out.result_status.tolist() == ["completed", *["skipped"] * 4, "failed"]
    assert first.result_error[5] in out.result_error[5]


def test_an_unknown_choice_is_refused(server, frame):
    with pytest.raises(AgentsError, match='on_missing must be "warn", "skip" or "ask"'):
        frame.agents.map("{text}", on_missing="drop")
