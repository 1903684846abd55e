"""ProviderModel, with Anthropic's and Google's real clients against servers on loopback."""

import enum
import json
import os
import pickle
import warnings

import pytest
from aiohttp import web
from pydantic import BaseModel, Field
from support import contract, rows, run_python, vendors
from support.server import Say
from support.vendors import KEY, Answer

import nbagents
from nbagents import AgentsError, AgentsWarning, JobError, OpenAIModel, ProviderModel, Role

pytestmark = pytest.mark.usefixtures("providers")


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)


def serve(kind, monkeypatch):
    running = kind()
    monkeypatch.setenv(kind.url_variable, running.url)
    monkeypatch.setenv(kind.key_variable, KEY)
    yield running
    running.close()


@pytest.fixture(params=[vendors.Anthropic, vendors.Gemini])
def vendor(request, monkeypatch):
    yield from serve(request.param, monkeypatch)


@pytest.fixture
def anthropic(monkeypatch):
    yield from serve(vendors.Anthropic, monkeypatch)


def say(model, count=1, **options):
    return rows(count).agents.map("Say {text}", model=model, **options)


def tickets(model, count=1, **options):
    options = {"output_schema": contract.Ticket, "max_concurrency": 1} | options
    return rows(count).agents.map("Ticket {text}", model=model, **options)


def first(vendor, *answers):
    """Give these answers, and then play along."""
    left = list(answers)
    vendor.script = lambda turn: left.pop(0) if left else None


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("check", contract.CHECKS)
def test_contract(vendor, check, job_time):
    check(vendor, job_time)


def test_a_schema_is_enforced_by_the_provider_and_keeps_every_description(vendor):
    class Size(enum.StrEnum):
        """how heavy it is"""

        BIG = "big"

    class Parcel(BaseModel):
        size: Size = Field(description="as weighed at the depot")

    first(vendor, Answer('{"size": "big"}'))
    assert tickets(vendor.model(), output_schema=Parcel)["size"].tolist() == ["big"]
    [body] = vendor.bodies
    enforced = json.dumps(body.get("output_config") or body["generationConfig"])
    assert "as weighed at the depot" in enforced
    assert "how heavy it is" in enforced


def test_a_free_form_dict_is_asked_for_by_a_tool_since_enforcing_it_would_empty_it(vendor):
    first(vendor, Answer('{"counts": {"a": 1}}'))
    out = tickets(vendor.model(), output_schema={"counts": dict[str, int]})
    assert out.counts.tolist() == [{"a": 1}]
    assert [turn.form for turn in vendor.turns] == ["tool"]


@pytest.mark.parametrize(
    ("refused", "used"), [(["native"], "tool"), (["native", "tool"], "prompt")]
)
def test_a_refused_format_is_given_up_once_and_said_once(vendor, refused, used):
    vendor.refused_forms = refused
    with pytest.warns(AgentsWarning, match="refused a schema") as told:
        out = tickets(vendor.model(), 3)
    assert [one.category for one in told].count(AgentsWarning) == 1
    assert out.echo.tolist() == out.text.tolist()
    assert tickets(vendor.model(), 4).echo[3] == "ROW-3"
    assert [turn.form for turn in vendor.turns] == [*refused, *[used] * 4]


@pytest.mark.parametrize("wrong", ["", " ", json.dumps(contract.ticket("ROW-0") | {"stars": 9})])
def test_an_empty_or_invalid_answer_is_repaired_with_a_history_that_the_server_takes(vendor, wrong):
    first(vendor, Answer(wrong))
    assert tickets(vendor.model()).stars.tolist() == [4]
    assert len(vendor.bodies) == len(vendor.turns) == 2


def test_an_invalid_answer_by_tool_is_repaired(vendor):
    first(vendor, Answer('{"counts": {"a": "many"}}'), Answer('{"counts": {"a": 1}}'))
    out = tickets(vendor.model(), output_schema={"counts": dict[str, int]})
    assert out.counts.tolist() == [{"a": 1}]


