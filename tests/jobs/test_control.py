"""Concurrency, timeouts, cancel, resume, retry and interrupts."""

import asyncio
import signal
import threading

import pytest
from support import python, rows, run_python, until
from support.server import reports

import nbagents
from nbagents.testing import ScriptedModel, call


def hold(gate, held=lambda seen: True):
    """Return a script that keeps some requests waiting until the gate is set."""

    async def script(seen):
        while held(seen) and not gate.is_set():
            await asyncio.sleep(0.01)

    return script


@pytest.mark.parametrize(("limit", "peak"), [({"max_workers": 3}, 3), ({}, 64)])
def test_concurrency_is_bounded(server, limit, peak):
    server.script = hold(gate := threading.Event())
    job = rows(80).agents.submit("{text}", **limit)
    until(lambda: server.in_flight == peak)
    assert (job.status, job.progress.running, job.progress.pending) == ("running", peak, 80 - peak)
    gate.set()
    job.result()
    assert server.peak == peak


def test_one_at_a_time_runs_in_order(server):
    rows(8).agents.map("{text}", max_concurrency=1)
    assert server.prompts == rows(8).text.tolist()


def test_a_slow_row_holds_up_no_other_and_can_be_watched(server):
    server.script = hold(gate := threading.Event(), lambda seen: seen.prompt == "ROW-0")
    job = rows(9).agents.submit("{text}", max_concurrency=2)
    until(lambda: job.progress.completed == 8)
    assert job.to_frame().result_status.tolist() == ["running"] + ["completed"] * 8
    with pytest.raises(TimeoutError, match="still running"):
        job.result(timeout=0.01)
    assert rows(9).agents.submit("{text}", max_concurrency=2) is job
    gate.set()
    assert job.result().result.tolist() == rows(9).text.tolist()
    assert len(server.requests) == 9


def test_retry_asks_only_for_the_row_that_timed_out(server, job_time):
    server.script = hold(threading.Event(), lambda s: s.prompt == "ROW-1" and s.attempt == 1)
    job = rows(3).agents.submit("{text}", max_runtime_seconds=3)
    until(lambda: job.progress.completed == 2 and len(server.requests) == 3)
    job_time.advance(2.9)
    assert job.progress.running == 1
    job_time.advance(0.2)
    with pytest.warns(nbagents.AgentsWarning, match="1 of 3 rows failed: timeout"):
        out = job.result(60)
    assert out.result_error[1] == "timeout: worker exceeded max runtime of 3s"
    again = out.agents.job.retry().result()
    assert server.prompts[3:] == ["ROW-1"]
    assert again.result.tolist() == rows(3).text.tolist()
    assert again.agents.job.items().attempt_count.tolist() == [1, 2, 1]


def test_cancel_keeps_finished_rows_and_resume_runs_the_rest(server):
    server.script = hold(gate := threading.Event(), lambda seen: seen.prompt > "ROW-1")
    job = rows(5).agents.submit("{text}", max_concurrency=2)
    until(lambda: len(server.requests) == 4)
    assert job.cancel().status == "cancelled"
    with pytest.warns(nbagents.AgentsWarning, match="cancelled with 3 of 5 rows pending"):
        assert job.result().result_status.tolist() == ["completed"] * 2 + ["pending"] * 3
    until(lambda: server.in_flight == 0)
    gate.set()
    assert job.resume().result().result.tolist() == rows(5).text.tolist()
    assert sorted(server.prompts[4:]) == ["ROW-2", "ROW-3", "ROW-4"]
    assert job.agents().nickname.is_unique


def test_cancel_straight_after_submit_stops_the_job(server):
    server.script = hold(threading.Event())
    for number in range(5):
        assert rows(3).agents.submit(f"{number} {{text}}").cancel().progress.pending == 3


