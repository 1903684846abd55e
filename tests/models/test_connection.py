"""How requests reach a server: proxies, certificates, headers and redirects."""

import asyncio
import gzip
import json
import ssl
import subprocess

import openai
import pytest
from aiohttp import web
from support import require, rows, run_python, standin
from support.server import Say, Server, error

import nbagents
from nbagents import OpenAIModel


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    nbagents.configure(max_attempts=1)


@pytest.fixture
def proxy():
    """A server that answers in place of the one that a request is for."""
    running = Server()
    running.script = lambda seen: "from the proxy"
    yield running
    running.close()


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_requests_go_through_the_proxy_with_its_password(server, proxy, monkeypatch, variable):
    monkeypatch.setenv(variable, f"http://ann:pass@127.0.0.1:{proxy.port}")
    assert rows(1).agents.map("{text}").result.tolist() == ["from the proxy"]
    headers = proxy.requests[0].headers
    assert headers["Host"] == f"127.0.0.1:{server.port}"
    assert headers["Proxy-Authorization"] == "Basic YW5uOnBhc3M="


@pytest.mark.parametrize("hosts", ["127.0.0.1", "example.org, 127.0.0.1", "*"])
def test_no_proxy_keeps_a_server_away_from_the_proxy(server, proxy, monkeypatch, hosts):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
    monkeypatch.setenv("NO_PROXY", hosts)
    assert rows(1).agents.map("{text}").result.tolist() == ["ROW-0"]


def test_a_certificate_is_trusted_only_when_ssl_cert_file_has_it(server, monkeypatch, folder):
    words = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -days 2"
    command = [require("openssl"), *words.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    site = web.TCPSite(server._runner, "127.0.0.1", 0, ssl_context=context)
    asyncio.run_coroutine_threadsafe(site.start(), server._loop).result()
    url = f"https://127.0.0.1:{server._runner.addresses[-1][1]}/v1"
    with pytest.warns(nbagents.AgentsWarning, match="paused.*certificate"):
        rows(1).agents.map("{text}", model=OpenAIModel("m", base_url=url))
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "cert.pem"))
    assert rows(1).agents.map("{text}", model=OpenAIModel("m", base_url=url)).result[0] == "ROW-0"
    subprocess.run(command, check=True, capture_output=True)  # The file now has another.
    with pytest.warns(nbagents.AgentsWarning, match="paused.*certificate"):
        rows(2).agents.map("{text}", model=OpenAIModel("m", base_url=url))


def test_a_missing_certificate_file_is_not_replaced_by_the_systems(server, monkeypatch):
    for name in "SSL_CERT_FILE", "SSL_CERT_DIR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", "no-such.pem")
    model = OpenAIModel("m", base_url=server.url.replace("http:", "https:"))
    with pytest.raises(nbagents.AgentsError, match=r"No such file.*SSL_CERT_FILE"):
        rows(2).agents.map("{text}", model=model)


def test_a_plain_server_needs_no_openai_package_and_the_collector_is_left_as_it_was(server):
    code = """
        import gc, os, sys
        os.environ["OPENAI_API_KEY"] = "made-up"
        gc.set_threshold(700)
        pd.DataFrame({"text": ["a"]}).agents.map("{text}")
        print("openai" in sys.modules, gc.get_threshold()[0])
    """
    assert run_python(code, fresh=True) == "False 700\n"
    assert server.requests[0].headers["Authorization"] == "Bearer made-up"


def test_the_organisation_project_key_and_extras_are_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    model = OpenAIModel(
        "m", api_key="made-up", extra_headers={"X-Team": "a"}, extra_query={"v": "1 2"}
    )
    seen = []
    server.standin.generate = lambda request, usual=server.standin.generate: (
        seen.append(dict(request.query)) or usual(request)
    )
    rows(2).agents.map("{text}", model=model)
    assert seen == [{"v": "1 2"}] * 2
    for request in server.requests:
        names = ("OpenAI-Organization", "OpenAI-Project", "Authorization", "X-Team", "Content-Type")
        sent = [request.headers[name] for name in names]
        assert sent == ["org-1", "proj-1", "Bearer made-up", "a", "application/json"]


def test_a_password_in_the_url_is_sent_as_basic_authorisation(server):
    model = OpenAIModel("m", base_url=server.url.replace("//", "//ann:pass@"))
    rows(1).agents.map("{text}", model=model)
    assert server.requests[0].headers["Authorization"] == "Basic YW5uOnBhc3M="


def test_a_redirect_is_followed_and_a_compressed_reply_is_read(server):
    def script(seen):
        if seen.path.startswith("/v1/"):
            return web.Response(status=307, headers={"Location": "/v2/chat/completions"})
        body = json.dumps(standin.chat_reply(1, "m", None, "Zoë", 5)).encode()
        return web.Response(body=gzip.compress(body), headers={"Content-Encoding": "gzip"})

    server.script = script
    assert rows(1).agents.map("{text}").result[0] == "Zoë"


@pytest.mark.parametrize("proxied", [False, True])
def test_a_reply_with_a_long_cookie_is_read(server, proxy, monkeypatch, proxied):
    if proxied:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    gateway = proxy if proxied else server
    gateway.script = lambda seen: Say("fine", headers={"set-cookie": "session=" + "x" * 20_000})
    assert rows(1).agents.map("{text}").result[0] == "fine"
    assert len(gateway.requests) == 1


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_client_of_the_users_sends_the_requests_itself(server, kind):
    hooked = []
    sync = kind is openai.OpenAI

    async def hook(request):
        hooked.append(request.url.path)

    hooks = {"request": [(lambda request: hooked.append(request.url.path)) if sync else hook]}
    http = (openai.DefaultHttpxClient if sync else openai.DefaultAsyncHttpxClient)(
        event_hooks=hooks
    )
    server.script = lambda seen: error(400, code="content_filter") if "1" in seen.prompt else None
    model = OpenAIModel("m", client=kind(base_url=server.url, api_key="made-up", http_client=http))
    with pytest.warns(nbagents.AgentsWarning, match="1 of 2 rows failed: content_filter"):
        rows(2).agents.map("{text}", model=model)
    assert hooked == ["/v1/chat/completions"] * 2


@pytest.mark.parametrize(
    ("options", "patience"),
    [
        ({}, 0),
        ({"timeout": 120}, 120),
        ({"timeout": openai.Timeout(120, connect=5)}, 120),
        ({"service_tier": "flex"}, 900),
        ({"service_tier": "flex", "timeout": 1800}, 1800),
    ],
)
def test_a_timeout_or_the_flex_tier_says_how_long_a_reply_may_take(server, options, patience):
    assert OpenAIModel("m", **options).endpoint.patience == patience


def test_a_users_client_waits_as_long_as_the_flex_tier_may_take(server):
    client = openai.AsyncOpenAI(base_url=server.url, api_key="made-up")
    rows(1).agents.map("{text}", model=OpenAIModel("m", client=client, service_tier="flex"))
    assert float(server.requests[0].headers["x-stainless-read-timeout"]) == 900