class Tree(BaseModel):
    branches: list["Tree"]


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        ({f"f{n}": str | None for n in range(17)}, {f"f{n}": "a" for n in range(17)}),
        ({"tree": Tree}, {"tree": {"branches": []}}),
    ],
)
def test_a_schema_past_anthropics_limits_is_asked_for_by_a_tool(anthropic, schema, answer):
    first(anthropic, Answer(json.dumps(answer)))
    with pytest.warns(AgentsWarning, match="now gets a tool"):
        out = tickets(anthropic.model(), output_schema=schema)
    assert out[list(answer)].to_dict("records") == [answer]
    assert [turn.form for turn in anthropic.turns] == ["tool"]


def test_a_wrong_key_that_no_http_status_reports_stops_the_job():
    from pydantic_ai.exceptions import ModelAuthenticationError
    from pydantic_ai.models.function import FunctionModel

    def refuse(messages, info):
        raise ModelAuthenticationError("own", "Who are you?")

    with pytest.raises(JobError, match="key refused: Who are you"):
        say(ProviderModel(FunctionModel(refuse)))


@pytest.mark.parametrize(("kind", "copies"), [(int, 2), (dict[str, int], 1)])
def test_only_an_unknown_server_that_enforces_a_schema_gets_it_twice(vendor, kind, copies):
    first(vendor, Answer(json.dumps({"quantities": kind() if kind is int else {}})))
    tickets(vendor.model(), output_schema={"quantities": kind})
    assert json.dumps(vendor.bodies[0]).count("properties") == copies


def test_vllm_gets_one_copy_of_the_schema_to_read(server):
    model = ProviderModel("vllm:standin", base_url=server.url, api_key=KEY)
    say(model, output_schema={"urgent": bool})
    assert json.dumps(server.requests[0].body["messages"]).count("properties") == 1


def test_thinking_inside_the_text_stays_out_of_the_cell(anthropic):
    first(anthropic, Answer("<think>Hm.</think>\nbilling"))
    assert say(anthropic.model()).result.tolist() == ["billing"]


@pytest.mark.parametrize(("ending", "cause"), [("cut", "truncated"), ("blocked", "content_filter")])
def test_a_cut_or_blocked_reply_fails_its_row_alone_and_is_counted(vendor, ending, cause):
    first(vendor, Answer("half an ans", ending=getattr(vendor, ending)))
    with pytest.warns(AgentsWarning):
        out = say(vendor.model(), 2, max_concurrency=1)
    assert out.result_status.tolist() == ["failed", "completed"]
    assert out.result_error[0].startswith(cause)
    usage = out.agents.job.usage
    assert usage.input_tokens + usage.output_tokens == vendor.tokens


@pytest.mark.parametrize("trouble", ["odd ending", "overloaded", "not JSON", "another shape"])
def test_a_passing_fault_is_tried_again_by_us_and_not_by_the_client(vendor, trouble):
    answers = {
        "odd ending": Answer("half an ans", ending=vendor.odd),
        "overloaded": vendor.overloaded(),
        "not JSON": web.Response(text="<html>Sign in</html>"),
        "another shape": web.json_response({"ok": True}),
    }
    first(vendor, answers[trouble])
    out = say(vendor.model())
    assert out.result.tolist() == ["ROW-0"]
    job = out.agents.job
    kinds = [event["kind"] for event in job.transcript(job.items().item_id.iloc[0])]
    assert (len(vendor.bodies), kinds.count("retry")) == (2, 1)


def test_a_row_past_the_context_fails_alone(vendor):
    first(vendor, vendor.too_long())
    with pytest.warns(AgentsWarning):
        out = say(vendor.model(), 2, max_concurrency=1)
    assert out.result_status.tolist() == ["failed", "completed"]
    assert out.result_error[0].startswith("context overflow: HTTP 400")


def test_a_refused_connection_fails_no_row(vendor, folder):
    vendor.stop()
    workspace = nbagents.Workspace(folder, max_attempts=1, progress=False)
    job = rows(3).agents.submit("Say {text}", model=vendor.model(), workspace=workspace)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        try:
            job.result(60)
        except JobError as error:
            told.append(error)
    assert "unreachable" in " ".join(map(str, told))
    assert job.progress.failed == 0


