"""The latest call's cap, policy and limits hold, and a finished job lets go of its tools."""

import asyncio
import gc
import json
import threading
import warnings
import weakref

import duckdb
import pytest
from support import rows, run_python, until
from support.server import Say, error, gated

import nbagents
from nbagents import OpenAIModel, Workspace
from nbagents.testing import ScriptedModel, call


def dollar_a_row():
    return OpenAIModel("m", price=(0, 10_000), max_tokens=100)


@pytest.fixture
def gate(server):
    """Hold every reply back until this is set."""
    opened = threading.Event()
    server.script = gated(opened, lambda seen: Say("ok", tokens=(10, 100)))
    return opened


def paused(job):
    with pytest.warns(nbagents.AgentsWarning, match="Raise max_cost"):
        job.result()
    return job


def cost_after_a_restart(job):
    code = f"job = nbagents.job({job.id!r}); job.resume().result(); print(job.usage.cost)"
    return float(run_python(code))


@pytest.fixture
def guarded():
    """A cancelled job whose tool needs approval, from a workspace that approves everything."""
    ran, opened = [], threading.Event()

    @nbagents.tool(approval=True)
    def wipe() -> str:
        """Wipe it."""
        ran.append(True)
        return "wiped"

    async def script(turn):
        while not opened.is_set():
            await asyncio.sleep(0.005)
        return {"got": turn.tool_results[-1]} if turn.number else call("wipe")

    def submit(approval):
        workspace = Workspace(progress=False, approval=approval)
        return rows(1).agents.submit("{text}", tools=[wipe], model=model, workspace=workspace)

    model = ScriptedModel(script)
    return submit(lambda request: True), submit, opened, ran


@pytest.mark.parametrize(
    "way", ["the call again", "while it runs", "resume", "resume while it runs", "the old handle"]
)
def test_the_latest_approval_policy_holds(guarded, way):
    first, submit, opened, ran = guarded
    if not way.endswith("while it runs"):
        first.cancel()
    if way.startswith("resume"):
        job = Workspace(progress=False, approval="never").job(first.id).resume()
    else:
        job = submit("never")
    if way == "the old handle":
        job = first.cancel().resume()
    opened.set()
    assert "never" in job.result().got[0]
    assert (job.id, ran) == (first.id, [])


def test_looking_at_a_job_from_another_workspace_widens_nothing(guarded):
    first, submit, opened, ran = guarded
    job = submit("never").cancel()
    Workspace(progress=False, approval=lambda request: True).job(first.id).summary()
    opened.set()
    assert "never" in job.resume().result().got[0]
    assert not ran


def test_a_handle_does_not_keep_a_sandbox_that_configure_has_taken_away(server, gate):
    nbagents.configure(sandbox="workspace-write")
    job = rows(1).agents.submit("{text}", role="worker").cancel()
    nbagents.configure(sandbox="read-only")
    with pytest.raises(nbagents.AgentsError, match="sandbox"):
        job.resume()


def test_setting_a_fixed_argument_of_a_workspace_is_refused():
    with pytest.raises(AttributeError, match="sandbox"):
        Workspace().sandbox = "read-only"


def test_a_pause_without_reuse_does_not_advise_the_call_that_would_pay_again(server, gate):
    gate.set()
    with pytest.warns(nbagents.AgentsWarning, match=r"To go on, use job.resume\(\)"):
        rows(3).agents.map("{text}", model=dollar_a_row(), max_cost=1.5, reuse=False)


def test_a_cap_that_a_rerun_adds_is_stored(server, gate):
    job = rows(8).agents.submit("{text}", model=dollar_a_row(), max_concurrency=1).cancel()
    rows(8).agents.submit("{text}", model=dollar_a_row(), max_concurrency=1, max_cost=4.5).cancel()
    gate.set()
    assert 3 <= cost_after_a_restart(job) <= 4.5


@pytest.mark.parametrize("way", ["resume", "the call again"])
def test_a_cap_that_was_raised_is_stored(server, gate, way):
    gate.set()
    job = paused(rows(8).agents.submit("{text}", model=dollar_a_row(), max_cost=1.5))
    gate.clear()
    if way == "resume":
        job.resume(max_cost=100).cancel()
    else:
        rows(8).agents.submit("{text}", model=dollar_a_row(), max_cost=100).cancel()
    gate.set()
    cost_after_a_restart(job)
    assert nbagents.job(job.id).status == "completed"


