"""Passing faults, a row's own, and the job's."""

import pytest
from aiohttp import web
from support import rows
from support.server import Say, error

import nbagents
from nbagents import OpenAIModel

ECHO = {"echo": str}


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_every_row_is_right_when_three_in_ten_requests_fail(server, api):
    server.configure(fault_rate=0.3, seed=3)
    out = rows(150).agents.map("{text}", output_schema=ECHO, model=OpenAIModel("m", api=api))
    assert out.echo.tolist() == out.text.tolist()
    stats = server.standin.stats.summary()
    assert len(stats["faults"]) == 5
    assert stats["markers_answered_more_than_once"] == 0


@pytest.mark.parametrize("body", ["<html>Gateway</html>", "{}", '{"choices": [null]}', "[]"])
def test_a_reply_of_the_wrong_shape_is_tried_again(server, body):
    server.script = lambda seen: web.Response(text=body) if seen.attempt == 1 else None
    job = rows(1).agents.map("{text}").agents.job
    assert [e["error"][:15] for e in job.transcript("row-1") if e["kind"] == "retry"] == [
        "malformed reply"
    ]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda: error(400, "Blocked.", code="content_filter"), "content_filter"),
        (lambda: Say("", finish="content_filter"), "content_filter"),
        (lambda: Say("", refusal="I cannot."), "refusal: I cannot."),
        (lambda: error(400, type="exceed_context_size_error"), "context overflow"),
        (lambda: error(429, "Request too large for m on tokens per min"), "context overflow"),
        (lambda: error(400, "Odd input."), "request rejected: HTTP 400, Odd input."),
        (lambda: "x" * 8_000_001, "reply too large"),
    ],
)
def test_a_rows_own_fault_fails_that_row_at_once_with_its_cause(server, api, reply, cause):
    server.script = lambda seen: reply() if seen.prompt == "ROW-1" else None
    with pytest.warns(nbagents.AgentsWarning, match="1 of 3 rows failed"):
        out = rows(3).agents.map("{text}", model=OpenAIModel("m", api=api))
    assert out.result_status.tolist() == ["completed", "failed", "completed"]
    assert out.result_error[1].startswith(cause)
    assert (len(server.requests), out.agents.job.status) == (3, "completed")


@pytest.mark.parametrize(
    ("reply", "message", "most"),
    [
        (lambda: error(401, "Incorrect API key."), "key refused.*OPENAI_API_KEY", 4),
        (lambda: error(404, code="model_not_found"), "model not found", 4),
        (lambda: error(400, "Invalid schema for response_format"), "schema refused", 4),
        (lambda: error(400, code="unsupported_parameter"), "setting refused", 4),
        (lambda: error(400, "Who knows."), "Who knows. Every row so far", 8),
    ],
)
def test_a_fault_that_would_hit_every_row_stops_the_job(server, reply, message, most):
    server.script = lambda seen: reply()
    with pytest.raises(nbagents.JobError, match=message) as caught:
        rows(100).agents.map("{text}", max_concurrency=4)
    assert len(server.requests) <= most
    assert caught.value.job.status == "failed"
    server.script = None
    assert rows(100).agents.map("{text}").result.notna().all()


def test_bad_rows_at_the_top_do_not_block_the_job(server):
    server.script = lambda seen: error(400) if seen.prompt < "ROW-5" else None
    with pytest.warns(nbagents.AgentsWarning, match="5 of 9 rows failed"):
        rows(9).agents.map("{text}", max_concurrency=1)


def test_exhausted_quota_pauses_the_job_without_a_storm(server):
    server.script = lambda s: error(429, type="insufficient_quota") if s.prompt != "ROW-0" else None
    with pytest.warns(nbagents.AgentsWarning, match="paused with 49 of 50 rows pending: quota"):
        out = rows(50).agents.map("{text}", max_concurrency=4)
    assert len(server.requests) <= 5
    assert out.result_error.isna().all()
    server.script = None
    assert out.agents.job.resume().result().result.tolist() == out.text.tolist()


@pytest.mark.parametrize("down", ["refuses connections", "answers 503"])
def test_a_server_that_stays_down_pauses_the_job(server, down):
    nbagents.configure(max_attempts=2)
    rows(2).agents.map("{text}")
    server.script = lambda seen: error(503)
    if down == "refuses connections":
        server.stop()
    with pytest.warns(nbagents.AgentsWarning, match="paused with 38 of 40 rows pending"):
        job = rows(40).agents.map("{text}", max_concurrency=4).agents.job
    assert len(server.requests) <= 2 + 2 * 8
    server.script = None
    if down == "refuses connections":
        server.start()
    assert job.resume().result().result.notna().all()


@pytest.mark.parametrize("bad", [{"ROW-9"}, {f"ROW-{n}" for n in range(1, 8)}])
def test_rows_that_always_crash_a_working_server_fail_alone(server, bad):
    nbagents.configure(max_attempts=3)
    server.script = lambda seen: error(500, "Boom.") if seen.prompt in bad else None
    with pytest.warns(nbagents.AgentsWarning, match=f"{len(bad)} of 10 rows failed: server error"):
        out = rows(10).agents.map("{text}")
    assert set(out.text[out.result_status == "failed"]) == bad
    assert set(out.agents.job.items().attempt_count) == {1, 3}


def test_a_key_that_the_server_echoes_reaches_neither_the_error_nor_the_store(server, folder):
    key = "sk-test-0123456789abcdef"
    model = OpenAIModel("m", api_key=key)
    server.script = lambda s: (
        f"I saw {key}" if s.prompt == "ROW-0" else error(401, f"Bad key {key}")
    )
    with pytest.raises(nbagents.JobError) as caught:
        rows(2).agents.map("{text}", model=model, max_concurrency=1)
    assert server.requests[0].headers["Authorization"] == f"Bearer {key}"
    stored = [nbagents.sql(f"FROM {view}").to_csv() for view in ("events", "agent_jobs")]
    files = [path.read_bytes().decode("latin-1") for path in (folder / ".nbagents").iterdir()]
    assert "Bad key [redacted]" in str(caught.value)
    assert key not in "".join([str(caught.value), repr(model), *stored, *files])
