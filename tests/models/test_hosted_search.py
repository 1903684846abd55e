"""The providers' own web search, through their real clients against servers on loopback."""

import asyncio
import os
import pickle
import re

import pandas as pd
import pytest
from support import site, vendors
from support.server import Say, reports
from support.vendors import KEY, SEARCH_TOKENS, Answer, Found

import nbagents
from nbagents import JobError, OpenAIModel, ProviderModel
from nbagents._core.faults import JobFault, PassingFault, Pause, RateLimited, RowFault
from nbagents._core.model import REPORT_TOOL, Message, Request, Tokens
from nbagents._core.pages import Link, Shown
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


def work(vendor, *, fetches=False):
    """Have the model search for its prompt's first word, and report the last thing that it saw."""

    def step(prompt, results):
        if not results:
            return "search_web", {"query": prompt.split()[0]}
        if fetches and len(results) == 1:
            return "fetch_page", {"url": re.search(r"http://127[\w./:]+", results[0])[0]}
        return REPORT_TOOL, {"result": {"saw": results[-1]}}

    def of_openai(seen):
        tool, arguments = step(seen.prompt, seen.tool_results)
        return Say(arguments, tool, tokens=(1, 0))

    def of_others(turn):
        return Answer(*step(turn.prompt, turn.results)[::-1])

    vendor.script = of_others if isinstance(vendor, vendors.Vendor) else of_openai


def job_of(vendor, firms, verb="map", *, model=None, web=None, **options):
    table = pd.DataFrame({"firm": firms, "n": range(len(firms))})
    return getattr(table.agents, verb)(
        "{firm} {n}",
        model=model or vendor.model(price=(0, 0)),
        tools=[web or nbagents.Web(search="provider")],
        output_schema={"saw": str},
        **options,
    )


def test_rows_open_what_was_found_and_pay_once_for_a_search_that_they_share(vendor):
    work(vendor, fetches=True)
    pages = {"/redirect": site.redirect("/about"), "/about": site.page("Us", "<p>We are 17.</p>")}
    with site.Site(pages) as firm:
        vendor.search = lambda query: Found([(f"{firm.url}/redirect", "About")])
        web = nbagents.Web(search="provider", allow=f"{firm.url}/public/")
        out = job_of(vendor, ["alder", "birch"] * 3, web=web)
    assert out.saw.str.contains("We are 17.").all()
    assert len(vendor.searched) == 2
    assert out.agents.job.usage.cost == pytest.approx(2 * FEES[type(vendor)])


def test_the_default_sends_no_search_to_an_unknown_server(openai):
    openai.script = lambda seen: reports({"saw": " ".join(seen.tools)})
    out = job_of(openai, ["alder"], web=nbagents.Web())
    assert out.saw[0].split() == ["fetch_page", REPORT_TOOL]


@pytest.mark.parametrize("batch", [False, True])
def test_a_pilot_projects_the_fees_in_full(openai, batch):
    work(openai)
    model = openai.model(price=(0, 0), batch=batch)
    pilot = job_of(openai, [f"firm{n}" for n in range(103)], "pilot", model=model, n=3)
    assert pilot.cost == pytest.approx((0.9, 1.1))


def test_a_cap_holds_while_many_rows_search(vendor):
    work(vendor)
    searches = 3 if isinstance(vendor, vendors.Gemini) else 1
    vendor.search = lambda query: Found(PAGES, searches)
    cap, model = 0.3, vendor.model(price=(1, 0))
    job = job_of(vendor, [f"firm{n}" for n in range(24)], "submit", model=model, max_cost=cap)
    with pytest.warns(nbagents.AgentsWarning, match="max_cost"):
        job.result()
    billed = vendor.fees * FEES[type(vendor)] + len(vendor.searched) * SEARCH_TOKENS[0] / 1e6
    assert job.status == "paused"
    assert cap / 3 < billed <= job.usage.cost <= cap


def test_a_paused_turn_goes_on_where_it_was_and_every_part_is_paid_for(claude):
    work(claude)
    steps = [
        Found(error="too_many_requests"),
        Found(paused=True),
        claude.overloaded(),
        Found(PAGES, ending="pause_turn"),
    ]
    claude.search = lambda query: steps.pop(0)
    out = job_of(claude, ["alder"], model=claude.model(price=(0, 10)))
    assert Shown.read(out.saw[0]).links == [*PAGES[::-1]]
    assert [len(body["messages"]) for body in claude.searched] == [1, 1, 2, 2]
    assert "tool_choice" not in claude.searched[-1]
    written = 3 * SEARCH_TOKENS[1] + 2 * (vendors.WRITTEN + vendors.HIDDEN)
    assert out.agents.job.usage.cost == pytest.approx(0.01 + written * 10 / 1e6)


def test_a_search_that_keeps_failing_gives_no_answer_and_one_that_is_off_stops_the_job(claude):
    work(claude)
    answers = {"ok": Found(PAGES), "paused": Found(paused=True), "idle": Found(searches=0)}
    claude.search = answers.get
    with pytest.warns(nbagents.AgentsWarning):
        out = job_of(claude, [*answers])
    assert out.agents.job.items().status.tolist() == ["completed", "failed", "failed"]
    claude.search = lambda query: claude.error(400, "Web search is not enabled.")
    with pytest.raises(JobError, match=r"not enabled.*Web\(search=False\)"):
        job_of(claude, ["alder"])