def test_a_wrong_key_stops_the_job_names_its_variable_and_is_not_stored(vendor, folder):
    with pytest.raises(JobError, match=f"key refused.*{vendor.key_variable}") as raised:
        say(vendor.model(api_key="wrong-key-987654"), 3)
    assert "wrong-key" not in str(raised.value)
    assert b"wrong-key" not in stored(folder)


def test_cached_and_thinking_tokens_are_priced(vendor):
    usage = say(vendor.model(price=(10, 100, 1))).agents.job.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (135, 100, 74)
    assert usage.cost == pytest.approx((35 * 10 + 100 * 1 + 74 * 100) / 1e6)


def test_the_list_price_is_the_providers(vendor):
    import genai_prices

    used = genai_prices.Usage(input_tokens=135, cache_read_tokens=100, output_tokens=74)
    provider, name = vendor.name.split(":")
    listed = genai_prices.calc_price(used, name, provider_id=provider).total_price
    assert say(vendor.name).agents.job.usage.cost == pytest.approx(float(listed))


def test_a_cap_sends_gemini_the_limit_that_it_can_pay_for(monkeypatch):
    for gemini in serve(vendors.Gemini, monkeypatch):
        assert say(gemini.model(price=(0, 1000)), max_cost=5).result.tolist() == ["ROW-0"]
        assert 2048 <= gemini.bodies[0]["generationConfig"]["maxOutputTokens"] <= 5000


def test_a_cap_sends_anthropic_the_limit_that_it_can_pay_for(anthropic):
    model = anthropic.model("anthropic:claude-opus-5", price=(0, 1000))
    assert say(model, max_cost=5).result.tolist() == ["ROW-0"]
    assert 2048 <= anthropic.bodies[0]["max_tokens"] <= 5000


@pytest.mark.parametrize(("thinking", "effort"), [("high", None), (None, "high")])
def test_a_cap_holds_the_whole_of_a_thinking_budget(anthropic, thinking, effort):
    model = anthropic.model(price=(0, 1000), thinking=thinking)
    role = Role("careful", "Careful.", "Work.", model_reasoning_effort=effort)
    with pytest.warns(AgentsWarning, match="max_cost"):
        job = say(model, role=role, max_cost=24.57).agents.job
    assert anthropic.bodies == []
    assert job.resume(max_cost=24.58).result(60).result.tolist() == ["ROW-0"]
    assert anthropic.bodies[0]["max_tokens"] == 8192 + 16_384


@pytest.mark.parametrize(
    ("name", "settings", "effort", "thinking"),
    [
        ("haiku-4-5", {}, None, 0),
        ("haiku-4-5", {}, "high", 16_384),
        ("haiku-4-5", {}, "xhigh", 32_768),
        (
            "haiku-4-5",
            {"anthropic_thinking": {"type": "enabled", "budget_tokens": 2000}},
            None,
            2000,
        ),
        ("opus-5", {}, None, 16_384),
        ("opus-5", {}, "none", 0),
        ("opus-5-5", {"thinking": False}, None, 16_384),
    ],
)
def test_thinking_has_room_beside_the_answer_whatever_turns_it_on(
    anthropic, name, settings, effort, thinking
):
    role = Role("careful", "Careful.", "Work.", model_reasoning_effort=effort)
    say(anthropic.model(f"anthropic:claude-{name}", **settings), role=role)
    [body] = anthropic.bodies
    assert body["max_tokens"] == 8192 + thinking
    assert body.get("thinking", {}).get("budget_tokens", thinking) == thinking


def test_anthropics_monthly_cap_pauses_the_job_at_once(anthropic):
    anthropic.script = lambda turn: anthropic.spend_cap()
    with pytest.warns(AgentsWarning, match="quota exhausted: HTTP 429"):
        job = say(anthropic.model()).agents.job
    assert (job.status, len(anthropic.bodies)) == ("paused", 1)


def test_settings_and_a_roles_effort_reach_the_provider(anthropic):
    say(anthropic.model(stop_sequences=["END"], max_tokens=99))
    first = anthropic.bodies[0]
    assert (first["stop_sequences"], first["max_tokens"]) == (["END"], 99)
    say(anthropic.model(thinking="high"))
    assert (
        anthropic.bodies[1]["max_tokens"] == anthropic.bodies[1]["thinking"]["budget_tokens"] + 8192
    )
    out = say(
        anthropic.model(), role=Role("careful", "Careful.", "Work.", model_reasoning_effort="high")
    )
    assert out.result.tolist() == ["ROW-0"]
    assert anthropic.bodies[2]["thinking"]["type"] == "enabled"


