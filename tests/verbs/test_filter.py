"""``df.agents.filter``: the rows for which an instruction holds."""

import re

import pandas as pd
import pytest
from support import rows
from support.server import error

import nbagents
from nbagents import AgentsError, AgentsWarning, JobError


def even(seen):
    return {"keep": int(re.search(r"ROW-(\d+)", seen.prompt)[1]) % 2 == 0}


def test_kept_rows_come_back_as_they_were_and_are_paid_for_once(server):
    server.script = even
    frame = rows(6).assign(keep="mine").set_axis([5, 5, 3, 3, 1, 1])
    for _ in range(2):
        kept = frame.agents.filter("{text} is even")
        pd.testing.assert_frame_equal(kept, frame.iloc[::2])
    assert len(server.requests) == 6
    assert kept.agents.job.to_frame().filter_keep.tolist() == [True, False] * 3
    assert frame.attrs == {}


def refusing(seen):
    return error(400, code="content_filter") if "ROW-2" in seen.prompt else even(seen)


def test_a_row_without_an_answer_raises_with_the_rest_and_is_asked_about_again(server):
    server.script = refusing
    with pytest.raises(JobError, match=r"1 of 5 rows have no answer: row-3 \(content") as raised:
        rows(5).agents.filter("{text} is even")
    pd.testing.assert_frame_equal(raised.value.result, rows(5).iloc[[0, 4]])
    assert raised.value.job.to_frame().filter_result_status[2] == "failed"
    server.script = even
    assert rows(5).agents.filter("{text} is even").index.tolist() == [0, 2, 4]
    assert len(server.requests) == 6


def test_a_series_raises_too_and_drop_leaves_the_row_out(server):
    server.script, texts = refusing, rows(5).text
    with pytest.raises(JobError, match='on_failure="drop"') as raised:
        texts.agents.filter("It is even")
    with pytest.warns(AgentsWarning, match="1 of 5 rows have no answer"):
        kept = texts.agents.filter("It is even", on_failure="drop")
    for found in kept, raised.value.result:
        pd.testing.assert_series_equal(found, texts.iloc[[0, 4]])


def test_rows_that_a_budget_left_pending_raise(server):
    model = nbagents.OpenAIModel("standin", price=(1, 1))
    with pytest.raises(JobError, match=r"9 of 9 rows have no answer.*max_cost"):
        rows(9).agents.filter("{text}", model=model, max_cost=1e-9)


def test_an_empty_row_is_no_failure_and_an_unknown_policy_costs_nothing(server):
    server.script, frame = even, pd.DataFrame({"text": ["ROW-0", None]})
    with pytest.raises(AgentsError, match="on_failure must be"):
        frame.agents.filter("{text}", on_failure="ignore")
    assert not server.requests
    assert frame.agents.filter("{text}").index.tolist() == [0]


def test_a_correction_holds_for_its_own_filter_and_no_other(server):
    server.script = even
    rows(3).agents.filter("{text} is even").agents.job.correct("row-2", keep=True)
    assert rows(3).agents.filter("{text} is even").index.tolist() == [0, 1, 2]
    assert rows(3).agents.filter("{text} is not odd").index.tolist() == [0, 2]


def test_earlier_results_pass_through_a_filter(server):
    out = rows(4).agents.map("{text}", output_schema={"echo": str})
    server.script = even
    pd.testing.assert_frame_equal(out.agents.filter("{echo} is even"), out.iloc[::2])


def test_a_bad_call_or_key_raises(server):
    for instruction in ("", None, "{txet}"):
        with pytest.raises(AgentsError):
            rows(2).agents.filter(instruction)
    server.script = lambda seen: error(401)
    with pytest.raises(nbagents.JobError, match="key refused"):
        rows(2).agents.filter("{text}")
