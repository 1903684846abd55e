"""Spending that counts across jobs: a workspace's budget, and the cap of a job that grew."""

import asyncio
import datetime as dt
import time

import pytest
from support import python, rows
from support.server import Say

import nbagents
from nbagents import AgentsError, AgentsWarning, OpenAIModel, Workspace

DOLLAR_A_REPLY = {"price": (0, 10_000), "max_tokens": 100}


@pytest.fixture(autouse=True)
def dear(server):
    async def script(seen):
        await asyncio.sleep(0.01)
        return Say(seen.prompt, tokens=(1, 100))

    server.script = script


def run(frame, instruction="{text}", **options):
    model = OpenAIModel("m", **DOLLAR_A_REPLY)
    return frame.agents.map(instruction, model=model, **options).agents.job


def test_a_budget_holds_over_jobs_deletes_prunes_and_a_lost_ledger(server, folder):
    workspace = Workspace(budget=8, progress=False)
    run(rows(2), "a {text}").delete()  # spent without the budget, in the same store
    run(rows(3), "b {text}", workspace=workspace)
    nbagents.prune(keep_answers=False)
    (folder / ".nbagents" / "ledger.sqlite").unlink()
    with pytest.warns(AgentsWarning, match=r"\$8 of the workspace's \$8 is spent this month"):
        job = run(rows(9), workspace=workspace)
    assert (job.progress.completed, len(server.requests)) == (3, 8)
    Workspace(budget=20, progress=False).job(job.id).resume().result()
    assert len(server.requests) == 14


def test_a_budget_holds_over_processes(server):
    code = f"""
        import os
        df = pd.DataFrame({{"text": [f"{{os.getpid()}} {{n}}" for n in range(60)]}})
        model = nbagents.OpenAIModel("m", **{DOLLAR_A_REPLY})
        df.agents.map("{{text}}", model=model, workspace=nbagents.Workspace(budget=70))
    """
    with python(code) as one, python(code) as other:
        said = one.communicate()[1] + other.communicate()[1]
    assert (len(server.requests), "budget: " in said) == (70, True)


@pytest.mark.parametrize(("period", "asked"), [("day", 4), ("month", 4), (None, 2)])
@pytest.mark.filterwarnings("ignore:.*budget")
def test_a_new_period_starts_afresh(server, monkeypatch, period, asked):
    workspace, now = Workspace(budget=2, budget_period=period, progress=False), time.time
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: now() - dt.timedelta(days=40).total_seconds())
        run(rows(2), "then {text}")
    run(rows(5), workspace=workspace)
    assert len(server.requests) == asked


def test_a_budget_needs_a_price_and_a_known_period(server):
    with pytest.raises(AgentsError, match="budget needs a price"):
        rows(1).agents.map("{text}", workspace=Workspace(budget=1))
    with pytest.raises(AgentsError, match="budget_period must be"):
        Workspace(budget=1, budget_period="week")


@pytest.mark.filterwarnings("ignore:.*max_cost")
def test_a_paused_job_that_grows_or_is_shuffled_gets_no_new_cap(server, capsys):
    run(rows(20), max_cost=3)
    run(rows(21), max_cost=3)
    assert "$3 spent so far counts against max_cost" in capsys.readouterr().err
    run(rows(22)[::-1], max_cost=5)
    job = run(rows(20), max_cost=6)
    assert len(server.requests) == 6
    job.resume(max_cost=30).result()
    asked = len(server.requests)
    run(rows(30), max_cost=4)  # That job is complete, so this is new work.
    assert len(server.requests) == asked + 4


@pytest.mark.filterwarnings("ignore:.*max_cost")
def test_other_rows_get_a_cap_of_their_own(server):
    run(rows(10), max_cost=2)
    run(rows(20)[10:], max_cost=2)
    assert len(server.requests) == 4
