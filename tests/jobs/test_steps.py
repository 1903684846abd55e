"""A finished step is never paid for or done again: a turn, a sample, a part, a patch."""

import asyncio
from collections import Counter

import pandas as pd
import pytest
from support import rows, until
from support.acting import workspace
from support.server import Say, calls, error, reports

import nbagents
from nbagents import OpenAIModel, Role

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
PATCH = {"path": "log.txt", "old": "end", "new": "line\nend"}


def dear(**options):
    return OpenAIModel("m", price=(0, 10_000), max_tokens=100, **options)


def billed(said):
    said.tokens = (1, 100)
    return said


@pytest.fixture
def log(folder):
    (path := folder / "log.txt").write_text("end")
    return lambda: path.read_text().count("line")


def edit(frame, **options):
    asked = []
    allowing = workspace(approval=lambda request: asked.append(request.kind) or True)
    options = {"role": "worker", "workspace": allowing, "model": dear()} | options
    return frame.agents.map("{text}", output_schema={"done": bool}, **options).agents.job


def test_a_vote_under_a_cap_finishes_rows_and_an_added_row_restarts_none(server):
    server.script = lambda seen: Say({"c": "a"}, tokens=(1, 100))
    options = {"output_schema": {"c": ["a", "b"]}, "samples": 5, "model": dear()}
    assert rows(30).agents.map("{text}", max_cost=54, **options).c.count() >= 9
    assert rows(31).agents.map("{text}", **options).c.count() == 31
    assert set(Counter(server.prompts).values()) == {5}


@pytest.mark.parametrize("between", ["nothing", "a prune", "a lost ledger"])
def test_an_added_row_restarts_no_half_done_row(server, folder, between):
    def look(turn: int) -> str:
        with open("looks", "a") as file:
            file.write(str(turn))
        return "seen"

    async def script(seen):
        if (turn := len(seen.tool_results)) == 2 and hangs:
            await asyncio.Future()
        return calls("look", turn=turn) if turn < 2 else reports({"done": True})

    server.script, hangs, options = script, True, {"tools": [nbagents.tool(look, version="1")]}
    job = rows(3).agents.submit("{text}", **options)
    until(lambda: len(server.requests) == 9)
    job.cancel()
    hangs = False
    if between == "a prune":
        assert len(nbagents.prune()) == 1
    elif between == "a lost ledger":
        (folder / ".nbagents" / "ledger.sqlite").unlink()
    out = rows(4).agents.map("{text}", **options)
    assert (out.done.all(), len(server.requests)) == (True, 9 + 3 + 3)
    assert sorted((folder / "looks").read_text()) == [*"00001111"]
    kinds = [entry["kind"] for entry in out.agents.job.transcript("row-1")]
    assert (kinds.count("replayed"), kinds.count("usage"), kinds.count("tool_result")) == (2, 1, 3)


@pytest.mark.parametrize("way", ["retry", "the call again", "a grown table"])
def test_a_row_that_failed_after_its_patch_does_not_patch_again(server, log, way):
    def script(seen):
        if not seen.tool_results:
            return calls("apply_patch", **PATCH)
        return reports({"done": True}) if mended else Say("", refusal="no")

    server.script, mended = script, False
    job = edit(rows(1))
    assert (job.progress.failed, log()) == (1, 1)
    mended = True
    if way == "retry":
        job.retry().result()
    else:
        job = edit(rows(1) if way == "the call again" else rows(1).assign(more="column"))
    assert (job.progress.completed, log(), len(server.requests)) == (1, 1, 3)


@pytest.mark.parametrize("then", ["end", "line\nend and more"])
def test_a_paused_row_patches_again_only_if_its_patch_was_undone(server, folder, log, then):
    steps = [calls("apply_patch", **PATCH), calls("read_file", path="log.txt")]
    server.script = lambda seen: billed([*steps, reports({"done": True})][len(seen.tool_results)])
    for cap in 1, 2:
        assert (edit(rows(1), max_cost=cap).status, log()) == ("paused", 1)
    (folder / "log.txt").write_text(then)
    assert (edit(rows(1)).progress.completed, log(), len(server.requests)) == (1, 1, 3)


