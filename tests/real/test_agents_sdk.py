"""A user's own agent of the OpenAI Agents SDK as a worker. Tracing is off in every test."""

import asyncio
import json
import runpy
import socket
import sys

import psutil
import pydantic
import pytest
from support import MCP_SERVER, ROOT, rows, run_python, until
from support.codex_support import TOKENS, asked, scripted
from support.server import Say, calls, error, reports

import nbagents
from nbagents import AgentsSDK

agents = pytest.importorskip("agents")
Agent = agents.Agent


def events(job, *kinds):
    return [event for event in job.transcript("row-1") if event["kind"] in kinds]


def own_model(server, name="own"):
    import openai

    client = openai.AsyncOpenAI(base_url=server.url, api_key="none")
    return agents.OpenAIChatCompletionsModel(name, client)


def mcp_server(*arguments):
    from agents.mcp import MCPServerStdio

    arguments = arguments or (MCP_SERVER, "stdio")
    params = {"command": sys.executable, "args": list(arguments)}
    return MCPServerStdio(params, name="lab", client_session_timeout_seconds=60)


def test_handoffs_and_tool_calls_show_and_a_follow_up_reaches_the_specialist(server):
    @agents.function_tool
    def balance(run: agents.RunContextWrapper[dict], customer: str) -> int:
        return run.context[customer]

    def script(seen):
        if seen.body["model"] == "gpt-5.5":
            return calls("transfer_to_billing")
        return {"owed": 42} if "42" in seen.tool_results else calls("balance", customer="Ann")

    server.script = scripted(script)
    billing = Agent("billing", tools=[balance], model=own_model(server))
    manager = Agent("manager", handoffs=[agents.handoff(billing)], model="gpt-5.5")
    billing.handoffs.append(manager)
    backend = AgentsSDK(manager, context={"Ann": 42})
    out = rows(1).agents.map("{text}", output_schema={"owed": int}, backend=backend)
    assert out.owed[0] == 42
    job = out.agents.job
    handoff, call, result = events(job, "handoff", "tool_call", "tool_result")
    assert (handoff["source"], handoff["target"]) == ("manager", "billing")
    assert (call["name"], json.loads(call["arguments"])) == ("balance", {"customer": "Ann"})
    assert (result["output"], result["failed"]) == ("42", False)
    assert [event["cost"] is None for event in events(job, "usage")] == [False, True, True]
    assert (
        "owed" in server.requests[-1].body["response_format"]["json_schema"]["schema"]["required"]
    )
    assert billing.output_type is None

    job.send("row-1", "Sure?")
    assert [seen.body["model"] for seen in server.requests] == ["gpt-5.5", "own", "own", "own"]


@pytest.mark.parametrize("approve", [True, False])
def test_its_approvals_are_ours(server, approve):
    refunds = []

    @agents.function_tool(needs_approval=True)
    def refund(amount: int) -> str:
        refunds.append(amount)
        return "refunded"

    server.script = lambda s: s.tool_results[0] if s.tool_results else calls("refund", amount=5)
    job = rows(1).agents.submit("{text}", backend=AgentsSDK(Agent("clerk", tools=[refund])))
    [request] = until(lambda: job.approvals)
    assert (request.title, request.detail, refunds) == ("Call refund", '{"amount": 5}', [])
    request.approve() if approve else request.deny("Not today.")
    assert job.result().result[0] == ("refunded" if approve else "Denied: Not today.")
    assert refunds == [5] * approve
    assert [event["failed"] for event in events(job, "tool_result")] == [not approve]


def test_a_server_error_after_a_tool_repeats_the_request_and_not_the_tool(server):
    sent = []

    @agents.function_tool
    def send() -> str:
        sent.append(True)
        raise ValueError("no such address")

    replies = iter([calls("send"), error(500), "could not"])
    server.script = lambda seen: next(replies)
    out = rows(1).agents.map("{text}", backend=AgentsSDK(Agent("clerk", tools=[send])))
    assert (out.result[0], sent) == ("could not", [True])
    assert events(out.agents.job, "tool_result")[0]["failed"]