def test_a_follow_up_sends_back_the_signatures_of_earlier_turns(vendor):
    job = tickets(vendor.model(), tools=[contract.look_up]).agents.job
    first(vendor, Answer("Because."))
    assert job.send(job.items().item_id.iloc[0], "Why?") == "Because."
    assert vendor.signatures[0] in json.dumps(vendor.bodies[-1])


def test_reuse_follows_what_shapes_an_answer_and_needs_no_key(vendor, monkeypatch):
    say(vendor.name)
    monkeypatch.delenv(vendor.key_variable)
    same = ProviderModel(vendor.name, max_tokens=50, timeout=5, rpm=1, price=(1, 1))
    assert say(same).result.tolist() == ["ROW-0"]
    assert len(vendor.bodies) == 1
    say(vendor.model(stop_sequences=["END"]))
    assert len(vendor.bodies) == 2
    other = type(vendor)()
    try:
        say(other.model())
        assert len(other.bodies) == 1
    finally:
        other.close()


def test_a_missing_key_is_named_before_any_request_and_can_be_set_later(vendor, monkeypatch):
    monkeypatch.delenv(vendor.key_variable)
    model = ProviderModel(vendor.name)
    with pytest.raises(AgentsError, match=f"needs a key. Set {vendor.key_variable}"):
        say(model)
    assert vendor.bodies == []
    monkeypatch.setenv(vendor.key_variable, KEY)
    assert say(model).result.tolist() == ["ROW-0"]


def test_another_process_resumes_at_the_same_server(anthropic, folder, monkeypatch):
    code = f"""
        model = nbagents.ProviderModel({anthropic.name!r}, stop_sequences=["END"], price=(1, 1))
        frame = pd.DataFrame({{"text": ["ROW-0"]}})
        print(frame.agents.map("Say {{text}}", model=model, max_cost=1e-6).agents.job.id)
    """
    job_id = run_python(code).split()[-1]
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{anthropic.url}/elsewhere")
    with pytest.raises(JobError, match="No key was sent"):  # The key is now another server's.
        nbagents.job(job_id).resume(max_cost=1).result(60)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", anthropic.url)
    anthropic.bodies.clear()
    assert nbagents.job(job_id).resume(max_cost=1).result(60).result.tolist() == ["ROW-0"]
    assert [body["stop_sequences"] for body in anthropic.bodies] == [["END"]]
    assert KEY.encode() not in stored(folder)


def test_a_model_pickles_without_its_key_and_keeps_its_server(vendor, monkeypatch):
    model = ProviderModel(vendor.name, api_key=KEY)
    say(model)
    assert KEY.encode() not in (parcel := pickle.dumps(model))
    monkeypatch.setenv(vendor.url_variable, f"{vendor.url}/elsewhere")
    assert say(pickle.loads(parcel), 2).result.tolist() == ["ROW-0", "ROW-1"]
    with pytest.raises(TypeError, match="may hold a key"):
        pickle.dumps(vendor.model(extra_headers={"x-team-token": "secret-12345"}))


def test_a_pydantic_ai_model_is_used_with_its_settings_and_shares_rows_with_its_name(anthropic):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(api_key=KEY, base_url=anthropic.url)
    theirs = AnthropicModel(
        "claude-haiku-4-5", provider=provider, settings={"stop_sequences": ["END"]}
    )
    nbagents.configure(model=ProviderModel(theirs), progress=False)
    say(None)
    say(anthropic.model(stop_sequences=["END"]))
    say("claude-opus-5")
    assert [body["model"] for body in anthropic.bodies] == ["claude-haiku-4-5", "claude-opus-5"]
    assert anthropic.bodies[0]["stop_sequences"] == ["END"]


def test_a_pydantic_ai_model_with_no_server_works():
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    model = FunctionModel(lambda messages, info: ModelResponse([TextPart("hello")]))
    assert say(ProviderModel(model)).result.tolist() == ["hello"]