def test_stop_lets_running_rows_finish_and_leaves_the_rest_pending(server):
    async def script(seen):
        while len(server.requests) < 2 or (
            seen.prompt.startswith("ROW-1") and not (jobs and jobs[0].progress.completed)
        ):
            await asyncio.sleep(0.01)
        return reports({"ok": True}, stop=seen.prompt.startswith("ROW-0"))

    server.script, jobs = script, []
    jobs.append(
        rows(5).agents.submit("{text} report_agent_job_result with stop", max_concurrency=2)
    )
    with pytest.warns(nbagents.AgentsWarning, match="cancelled by worker request"):
        out = jobs[0].result()
    assert out.result_status.tolist() == ["completed"] * 2 + ["pending"] * 3
    assert jobs[0].status == "cancelled"


@pytest.mark.posix
def test_an_interrupt_keeps_finished_rows_and_the_same_call_runs_the_rest(server):
    server.script = hold(gate := threading.Event(), lambda seen: seen.prompt > "ROW-1")
    code = """
        pd.DataFrame({"text": [f"ROW-{n}" for n in range(5)]}).agents.map("{text}", max_workers=1)
    """
    with python(code, fresh=True) as process:
        until(lambda: len(server.requests) == 3)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt\n2 finished rows are kept" in process.communicate()[1]
    assert nbagents.jobs().status.tolist() == ["paused"]
    gate.set()
    job = rows(5).agents.map("{text}").agents.job
    assert sorted(server.prompts[3:]) == ["ROW-2", "ROW-3", "ROW-4"]
    assert (job.progress.reused, nbagents.jobs().id.tolist()) == (2, [job.id])


def test_a_script_that_ends_mid_job_leaves_it_resumable_in_another_process(server):
    server.script = hold(gate := threading.Event())
    job_id = run_python(
        """
        role = nbagents.Role("clerk", "", "House rules.")
        model = nbagents.OpenAIModel("m", temperature=0.5)
        df = pd.DataFrame({"text": ["ROW-0", "ROW-1"]})
        print(df.agents.submit("{text}", output_schema={"echo": str}, role=role, model=model).id)
        import atexit, time
        atexit.register(time.sleep, 0.5)  # The rows meet a Python that is shutting down.
        """,
        fresh=True,
    ).strip()
    gate.set()
    assert nbagents.job(job_id[:8]).resume().result().echo.tolist() == ["ROW-0", "ROW-1"]
    assert server.requests[-1].body["temperature"] == 0.5
    assert "House rules." in server.requests[-1].messages[0]["content"]


@pytest.mark.parametrize(
    "argument", ["tools=[nbagents.tool(lookup)]", "model=nbagents.OpenAIModel('m', api_key='mine')"]
)
def test_a_job_with_code_or_a_key_of_its_own_says_how_to_resume(server, argument):
    server.script = hold(threading.Event())
    code = f"def lookup(): ...\nprint(pd.DataFrame({{'t': [1]}}).agents.submit('x', {argument}).id)"
    with pytest.raises(nbagents.AgentsError, match="Run the call that started it again"):
        nbagents.job(run_python(code, fresh=True).strip()).resume()


def test_nicknames_are_trees_and_never_repeat():
    agents = rows(205).agents.map("{text}", model=ScriptedModel("ok")).agents.job.agents()
    assert agents.nickname[[0, 100, 200]].tolist() == ["Ash", "Ash 2", "Ash 3"]
    assert agents.nickname.is_unique
    assert agents.agent_id.is_unique


def test_a_tool_can_run_a_job_of_its_own():
    def inner(text: str) -> str:
        """Ask another model."""
        return rows(1).agents.map(text, model=ScriptedModel("inner")).result[0]

    def script(turn):
        return {"got": turn.tool_results[0]} if turn.number else call("inner", text=turn.prompt)

    out = rows(3).agents.map("{text}", tools=[inner], model=ScriptedModel(script))
    assert out.got.tolist() == ["inner"] * 3