def test_a_tools_outage_fails_its_row_and_a_missing_key_does_not(server):
    @agents.function_tool
    def look(key: str) -> str:
        raise ConnectionError("no route") if key == "ROW-0" else KeyError(key)

    server.script = lambda seen: "none" if seen.tool_results else calls("look", key=asked(seen))
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(2).agents.map("{text}", backend=AgentsSDK(Agent("clerk", tools=[look])))
    assert out.result_status.tolist() == ["failed", "completed"]


@pytest.mark.parametrize("on_stream", [None, lambda event: None], ids=["whole", "streamed"])
def test_an_agent_that_serves_as_a_tool_counts_toward_the_row(server, on_stream):
    def script(seen):
        if seen.body["model"] == "inner":
            return "bonjour"
        return {"word": seen.tool_results[0]} if seen.tool_results else calls("french", input="hi")

    server.script = scripted(script)
    french = Agent("french", model="inner").as_tool("french", "Translates.", on_stream=on_stream)
    backend = AgentsSDK(Agent("boss", tools=[french], model="outer"))
    out = rows(1).agents.map("{text}", output_schema={"word": str}, backend=backend)
    assert out.word[0] == "bonjour"
    assert out.agents.job.usage.input_tokens == 3 * TOKENS[0]
    assert "word" not in str(server.requests[1].body.get("text"))


def test_no_credit_inside_such_a_tool_pauses_the_job(server):
    def script(seen):
        if seen.body["model"] == "inner":
            return error(429, type="insufficient_quota")
        return "a guess" if seen.tool_results else calls("french", input="hi")

    server.script = script
    boss = Agent("boss", tools=[Agent("french", model="inner").as_tool("french", "Translates.")])
    with pytest.warns(nbagents.AgentsWarning, match="quota"):
        out = rows(1).agents.map("{text}", backend=AgentsSDK(boss))
    assert out.result_status[0] == "pending"


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.5, "tool_choice": "required"}])
def test_the_model_gets_the_requests_that_the_sdk_alone_would_send(server, settings):
    import openai

    @agents.function_tool
    def ping() -> str:
        return "pong"

    server.script = lambda seen: "done" if seen.tool_results else calls("ping")
    given = {"model_settings": agents.ModelSettings(**settings)} if settings else {}
    agent = Agent("solo", instructions="Be brief.", tools=[ping], model="gpt-5.5", **given)

    async def alone():
        async with openai.AsyncOpenAI(base_url=server.url, api_key="none") as client:
            provider = agents.MultiProvider(openai_client=client)
            config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
            await agents.Runner.run(agent, "ROW-0", run_config=config)

    asyncio.run(alone())
    rows(1).agents.map("{text}", backend=AgentsSDK(agent))
    bodies = [seen.body | {"input": len(seen.messages)} for seen in server.requests]
    assert bodies[2:] == bodies[:2]


class Verdict(pydantic.BaseModel):
    score: int
    why: str


def test_its_own_output_type_gives_the_columns(server):
    server.script = lambda seen: {"score": 3, "why": "plain"}
    backend = AgentsSDK(Agent("judge", output_type=Verdict))
    out = rows(1).agents.map("{text}", backend=backend)
    assert (out.score[0], out.why[0]) == (3, "plain")
    out = rows(1).agents.map("{text}", output_schema={"score": int}, backend=backend)
    assert out.result_json[0] == '{"score":3}'
    with pytest.raises(nbagents.JobError, match="'judge' has no field 'team'"):
        rows(1).agents.map("{text}", output_schema={"team": str}, backend=backend)
    assert len(server.requests) == 2


def test_a_guardrail_a_refusal_or_endless_turns_fail_their_rows_alone(server):
    @agents.input_guardrail(run_in_parallel=False)
    def screen(run, agent, given):
        return agents.GuardrailFunctionOutput(None, "ROW-0" in str(given))

    @agents.function_tool
    def ping() -> str:
        return "pong"

    replies = {"ROW-1": lambda: Say(refusal="No."), "ROW-2": lambda: calls("ping")}
    server.script = lambda seen: replies.get(asked(seen), lambda: "fine")()
    backend = AgentsSDK(Agent("solo", tools=[ping], input_guardrails=[screen]))
    workspace = nbagents.Workspace(max_turns=3, progress=False)
    with pytest.warns(nbagents.AgentsWarning, match="3 of 4"):
        out = rows(4).agents.map("{text}", backend=backend, workspace=workspace)
    causes = [text.split(":")[0] for text in out.result_error[:3]]
    assert causes == ["InputGuardrailTripwireTriggered", "refusal", "too many turns"]


