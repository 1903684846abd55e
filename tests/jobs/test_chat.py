"""Conversations: a lead agent, follow-ups and forks."""

import asyncio
import json
import threading

import pandas as pd
import pytest
from support import rows, run_python
from support.server import Say, calls, reports

import nbagents
from nbagents.testing import ScriptedModel, call


def recall(turn):
    return " / ".join(text for role, text in turn.messages if role == "user")


def test_a_lead_remembers_and_a_fork_goes_its_own_way():
    lead = nbagents.chat(model=ScriptedModel(recall))
    assert lead.send("one") == "one"
    other = lead.fork()
    assert (lead.send("two"), other.send("three")) == ("one / two", "one / three")
    assert other.fork().send("four") == "one / three / four"
    agents = lead.job.agents()
    assert (agents.nickname[0], agents.role[0], lead.job.status) == ("Main", "default", "completed")


def test_a_lead_delegates_by_role_and_reaches_the_same_child_in_a_later_turn():
    steps = {
        "start": call("spawn_agent", message="look", agent_type="explorer"),
        "again": call("send_input", id="Ash", message="closer"),
        "fork": call("spawn_agent", message="copy", fork_context=1),
    }

    def script(turn):
        if "spawn_agent" not in turn.tools:
            return recall(turn)
        if turn.messages[-1][0] == "user":
            return steps[turn.prompt]
        last = json.loads(turn.tool_results[-1])
        return last["agents"][0]["message"] if "agents" in last else call("wait_agent")

    lead = nbagents.chat(model=ScriptedModel(script))
    assert (lead.send("start"), lead.send("again")) == ("look", "look / closer")
    assert lead.send("fork").startswith("fork / You are Birch")
    other = lead.fork()
    assert [other.send("again"), other.send("again")] == [f"look{' / closer' * n}" for n in (2, 3)]
    assert other.fork().send("again") == f"look{' / closer' * 4}"
    assert lead.job.send("Ash", "and you?") == "look / closer / and you?"


def test_after_a_cancel_the_model_is_told_that_its_turn_was_cut_short(server):
    started = threading.Event()

    async def slow() -> str:
        started.set()
        await asyncio.Event().wait()

    server.script = lambda seen: "Sorry." if len(seen.messages) > 2 else calls("slow")
    lead = nbagents.chat(tools=[slow])
    threading.Thread(target=lambda: started.wait() and lead.job.cancel()).start()
    with pytest.raises(nbagents.AgentsError):
        lead.send("Go.")
    assert lead.send("Did you finish?") == "Sorry."
    result, turn, _ = (message["content"] for message in server.requests[-1].messages[-3:])
    assert "had not ended" in result
    assert "cancelled" in turn


def test_a_lead_runs_a_csv_job_inside_its_own_budget(server, folder):
    rows(9).to_csv("in.csv", index=False)

    def script(seen):
        said = reports({"ok": True})
        if "spawn_agents_on_csv" in seen.tools:
            job = calls("spawn_agents_on_csv", csv_path="in.csv", instruction="{text}")
            said = Say(seen.tool_results[0]) if seen.tool_results else job
        said.tokens = (1, 100)
        return said

    server.script = script
    model = nbagents.OpenAIModel("m", price=(0, 10_000), max_tokens=100)
    capped, free = nbagents.chat(model=model, max_cost=5), nbagents.chat(model=model)
    with pytest.raises(nbagents.AgentsError, match="max_cost"):
        capped.send("go")
    assert len(server.requests) == capped.job.usage.cost == 5
    summary = json.loads(free.send("go"))
    assert (free.job.usage.cost, free.job.usage.reserved) == (len(server.requests) - 5, 0)
    marked = nbagents.sql("SELECT data_json ->> 'job' AS job FROM events WHERE kind = 'held'")
    assert marked.job.dropna().tolist().count(summary["job_id"]) == marked.job.count() - 1 == 1
    assert nbagents.jobs().cost.sum() == len(server.requests)
    assert pd.read_csv(summary["output_csv_path"]).ok.tolist() == [True] * 9
    assert summary["reused_items"] == 4


def test_a_follow_up_to_a_closed_agent_is_stored_and_changes_no_result(server):
    server.script = lambda s: (
        {"n": 1} if len(s.messages) == 2 else f"I said {s.messages[2]['content']}"
    )
    out = rows(2).agents.map("{text}", output_schema={"n": int})
    job = out.agents.job
    assert job.send("row-2", "Why?") == 'I said {"n": 1}'
    assert (
        run_python(f"print(nbagents.job('{job.id}').send('Birch', 'Sure?'))") == 'I said {"n": 1}\n'
    )
    assert [m["content"] for m in server.requests[-1].messages[1::2]] == ["ROW-1", "Why?", "Sure?"]
    assert [e["text"] for e in job.transcript("Birch") if e["kind"] == "prompt"][1:] == [
        "Why?",
        "Sure?",
    ]
    pd.testing.assert_frame_equal(nbagents.job(job.id).to_frame(), out)
    assert (job.usage.requests, job.items().attempt_count.tolist()) == (4, [1, 1])
    assert rows(2).agents.map("{text}", output_schema={"n": int}).n.tolist() == [1, 1]


def test_a_follow_up_to_nobody_is_an_error(server):
    first = rows(1).agents.map("{text}").agents.job
    job = rows(1).agents.map("{text}").agents.job
    for name, message in [
        ("row-1", f"reused.*{first.id[:8]}.*row-1"),
        ("Oak", "no item or agent 'Oak'"),
    ]:
        with pytest.raises(nbagents.AgentsError, match=message):
            job.send(name, "Hello?")


def test_after_a_restart_a_job_with_tools_takes_follow_ups_once_its_call_ran_again(server):
    server.script = lambda s: "Because." if "Why?" in str(s.messages[-1]) else reports({"n": 1})
    call = """
import pandas as pd
def look(order: str):
    "Look up an order."
out = pd.DataFrame({"text": ["a"]}).agents.map("{text}", tools=[look])
"""
    first = run_python(f"{call}print(out.agents.job.id)").strip()
    assert run_python(f"{call}print(nbagents.job({first!r}).send('row-1', 'Why?'))") == "Because.\n"
    assert len(server.requests) == 2
    assert "look" in server.requests[-1].tools
