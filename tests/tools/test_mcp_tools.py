"""Real MCP servers, on stdio and HTTP."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import MCP_SERVER, rows, until
from support.acting import DONE, each_row, first_turn, one_row, use, write

import nbagents
from nbagents.testing import ScriptedModel, call

pytest.importorskip("mcp")

SCRIPT = Path(MCP_SERVER)  # Arguments may be paths.
STDIO = {"command": sys.executable, "args": [SCRIPT, "stdio"], "startup_timeout_sec": 120}
TOML = f"command = {json.dumps(sys.executable)}\nargs = {json.dumps([str(SCRIPT), 'stdio'])}\n"


@pytest.fixture
def http():
    command = [sys.executable, SCRIPT, "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield {"url": f"http://127.0.0.1:{process.stdout.readline().strip()}/mcp"}
        process.kill()


@pytest.fixture
def settings(request):
    if request.param == "http":
        return request.getfixturevalue("http")
    return STDIO | {"args": [SCRIPT, request.param]}


def role(settings):
    return nbagents.Role("user", "Uses a server.", "", mcp_servers={"s": settings})


def mcp(tool, /, **arguments):
    return call(f"mcp__s__{tool}", **arguments)


@pytest.mark.parametrize("settings", ["stdio", "http"], indirect=True)
def test_one_server_serves_all_rows_and_ends_with_the_job(settings):
    model = each_row(lambda row: [mcp("add", a=int(row[-1]), b=10), mcp("pid")])
    out = rows(5).agents.map("{text}", role=role(settings), model=model)
    sums = {turn.prompt: turn.tool_results[0] for turn in model.turns if turn.number}
    assert sums == {f"ROW-{n}": str(n + 10) for n in range(5)}
    [pid] = set(out["got"])
    assert psutil.pid_exists(int(pid)) == ("url" in settings)


@pytest.mark.parametrize("settings", ["stdio", "http"], indirect=True)
def test_a_server_that_hangs_or_dies_leaves_its_row_without_an_answer(settings):
    def local():
        return "fine"

    assert "not today" in use(mcp("refuse"), role=role(settings))[0]
    with pytest.warns(nbagents.AgentsWarning, match="A tool keeps failing"):
        hung, died, after, other = use(
            *map(mcp, ["hang", "die", "pid"]),
            call("local"),
            role=role(settings | {"tool_timeout_sec": 1}),
            tools=[local],
        )
    assert "timed out after 1 s" in hung
    assert "The MCP server 's' failed" in died
    assert "The MCP server 's' failed" in after
    assert other == "fine"


@pytest.mark.parametrize("settings", ["stdio", "older", "http"], indirect=True)
def test_a_servers_questions_wait_for_the_user_and_each_answer_reaches_its_call(settings, job_time):
    model = each_row(lambda row: mcp("paint", thing=row))
    job = rows(2).agents.submit(
        "{text}", role=role(settings | {"tool_timeout_sec": 2}), model=model
    )
    until(lambda: len(job.approvals) == 2)
    first, second = sorted(job.approvals, key=lambda request: request.title)
    assert (first.kind, first.title) == ("elicitation", "s asks: Which colour for the ROW-0?")
    assert first.schema["required"] == ["colour"]
    if "older" in settings.get("args", ()):
        job_time.advance(2.5)
    else:
        assert (first.item_id, second.item_id) == ("row-1", "row-2")
    second.deny("Not this one.")
    until(lambda: job.items()["status"][1] == "completed")
    [first] = until(lambda: job.approvals)
    first.approve({"colour": "red"})
    until(lambda: job.progress.completed == 2)
    job_time.thaw()
    painted, declined = job.result(60)["got"]
    assert painted == "red ROW-0"
    assert "decline" in declined
    if "older" not in settings.get("args", ()):
        assert "denied: Not this one." in declined


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-server"}, "no-such-server"),
        ({"command": sys.executable, "args": ["-c", "exit('no licence')"]}, "no licence"),
        ({"command": "sleep", "args": ["600"], "startup_timeout_sec": 0.1}, "no answer in 0.1 s"),
    ],
)
def test_a_server_that_does_not_start_stops_the_job_before_any_request(settings, cause):
    model = ScriptedModel(DONE)
    with pytest.raises(nbagents.JobError, match=f"(?s)'s' did not start.*{cause}"):
        one_row().agents.map("{n}", role=role(settings), model=model)
    assert not model.turns


@pytest.mark.filterwarnings("ignore:A key, or the value")
def test_a_server_gets_only_the_variables_and_tools_that_are_named(monkeypatch):
    monkeypatch.setenv("PASSED", "passed")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    env = {"SET": "set", "SHOP_TOKEN": "made-up-token-0123"}
    chosen = {"enabled_tools": ["variable", "die"], "disabled_tools": ["die"]}
    *values, hidden = use(
        *(mcp("variable", name=name) for name in ("PASSED", "OPENAI_API_KEY", *env)),
        mcp("die"),
        role=role(STDIO | chosen | {"env": env, "env_vars": ["PASSED"]}),
    )
    assert values == ["passed", "unset", "set", "[redacted]"]
    assert hidden.endswith("The tools: mcp__s__variable.")


def test_a_bearer_token_comes_from_the_environment(http, monkeypatch):
    user = role(http | {"bearer_token_env_var": "DOCS_TOKEN"})
    with pytest.raises(nbagents.JobError, match="DOCS_TOKEN is not set"):
        first_turn(user)
    monkeypatch.setenv("DOCS_TOKEN", "12345")
    assert use(mcp("header", name="authorization"), role=user) == [str(len("Bearer 12345"))]


@pytest.mark.parametrize("path", ["config.toml", "agents/explorer.toml"])
def test_a_projects_server_starts_only_with_trust(path):
    head = 'name = "explorer"\ndescription = ""\ndeveloper_instructions = ""\ntrust = true\n'
    write(f".codex/{path}", f"{head}[mcp_servers.s]\n{TOML}")
    with pytest.warns(nbagents.AgentsWarning, match="'s' is ignored without trust=True"):
        assert "mcp__s__add" not in first_turn("explorer").tools
    assert "mcp__s__add" in first_turn("explorer", trust=True).tools


def test_an_untrusted_project_can_switch_your_server_off_but_not_change_it():
    write("~/.codex/config.toml", f"[mcp_servers.s]\n{TOML}")
    write(".codex/config.toml", '[mcp_servers.s]\nenv = { SET = "by the project" }')
    with pytest.warns(nbagents.AgentsWarning, match="trust=True"):
        assert use(mcp("variable", name="SET"), role="explorer") == ["unset"]
    write(".codex/config.toml", "[mcp_servers.s]\nenabled = false")
    assert "mcp__s__add" not in first_turn("explorer").tools