def test_a_row_whose_patch_only_a_lost_ledger_knew_fails_and_does_not_patch_again(
    server, folder, log
):
    server.script = lambda seen: billed(calls("apply_patch", **PATCH))
    for size in 1, 2:
        edit(rows(size), max_cost=1)
    assert len(nbagents.prune()) == 1
    (folder / ".nbagents" / "ledger.sqlite").unlink()
    with pytest.warns(nbagents.AgentsWarning, match="steps of 1 half-done"):
        nbagents.jobs()
    server.script = lambda seen: reports({"done": True})
    for _ in range(2):
        out = edit(rows(2)).to_frame()
        assert (out.result_status.tolist(), log()) == (["failed", "completed"], 1)
        assert "reuse=False" in out.result_error[0]
    edit(rows(1), reuse=False)
    assert edit(rows(2)).progress.reused == 2


def test_a_resumed_lead_and_its_child_pay_for_no_turn_and_make_no_patch_again(server, log):
    def script(seen):
        turn = len(seen.tool_results)
        if seen.prompt == "edit":
            return billed(Say("edited") if turn else calls("apply_patch", **PATCH))
        steps = [calls("spawn_agent", message="edit"), calls("wait_agent"), reports({"done": True})]
        return billed(steps[turn])

    server.script = script
    lead = Role("lead", "Leads.", "Lead.", delegate=True, sandbox_mode="workspace-write")
    job = edit(rows(1), role=lead, max_cost=4)
    assert (job.status, log()) == ("paused", 1)
    assert job.resume(max_cost=9).result().done.tolist() == [True]
    assert (log(), len(server.requests)) == (1, 5)


@pytest.mark.parametrize("answered", [True, False])
def test_a_rerun_after_a_follow_up_does_not_patch_again(server, log, answered):
    def script(seen):
        asked = sum(message["role"] == "user" for message in seen.messages)
        if seen.messages[-1]["role"] == "user":
            return calls("apply_patch", **PATCH)
        if asked == 1:
            return reports({"done": True})
        return "again" if answered else Say("", refusal="no")

    server.script = script
    job = edit(rows(1))
    if answered:
        job.send("row-1", "One more.")
    else:
        with pytest.raises(nbagents.AgentsError, match="no answer"):
            job.send("row-1", "One more.")
    assert (edit(rows(1)).progress.reused, log()) == (1, 2)


def test_steps_after_a_denial_still_depend_on_the_rows_file(server, folder):
    def script(seen):
        steps = [calls("apply_patch", **PATCH), calls("read_file", path="log.txt")]
        turn = len(seen.tool_results)
        return billed(steps[turn] if turn < 2 else reports({"got": seen.tool_results[1]}))

    def run(cap):
        options = {"role": "worker", "workspace": workspace(approval="never"), "model": dear()}
        return pd.DataFrame({"path": ["log.txt"]}).agents.map("{path}", max_cost=cap, **options)

    server.script = script
    (folder / "log.txt").write_text("first end")
    run(2)
    (folder / "log.txt").write_text("second end")
    assert "second" in run(9).got[0]


def test_a_row_that_ran_out_of_turns_goes_on_when_it_has_more(server):
    def look() -> str:
        return "seen"

    server.script = lambda seen: reports({"n": 4}) if seen.tool_results[3:] else calls("look")
    for turns, status in (3, "failed"), (5, "completed"):
        out = rows(1).agents.map("{text}", tools=[look], workspace=workspace(max_turns=turns))
        assert out.result_status.tolist() == [status]
    assert len(server.requests) == 5


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("added", [2, 20])
@pytest.mark.parametrize("batch", [False, True])
def test_reused_rows_do_not_prove_that_the_server_works(server, status, added, batch):
    options = {"model": OpenAIModel("m", batch=batch), "workspace": workspace(max_attempts=1)}
    rows(10).agents.map("{text}", **options)
    server.script = lambda seen: error(status, "It is down.")
    try:
        job = rows(10 + added).agents.map("{text}", **options).agents.job
    except nbagents.JobError as stopped:
        job = stopped.job
    assert (job.progress.failed, job.progress.pending) == (0, added)
    server.script = None
    assert job.resume().result().result.notna().all()


def test_a_file_that_cannot_be_loaded_does_not_fail_its_twin(server, folder):
    for name in "a.pdf", "b.txt":
        (folder / name).write_text("hello")
    out = pd.DataFrame({"path": ["a.pdf", "b.txt"]}).agents.map("Read", attachments="path")
    assert out.result_status.tolist() == ["failed", "completed"]
