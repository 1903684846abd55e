"""The providers' own web search, through their real clients against servers on loopback."""

import asyncio
import os
import pickle

import pytest
from support import vendors
from support.vendors import KEY, SEARCH_TOKENS, Found

import nbagents
from nbagents import OpenAIModel, ProviderModel
from nbagents._core.faults import JobFault, PassingFault, Pause, RateLimited, RowFault
from nbagents._core.model import Message, Request, Tokens
from nbagents._core.pages import Link
from nbagents.testing import ScriptedModel

pytest.importorskip("pydantic_ai")

PAGES = (("https://a.example/one", "One"), ("https://b.example/two", "Two"))
PRICE = (1, 10)
OF_TOKENS = (SEARCH_TOKENS[0] + 10 * SEARCH_TOKENS[1]) / 1e6
FEES = {
    vendors.SearchingOpenAI: 0.01,
    vendors.SearchingAnthropic: 0.01,
    vendors.SearchingGemini: 0.014,
}


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)


def serve(kind):
    running = kind()
    running.search = lambda query: Found(PAGES)
    yield running
    running.close()


@pytest.fixture(params=FEES)
def vendor(request):
    yield from serve(request.param)


@pytest.fixture
def openai():
    yield from serve(vendors.SearchingOpenAI)


@pytest.fixture
def claude():
    yield from serve(vendors.SearchingAnthropic)


@pytest.fixture
def gemini():
    yield from serve(vendors.SearchingGemini)


def search(model, *queries):
    """Return the reply, or the fault, for each query."""
    searcher = model.for_search(asked=True)

    async def ask():
        async with searcher.connected():
            requests = [Request("Search.", [Message("user", query)]) for query in queries or "q"]
            return await asyncio.gather(*map(searcher.reply, requests), return_exceptions=True)

    return asyncio.run(ask())


def test_only_a_model_and_server_known_to_search_do_so_unasked():
    here = {"base_url": "http://127.0.0.1:9/v1"}
    always = [
        *map(OpenAIModel, ("gpt-5.4-mini", "gpt-4.1", "gpt-9-new")),
        OpenAIModel("gpt-5.4-mini", api="chat", batch=True),
        *map(ProviderModel, ("anthropic:claude-haiku-5-5", "google:gemini-3.5-flash")),
        *map(ProviderModel, ("openai:gpt-5.4-mini", "openai-chat:gpt-5.4-mini")),
    ]
    if_asked = [
        *(OpenAIModel(name, **here) for name in ("gpt-5.4-mini", "openai/gpt-5.4-mini")),
        OpenAIModel("gpt-4.1-nano"),
        OpenAIModel("mine", base_url="https://mine.openai.azure.com"),
        ProviderModel("anthropic:claude-haiku-5-5", **here),
        ProviderModel("google:gemini-2.0-flash-lite"),
    ]
    never = [
        ScriptedModel(lambda turn: ""),
        *(OpenAIModel(name, **here) for name in ("qwen3", "gpt-oss-20b")),
        OpenAIModel("claude-haiku-5-5", base_url="https://api.anthropic.com/v1"),
        ProviderModel("anthropic:qwen3", **here),
        ProviderModel("google:gemma-3-27b-it"),
        ProviderModel("ollama:qwen3", **here),
    ]
    for models, offered in ((always, [1, 1]), (if_asked, [0, 1]), (never, [0, 0])):
        for model in models:
            assert [bool(model.for_search(asked=a)) for a in (False, True)] == offered, model


def test_a_searcher_shares_its_models_limits_and_pickles_without_the_key(vendor):
    model = vendor.model(rpm=7)
    searcher = model.for_search(asked=True)
    assert searcher == model.for_search(asked=True)  # So a job connects it once.
    assert KEY.encode() not in (pickled := pickle.dumps(searcher))
    assert pickle.loads(pickled).endpoint == searcher.endpoint
    assert (searcher.endpoint.key, searcher.endpoint.rpm) == (model.endpoint.key, 7)
    assert not searcher.may_cut
    assert not vendor.searched


def test_pages_come_from_the_search_alone_and_each_search_is_paid_for(vendor):
    odd = (("https://c.example/a b", "Odd\n one"), ("javascript:alert(1)", "No page"))
    cut = getattr(vendor, "cut", "max_output_tokens")
    answers = {
        "many": Found((PAGES[0], *odd, *PAGES), searches=2),
        "cut": Found(PAGES, ending=cut),
        "nothing": Found(),
        "idle": Found(searches=0),
    }
    vendor.search, fee = answers.get, FEES[type(vendor)]
    many, short, nothing, idle = search(vendor.model(price=PRICE), *answers)
    assert many.found == [*PAGES[::-1], Link("https://c.example/a%20b", "Odd one")]
    assert (short.found, short.fault) == ([*PAGES[::-1]], None)
    assert (nothing.found, nothing.fault) == ([], None)
    assert idle.passing
    assert "without searching" in idle.fault
    costs = [reply.cost - OF_TOKENS for reply in (many, nothing, idle)]
    assert costs == pytest.approx([2 * fee, fee, 0])


