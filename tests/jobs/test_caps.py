"""Rows with tools near a cap, rows that are interrupted, and cost that is only reserved."""

import asyncio
import random

import pytest
from support import python, rows, run_python, until
from support.acting import workspace
from support.server import Say, calls, reports

import nbagents
from nbagents import OpenAIModel

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
DONE = {"done": True}


def dollar_a_reply():
    return OpenAIModel("m", price=(0, 10_000), max_tokens=100)


def look(turn: int) -> str:
    with open("looks", "a") as log:
        log.write(str(turn))
    return f"finding number {turn}"


def billed(said):
    said.tokens = (1, 100)
    return said


def looks(times, result=DONE, hang_at=None):
    async def script(seen):
        turn = len(seen.tool_results)
        if turn == hang_at:
            await asyncio.Future()
        return billed(calls("look", turn=turn) if turn < times else reports(result))

    return script


def run(count=1, **options):
    options = {"tools": [look], "model": dollar_a_reply()} | options
    return rows(count).agents.map("{text}", **options).agents.job


@pytest.mark.parametrize(("turns", "cap"), [(2, 21), (5, 16), (5, 100), (12, 50)])
def test_a_cap_finishes_as_many_rows_as_it_can_pay_for(server, turns, cap):
    chance = random.Random(cap)

    async def script(seen):
        await asyncio.sleep(chance.random() / 200)
        return await looks(turns - 1)(seen)

    server.script = script
    job = run(100, max_cost=cap)
    assert job.progress.completed >= 0.9 * (cap // turns)
    assert len(server.requests) == job.usage.cost <= cap


@pytest.mark.parametrize("max_threads", [None, 2])
def test_rows_with_sub_agents_finish_under_a_cap(server, max_threads):
    def script(seen):
        if seen.prompt == "help":
            return billed(Say("helped"))
        steps = [calls("spawn_agent", message="help"), calls("wait_agent"), reports(DONE)]
        return billed(steps[len(seen.tool_results)])

    server.script = script
    role = nbagents.Role("boss", "Delegates.", "Delegate.", delegate=True)
    where = workspace(max_threads=max_threads)
    job = run(50, role=role, workspace=where, max_cost=62)
    assert job.progress.completed >= 14
    assert len(server.requests) <= 62


@pytest.mark.parametrize(("tools", "cap"), [([look], 1000), ([], 20)])
def test_all_rows_start_at_once_far_from_the_cap_or_without_tools(server, tools, cap):
    server.script = looks(0, hang_at=0)
    job = rows(20).agents.submit("{text}", tools=tools, model=dollar_a_reply(), max_cost=cap)
    until(lambda: server.in_flight == 20)
    assert job.usage.reserved == 0
    assert (job.cancel().usage.cost, job.usage.reserved, job.summary()["reserved"]) == (0, 20, 20)
    assert "$20.00 reserved" in job._repr_html_()


def test_a_paused_row_pays_for_each_turn_once_and_may_quote_the_first(server, folder):
    server.script = looks(4, {"why": "finding number 0"})
    for cap in (1, 1, 3, 4, 5):
        job = run(output_schema={"why": nbagents.Quote}, max_cost=cap)
        assert len(server.requests) == cap
    assert job.to_frame().why.tolist() == ["finding number 0"]
    assert (folder / "looks").read_text() == "0123"
    assert server.requests[-1].messages[:-2] == server.requests[-2].messages
    assert "checkpoint" not in [event["kind"] for event in job.transcript("row-1")]
    server.script = lambda seen: billed(Say(" ".join(seen.tool_results[:2])))
    assert job.resume(max_cost=6).send("row-1", "So?") == "finding number 0 finding number 1"


def test_earlier_turns_count_towards_max_turns_and_a_retry_starts_afresh(server, folder):
    server.script = looks(9)
    job = run(workspace=workspace(max_turns=3), max_cost=2)
    assert "too many turns" in job.resume(max_cost=4).result().result_error[0]
    job.retry().result()
    job.resume(max_cost=20).result()
    assert (folder / "looks").read_text() == "012012"


@pytest.mark.parametrize("changed", [False, True])
def test_a_row_depends_on_the_files_of_its_earlier_turns(server, folder, changed):
    server.script = lambda seen: billed(
        reports({"got": seen.tool_results[0]})
        if seen.tool_results
        else calls("read_file", path="notes.txt")
    )
    (folder / "notes.txt").write_text("first")
    run(role="explorer", max_cost=1)
    if changed:
        (folder / "notes.txt").write_text("second")
    job = run(role="explorer", max_cost=9)
    assert ("second" if changed else "first") in job.to_frame().got[0]
    assert len(server.requests) == 2  # The first reply had seen no file.
    assert run(role="explorer").progress.reused == 1
    (folder / "notes.txt").write_text("third")
    assert "third" in run(role="explorer").to_frame().got[0]


def test_a_cancelled_row_goes_on_and_the_pause_names_what_is_reserved(server, folder):
    server.script = looks(3, hang_at=2)
    job = rows(1).agents.submit("{text}", tools=[look], model=dollar_a_reply(), max_cost=4)
    until(lambda: len(server.requests) == 3)
    job.cancel()
    server.script = looks(3)
    job.resume().result()
    assert "$3 of $4 is spent, $1 is reserved" in job.summary()["job_error"]
    assert job.resume(max_cost=5).result().done.all()
    assert (folder / "looks").read_text() == "012"
    assert (job.usage.cost, job.usage.reserved, job.items().cost[0]) == (4, 1, 4)


def test_a_killed_row_goes_on_in_another_process(server, folder):
    code = """
        def look(turn: int) -> str:
            with open("looks", "a") as log:
                return str(log.write(str(turn)))
        model = nbagents.OpenAIModel("m", price=(0, 10_000), max_tokens=100)
        frame = pd.DataFrame({"text": ["a"]})
        usage = frame.agents.map("{text}", tools=[look], model=model, max_cost=9).agents.job.usage
        print(usage.cost, usage.reserved)
    """
    server.script = looks(3, hang_at=2)
    with python(code) as process:
        until(lambda: len(server.requests) == 3)
        process.kill()
    server.script = looks(3)
    assert run_python(code).split() == ["4.0", "1.0"]
    assert (folder / "looks").read_text() == "012"
