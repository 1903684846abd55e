"""A tool's failure goes back to the model, is retried, or ends the row. It is never an answer."""

import asyncio
import json
import os
import sqlite3
import urllib.error
from pathlib import Path

import pytest
from support import rows
from support.acting import workspace

import nbagents
from nbagents.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")


def http(status):
    def fail():
        raise urllib.error.HTTPError("http://registry.test", status, "said", None, None)

    return fail


def raising(error):
    def fail():
        raise error

    return fail


def wrapped():
    raise ValueError("The lookup failed.") from ConnectionRefusedError()


MISTAKES = {
    "key": lambda: {}["Acme"],
    "value": raising(ValueError("503 is no year")),
    "file": lambda: Path("ROW-0.txt").read_text(),
    "type": raising(TypeError("A year is a number.")),
    "404": http(404),
    "sql": lambda: sqlite3.connect(":memory:").execute("SELECT nope"),
    "in words": raising(RuntimeError("No such firm")),
}
PASSING = {
    "connection": raising(ConnectionResetError()),
    "timeout": raising(TimeoutError()),
    "503": http(503),
    "429": http(429),
    "error page": lambda: json.loads("<html>"),
    "in words": raising(ValueError("Rate limit exceeded")),
    "wrapped": wrapped,
}
BROKEN = {
    "401": http(401),
    "variable": lambda: os.environ["NO_SUCH_VARIABLE"],
    "bug": lambda: None.staff,
    "wrong type": lambda: {}.get("firm")[0],
    "own file": lambda: Path("registry.csv").read_text(),
    "own table": lambda: sqlite3.connect(":memory:").execute("SELECT 1 FROM firms"),
    "other": raising(RuntimeError("boom")),
}
FAILURES = {"mistake": MISTAKES, "passing": PASSING, "broken": BROKEN}


def headcount(firm: str) -> int:
    """Fail as the file ``faults`` says, as often as it has lines for this firm."""
    lines = Path("faults").read_text().splitlines()
    with open("calls", "a") as log:
        log.write(f"{firm}\n")
    for line in (line for line in lines if line.startswith((f"{firm}/", "*/"))):
        _, kind, name, times = line.split("/")
        if Path("calls").read_text().split().count(firm) <= int(times):
            FAILURES[kind][name]()
    return 17


def gives_up(turn):
    if not turn.tool_results:
        return call("headcount", firm=turn.prompt)
    return {"staff": 17 if turn.tool_results[-1] == "17" else None}


def run(faults, size=1, script=gives_up, tool=headcount, **options):
    Path("faults").write_text(faults)
    where = workspace(max_attempts=3, approval=lambda request: True)
    options |= {"output_schema": {"staff": int | None}, "tools": [tool], "workspace": where}
    return rows(size).agents.map("{text}", model=ScriptedModel(script), **options)


def calls_made():
    return len(Path("calls").read_text().split())


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_the_call_goes_back_to_the_model(name):
    out = run(f"*/mistake/{name}/9")
    assert (out.result_json[0], calls_made()) == ('{"staff":null}', 1)


@pytest.mark.parametrize("name", PASSING)
def test_a_passing_fault_is_retried_without_asking_the_model(name):
    out = run(f"*/passing/{name}/2")
    assert (out.staff[0], calls_made(), out.agents.job.usage.requests) == (17, 3, 2)


@pytest.mark.parametrize("fault", ["passing/503", *(f"broken/{name}" for name in BROKEN)])
def test_a_tool_that_stays_broken_fails_its_row_and_leaves_no_answer(fault):
    out = run(f"ROW-1/{fault}/99", 3)
    assert out.result_status.tolist() == ["completed", "failed", "completed"]
    assert out.result_error[1].startswith("tool failed: headcount: ")
    out = run("", 3)
    assert (out.staff.tolist(), out.agents.job.progress.reused) == ([17] * 3, 2)


@pytest.mark.parametrize("fault", ["passing/connection", "broken/401"])
def test_an_outage_of_every_row_pauses_the_job(fault):
    job = run(f"*/{fault}/99", 100, max_concurrency=2).agents.job
    assert (job.status, job.progress.pending) == ("paused", 100)
    assert "A tool keeps failing" in job.summary()["job_error"]
    assert job.usage.requests < 20
    Path("faults").write_text("")
    assert job.resume().result().staff.tolist() == [17] * 100


def test_a_model_that_calls_a_broken_tool_again_may_finish():
    def persists(turn):
        return {"staff": 17} if "17" in turn.tool_results else call("headcount", firm="a")

    assert run("*/broken/other/1", script=persists).staff[0] == 17


def test_an_approved_call_is_not_made_twice():
    out = run("*/passing/timeout/1", tool=nbagents.tool(headcount, approval=True))
    assert (out.result_status[0], calls_made()) == ("pending", 1)


def test_a_call_that_times_out_is_made_once_more():
    @nbagents.tool(timeout=0.5)
    async def headcount(firm: str) -> int:
        if not Path("tried").exists():
            Path("tried").touch()
            await asyncio.Future()
        return 17

    assert run("", tool=headcount).staff[0] == 17


def test_a_sub_agents_outage_is_its_rows():
    def script(turn):
        if turn.prompt == "help":
            return "No idea." if turn.tool_results else call("headcount", firm="a")
        steps = [call("spawn_agent", message="help"), call("wait_agent"), {"staff": None}]
        return steps[turn.number]

    role = nbagents.Role("boss", "Delegates.", "Delegate.", delegate=True)
    assert run("*/passing/503/99", script=script, role=role).result_status[0] == "pending"
