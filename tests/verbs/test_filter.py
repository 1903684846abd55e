"""``df.agents.filter``: the rows for which an instruction holds."""

import re

import pandas as pd
import pytest
from support import rows
from support.server import error

import nbagents
from nbagents import AgentsError, AgentsWarning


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


def test_a_row_without_an_answer_is_reported_and_asked_about_again(server):
    refusal = {"code": "content_filter"}
    server.script = lambda s: error(400, **refusal) if "ROW-2" in s.prompt else even(s)
    with pytest.warns(AgentsWarning, match=r"1 of 5 rows have no answer.*row-3 \(content") as given:
        kept = rows(5).agents.filter("{text} is even")
    assert (kept.index.tolist(), len(given)) == ([0, 4], 1)
    assert kept.agents.job.to_frame().filter_result_status[2] == "failed"
    server.script = even
    assert rows(5).agents.filter("{text} is even").index.tolist() == [0, 2, 4]
    assert len(server.requests) == 6


def test_rows_that_a_budget_left_pending_are_reported(server):
    model = nbagents.OpenAIModel("standin", price=(1, 1))
    with pytest.warns(AgentsWarning, match="9 of 9 rows have no answer.*max_cost"):
        assert rows(9).agents.filter("{text}", model=model, max_cost=1e-9).empty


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
