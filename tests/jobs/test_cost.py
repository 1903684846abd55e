"""Prices and ``max_cost``."""

import pytest
from support import rows
from support.server import Say, error

import nbagents
from nbagents import OpenAIModel

DOLLAR_A_REPLY = {"price": (0, 10_000), "max_tokens": 100}


def test_each_row_and_the_job_are_priced(server):
    server.script = lambda seen: Say("ok", tokens=(1000, 100))
    job = rows(3).agents.map("{text}", model=OpenAIModel("m", price=(2, 10))).agents.job
    assert job.items().cost.tolist() == pytest.approx([0.003] * 3)
    assert (job.usage.input_tokens, job.usage.cost) == (3000, pytest.approx(0.009))
    assert nbagents.sql("SELECT sum(cost) AS c FROM agents").c[0] == pytest.approx(0.009)


@pytest.mark.parametrize("tokens", [(1000, 100), (300_000, 100)])
def test_list_prices_agree_with_genai_prices(server, tokens):
    import genai_prices

    server.script = lambda seen: Say("ok", tokens=tokens)
    usage = genai_prices.Usage(input_tokens=tokens[0], output_tokens=tokens[1])
    listed = genai_prices.calc_price(usage, "gpt-5.5", provider_id="openai").total_price
    job = rows(1).agents.map("{text}", model="gpt-5.5").agents.job
    assert job.usage.cost == pytest.approx(float(listed))


@pytest.mark.parametrize("price", [None, (1, 1)])
def test_without_a_price_or_a_usage_the_cost_is_unknown_not_zero(server, price):
    server.script = lambda seen: Say("ok", tokens=None if price else (5, 5))
    job = rows(1).agents.map("{text}", model=OpenAIModel("m", price=price)).agents.job
    assert job.usage.cost is None
    assert job.items().cost.isna().all()
    assert nbagents.jobs().cost.isna().all()


@pytest.mark.parametrize("tokens", [(10, 100), None])
def test_max_cost_is_never_exceeded_and_counts_across_resumes(server, tokens):
    server.script = lambda seen: Say("ok", tokens=tokens)
    call = {"instruction": "{text}", "model": OpenAIModel("m", **DOLLAR_A_REPLY)}
    for cap, paid in [(5.5, 5), (5.5, 5), (8, 8)]:
        with pytest.warns(nbagents.AgentsWarning, match="paused.*Raise max_cost"):
            job = rows(30).agents.map(**call, max_cost=cap).agents.job
        assert (len(server.requests), job.progress.completed) == (paid, paid)
        assert (job.usage.cost, job.usage.reserved) == ((paid, 0) if tokens else (0, paid))
    assert job.resume(max_cost=30).result().result.notna().all()
    assert len(server.requests) == 30


def test_what_a_call_did_not_use_and_a_refused_call_go_back_to_the_budget(server):
    server.script = lambda seen: error(500) if seen.attempt == 1 else Say("ok", tokens=(10, 10))
    out = rows(20).agents.map("{text}", model=OpenAIModel("m", **DOLLAR_A_REPLY), max_cost=3)
    assert out.agents.job.usage.cost == pytest.approx(2)


@pytest.mark.parametrize("price", [1, (1,), (-1, 1), ("a", "b"), {"in": 1}, "12"])
def test_a_bad_price_is_refused(price):
    with pytest.raises(nbagents.AgentsError, match="dollars for a million"):
        OpenAIModel("m", price=price)
