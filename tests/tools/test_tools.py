"""Python functions as tools."""

import asyncio
import datetime as dt
import functools
import sys
import threading
from typing import Literal

import pandas as pd
import pydantic
import pytest
from support import rows, run_python, until
from support.acting import DONE, each_row, one_row, use

import nbagents
from nbagents.testing import ScriptedModel, call


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Parameters
    ----------
    a
        The first.
    """
    return a + b


def test_a_tools_integer_reaches_the_column_and_the_transcript():
    def script(turn):
        return {"sum": int(turn.tool_results[0])} if turn.number else call("add", a=40)

    out = one_row().agents.map(
        "{n}", tools=[add], output_schema={"sum": int}, model=ScriptedModel(script)
    )
    assert out["sum"].tolist() == [41]
    assert out["sum"].dtype == "Int64"
    events = {e["kind"]: e for e in reversed(out.agents.job.transcript("row-1"))}
    assert events["tool_call"]["arguments"] == '{"a":40}'
    assert events["tool_result"]["output"] == "41"
    assert events["completed"]["result"] == '{"sum":41}'


def test_rows_have_their_own_transcripts_and_none_waits_for_another():
    last_row_done = threading.Event()

    def note(row: str) -> bool:
        return row == "ROW-2" or last_row_done.wait(60)

    def script(turn):
        if turn.number < {"ROW-0": 0, "ROW-1": 2, "ROW-2": 1}[turn.prompt]:
            return call("note", row=turn.prompt)
        if turn.prompt == "ROW-2":
            last_row_done.set()
        return DONE

    job = rows(3).agents.map("{text}", tools=[note], model=ScriptedModel(script)).agents.job
    results = [
        [e["output"] for e in job.transcript(item) if e.get("name") == "note" and "output" in e]
        for item in ("row-1", "row-2", "row-3")
    ]
    assert results == [[], ["true", "true"], ["true"]]


def test_the_model_reads_the_signature_and_the_docstring(server):
    one_row().agents.map("{n}", tools=[add], output_schema={"ok": bool})
    described = server.requests[0].body["tools"][0]["function"]
    assert (described["name"], described["description"]) == ("add", "Add two numbers.")
    assert described["parameters"]["required"] == ["a"]
    assert described["parameters"]["properties"] == {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "integer", "default": 1},
    }


def test_every_kind_of_callable_is_a_tool():
    class Counter:
        async def __call__(self, by: int):
            return by + 1

        @nbagents.tool(timeout=60)
        def method(self, by: int):
            return by + 2

    async def later(by: int, /):
        return by + 3

    @functools.cache
    def cached(by: int):
        return by + 4

    def generate(by: int):
        yield by

    tools = [Counter(), Counter().method, later, cached, generate, functools.partial(add, b=5)]
    calls = [call(name, by=1) for name in ("Counter", "method", "later", "cached", "generate")]
    assert use(*calls, call("add", a=1), tools=tools) == ["2", "3", "4", "5", "[1]", "6"]


def test_a_sync_wrapper_around_an_async_function_runs_off_the_loop():
    async def fetch(key: str):
        return key * 2

    @functools.wraps(fetch)
    def blocking(key):
        return asyncio.run(fetch(key))

    assert use(call("fetch", key="a"), tools=[blocking]) == ["aa"]


def test_arguments_arrive_as_their_types_and_results_leave_exact():
    class Place(pydantic.BaseModel):
        city: str

    def book(day: "dt.date", place: Place, schema: Literal["a", "b"] = "a") -> "Unknown":  # noqa: F821
        return {"next": day + dt.timedelta(1), "place": place, "schema": schema, "id": 2**53 + 1}

    booking = call("book", day="2026-02-28", place={"city": "Tromsø"}, schema=None)
    assert use(booking, tools=[book]) == [
        '{"next":"2026-03-01","place":{"city":"Tromsø"},"schema":"a","id":9007199254740993}'
    ]


def test_bad_arguments_and_exceptions_go_back_to_the_model():
    def fail():
        raise KeyError("gone")

    async def leave():
        sys.exit(3)

    calls = [call("add", a="x"), call("add"), call("add", a=1, c=2), call("fail"), call("leave")]
    with pytest.warns(nbagents.AgentsWarning, match="tool failed: leave"):
        wrong, missing, extra, raised, left = use(*calls, tools=[add, fail, leave])
    assert "a: Input should be a valid integer" in wrong
    assert "a: Field required" in missing
    assert "c: Extra inputs" in extra
    assert raised == "Error: KeyError: 'gone'"
    assert left == "Error: SystemExit: 3"


def test_the_model_cannot_set_what_a_partial_fixes():
    [output] = use(call("add", a=1, b=9), tools=[functools.partial(add, b=5)])
    assert "b: Extra inputs" in output


def takes_a_frame(frame: pd.DataFrame): ...
def report_agent_job_result(): ...
def read_file(): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (["add"], "must be a function"),
        (add, "must be a list"),
        ([lambda: 1], "Define it with def"),
        ([add, functools.partial(add, b=2)], "two tools named 'add'"),
        ([report_agent_job_result], "two tools named 'report_agent_job_result'"),
        ([read_file], "two tools named 'read_file'"),
        ([takes_a_frame], "takes_a_frame has no JSON form"),
    ],
)
def test_a_bad_tool_is_refused_before_any_request(tools, message):
    model = ScriptedModel(DONE)
    with pytest.raises(nbagents.AgentsError, match=message):
        one_row().agents.map("{n}", tools=tools, role="explorer", model=model)
    assert not model.turns


@pytest.mark.parametrize("options", [{"rpm": 0}, {"timeout": "soon"}, {"caller_loop": True}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(nbagents.AgentsError, match=next(iter(options))):
        nbagents.tool(add, **options)


def test_a_marked_tool_is_still_the_function():
    for marked in (nbagents.tool(add), nbagents.tool(cache=True)(add)):
        assert (marked(1, b=2), marked.__name__, marked.__doc__) == (3, "add", add.__doc__)


def test_rows_that_ask_the_same_share_one_call_but_not_a_failure():
    asked = []

    @nbagents.tool(cache=True)
    async def look(key: str):
        asked.append(key)
        await asyncio.sleep(0.05)
        if len(asked) == 1:
            raise ConnectionError("blip")
        return key.upper()

    out = rows(6).agents.map(
        "{text}", tools=[look], model=each_row(lambda _: call("look", key="a"))
    )
    assert sorted(out["got"]) == ["A"] * 6
    assert asked == ["a", "a"]


def test_a_rate_limit_spaces_calls_and_stops_the_rows_clock(job_time):
    @nbagents.tool(rpm=1.5)
    async def now():
        return asyncio.get_running_loop().time()

    model = each_row(lambda _: call("now"))
    job = rows(3).agents.submit("{text}", tools=[now], model=model, max_runtime_seconds=50)
    for done in (1, 2):  # The last row waits for 80 s.
        until(lambda done=done: job.progress.completed == done)
        job_time.skip_wait(39, 41)
    times = sorted(map(float, job.result(60)["got"]))
    assert [at - times[0] for at in times] == pytest.approx([0, 40, 80], abs=0.1)


def test_a_tool_that_hangs_times_out():
    release = threading.Event()

    @nbagents.tool(timeout=0.05)
    def stuck():
        release.wait()

    with pytest.warns(nbagents.AgentsWarning, match="tool failed: stuck"):
        assert use(call("stuck"), tools=[stuck]) == ["Error: stuck timed out after 0.05 s."]
    release.set()


def test_rows_run_again_when_a_tool_changes_but_not_when_its_limits_or_key_do():
    def requests(function):
        model = ScriptedModel(DONE)
        one_row().agents.map("{n}", tools=[function], model=model)
        return len(model.turns)

    def look(region="", api_key=""):
        return 1

    assert requests(functools.partial(look, region="eu", api_key="one")) == 1
    assert requests(nbagents.tool(functools.partial(look, region="eu", api_key="two"), rpm=9)) == 0
    assert requests(functools.partial(look, region="us", api_key="two")) == 1

    def look(region="", api_key=""):
        return 2

    assert requests(functools.partial(look, region="us", api_key="two")) == 1


def test_rows_with_a_tool_are_reused_by_another_process():
    code = """
        import functools
        from nbagents.testing import ScriptedModel
        def look(connection, key: str): return key
        model = ScriptedModel({"ok": True})
        tools = [functools.partial(look, object())]
        pd.DataFrame({"n": [1]}).agents.map("{n}", tools=tools, model=model)
        print(len(model.turns))
    """
    assert [run_python(code, fresh=True).strip() for _ in range(2)] == ["1", "0"]
