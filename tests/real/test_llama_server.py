"""The main job against llama.cpp's real server, on a tiny model of random weights."""

import json
import socket
import subprocess
import urllib.request

import pandas as pd
import pytest
from support import require, rows, tiny_gguf, until

import nbagents

pytestmark = pytest.mark.xdist_group("llama-server")

KEY = "made-up-key"
SCHEMA = {"team": ["billing", "shipping", "other"], "urgent": bool}


@pytest.fixture(scope="module")
def chat_url(tmp_path_factory):
    yield from serve(tmp_path_factory)


@pytest.fixture(scope="module")
def messages_url(tmp_path_factory):
    """Its Messages API enforces no schema, so this model knows one valid answer."""
    yield from serve(tmp_path_factory, ['{"team"', ':"billing"', ',"urgent"', ":true}"])


@pytest.fixture
def url(request, model):
    return request.getfixturevalue("messages_url" if model is messages_model else "chat_url")


def serve(tmp_path_factory, words=()):
    program, folder = require("llama-server"), tmp_path_factory.mktemp("llama")
    tiny_gguf.write(folder / "tiny.gguf", words)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [
        *(program, "--model", "tiny.gguf", "--host", "127.0.0.1", "--port", str(port), "--offline"),
        *("--api-key", KEY, "--ctx-size", "4096", "--parallel", "4", "--threads", "1", "--metrics"),
    ]
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, stdout=out, stderr=out) as run:

        def healthy():
            assert run.poll() is None, log.read_text()
            try:
                return json.loads(get(f"http://127.0.0.1:{port}/health"))["status"] == "ok"
            except OSError:
                return False

        try:
            until(healthy)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            run.kill()


def get(url):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {KEY}"})
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


def tokens_written(url):
    lines = get(url.replace("/v1", "/metrics")).splitlines()
    [count] = [line.split()[1] for line in lines if line.startswith("llamacpp:tokens_predicted_to")]
    return int(count)


def chat_model(url, **options):
    return nbagents.OpenAIModel(
        "tiny.gguf", temperature=0, **{"base_url": url, "api_key": KEY} | options
    )


def messages_model(url, **options):
    """Reach the same server by Anthropic's Messages API, with Anthropic's client."""
    pytest.importorskip("pydantic_ai")
    where = {"base_url": url.removesuffix("/v1"), "api_key": KEY, "max_tokens": 200}
    return nbagents.ProviderModel("anthropic:tiny.gguf", **where | options)


both_apis = pytest.mark.parametrize("model", [chat_model, messages_model])


@both_apis
def test_every_row_gets_a_valid_answer_once_and_a_second_run_asks_nothing(url, model):
    before = tokens_written(url)
    call = {"output_schema": SCHEMA, "model": model(url)}
    out = rows(40).agents.map("Route {text}", **call)
    assert out.team.isin(SCHEMA["team"]).all()
    assert out.urgent.notna().all()
    usage = out.agents.job.usage
    assert (usage.requests, usage.cost) == (40, None)
    assert tokens_written(url) == before + usage.output_tokens

    pd.testing.assert_frame_equal(rows(40).agents.map("Route {text}", **call), out)
    assert tokens_written(url) == before + usage.output_tokens


def test_the_servers_one_model_is_found_from_its_address(chat_url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", chat_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    out = rows(1).agents.map("Route {text}", output_schema=SCHEMA)
    assert out.team[0] in SCHEMA["team"]


@both_apis
def test_a_row_past_the_context_fails_alone(url, model):
    frame = pd.DataFrame({"text": ["short", "long " * 1000]})
    with pytest.warns(nbagents.AgentsWarning):
        out = frame.agents.map("Route {text}", output_schema=SCHEMA, model=model(url))
    assert out.result_status.tolist() == ["completed", "failed"]
    assert "overflow" in out.result_error[1]


@both_apis
def test_an_answer_past_the_output_limit_fails_as_truncated_and_is_counted(url, model):
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(1).agents.map("{text}", output_schema=SCHEMA, model=model(url, max_tokens=3))
    assert out.result_error[0].startswith("truncated")
    assert out.agents.job.usage.output_tokens == 3


@both_apis
def test_a_wrong_key_stops_the_job(url, model):
    with pytest.raises(nbagents.JobError, match="key"):
        rows(3).agents.map("{text}", output_schema=SCHEMA, model=model(url, api_key="wrong-one"))