def test_a_provider_that_copies_openais_api_works(server):
    model = ProviderModel("openai-chat:standin", base_url=server.url, api_key=KEY)
    server.script = lambda seen: Say({"urgent": True})
    assert say(model, output_schema={"urgent": bool}).urgent.tolist() == [True]


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        ("claude-haiku-4-5", {}, "takes a name such as"),
        ("anthropic:", {}, "takes a name such as"),
        (3, {}, "takes a name such as"),
        ("antropic:claude", {}, "Unknown provider"),
        ("anthropic:claude", {"temprature": 0}, "no setting 'temprature'.*temperature"),
        ("anthropic:claude", {"google_safety_settings": []}, "no setting"),
        ("anthropic:claude", {"max_retries": 3}, "sets 'max_retries' itself"),
        ("anthropic:claude", {"max_tokens": 0}, "max_tokens"),
        ("anthropic:claude", {"cache": "ever"}, "Unknown `cache` retention"),
        ("anthropic:claude", {"rpm": -1}, "rpm"),
        ("anthropic:claude", {"price": "cheap"}, "price"),
        ("anthropic:claude", {"base_url": "localhost:8080"}, "base_url must be a URL"),
    ],
)
def test_bad_arguments_are_refused(model, options, said):
    with pytest.raises(AgentsError, match=said):
        ProviderModel(model, **options)


def test_pydantic_ai_is_not_imported_until_needed_and_its_absence_is_explained():
    code = """
        import sys
        assert "pydantic_ai" not in sys.modules
        sys.modules["pydantic_ai"] = None
        try:
            pd.DataFrame({"text": ["a"]}).agents.map("{text}", model="anthropic:claude")
        except nbagents.AgentsError as error:
            print(error)
    """
    assert '".[providers]"' in run_python(code, fresh=True)


def test_a_prefix_is_part_of_the_name_where_a_server_is_configured(server, anthropic, monkeypatch):
    say("mistral:7b")
    monkeypatch.delenv("OPENAI_BASE_URL")
    nbagents.configure(model=OpenAIModel("standin", base_url=server.url), progress=False)
    say(anthropic.name)
    assert [seen.body["model"] for seen in server.requests] == ["mistral:7b", anthropic.name]
    assert anthropic.bodies == []


@pytest.mark.parametrize("name", ["ft:gpt-5-mini:acme::1", "qwen3:8b"])
def test_a_prefix_that_is_no_provider_stays_an_openai_name(name):
    with pytest.raises(AgentsError, match="OPENAI_API_KEY"):
        say(name)


def test_a_bare_name_under_a_configured_provider_means_that_provider(anthropic, server):
    nbagents.configure(model=anthropic.model(max_tokens=77), progress=False)
    say(None, role=Role("big", "Big.", "Work.", model="claude-opus-5"))
    say("anthropic:claude-sonnet-5")
    sent = [(body["model"], body["max_tokens"]) for body in anthropic.bodies]
    assert sent == [("claude-opus-5", 77), ("claude-sonnet-5", 77)]
    assert server.requests == []


def test_a_sub_agents_bare_name_means_its_parents_provider(anthropic):
    spawn = Answer({"message": "Say ROW-7", "model": "claude-opus-5"}, "spawn_agent")

    def script(turn):
        if turn.prompt.startswith("Ticket") and not turn.results:
            return spawn
        if turn.prompt.startswith("Ticket") and len(turn.results) == 1:
            return Answer({}, "wait_agent")
        return None

    anthropic.script = script
    lead = Role("lead", "Leads.", "Lead.", delegate=True)
    assert tickets(anthropic.name, role=lead).echo.tolist() == ["ROW-7"]
    assert {body["model"] for body in anthropic.bodies} == {"claude-haiku-4-5", "claude-opus-5"}


def test_azure_with_no_model_asks_for_the_deployment(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:9")
    with pytest.raises(AgentsError, match="Name your deployment"):
        say(None)


def test_an_empty_prompt_is_still_a_message(anthropic):
    anthropic.script = lambda turn: Answer("nothing")
    out = rows(1).assign(text="").agents.map("{text}", model=anthropic.model(), on_missing="ask")
    assert out.result.tolist() == ["nothing"]
