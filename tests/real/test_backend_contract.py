"""What a user can rely on with every backend. Codex is the real binary."""

import asyncio

import cloudpickle
import pandas as pd
import pytest
from support import codex_support, rows, until
from support.codex_support import TOKENS, asked, scripted, texts
from support.server import Say, error

import nbagents

MODEL, PRICE = "gpt-5.5", (1000, 2000)
COST = (TOKENS[0] * PRICE[0] + TOKENS[1] * PRICE[1]) / 1e6


@pytest.fixture(params=["built-in", "codex", "agents-sdk"])
def worker(request, server, folder, monkeypatch):
    """Return a function that makes the arguments which choose this backend, afresh each time."""
    server.script = scripted(lambda seen: f"about {asked(seen)}")
    if request.param == "built-in":
        return lambda: {"model": nbagents.OpenAIModel(MODEL, price=PRICE)}
    if request.param == "codex":
        binary = codex_support.binary()
        codex_support.offline_home(folder, server, monkeypatch)
        return lambda: {"backend": nbagents.Codex(binary=binary, price=PRICE)}
    agents = pytest.importorskip("agents")
    return lambda: {"backend": nbagents.AgentsSDK(agents.Agent("Solo", model=MODEL), price=PRICE)}


def kinds(job, name):
    return [event["kind"] for event in job.transcript(name)]


def test_rows_get_typed_columns_and_usage_and_are_not_paid_for_twice(worker, server):
    server.script = scripted(lambda seen: {"echo": asked(seen), "team": "billing"})
    frame, schema = rows(2).set_axis([9, 4]), {"echo": str, "team": ["billing", "other"]}
    out = frame.agents.map("{text}", output_schema=schema, **worker())
    assert out.echo.to_dict() == {9: "ROW-0", 4: "ROW-1"}
    assert out.team.dtype == "category"
    assert set(out.result_status) == {"completed"}
    assert all('"billing"' in str(r.body).replace("'", '"') for r in server.requests)
    job = out.agents.job
    assert (job.usage.input_tokens, job.usage.output_tokens) == (2 * TOKENS[0], 2 * TOKENS[1])
    assert job.usage.cost == pytest.approx(2 * COST)
    assert [k for k in kinds(job, "row-1") if k in ("prompt", "message", "completed")] == [
        *("prompt", "message", "completed")
    ]

    again = frame.agents.map("{text}", output_schema=schema, **worker())
    pd.testing.assert_frame_equal(again, out)
    assert len(server.requests) == 2


def test_a_role_reaches_the_model_and_a_change_to_it_runs_the_row_again(worker, server):
    for instructions in ('Answer in "Dutch".\nBe brief.', "Answer in Māori."):
        role = nbagents.Role("writer", "Writes.", instructions, model_reasoning_effort="high")
        assert rows(1).agents.map("{text}", role=role, **worker()).result[0] == "about ROW-0"
        seen = server.requests[-1]
        standing = [seen.body.get("instructions", ""), *texts(seen, "system")]
        assert instructions in "".join(standing + texts(seen, "developer"))
        assert (seen.body.get("reasoning_effort") or seen.body["reasoning"]["effort"]) == "high"


def test_an_invalid_answer_goes_back_with_its_reason_and_both_tries_count(worker, server):
    server.script = scripted(lambda seen: {"n": 3 if "not accepted" in asked(seen) else "three"})
    out = rows(1).agents.map("{text}", output_schema={"n": int}, **worker())
    assert out.n[0] == 3
    assert "n: Input should be a valid integer" in asked(server.requests[1])
    assert texts(server.requests[1], "assistant") == ['{"n": "three"}']
    assert out.agents.job.usage.cost == pytest.approx(2 * COST)


def test_a_row_that_the_server_refuses_fails_alone_with_its_cause(worker, server):
    refusal = error(400, "Flagged.", code="content_filter")
    server.script = scripted(lambda seen: refusal if asked(seen) == "ROW-0" else "fine")
    with pytest.warns(nbagents.AgentsWarning, match="1 of 2"):
        out = rows(2).agents.map("{text}", **worker())
    assert out.result_status.tolist() == ["failed", "completed"]
    assert out.result_error[0].startswith("content_filter: HTTP 400, Flagged")


