"""A key from the environment reaches only its own server, and no key follows a redirect away."""

import contextlib
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from aiohttp import web
from support import rows, run_python
from support.server import Server, error

import nbagents
from nbagents import OpenAIModel, ProviderModel
from nbagents._models.openai.address import locate

KEY = "sk-madeup-0123456789"


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-madeup-0123456789")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-madeup")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-madeup")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: madeup\nAuthorization: Bearer {KEY}")
    nbagents.configure(max_attempts=1)


@pytest.fixture
def other():
    running = Server()
    running.script = lambda seen: "fine"
    yield running
    running.close()


def ask(model):
    return rows(1).agents.map("{text}", model=model, reuse=False)


def leaked(server):
    assert server.requests
    return {name for seen in server.requests for name, v in seen.headers.items() if "madeup" in v}


def provider_model(name, **options):
    pytest.importorskip("pydantic_ai")
    return ProviderModel(f"openai-chat:{name}", **options)


KINDS = pytest.mark.parametrize("make", [OpenAIModel, provider_model])


@KINDS
def test_openais_variables_reach_openai_base_url_and_no_other_server(server, other, make):
    ask(make("m", base_url=server.url.replace("127.0.0.1", "localhost") + "/"))
    assert len(leaked(server)) == 4
    ask(make("m", base_url=other.url))
    ask(make("m", base_url=other.url, api_key="its-own"))
    assert not leaked(other)
    assert other.requests[-1].headers["Authorization"] == "Bearer its-own"


@KINDS
def test_a_server_that_wants_a_key_and_got_none_says_so(other, make):
    other.script = lambda seen: error(401, "Unauthorized")
    with pytest.raises(nbagents.JobError, match=r"No key was sent\. Pass .* api_key="):
        ask(make("m", base_url=other.url))


@KINDS
def test_a_model_does_not_take_the_key_of_the_next_server(server, other, monkeypatch, make):
    model = make("m")
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    ask(model)
    assert not leaked(server)


@KINDS
def test_a_resumed_job_takes_no_key_to_its_server(other, make):
    job = ask(make("m", base_url=other.url)).agents.job
    run_python(f"nbagents.job({job.id!r}).send('row-1', 'Why?')")
    assert (len(other.requests), leaked(other)) == (2, set())


