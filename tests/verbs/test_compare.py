"""``job.compare``: two runs over the same rows."""

import pandas as pd
import pytest
from support import rows
from support.server import Say

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel


def run(frame, limit, instruction="{text}", fails=None, **options):
    def script(turn):
        number = int(turn.prompt.rpartition("-")[2])
        return OSError() if number == fails else {"big": number >= limit, "why": f"<i>{limit}"}

    model = ScriptedModel(script, name=f"from {limit}")
    return frame.agents.map(
        instruction, output_schema={"big": bool, "why": str}, model=model, **options
    )


def test_rows_match_by_content_and_a_reworded_reason_is_no_flip():
    first = run(rows(10), 5)
    second = run(rows(11).iloc[:0:-1].reset_index(drop=True), 7, "Tuned {text}")
    first.agents.job.correct("row-6", big=False)
    found = first.agents.job.compare(second)
    assert (found.agreement, found.compared) == (7 / 9, 9)
    assert found.flipped[["text", "big_a", "big_b", "item_id_b"]].to_dict("split") == {
        "index": ["row-6", "row-7"],
        "columns": ["text", "big_a", "big_b", "item_id_b"],
        "data": [["ROW-5", True, False, "row-6"], ["ROW-6", True, False, "row-5"]],
    }
    assert found.fields.to_dict() == {"big": 7 / 9, "why": 0}
    assert found.runs.unmatched.tolist() == [1, 1]
    assert "77.8% agreement on 9 rows, 2 flipped" in found._repr_html_()
    assert "<i>" not in found._repr_html_()


def test_a_second_run_on_the_first_result_compares_under_its_prefix():
    first = run(rows(4), 2)
    assert first.agents.job.compare(run(first, 3, prefix="v2_")).flipped.index.tolist() == ["row-3"]


def test_equal_texts_pair_by_id_and_an_edited_row_is_left_out():
    frame = pd.DataFrame({"id": ["a", "b", "c"], "text": ["ROW-1", "ROW-1", "ROW-2"]})
    edited = frame.replace("ROW-2", "ROW-3").iloc[::-1]
    found = run(frame, 0, id_column="id").agents.job.compare(run(edited, 9, id_column="id"))
    assert found.flipped.index.tolist() == ["a", "b"]
    assert "item_id_b" not in found.flipped


def test_a_failed_row_is_counted_and_not_compared():
    with pytest.warns(AgentsWarning):
        second = run(rows(4), 1, "Again {text}", fails=2)
    found = run(rows(4), 1).agents.job.compare(second.agents.job)
    assert (found.agreement, found.compared, found.runs.unanswered.tolist()) == (1, 3, [0, 1])
    assert found.flipped.empty


def test_each_run_has_its_cost(server):
    server.script = lambda seen: Say(seen.body["model"], tokens=(1000, 0))
    first = rows(3).agents.map("{text}", model=nbagents.OpenAIModel("a", price=(2, 0)))
    found = first.agents.job.compare(rows(3).agents.map("{text}", model="b"))
    assert (found.cost, found.agreement) == ((pytest.approx(0.006), None), 0)


def test_runs_with_nothing_in_common_are_refused():
    job = run(rows(2), 1).agents.job
    with pytest.raises(AgentsError, match="no row in common"):
        job.compare(run(rows(4).iloc[2:].reset_index(drop=True), 1))
    with pytest.raises(AgentsError, match="share no field"):
        job.compare(rows(2).agents.map("{text}", model=ScriptedModel("text")))


def answering(answer, schema):
    return rows(1).agents.map("{text}", output_schema=schema, model=ScriptedModel(answer))


@pytest.mark.parametrize(("big", "agreement"), [(True, 1), (False, 0)])
def test_a_score_that_moves_a_little_is_no_flipped_verdict(big, agreement):
    schema = {"big": bool, "score": float}
    first = answering({"big": True, "score": 0.90}, schema)
    found = first.agents.job.compare(answering({"big": big, "score": 0.91}, schema))
    assert (found.agreement, len(found.flipped)) == (agreement, 1 - agreement)


def test_labels_in_another_order_agree():
    schema = {"tags": nbagents.Codebook(["a", "b"], multiple=True)}
    first, second = (answering({"tags": list(tags)}, schema) for tags in ("ab", "ba"))
    assert first.agents.job.compare(second).agreement == 1


def test_a_rerun_still_gives_what_its_answers_cost(server):
    server.script = lambda seen: Say("ok", tokens=(1000, 0))
    model = nbagents.OpenAIModel("a", price=(2, 0))
    first, again = (rows(count).agents.map("{text}", model=model) for count in (3, 2))
    assert len(server.requests) == 3
    assert first.agents.job.compare(again).cost == pytest.approx((0.006, 0.004))
