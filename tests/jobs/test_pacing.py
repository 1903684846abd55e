"""Rate limits, as jobs meet them. ``test_pacer.py`` counts the 429s, on a simulated server."""

import email.utils
import time

import pytest
from support import rows, until
from support.server import Say, error

import nbagents
from nbagents import OpenAIModel


@pytest.fixture
def model(request):
    """Pacing is shared by a whole process, so each test has a model of its own."""
    return lambda **options: OpenAIModel(request.node.name, **options)


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"Retry-After": "45"},
        lambda: {"retry-after-ms": "45000", "Retry-After": "60000"},
        lambda: {"Retry-After": email.utils.formatdate(time.time() + 50, usegmt=True)},
    ],
)
def test_waiting_out_a_429_costs_neither_attempts_nor_the_rows_time(
    server, model, job_time, headers
):
    arrivals = []

    def script(seen):
        arrivals.append(job_time.now())
        return error(429, headers=headers()) if seen.attempt <= 2 else None

    server.script = script
    nbagents.configure(max_attempts=1)
    job = rows(1).agents.submit("{text}", model=model(), max_runtime_seconds=20)
    for _ in range(2):
        job_time.skip_wait(31, 50)  # longer than any wait that the pacer would choose itself
    assert job.result(60).result.tolist() == ["ROW-0"]
    assert arrivals[2] - arrivals[0] >= 62
    assert job.items().attempt_count.tolist() == [1]


@pytest.mark.parametrize("limit", [{"rpm": 6000}, {"max_inflight": 16}])
def test_jobs_at_a_servers_limit_lose_no_row(server, model, limit):
    server.configure(latency_ms=10, **limit)
    jobs = [rows(100).agents.submit(f"{name} {{text}}", model=model()) for name in "ab"]
    for job in jobs:
        assert job.result().result.tolist() == rows(100).text.tolist()


@pytest.mark.parametrize("limit", [{"rpm": 1.5}, {"tpm": 1500}])
def test_a_stated_limit_is_kept(server, model, job_time, limit):
    arrivals = []
    server.script = lambda seen: arrivals.append(job_time.now()) or Say("ok", tokens=(990, 10))
    job = rows(3).agents.submit("{text}", model=model(**limit), max_concurrency=1)
    for done in (1, 2):
        until(lambda done=done: job.progress.completed == done)
        job_time.skip_wait(39, 41)
    job.result(60)
    assert [at - arrivals[0] for at in arrivals] == pytest.approx([0, 40, 80], abs=0.1)


def test_token_headers_of_one_job_slow_the_next_before_any_429(server, model, job_time):
    limit = {"limit": "6000", "remaining": "0", "reset": "1m0s"}
    headers = {f"x-ratelimit-{name}-tokens": value for name, value in limit.items()}
    arrivals = []
    server.script = lambda seen: arrivals.append(job_time.now()) or Say("ok", headers=headers)
    rows(1).agents.map("{text}", model=model())
    job = rows(1).agents.submit("{text}" + " word" * 3200, model=model())
    job_time.skip_wait(40, 50)  # over 4,000 tokens, at 100 a second
    job.result(60)
    assert arrivals[1] - arrivals[0] >= 40


@pytest.mark.parametrize("value", ["-1", "", "soon", "nan", "inf", "0", "1e999"])
def test_nonsense_in_rate_headers_is_ignored(server, model, value):
    names = [f"x-ratelimit-{name}-requests" for name in ("limit", "remaining", "reset")]
    headers = dict.fromkeys([*names, "retry-after"], value)
    server.script = lambda s: (
        error(429, headers=headers) if s.attempt == 1 else Say("ok", headers=headers)
    )
    assert rows(2).agents.map("{text}", model=model()).result.tolist() == ["ok", "ok"]


def test_a_limit_that_lifts_only_tomorrow_pauses_the_job(server, model):
    server.script = lambda seen: error(429, headers={"retry-after": "80000"})
    with pytest.warns(nbagents.AgentsWarning, match="paused with 3 of 3 rows pending: rate limit"):
        rows(3).agents.map("{text}", model=model())