@pytest.mark.parametrize(
    ("name", "key", "url"),
    [
        ("anthropic:claude-haiku-4-5", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("google:gemini-3.5-flash", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ("deepseek:deepseek-chat", "DEEPSEEK_API_KEY", None),
        ("vllm:qwen3", "VLLM_API_KEY", None),
    ],
)
@pytest.mark.usefixtures("providers")
def test_a_vendors_key_reaches_its_own_url_and_no_other_server(monkeypatch, name, key, url):
    monkeypatch.setenv(key, "vendors-key")
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: vendors-key\nx-api-key: vendors-key")
    with recording() as (own, at_own), recording() as (away, at_away):
        if url:
            monkeypatch.setenv(url, own)
            with pytest.raises(nbagents.JobError, match=f"variable such as {key}"):
                ask(ProviderModel(name, base_url=own))
            assert "vendors-key" in str(at_own)
        with pytest.raises(nbagents.JobError, match="No key was sent"):
            ask(ProviderModel(name, base_url=away))
        with pytest.raises(nbagents.JobError, match="Check that the key"):
            ask(ProviderModel(name, base_url=away, api_key="its-own"))
    assert "its-own" in str(at_away)
    assert "vendors-key" not in str(at_away)


@pytest.mark.usefixtures("providers")
def test_the_key_of_a_server_of_ones_own_goes_to_the_url_in_its_variable(other, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "vendors-key")
    monkeypatch.setenv("VLLM_BASE_URL", other.url)
    ask(ProviderModel("vllm:qwen3", base_url=other.url))
    assert other.requests[-1].headers["Authorization"] == "Bearer vendors-key"


def test_a_worker_uses_its_key_for_the_drivers_server_unless_it_names_its_own(other, monkeypatch):
    sent = [pickle.dumps(locate(url, None, None, {})) for url in (None, other.url)]
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert [pickle.loads(one).environment_key() for one in sent] == [KEY, None]
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    assert [pickle.loads(one).environment_key() for one in sent] == [None, KEY]


@pytest.mark.parametrize(
    ("url", "endpoint", "key"),
    [
        ("https://api.openai.com/v1", "", "sk"),
        ("https://eu.api.openai.com:443/v1/", "", "sk"),
        ("http://api.openai.com/v1", "", ""),
        ("https://api.openai.com.example/v1", "", ""),
        ("https://api.openai.com@example.org/v1", "", ""),
        ("https://gateway.example/openai", "", "sk"),
        ("https://gateway.example/groq", "", ""),
        ("https://gateway.example/openai?api-version=2024-10-21", "", "azure"),
        ("https://other.example?api-version=2024-10-21", "", ""),
        ("https://mine.openai.azure.com", "", "azure"),
        ("https://mine.services.ai.azure.com", "https://mine.openai.azure.com", "azure"),
        ("https://theirs.openai.azure.com", "https://mine.openai.azure.com", ""),
        ("https://apim.example/team", "https://apim.example/team/", "azure"),
        ("https://apim.example?api-version=2024-10-21", "https://apim.example", "azure"),
    ],
)
def test_which_key_an_address_would_get(monkeypatch, url, endpoint, key):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/openai")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", endpoint)
    found = locate(url, None, None, {}).environment_key()  # Nothing is sent.
    assert (found or "").partition("-")[0] == key


def redirect(to):
    return lambda seen: web.Response(status=307, headers={"Location": f"{to}/chat/completions"})


@pytest.mark.parametrize("route", ["direct", "proxy", "sync", "async"])
@pytest.mark.parametrize("query", ["", "?api-version=2024-10-21"])
def test_no_key_follows_a_redirect_to_another_origin(server, other, monkeypatch, route, query):
    server.script = redirect(other.url)
    options = {"base_url": server.url.removesuffix("/v1") + query, "api_key": KEY}
    if route == "proxy":  # The openai package sends, and a loopback address needs no proxy.
        monkeypatch.setattr("nbagents._models.openai.connection.needs_proxy", lambda _: True)
    elif route != "direct":
        options = {"client": (openai.OpenAI if route == "sync" else openai.AsyncOpenAI)()}
    model = OpenAIModel("m", extra_headers={"X-Gateway": "madeup"}, **options)
    assert ask(model).result[0] == "fine"
    assert len(leaked(server)) > 1
    assert not leaked(other)


def test_a_key_alone_follows_no_redirect_to_another_origin(server, other):
    server.script = redirect(other.url)
    assert ask(OpenAIModel("m", base_url=server.url, api_key=KEY)).result[0] == "fine"
    assert leaked(server)
    assert not leaked(other)


def test_a_key_follows_a_redirect_within_its_origin(server):
    server.script = lambda seen: redirect("/v2")(seen) if "/v1/" in seen.path else "fine"
    ask("m")
    assert [seen.headers["Authorization"] for seen in server.requests] == [f"Bearer {KEY}"] * 2


@pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
@pytest.mark.parametrize("name", ["anthropic:claude-haiku-4-5", "google:gemini-3.5-flash", "own"])
@pytest.mark.usefixtures("providers")
def test_no_vendors_key_follows_a_redirect(name):
    with recording() as (away, got), recording(away) as (url, sent):
        if name == "own":
            import anthropic
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            client = anthropic.AsyncAnthropic(api_key=KEY, base_url=url)
            provider = AnthropicProvider(anthropic_client=client)
            model = ProviderModel(AnthropicModel("claude-haiku-4-5", provider=provider))
        else:
            model = ProviderModel(name, api_key=KEY, base_url=url)
        with contextlib.suppress(nbagents.JobError):
            ask(model)
    assert KEY in str(sent)
    assert KEY not in str(got)


def test_no_header_of_an_mcp_server_follows_a_redirect():
    pytest.importorskip("mcp")
    with recording() as (away, got), recording(away) as (url, sent):
        servers = {"s": {"url": url, "http_headers": {"X-Key": KEY}}}
        role = nbagents.Role("user", "Uses.", "", mcp_servers=servers)
        with pytest.raises(nbagents.JobError):
            rows(1).agents.map("{text}", role=role)
    assert KEY in str(sent)
    assert not got


@contextlib.contextmanager
def recording(redirect_to=None):
    """Give a server's URL and the headers that it gets. It redirects or refuses any request."""
    got = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            got.append(dict(self.headers))
            self.send_response(307 if redirect_to else 401)
            self.send_header("Location", f"{redirect_to}{self.path}")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", got
        running.shutdown()