@pytest.mark.parametrize("status", [429, 500])
def test_a_passing_fault_is_retried(worker, server, status):
    server.script = scripted(lambda _: error(status) if len(server.requests) == 1 else "fine")
    out = rows(1).agents.map("{text}", **worker())
    assert out.result[0] == "fine"
    assert len(server.requests) == 2
    assert ("retry" in kinds(out.agents.job, "row-1")) == (status == 500)


def test_a_bad_key_stops_the_job_and_is_not_stored(worker, server, monkeypatch, folder):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made-up-0123456789")
    server.script = lambda seen: error(401, f"Incorrect API key: {key}")
    with pytest.raises(nbagents.JobError, match="key refused") as raised:
        rows(5).agents.map("{text}", max_concurrency=1, **worker())
    assert len(server.requests) == 1
    assert "[redacted]" in str(raised.value)
    assert key not in str(raised.value.job.transcript("row-1"))
    stored = [path for path in (folder / ".nbagents").rglob("*") if path.is_file()]
    assert stored
    assert not any(key.encode() in path.read_bytes() for path in stored)


def test_a_row_past_its_time_fails(worker, server):
    server.script = lambda seen: asyncio.sleep(600)
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(1).agents.map("{text}", max_runtime_seconds=0.5, **worker())
    assert out.result_error[0].startswith("timeout:")
    until(lambda: not server.in_flight)


def test_a_cancelled_row_stays_pending_and_a_resume_finishes_it(worker, server):
    answer, server.script = server.script, lambda seen: asyncio.sleep(600)
    job = rows(1).agents.submit("{text}", **worker())
    until(lambda: server.in_flight)
    assert job.cancel().to_frame().result_status[0] == "pending"
    until(lambda: not server.in_flight)
    server.script = answer
    assert job.resume().result().result[0] == "about ROW-0"


def test_max_cost_pauses_the_job_before_it_overspends(worker, server):
    server.script = scripted(lambda seen: Say("fine", tokens=(99_000, 0)))
    with pytest.warns(nbagents.AgentsWarning, match="max_cost"):
        out = rows(3).agents.map("{text}", max_cost=100, max_concurrency=1, **worker())
    assert out.result_status.tolist() == ["completed", "pending", "pending"]
    assert out.agents.job.usage.cost == pytest.approx(99)


def test_max_cost_holds_when_rows_run_together_and_replies_are_long(worker, server):
    def long(seen):
        written = min([40_000, *(n for key, n in seen.body.items() if key.startswith("max_"))])
        return Say("fine", tokens=(10, written), finish="length" if written < 40_000 else None)

    server.script = scripted(long)
    with pytest.warns(nbagents.AgentsWarning, match="max_cost"):
        job = rows(8).agents.map("{text}", max_cost=400, max_concurrency=8, **worker()).agents.job
    assert job.progress.completed >= 2
    assert job.usage.cost <= 400


def test_a_follow_up_remembers_the_row_and_a_fork_goes_its_own_way(worker, server):
    job = rows(1).agents.map("{text}", **worker()).agents.job
    twin = job.fork("row-1")
    assert job.send(twin, "Suppose not.").endswith("Suppose not.")
    assert "about ROW-0" in str(server.requests[-1].messages)
    assert job.send("row-1", "Why?") == "about Why?"
    assert texts(server.requests[-1], "assistant") == ["about ROW-0"]
    assert "Suppose" not in str(server.requests[-1].messages)
    assert job.result().result[0] == "about ROW-0"
    assert job.usage.input_tokens == 3 * TOKENS[0]


def test_a_backend_works_after_a_trip_to_another_machine(worker):
    copied = cloudpickle.loads(cloudpickle.dumps(worker()))
    assert rows(1).agents.map("{text}", **copied).result[0] == "about ROW-0"