def test_jobs_share_one_mcp_connection_which_closes_after_the_last(server):
    go_on = []

    async def script(seen):
        while asked(seen) == "slow ROW-0" and not go_on:
            await asyncio.sleep(0.01)
        return seen.tool_results[0][0]["text"] if seen.tool_results else calls("pid")

    server.script = script
    agent = Agent("solo", mcp_servers=[mcp_server()])
    slow = rows(1).agents.submit("slow {text}", backend=AgentsSDK(agent))
    until(lambda: server.in_flight)
    out = rows(3).agents.map("{text}", backend=AgentsSDK(agent))
    go_on.append(True)
    [pid] = {*out.result, *slow.result().result}
    assert events(slow, "tool_result")[0]["output"] == pid
    until(lambda: not psutil.pid_exists(int(pid)))


def test_an_mcp_server_that_does_not_start_stops_the_job(server):
    backend = AgentsSDK(Agent("solo", mcp_servers=[mcp_server("-c", "pass")]))
    with pytest.raises(nbagents.JobError, match="'lab' did not start"):
        rows(2).agents.map("{text}", backend=backend)


def team(*, instructions="Help.", answer=1, model="m", **settings):
    def one() -> int:
        return 1

    def two() -> int:
        return 2

    tool = agents.function_tool({1: one, 2: two}[answer], name_override="look")
    expert = Agent("expert", instructions=instructions, tools=[tool], model=model)
    settings = agents.ModelSettings(**settings)
    return AgentsSDK(Agent("boss", handoffs=[agents.handoff(expert)], model_settings=settings))


@pytest.mark.parametrize(
    ("change", "requests"),
    [
        ({"timeout": 99, "extra_headers": {"X-Key": "made-up"}}, 1),
        ({"instructions": "Help more."}, 2),
        ({"answer": 2}, 2),
        ({"model": "other"}, 2),
        ({"temperature": 0}, 2),
    ],
)
def test_a_row_runs_again_when_something_that_shapes_its_answer_changes(server, change, requests):
    server.script = lambda seen: "fine"
    rows(1).agents.map("{text}", backend=team())
    rows(1).agents.map("{text}", backend=team(**change))
    assert len(server.requests) == requests


def test_instructions_made_from_the_context_run_again_when_it_changes(server):
    server.script = lambda seen: seen.body["instructions"]
    agent = Agent("solo", instructions=lambda run, _: f"Use {run.context['language']}.")
    for language in ("Dutch", "Welsh", "Dutch"):
        out = rows(1).agents.map("{text}", backend=AgentsSDK(agent, context={"language": language}))
        assert out.result[0] == f"Use {language}."
    assert len(server.requests) == 2


def test_another_process_reuses_rows_and_traces_only_if_a_run_config_asks(server, monkeypatch):
    server.script = lambda seen: "fine"
    rows(1).agents.map("{text}", backend=team())
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    # The list below replaces the SDK's exporter, so no trace can leave the process.
    printed = run_python(
        """
        import agents
        from unittest.mock import Mock
        from real.test_agents_sdk import rows, team
        agents.set_trace_processors([recorder := Mock()])
        agents.set_tracing_disabled(False)
        nbagents.configure(progress=False)
        rows(2).agents.map("{text}", backend=team())
        print(recorder.on_trace_start.call_count)
        backend = nbagents.AgentsSDK(agents.Agent("solo"), run_config=agents.RunConfig())
        rows(1).agents.map("{text}", backend=backend)
        print(recorder.on_trace_start.call_count)
    """,
        fresh=True,
    )
    assert printed.split() == ["0", "1"]
    assert server.prompts == ["ROW-0", "ROW-1", "ROW-0"]


