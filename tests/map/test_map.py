"""``df.agents.map``: rows in, typed columns out."""

import asyncio
import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support import rows, run_python
from support.server import Say, calls, error, reports

import nbagents
from nbagents.testing import ScriptedModel, call

TRIO = ["result_json", "result_status", "result_error"]
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])


@both_apis
def test_each_row_gets_typed_columns_from_one_request(server, api):
    frame = rows(5)
    schema = {"echo": str, "team": ["billing", "other"], "urgent": bool, "n": int, "p": float}
    out = frame.agents.map("{text}", output_schema=schema, model=nbagents.OpenAIModel("m", api=api))
    assert list(out) == ["text", *schema, *TRIO]
    assert out.echo.tolist() == frame.text.tolist()
    assert [str(out[name].dtype) for name in schema] == [
        *("string", "category", "boolean", "Int64", "Float64")
    ]
    assert out.team.cat.categories.tolist() == ["billing", "other"]
    assert json.loads(out.result_json[0])["echo"] == "ROW-0"
    assert set(out.result_status) == {"completed"}
    assert out.result_error.isna().all()
    assert {request.path for request in server.requests} == {
        "/v1/responses" if api == "responses" else "/v1/chat/completions"
    }
    assert len(server.requests) == 5
    pd.testing.assert_frame_equal(frame, rows(5))
    assert frame.attrs == {}


def test_answers_land_on_their_rows_when_replies_arrive_reversed(server):
    finished = []

    async def last_first(seen):
        while len(finished) < 2 - int(seen.prompt):
            await asyncio.sleep(0.01)
        finished.append(seen.prompt)
        return f"answer {seen.prompt}"

    server.script = last_first
    out = pd.DataFrame({"n": [0, 1, 2]}, index=[7, 2, 2]).agents.map("{n}")
    assert finished == ["2", "1", "0"]
    assert out.index.tolist() == [7, 2, 2]
    assert out.result.tolist() == ["answer 0", "answer 1", "answer 2"]
    assert out.result_json.iloc[0] == '{"result":"answer 0"}'


def test_values_reach_the_model_exactly(server):
    frame = pd.DataFrame(
        {
            "id": [9007199254740993],
            "share": [0.1 + 0.2],
            "small": np.array([0.1], dtype="float32"),
            "price": [Decimal("1.10")],
            "day": [dt.date(2026, 3, 4)],
            "when": pd.to_datetime(["2026-03-04 05:06:07.000000008"]),
            "tags": [["a", np.nan, np.int64(2)]],
            "gap": [np.nan],
        }
    )
    frame.agents.map("{id} {share} {small} {price} {day} {when} {tags} [{gap}]", on_missing="ask")
    frame.agents.map("All of it")
    assert server.prompts[0] == (
        "9007199254740993 0.30000000000000004 0.1 1.10 2026-03-04 "
        '2026-03-04T05:06:07.000000008 ["a",null,2] []'
    )
    assert '"id":9007199254740993' in server.prompts[1]
    assert '"gap":null' in server.prompts[1]


def test_the_model_sees_only_the_columns_that_are_named(server):
    frame = pd.DataFrame({"a": ["one"], "b": ["two"], "secret": ["three"]})
    frame.agents.map("{a}", columns=["b"])
    assert server.prompts == ['one\n\nRow:\n{"b":"two"}']
    assert "three" not in json.dumps(server.requests[0].body)


def test_our_own_text_adds_under_600_bytes(server):
    rows(1).agents.map("{text}", output_schema={"ok": bool})
    body = server.requests[0].body
    schema = body["response_format"]["json_schema"]["schema"]
    compact = {"separators": (",", ":")}
    assert len(json.dumps(body, **compact)) - 2 * len(json.dumps(schema, **compact)) < 600


def test_fixed_text_comes_first_and_the_row_last(server):
    role = nbagents.Role("clerk", "", "House rules.")
    rows(2).agents.map("{text}", output_schema={"ok": bool}, role=role)
    first, second = (request.body["messages"] for request in server.requests)
    assert first[:-1] == second[:-1]
    assert "House rules." in first[0]["content"]


def test_item_ids_follow_codex(server):
    ids = ["foo", "foo", "", "  ", "foo", "foo-2", "row-3", None]
    out = pd.DataFrame({"id": ids}).agents.map("x", id_column="id", on_missing="ask")
    assert out.agents.job.items().item_id.tolist() == [
        *("foo", "foo-2", "row-3", "row-4", "foo-3", "foo-2-2", "row-3-2", "row-8")
    ]