def test_without_a_price_the_list_has_that_of_the_tokens_and_the_fee(vendor):
    model = vendor.model()
    [reply] = search(model)
    listed = model.endpoint.price.of(Tokens(*SEARCH_TOKENS))
    assert reply.cost == pytest.approx(listed + FEES[type(vendor)])
    assert reply.cost < model.for_search(asked=True).endpoint.price.at_most(Tokens(0, 100))


@pytest.mark.filterwarnings("ignore:.*deprecated by its provider")
def test_older_gemini_is_billed_once_for_a_prompt(gemini):
    gemini.search = lambda query: Found(PAGES, searches=3)
    [reply] = search(gemini.model("google:gemini-2.5-flash", price=PRICE))
    assert (reply.found, reply.cost) == ([*PAGES[::-1]], pytest.approx(OF_TOKENS + 0.035))


def test_openai_searches_once_and_live_whatever_the_models_settings(openai):
    breaking = {"seed": 1, "max_tokens": 5, "reasoning_effort": "minimal", "logprobs": True}
    ours = {"extra_headers": {"X-Team": "a"}, "price": PRICE}
    models = [
        openai.model(api="chat", batch=True, user="me", **breaking, **ours),
        openai.model("gpt-4.1", service_tier="flex", **ours),
        ProviderModel("openai-chat:gpt-5", base_url=openai.url, api_key=KEY, seed=1, **ours),
    ]
    for model in models:
        [reply] = search(model)
        assert [link.url for link in reply.found] == [url for url, _ in PAGES[::-1]]
        assert reply.cost == pytest.approx(OF_TOKENS + 0.01)
        body = openai.searched[-1]
        assert (body["tool_choice"], body["max_tool_calls"], body["store"]) == (
            "required",
            1,
            False,
        )
        assert body["max_output_tokens"] > 1000
        assert "service_tier" not in body
        assert openai.search_headers["X-Team"] == "a"
    assert openai.searched[0]["user"] == "me"


def test_claude_is_made_to_search_once_where_it_can_be_and_marks_no_cache(claude):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    settings = {"max_tokens": 5, "thinking": "high", "stop_sequences": ["h"], "cache": True}
    settings["extra_headers"] = {"X-Team": "a"}
    provider = AnthropicProvider(base_url=claude.url, api_key=KEY)
    theirs = AnthropicModel("claude-haiku-4-5", provider=provider, settings=settings)
    models = (
        claude.model(**settings),
        ProviderModel(theirs),
        claude.model("anthropic:claude-opus-5-5", **settings),
    )
    for model, choice in zip(models, ("tool", "tool", None), strict=True):
        [reply] = search(model)
        assert reply.found == [*PAGES[::-1]]
        body = claude.searched[-1]
        assert body.get("tool_choice", {}).get("type") == choice
        assert (body["tools"][0]["max_uses"], body["tools"][0]["allowed_callers"]) == (
            1,
            ["direct"],
        )
        assert not body.keys() & {"thinking", "stop_sequences"}
        assert "cache_control" not in str(body)
        assert claude.search_headers["X-Team"] == "a"
    assert theirs.settings == settings


def test_an_error_inside_a_reply_is_a_fault_whose_tokens_are_paid_for(claude, openai):
    kinds = {
        "unavailable": PassingFault,
        "too_many_requests": RateLimited,
        "query_too_long": RowFault,
    }
    for vendor, causes in ((claude, kinds), (openai, {"failed": PassingFault})):
        vendor.search = lambda query: Found(error=query)
        for code, reply in zip(causes, search(vendor.model(price=PRICE), *causes), strict=True):
            assert (reply.cause, reply.cost) == (causes[code], pytest.approx(OF_TOKENS))
            assert code in reply.fault


def test_a_search_that_is_turned_off_is_the_jobs_fault_and_names_the_way_out(vendor):
    refusals = {
        "off": vendor.error(400, "Web search is not enabled for this organization."),
        "lacking": vendor.error(404, "Not Found"),
        "quota": vendor.error(429, "You exceeded your current quota. Limit: 0"),
    }
    vendor.search = refusals.get
    faults = search(vendor.model(), *refusals)
    assert [type(fault) for fault in faults] == [JobFault, JobFault, Pause]
    assert all("Web(search=False)" in str(fault) for fault in faults)
    assert "not enabled for this organization" in str(faults[0])
