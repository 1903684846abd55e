"""Rate limits. The checks are on counts and on least waits, which a slow machine cannot break."""

import email.utils
import time

import pytest
from support import rows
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
        lambda: {"Retry-After": "2"},
        lambda: {"retry-after-ms": "1500", "Retry-After": "60000"},
        lambda: {"Retry-After": email.utils.formatdate(time.time() + 3, usegmt=True)},
    ],
)
def test_waiting_out_a_429_costs_neither_attempts_nor_the_rows_time(server, model, headers):
    arrivals = []

    def script(seen):
        arrivals.append(time.monotonic())
        return error(429, headers=headers()) if seen.attempt <= 2 else None

    server.script = script
    nbagents.configure(max_attempts=1)
    out = rows(1).agents.map("{text}", model=model(), max_runtime_seconds=2.9)
    assert arrivals[2] - arrivals[0] >= 3
    assert out.agents.job.items().attempt_count.tolist() == [1]


def test_jobs_share_what_the_headers_say_and_lose_no_row(server, model):
    server.configure(rpm=6000, latency_ms=10)
    jobs = [rows(150).agents.submit(f"{name} {{text}}", model=model()) for name in "ab"]
    for job in jobs:
        assert job.result().result.tolist() == rows(150).text.tolist()
    assert server.standin.stats.rate_limited < 60


def test_concurrency_adapts_to_a_server_that_states_no_limit(server, model):
    server.configure(max_inflight=16, latency_ms=50)
    assert rows(400).agents.map("{text}", model=model()).result.notna().all()
    assert server.standin.stats.rate_limited < 120


@pytest.mark.parametrize("limit", [{"rpm": 600}, {"tpm": 600_000}])
def test_a_stated_limit_is_kept(server, model, limit):
    arrivals = []
    server.script = lambda seen: arrivals.append(time.monotonic()) or Say("ok", tokens=(990, 10))
    started = time.monotonic()
    rows(16).agents.map("{text}", model=model(**limit), max_concurrency=1)
    assert arrivals[-1] - started >= 1.3


def test_token_headers_slow_the_job_before_any_429(server, model):
    limit = {"limit": "6000", "remaining": "0", "reset": "1m0s"}
    headers = {f"x-ratelimit-{name}-tokens": value for name, value in limit.items()}
    server.script = lambda seen: Say("ok", headers=headers)
    started = time.monotonic()
    rows(2).agents.map("{text}" + " word" * 100, model=model(), max_concurrency=1)
    assert time.monotonic() - started >= 1.25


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