def test_an_empty_frame_gets_the_new_columns(server):
    out = rows(0).agents.map("{text}", output_schema={"ok": bool})
    assert list(out) == ["text", "ok", *TRIO]
    assert out.empty
    assert out.ok.dtype == "boolean"
    assert server.requests == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"instruction": "{txet}"}, "Did you mean 'text'"),
        ({"instruction": " "}, "instruction must be text"),
        ({"id_column": "txt"}, "id_column 'txt' names no column"),
        ({"columns": ["body"]}, "'body' in columns="),
        ({"max_concurrency": 0}, "max_concurrency must be"),
        ({"max_workers": 1.5}, "max_workers must be"),
        ({"max_workers": 2, "max_concurrency": 3}, "Pass one of them"),
        ({"max_runtime_seconds": -1}, "max_runtime_seconds must be"),
        ({"max_cost": float("nan")}, "max_cost must be"),
        ({"max_cost": 1}, "needs a price"),
        ({"model": 3}, "model must be"),
        ({"backend": "codex"}, "backend must be"),
        ({"workspace": "."}, "workspace must be"),
        ({"prefix": None}, "prefix must be"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(server, arguments, message):
    with pytest.raises(nbagents.AgentsError, match=message):
        rows(2).agents.map(**{"instruction": "{text}", **arguments})
    assert server.requests == []
    assert nbagents.jobs().empty


def test_duplicate_columns_and_huge_cells_are_refused(server):
    with pytest.raises(nbagents.AgentsError, match="Duplicate column name 'a'"):
        pd.DataFrame([[1, 2]], columns=["a", "a"]).agents.map("{a}")
    with pytest.raises(nbagents.AgentsError, match="row 2 of 'a' has 4,000,001 characters"):
        pd.DataFrame({"a": ["", "x" * 4_000_001]}).agents.map("{a}")
    assert server.requests == []


@both_apis
def test_a_truncated_answer_is_missing_and_its_tokens_count(server, api):
    server.script = lambda seen: Say("", finish="length", tokens=(20, 16))
    model = nbagents.OpenAIModel("m", api=api)
    with pytest.warns(nbagents.AgentsWarning, match="1 of 1 rows failed: truncated"):
        out = rows(1).agents.map("{text}", output_schema={"ok": bool}, model=model)
    assert out.ok.isna().all()
    assert out.result_error[0].startswith("truncated")
    assert out.agents.job.usage.output_tokens == 16
    assert out.agents.job.status == "failed"


@both_apis
def test_a_tools_result_fills_a_typed_column_and_the_transcript(server, api):
    def lookup(key: str) -> int:
        """Look a key up."""
        return 41

    server.script = lambda seen: (
        reports({"n": int(seen.tool_results[0])}) if seen.tool_results else calls("lookup", key="a")
    )
    model = nbagents.OpenAIModel("m", api=api)
    out = rows(1).agents.map("{text}", output_schema={"n": int}, tools=[lookup], model=model)
    assert out.n.tolist() == [41]
    events = {e["kind"]: e for e in reversed(out.agents.job.transcript("row-1"))}
    assert events["tool_call"]["name"] == "lookup"
    assert events["tool_result"]["output"] == "41"
    assert events["completed"]["result"] == '{"n":41}'
    assert events["prompt"]["text"] == "ROW-0"
    assert "report_agent_job_result" in events["prompt"]["instructions"]


def test_without_a_schema_a_reports_keys_become_columns():
    model = ScriptedModel(lambda turn: {"size": 2, "tags": ["a"], "text": "mine"})
    with pytest.warns(nbagents.AgentsWarning, match="results go to 'result_text'"):
        out = rows(1).agents.map("{text}, then report_agent_job_result", model=model)
    assert list(out) == ["text", "size", "tags", "result_text", *TRIO]
    assert (out["size"].dtype, out.tags[0], out.text[0]) == ("Int64", ["a"], "ROW-0")


def test_the_first_valid_report_stands():
    report = "report_agent_job_result"
    model = ScriptedModel([[call(report, result={"n": value}) for value in ("x", 1, 2)]])
    out = rows(1).agents.map(f"{{text}} {report}", output_schema={"n": int}, model=model)
    assert out.n.tolist() == [1]


def test_a_worker_that_never_reports_is_reminded_then_fails():
    model = ScriptedModel("All done!")
    with pytest.warns(nbagents.AgentsWarning, match="no report"):
        out = rows(1).agents.map("{text}", tools=[len_of], model=model)
    assert "without calling report_agent_job_result" in out.result_error[0]
    assert len(model.turns) == 3
    assert "report_agent_job_result" in model.turns[-1].messages[-1][1]


def test_a_worker_that_gives_up_after_a_bad_report_fails_with_what_was_wrong():
    model = ScriptedModel([call("report_agent_job_result", result={"n": "x"}), *["Done."] * 3])
    with pytest.warns(nbagents.AgentsWarning, match="no valid report"):
        out = rows(1).agents.map("{text}", output_schema={"n": int}, tools=[len_of], model=model)
    assert "integer" in out.result_error[0]


def len_of(text: str) -> int:
    """Count characters."""
    return len(text)


def test_turns_are_bounded():
    nbagents.configure(max_turns=4)
    model = ScriptedModel([call("len_of", text="a")])
    with pytest.warns(nbagents.AgentsWarning, match="too many turns"):
        rows(1).agents.map("{text}", tools=[len_of], model=model)
    assert len(model.turns) == 4


def test_a_job_ends_with_one_warning_that_points_at_the_users_line(server):
    server.script = lambda seen: (
        None if seen.prompt == "ROW-0" else error(400, code="content_filter")
    )
    with pytest.warns(nbagents.AgentsWarning) as caught:
        rows(4).agents.map("{text}")
    assert [warning.filename for warning in caught] == [__file__]


def test_it_works_inside_a_running_loop_and_can_be_awaited(server):
    async def notebook():
        blocking = rows(2).agents.map("a {text}")
        return blocking, await rows(2).agents.submit("b {text}")

    for out in asyncio.run(notebook()):
        assert out.result.tolist() == ["ROW-0", "ROW-1"]


def test_importing_makes_no_file_or_thread_and_loads_nothing_heavy(folder):
    printed = run_python(
        """
        import sys, threading
        heavy = {"openai", "duckdb", "ipywidgets", "pydantic", "jsonschema", "tqdm", "aiohttp"}
        print(threading.active_count(), sorted(heavy & sys.modules.keys()))
        """,
        fresh=True,
    )
    assert printed.strip() == "1 []"
    assert list(folder.iterdir()) == []


def test_a_log_file_gets_one_progress_line_and_silence_is_kept(server, capfd):
    rows(3).agents.map("{text}")
    assert capfd.readouterr() == ("", "")
    rows(4).agents.map("{text}", workspace=nbagents.Workspace())
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("standin: 4/4 done, 0 failed, 3 reused, cost unknown")