def test_the_provider_of_a_run_config_is_used_and_its_server_decides_reuse(server):
    server.script = lambda seen: seen.path
    for path in ("/a", "/a", "/b"):
        provider = agents.OpenAIProvider(base_url=server.url + path, api_key="none")
        config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
        rows(1).agents.map("{text}", backend=AgentsSDK(Agent("solo"), run_config=config))
    assert [seen.path for seen in server.requests] == ["/v1/a/responses", "/v1/b/responses"]


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_reply_that_was_cut_short_is_no_answer_but_is_counted(server, api):
    server.script = scripted(lambda seen: Say("It was a dark and", finish="length"))
    agent = Agent("solo", model="m")
    if api == "chat":
        agent = Agent("solo", model=own_model(server))
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(1).agents.map("{text}", backend=AgentsSDK(agent))
    assert out.result_error[0].startswith("truncated")
    assert out.agents.job.usage.input_tokens == TOKENS[0]


def test_a_server_that_is_down_pauses_the_job(monkeypatch):
    workspace = nbagents.Workspace(max_attempts=2, progress=False)
    with socket.socket() as silent:  # It holds the port and does not listen, so nobody else can.
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        with pytest.warns(nbagents.AgentsWarning, match="server unreachable"):
            out = rows(1).agents.map("{text}", backend=AgentsSDK(Agent("a")), workspace=workspace)
    assert out.result_status[0] == "pending"


def test_the_example_hands_tickets_to_specialists(server, capsys):
    def script(seen):
        if "transfer_to_billing" in seen.tools and "charged" in seen.prompt:
            return calls("transfer_to_billing")
        if "charges" in seen.tools and len(seen.tool_results) == 1:
            return calls("charges", order="A-17")
        return {"reply": str(seen.tool_results[1:]), "needs_a_person": False}

    server.script = script
    runpy.run_path(str(ROOT / "examples" / "sdk_handoffs.py"))
    printed = capsys.readouterr().out
    assert "59.0, 59.0" in printed
    assert printed.endswith("A-17: manager handed off to billing\n")


def test_the_calls_model_replaces_the_agents(server):
    server.script = lambda seen: seen.body["model"]
    out = rows(1).agents.map("{text}", backend=AgentsSDK(Agent("solo", model="a")), model="b")
    assert out.result[0] == "b"


def test_what_it_cannot_honour_is_refused_before_any_request(server, monkeypatch):
    backend = AgentsSDK(Agent("solo"))
    for arguments, message in [
        ({"tools": [asked]}, "its own tools"),
        ({"role": "explorer"}, "its own tools"),
        ({"role": nbagents.Role("lead", "Leads.", "", delegate=True)}, "delegate=True"),
        ({"model": nbagents.OpenAIModel("m", temperature=0)}, "Set those on the agent"),
    ]:
        with pytest.raises(nbagents.AgentsError, match=message):
            rows(1).agents.map("{text}", backend=backend, **arguments)
    with pytest.raises(nbagents.AgentsError, match=r"takes an agents\.Agent"):
        AgentsSDK("solo")
    monkeypatch.setitem(sys.modules, "agents", None)
    with pytest.raises(nbagents.AgentsError, match=r'pip install "\.\[agents-sdk\]"'):
        AgentsSDK(None)
    assert not server.requests


def test_an_mcp_server_that_the_user_connected_is_refused(server):
    async def connected():
        async with mcp_server() as lab:
            with pytest.raises(nbagents.AgentsError, match="each job connects it"):
                rows(1).agents.map("{text}", backend=AgentsSDK(Agent("solo", mcp_servers=[lab])))

    asyncio.run(connected())


def test_the_example_agent_calls_our_mcp_server(server, folder, monkeypatch):
    def script(seen):
        if "spawn_agents_on_csv" not in seen.tools:
            return reports({"label": "neutral"})
        if seen.tool_results:
            return seen.tool_results[0][0]["text"]
        return calls("spawn_agents_on_csv", csv_path="reviews.csv", instruction="Label {review}")

    server.script = script
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    example = ROOT / "examples" / "sdk_calls_nbagents.py"
    summary = json.loads(run_python(f"import runpy; runpy.run_path({str(example)!r})"))
    assert summary["completed_items"] == 3
    assert (folder / summary["output_csv_path"]).read_text().count('""neutral""') == 3
