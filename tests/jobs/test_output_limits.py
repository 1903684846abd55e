"""``max_cost`` holds on a model without ``max_tokens``, and calls that are cut off are counted."""

import asyncio
import sqlite3

import pytest
from support import rows, until
from support.acting import workspace
from support.server import Say, error

from nbagents import OpenAIModel

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
WAYS = pytest.mark.parametrize("way", [{}, {"api": "responses"}, {"batch": True}], ids=str)


def limit_of(seen):
    return next((seen.body[name] for name in LIMITS if name in seen.body), None)


class Writer:
    """A server that bills $10 for a million tokens of reply, and takes limits up to ``most``."""

    def __init__(self, length, most=10**9, told=""):
        self.length, self.most, self.told, self.bill = length, most, told, 0

    async def __call__(self, seen):
        if (limit := limit_of(seen) or self.most) > self.most:
            return error(400, f"max_tokens is too large: {limit}. {self.told}")
        await asyncio.sleep(0.01)
        wanted = self.length(seen.prompt)
        self.bill += min(wanted, limit) / 100_000
        return Say("x", tokens=(1, min(wanted, limit)), finish="length" if wanted > limit else None)


def run(count, way=(), **options):
    model = OpenAIModel("m", price=(0, 20 if "batch" in way else 10), **dict(way))
    return rows(count).agents.map("{text}", model=model, **options).agents.job


@WAYS
@pytest.mark.parametrize("budget", [False, True])
def test_long_replies_stay_under_the_cap_and_none_is_wasted(server, way, budget):
    server.script = writer = Writer(lambda prompt: 12_000)
    job = run(200, way, **{"workspace": workspace(budget=1)} if budget else {"max_cost": 1})
    assert (job.status, job.progress.completed, job.progress.failed) == ("paused", 8, 0)
    assert writer.bill == pytest.approx(0.96) == job.usage.cost


@WAYS
def test_a_reply_that_passes_its_limit_is_asked_for_with_more(server, way):
    server.script = writer = Writer(lambda prompt: 40_000 if prompt == "ROW-7" else 10)
    job = run(20, way, max_cost=2)
    assert job.progress.completed == 20 < len(server.requests) <= 23  # from the least limit
    assert writer.bill == pytest.approx(job.usage.cost)


@WAYS
@pytest.mark.parametrize(("most", "told"), [(4096, ""), (7000, "It supports at most 7000.")])
def test_the_limit_comes_down_to_what_the_model_takes(server, way, most, told):
    server.script = Writer(lambda prompt: most + (9 if prompt == "ROW-7" else -9), most, told)
    out = run(20, way, max_cost=50).to_frame()
    assert out.result_status.eq("completed").sum() == 19
    assert out.result_error[7].startswith("truncated")


@pytest.mark.parametrize(("way", "least"), [({}, 15), ({"batch": True}, 12)], ids=str)
def test_replies_that_all_pass_the_first_limit_still_finish_rows(server, way, least):
    server.script = writer = Writer(lambda prompt: 20_000)
    assert run(60, way, max_cost=5).progress.completed >= least  # It could buy 25.
    assert writer.bill <= 5


def test_a_row_that_queues_for_the_ledger_does_not_pause_a_job_that_has_money(server):
    writer, together = Writer(lambda prompt: 20_000), asyncio.Barrier(8)

    async def script(seen):
        """All rows are cut at once, and ask a busy ledger for more than fits side by side."""
        reply = await writer(seen)
        if reply.finish != "length":
            await asyncio.sleep(0.2)
        elif await together.wait() == 7:
            other = sqlite3.connect(".nbagents/ledger.sqlite")
            other.execute("BEGIN IMMEDIATE")
            asyncio.get_running_loop().call_later(0.1, other.close)
        return reply

    server.script = script
    assert run(8, max_cost=5).progress.completed == 8


def test_an_endless_reply_fails_its_row(server):
    server.script = Writer(lambda prompt: 10**9 if prompt == "ROW-0" else 10)
    job = run(20, max_cost=5)
    assert (job.progress.completed, job.progress.failed) == (19, 1)


def test_a_gateway_that_wants_the_newer_name_gets_it(server):
    refusal = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.script = lambda seen: error(400, refusal) if "max_tokens" in seen.body else None
    assert run(3, max_cost=1).progress.completed == 3


def test_no_limit_is_sent_without_a_cap_and_the_users_own_stands(server):
    run(1), run(2, {"max_tokens": 50}, max_cost=1)
    assert [*map(limit_of, server.requests)] == [None, 50]


def test_requests_that_cancel_cut_off_are_counted_without_a_cap(server):
    server.script = lambda seen: asyncio.Future()
    model = OpenAIModel("m", price=(0, 10_000), max_tokens=100)
    job = rows(5).agents.submit("{text}", model=model)
    until(lambda: server.in_flight == 5)
    assert (job.cancel().usage.requests, job.usage.cost, job.usage.reserved) == (5, 0, 5)
    assert "$5.00 reserved" in job._repr_html_()
