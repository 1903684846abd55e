"""Whose column is whose."""

import io

import pandas as pd
import pytest
from support import rows

import nbagents
from nbagents.testing import ScriptedModel

TRIO = ["result_json", "result_status", "result_error"]
TEAM = {"team": ["billing", "other"]}


def test_running_the_cell_twice_gives_the_same_frame_and_sends_nothing(server):
    once = rows(3).agents.map("Label it", output_schema=TEAM)
    twice = once.agents.map("Label it", output_schema=TEAM)
    pd.testing.assert_frame_equal(once, twice)
    assert len(server.requests) == 3


def test_a_chain_keeps_each_field_and_can_run_again(server):
    def cell(frame):
        frame = frame.agents.map("Label it", output_schema=TEAM)
        return frame.agents.map("Is {team} urgent? {text}", output_schema={"urgent": bool})

    once = cell(rows(3))
    assert list(once) == ["text", "team", "urgent", *TRIO]
    assert once.result_json[0] == '{"urgent":false}'
    pd.testing.assert_frame_equal(cell(once), once)
    pd.testing.assert_frame_equal(cell(once.iloc[::-2]), once.iloc[::-2])
    assert len(server.requests) == 6


def test_a_users_column_is_kept_even_if_the_model_agrees_with_it(server):
    frame = rows(2).assign(team="billing")
    for _ in range(2):
        with pytest.warns(nbagents.AgentsWarning, match="'team' is kept.*'result_team'"):
            frame = frame.agents.map("{text}", output_schema=TEAM)
        assert list(frame) == ["text", "team", "result_team", *TRIO]


@pytest.mark.parametrize("chained", [False, True])
def test_an_edited_result_column_is_the_users(server, chained):
    out = rows(2).agents.map("{text}", output_schema=TEAM)
    out = out.agents.map("Sum up {text}") if chained else out
    out.loc[1, "team"] = "other"
    with pytest.warns(nbagents.AgentsWarning, match="result_team"):
        again = out.agents.map("{text}", output_schema=TEAM)
    assert (again.team.tolist(), again.result_team.tolist()) == (
        ["billing", "other"],
        ["billing"] * 2,
    )


def test_a_result_that_is_input_to_the_next_call_is_kept(server):
    with pytest.warns(nbagents.AgentsWarning, match="result_result"):
        out = rows(1).agents.map("{text}").agents.map("Improve {result}")
    assert list(out) == ["text", "result", "result_result", *TRIO]


@pytest.mark.parametrize(
    ("theirs", "field"), [({"team": 1, "result_team": 2}, "team"), ({"status": 1}, "status")]
)
def test_a_clash_that_cannot_be_solved_points_to_prefix(server, theirs, field):
    frame = rows(1).assign(**theirs)
    with pytest.raises(nbagents.AgentsError, match="prefix"):
        frame.agents.map("{text}", output_schema={field: str})
    assert server.requests == []
    out = frame.agents.map("{text}", output_schema={field: str}, prefix="v2_")
    assert list(out) == [*frame, *(f"v2_{name}" for name in (field, *TRIO))]


def test_a_clash_that_shows_only_in_the_answers_gets_a_number():
    frame, model = rows(1).assign(a=1, result_a=2), ScriptedModel({"a": 3})
    for _ in range(2):
        with pytest.warns(nbagents.AgentsWarning, match="result_a_2"):
            frame = frame.agents.map("report_agent_job_result", model=model)
        assert frame[["a", "result_a", "result_a_2"]].iloc[0].tolist() == [1, 2, 3]
    assert len(model.turns) == 1


def test_our_columns_are_still_ours_after_a_trip_through_csv():
    answer = {"code": "007", "ok": True, "p": 0.1, "tags": ["a"], "note": ""}
    model = ScriptedModel(lambda turn: ValueError("no") if "ROW-1" in turn.prompt else answer)
    schema = {"code": str, "ok": bool, "p": float, "tags": list[str], "note": str}
    with pytest.warns(nbagents.AgentsWarning, match="1 of 2 rows failed"):
        once = rows(2).agents.map("Label it", output_schema=schema, model=model)
    read = pd.read_csv(io.StringIO(once.to_csv(index=False)))
    with pytest.warns(nbagents.AgentsWarning, match="1 of 2 rows failed"):
        twice = read.agents.map("Label it", output_schema=schema, model=model)
    pd.testing.assert_frame_equal(once, twice)
    assert len(model.turns) == 3


def test_the_input_is_untouched_whatever_it_holds(server):
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["k", "n"])
    frame = pd.DataFrame(
        {"text": ["x", "y"], 3: [object(), {1}], "c": pd.Categorical([1, 2])}, index
    )
    frame.attrs["mine"] = 1
    out = frame.agents.map("{text}")
    pd.testing.assert_frame_equal(out.iloc[:, :3], frame)
    assert out.attrs["mine"] == 1
    out.iloc[0, 0] = "changed"
    assert frame.iloc[0, 0] == out.agents.job.to_frame().iloc[0, 0] == "x"