@pytest.mark.parametrize("way", ["resume", "the call again"])
@pytest.mark.parametrize("before", [None, 100])
def test_a_new_cap_applies_to_a_running_job(server, gate, way, before):
    task = {"instruction": "{text}", "model": dollar_a_row(), "max_concurrency": 3}
    job = rows(20).agents.submit(**task, max_cost=before)
    until(lambda: server.in_flight == 3)
    same = (
        job.resume(max_cost=4.5)
        if way == "resume"
        else rows(20).agents.submit(**task, max_cost=4.5)
    )
    gate.set()
    assert same is job
    assert (paused(job).usage.cost, len(server.requests)) == (4, 4)


def test_a_new_cap_also_stops_calls_that_wait_for_the_rate_limit(server, gate):
    model = OpenAIModel("paced", price=(0, 10_000), max_tokens=100, rpm=0.1)
    job = rows(9).agents.submit("{text}", model=model)
    until(lambda: job.progress.running == 9 and server.requests)
    job.resume(max_cost=1.5)
    gate.set()
    assert paused(job).progress.completed == len(server.requests) == 1


def test_a_new_concurrency_applies_to_a_running_job(server, gate):
    job = rows(9).agents.submit("{text}", max_concurrency=1)
    rows(9).agents.submit("{text}", max_concurrency=4)
    until(lambda: server.in_flight == 4)
    gate.set()
    assert job.result().result.notna().all()
    assert server.peak == 4


def test_a_limit_that_a_running_job_cannot_take_is_named(server, gate):
    job = rows(2).agents.submit("{text}")
    with pytest.warns(nbagents.AgentsWarning, match="keeps its earlier max_runtime_seconds"):
        rows(2).agents.submit("{text}", max_runtime_seconds=600)
    gate.set()
    assert job.result().result.notna().all()


def test_a_cap_given_when_no_row_is_pending_holds_for_the_retry(server):
    server.script = lambda seen: Say("", refusal="no", tokens=(10, 100))
    with pytest.warns(nbagents.AgentsWarning, match="3 of 3 rows failed"):
        job = rows(3).agents.map("{text}", model=dollar_a_row()).agents.job
    assert paused(job.resume(max_cost=4.5).retry()).usage.cost == 4


class Index:
    def look(self, key: int) -> int:
        """Look a key up."""
        return key


def test_finished_jobs_let_go_of_their_tools_models_and_approval_functions():
    made = []
    for number in range(4):
        index, model = Index(), ScriptedModel({"number": number})
        workspace = Workspace(
            progress=False, model=model, approval=lambda request, kept=index: True
        )
        rows(2).agents.map("{text}", tools=[index.look], workspace=workspace)
        made.append([weakref.ref(index), weakref.ref(model)])
    gc.collect()
    assert [found() for run in made[:-1] for found in run] == [None] * 6


def test_a_job_can_be_retried_by_id_while_its_tools_are_still_in_use(server):
    index, failing = Index(), True
    server.script = lambda seen: error(400, code="content_filter") if failing else None
    with warnings.catch_warnings(action="ignore"):
        job_id = rows(1).agents.map("{text}", tools=[index.look]).agents.job.id
    failing = False
    rows(1).agents.map("Another job: {text}")
    gc.collect()
    assert nbagents.job(job_id).retry().result().result_status.tolist() == ["completed"]


def rewrite_info(job_id, change):
    with duckdb.connect(f".nbagents/{job_id}.duckdb") as db:
        info = json.loads(db.execute("SELECT info FROM job").fetchall()[0][0])
        change(info)
        db.execute("UPDATE job SET info = ?", [json.dumps(info)])


def test_a_stored_model_of_an_unknown_kind_is_not_taken_for_another(server, gate):
    job = rows(2).agents.submit("{text}").cancel()
    rewrite_info(job.id, lambda info: info["recipe"]["call"]["model"].update(kind="future"))
    code = f"""
    try:
        nbagents.job({job.id!r}).resume()
    except nbagents.AgentsError as error:
        print(error)
    """
    assert "of the kind 'future'" in run_python(code)


def test_fields_that_a_later_release_adds_to_a_job_are_passed_over(server):
    job = rows(2).agents.map("{text}").agents.job
    rewrite_info(job.id, lambda info: info.update(later=1))
    assert run_python(f"print(nbagents.job({job.id!r}).progress.completed)") == "2\n"
