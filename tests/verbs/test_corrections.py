"""``job.correct``: a person's value overrides the model's."""

import datetime as dt

import pandas as pd
import pytest
from support import rows, run_python

from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel, call

SCHEMA = {"team": ["billing", "other"], "count": int}


def run(frame, instruction="{text}", schema=SCHEMA, **options):
    model = ScriptedModel({"team": "other", "count": 1})
    return frame.agents.map(instruction, output_schema=schema, model=model, **options)


def test_a_correction_overrides_is_marked_and_leaves_the_models_answer():
    job = run(rows(3)).agents.job
    job.correct("row-2", team="billing")
    job.correct("row-2", count=5)
    out = job.to_frame()
    assert out.team.tolist() == ["other", "billing", "other"]
    assert out.result_corrected.fillna("").tolist() == ["", '{"team":"billing","count":5}', ""]
    assert set(out.result_json) == {'{"team":"other","count":1}'}
    assert pd.read_csv(job.to_csv("out.csv")).team.tolist() == out.team.tolist()


def test_a_correction_survives_reruns_shuffles_and_a_restart():
    first = run(rows(3))
    first.agents.job.correct("row-1", team="billing")
    assert run(rows(3).iloc[::-1], reuse=False).team.tolist() == ["other", "other", "billing"]
    again = run(run(first))
    assert again.team.tolist() == ["billing", "other", "other"]
    assert list(again) == list(first.agents.job.to_frame())
    code = f"print(nbagents.job({first.agents.job.id!r}).to_frame().team[0])"
    assert run_python(code) == "billing\n"


def test_a_tuned_prompt_keeps_it_with_a_notice_and_other_choices_or_an_edit_do_not():
    run(rows(2)).agents.job.correct("row-1", team="billing")
    with pytest.warns(AgentsWarning, match="corrections that were made under another instruction"):
        assert run(rows(2), "Tuned {text}").team[0] == "billing"
    with pytest.warns(AgentsWarning, match="no longer fit"):
        assert run(rows(2), schema=SCHEMA | {"team": ["sales", "other"]}).team[0] == "other"
    assert run(rows(2).replace("ROW-0", "edited")).team[0] == "other"


def test_it_survives_a_prompt_that_reads_more_columns_but_not_others():
    frame = rows(2).assign(id=["a", "b"], subject="hello")
    run(frame, id_column="id").agents.job.correct("a", team="billing")
    with pytest.warns(AgentsWarning, match="under another instruction"):
        out = run(frame, "{subject}: {text}", id_column="id")
    assert out.team.tolist() == ["billing", "other"]
    assert set(run(frame, "{subject}", id_column="id").team) == {"other"}


def test_it_survives_a_trip_of_the_input_through_a_file():
    frame = rows(2).assign(day=pd.Timestamp("2026-01-02"), n=[1, 2])
    run(frame, "Route").agents.job.correct("row-1", team="billing")
    frame.astype({"n": float}).to_csv("in.csv", index=False)
    assert run(pd.read_csv("in.csv"), "Route").team[0] == "billing"


def test_it_stays_on_its_own_row_among_equal_texts():
    frame = pd.DataFrame({"text": ["same"] * 3})
    run(frame).agents.job.correct("row-2", team="billing")
    assert run(frame).team.tolist() == ["other", "billing", "other"]


def test_no_fields_withdraw_it():
    job = run(rows(1)).agents.job
    job.correct("row-1", team="billing")
    job.correct("row-1")
    assert job.to_frame().team[0] == "other"
    assert "result_corrected" not in job.to_frame()


def test_failed_rows_dates_plain_text_and_reported_fields_can_be_corrected():
    model = ScriptedModel(OSError("down"))
    with pytest.warns(AgentsWarning):
        job = rows(1).agents.map("{text}", output_schema={"on": dt.date}, model=model).agents.job
    job.correct("row-1", on=dt.date(2026, 1, 2))
    assert job.to_frame().loc[0, ["on", "result_status"]].tolist() == [
        *(pd.Timestamp("2026-01-02"), "failed")
    ]
    job = rows(1).agents.map("{text}", model=ScriptedModel("hello")).agents.job
    job.correct("row-1", result="goodbye")
    assert job.to_frame().result[0] == "goodbye"
    model = ScriptedModel([call("report_agent_job_result", result={"n": 1})])
    job = rows(1).agents.map("{text} report_agent_job_result", model=model).agents.job
    job.correct("row-1", n=2)
    assert job.to_frame().n[0] == 2


@pytest.mark.parametrize(
    ("item", "fields", "message"),
    [
        ("row-9", {"team": "billing"}, "no item 'row-9'"),
        ("row-1", {"taem": "billing"}, "Did you mean 'team'"),
        ("row-1", {"count": 2, "team": "sales"}, "does not fit the schema: team"),
        ("row-1", {"count": "two"}, "does not fit the schema: count"),
    ],
)
def test_a_bad_correction_changes_nothing(item, fields, message):
    job = run(rows(1)).agents.job
    with pytest.raises(AgentsError, match=message):
        job.correct(item, **fields)
    assert "result_corrected" not in job.to_frame()
