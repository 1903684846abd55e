"""One contract on every provider of the OpenAI APIs."""

import json
import urllib.error
import urllib.request

import pytest
from support import contract, rows
from support.profiles import PROFILES, Provider

import nbagents


@pytest.mark.parametrize("check", contract.CHECKS)
@pytest.mark.parametrize("name", PROFILES)
def test_contract(server, job_time, name, check):
    provider = Provider(server, name)
    check(provider, job_time)
    steps = {
        contract.schema: {"azure-v1", "azure-dated", "anthropic", "databricks", "groq", "deepseek"},
        contract.tools: {"azure-v1", "azure-dated", "anthropic", "databricks"},
    }
    assert bool(provider.refusals) == (name in steps.get(check, ())), provider.refusals


@pytest.mark.parametrize("name", ["gemini", "deepseek", "openrouter"])
def test_a_profile_refuses_a_turn_without_what_it_sent(server, name):
    model = Provider(server, name).model()
    options = {"output_schema": contract.Ticket, "tools": [contract.look_up]}
    rows(1).agents.map("Ticket {text}", model=model, **options)
    body = server.requests[-1].body
    call = {k: v for k, v in body["messages"][2]["tool_calls"][0].items() if k != "extra_content"}
    body["messages"][2] = {"role": "assistant", "content": "", "tool_calls": [call]}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as raised:
        direct.open(f"{server.url}/chat/completions", json.dumps(body).encode())
    with raised.value as refusal:
        assert b"must be passed back" in refusal.read()


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("anthropic", {"temperature": 0}),
        ("openai-responses", {"temperature": 0, "reasoning_effort": "low"}),
        ("openai-responses", {"max_tokens": 5}),
    ],
)
def test_a_refused_setting_stops_the_job_at_its_first_request(server, name, setting):
    model = Provider(server, name).model(**setting)
    with pytest.raises(nbagents.AgentsError, match="setting refused"):
        rows(5).agents.map("Say {text}", model=model, max_concurrency=1)
    assert len(server.requests) == 1
