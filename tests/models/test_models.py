"""Choosing a model, and what goes on the wire."""

import openai
import pytest
from aiohttp import web
from support import rows, run_python
from support.server import reports

import nbagents
from nbagents import OpenAIModel, Role


def model_asked(server, **call):
    rows(1).agents.map("{text}", reuse=False, **call)
    return server.requests[-1].body["model"]


def test_the_call_beats_the_role_the_configuration_and_the_environment(server, monkeypatch):
    role = Role("r", "", "", model="of-role")
    monkeypatch.setenv("NBAGENTS_MODEL", "of-environment")
    assert model_asked(server) == "of-environment"
    nbagents.configure(model="configured")
    assert model_asked(server) == "configured"
    assert model_asked(server, role=role) == "of-role"
    assert model_asked(server, role=role, model="of-call") == "of-call"


def test_the_one_model_of_the_server_is_used_and_several_are_an_error(server, monkeypatch):
    monkeypatch.delenv("NBAGENTS_MODEL")
    server.models = ["only"]
    assert model_asked(server) == "only"
    server.models = ["one", "two"]
    with pytest.raises(nbagents.AgentsError, match="lists 2 models: one, two"):
        model_asked(server)


def test_a_store_remembers_its_default_openai_model(folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")  # With no rows, nothing is sent.
    assert rows(0).agents.map("{text}").agents.job.summary()["model"].startswith("gpt-")
    (folder / ".nbagents" / "default-model").write_text("gpt-older")
    assert rows(0).agents.map("{text}").agents.job.summary()["model"] == "gpt-older"


def test_with_no_model_the_error_lists_the_ways():
    printed = run_python(
        """
        import sys
        sys.modules["mistralrs"] = None
        try:
            pd.DataFrame({"t": []}).agents.map("{t}")
        except nbagents.AgentsError as error:
            print(error)
        """,
        fresh=True,
    )
    for way in ("model=", "NBAGENTS_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY", ".[local]"):
        assert way in printed


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_client_of_the_users_is_used_and_left_open(server, kind):
    client = kind(base_url=server.url, api_key="k", default_headers={"X-Mine": "1"})
    out = rows(3).agents.map("{text}", model=OpenAIModel("m", client=client))
    assert out.result.tolist() == out.text.tolist()
    assert server.requests[0].headers["X-Mine"] == "1"
    assert not client.is_closed()


def test_an_azure_client_gets_its_deployment_and_the_responses_api(server):
    endpoint = server.url.removesuffix("/v1")
    client = openai.AzureOpenAI(azure_endpoint=endpoint, api_key="k", api_version="2025-04-01")
    rows(1).agents.map("{text}", model=OpenAIModel("mine", client=client))
    rows(1).agents.map("a {text}", model=OpenAIModel("mine", client=client, api="chat"))
    paths = [request.path for request in server.requests]
    assert paths == ["/openai/responses", "/openai/deployments/mine/chat/completions"]
    assert server.requests[0].headers["api-key"] == "k"


def test_parameters_are_spelled_as_each_api_wants(server):
    options = {"max_tokens": 7, "reasoning_effort": "low", "extra_body": {"top_k": 3}}
    for api in ("chat", "responses"):
        model_asked(server, model=OpenAIModel("m", api=api, extra_headers={"X-A": "1"}, **options))
    chat, responses = (request.body for request in server.requests)
    assert chat.items() >= {"max_tokens": 7, "reasoning_effort": "low", "top_k": 3}.items()
    expected = {"max_output_tokens": 7, "reasoning": {"effort": "low"}, "top_k": 3, "store": False}
    assert responses.items() >= expected.items()
    assert server.requests[0].headers["X-A"] == "1"


def test_reasoning_goes_back_with_the_next_turn(server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    looked = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{"}

    def look() -> str:
        """Look."""
        return "seen"

    first = {"output": [thought, looked]}
    server.script = lambda s: web.json_response(first) if s.attempt == 1 else reports({"a": 1})
    rows(1).agents.map("{text}", tools=[look], model=OpenAIModel("gpt-5.5", api="responses"))
    assert server.requests[0].body["include"] == ["reasoning.encrypted_content"]
    assert server.requests[1].messages[1:3] == [thought, looked | {"arguments": "{}"}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "localhost:8000"}, "must be a URL"),
        ({"api": "completions"}, "'chat' or 'responses'"),
        ({"stream": True}, "sets 'stream' itself"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"rpm": -1}, "rpm must be"),
        ({"client": object()}, "client of the openai package"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(nbagents.AgentsError, match=message):
        OpenAIModel("m", **options)
