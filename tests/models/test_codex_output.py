"""Codex's options and output. A script plays back recordings of Codex 0.177.3, or faults."""

import json
import sys

import cloudpickle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rows
from support.codex_support import RECORDINGS

import nbagents
from nbagents import Codex
from nbagents._backends.codex.output import Turn, parse
from nbagents._core.faults import RowFault
from nbagents._core.values import dumps

PLAYER = """
import json, sys
prompt = sys.stdin.read()
with open("calls.jsonl", "a") as log:
    print(json.dumps({"argv": sys.argv[1:], "prompt": prompt}), file=log)
with open("plays.json") as file:
    plays = json.load(file)
played = plays.get("resume" if "resume" in sys.argv else prompt, plays["*"])
sys.stdout.write(played)
sys.exit("turn.completed" not in played)
"""
STARTED = {"type": "thread.started", "thread_id": "01a2ae11-e794-7440-9c89-547bff1f5296"}
COMPLETED = {"type": "turn.completed", "usage": {"input_tokens": 5, "output_tokens": 1}}


def item(kind, **fields):
    return {"type": "item.completed", "item": {"id": "item_0", "type": kind, **fields}}


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


DONE = item("agent_message", text="done")


@pytest.fixture
def player(folder):
    """Return a function that makes a Codex which prints ``default``, or a play by its prompt."""
    (script := folder.parent / "codex").write_text(f"#!{sys.executable} -S\n{PLAYER}")
    script.chmod(0o755)

    def make(default=None, plays=(), **options):
        default = default or lines(STARTED, DONE, COMPLETED)
        (folder / "plays.json").write_text(json.dumps({"*": default, **dict(plays)}))
        return Codex(binary=script, **options)

    make.calls = lambda: list(map(json.loads, (folder / "calls.jsonl").read_text().splitlines()))
    return make


def recording(name):
    return (RECORDINGS / f"{name}.jsonl").read_text()


def events(out, kind):
    return [event for event in out.agents.job.transcript("row-1") if event["kind"] == kind]


@pytest.mark.parametrize(
    ("name", "results"),
    [
        ("command", [("shell", "Exit code 0\nhello", False), ("shell", "Exit code 3\noops", True)]),
        ("approval_on_request", [("shell", "It did not run", True)]),
        ("file_change", [("apply_patch", "completed", False)]),
        ("subagent_v1", [("spawn_agent", "pending_init", False), ("wait", "child answer", False)]),
        (
            "mcp_tool_call",
            [
                ("mcp__lab__lookup", "42", False),
                ("mcp__lab__lookup", "no such key", True),
                ("mcp__lab__store", "requires approval", True),
            ],
        ),
    ],
)
def test_tools_show_in_the_transcript(player, name, results):
    out = rows(1).agents.map("{text}", backend=player(recording(name)))
    assert out.result[0] == "done"
    assert [e["id"] for e in events(out, "tool_call")] == [
        e["id"] for e in events(out, "tool_result")
    ]
    for event, (tool, output, failed) in zip(events(out, "tool_result"), results, strict=True):
        assert (event["name"], event["failed"]) == (tool, failed)
        assert output in event["output"]


@pytest.mark.parametrize("name", ["retry_then_ok", "warning_unknown_model"])
def test_a_warning_is_kept_and_does_not_fail_the_row(player, name):
    out = rows(1).agents.map("{text}", backend=player(recording(name)))
    assert out.result[0] == "ok"
    assert len(events(out, "error")) == 1
    assert out.agents.job.usage.cached_tokens == 20


def test_web_searches_show_and_unknown_kinds_are_kept(player):
    search, new = item("web_search", query="tides"), [{"type": "turn.paused"}, item("hologram")]
    early = {"type": "item.started", "item": search["item"] | {"query": ""}}
    backend = player(lines(STARTED, early, search, *new, DONE, COMPLETED))
    out = rows(1).agents.map("{text}", backend=backend)
    assert [event["payload"] for event in events(out, "raw")] == new
    assert [e["arguments"] for e in events(out, "tool_call")] == ['{"query":"tides"}']


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("Segmentation fault\n", "unreadable output"),
        ("[1, 2]\n", "unreadable output"),
        (lines(STARTED, {"type": "item.completed", "item": 3}), "unreadable output"),
        (lines(STARTED, DONE), "crash: Codex exited with code 1"),
        (lines(STARTED, item("agent_message", text="w" * 8_100_000)), "reply too large"),
        (recording("failed_response_failed"), "context overflow"),
        (recording("failed_stream_cut"), "turn failed"),
    ],
    ids=["text", "list", "shape", "exit", "flood", "overflow", "cut"],
)
def test_garbage_or_a_failed_turn_fails_that_row_alone(player, output, cause):
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(3).agents.map("{text}", backend=player(plays={"ROW-1": output}))
    assert out.result_status.tolist() == ["completed", "failed", "completed"]
    assert out.result_error[1].startswith(cause)


def test_a_refused_schema_stops_the_job(player):
    with pytest.raises(nbagents.JobError, match="schema refused"):
        rows(2).agents.map("{text}", backend=player(recording("failed_http400")))


def test_a_resume_that_fails_after_doing_something_is_not_repeated(player):
    command = item("command_execution", command="make deploy", exit_code=0)
    backend = player(plays={"resume": lines(STARTED, command)})
    job = rows(1).agents.map("{text}", backend=backend).agents.job
    with pytest.raises(nbagents.AgentsError, match="exited with code 1"):
        job.send("row-1", "Deploy it.")
    assert len(player.calls()) == 2


def test_without_resume_a_function_builds_each_prompt_from_the_earlier_events(player):
    def build(events):
        return " | ".join(f"{event['kind']}:{event['text']}" for event in events)

    backend = player(
        resume=False, build_prompt=build, root_args=["--search"], exec_args=["-p", "x"]
    )
    rows(1).agents.map("{text}", backend=backend).agents.job.send("row-1", "Why?")
    first, second = player.calls()
    assert first["prompt"] == "prompt:ROW-0"
    assert second["prompt"] == "prompt:ROW-0 | message:done | prompt:Why?"
    assert second["argv"][:4] == ["--search", "exec", "-p", "x"]
    assert "resume" not in second["argv"]


def test_raw_events_reach_a_hook_and_are_stored_on_request(player):
    seen = []
    out = rows(1).agents.map("{text}", backend=player(on_raw=seen.append))
    assert (seen, events(out, "raw")) == ([STARTED, DONE, COMPLETED], [])
    out = rows(1).agents.map("{text}", backend=player(store_raw=True), reuse=False)
    assert [event["payload"] for event in events(out, "raw")] == seen


def test_a_hook_that_raises_fails_the_row(player):
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(1).agents.map("{text}", backend=player(on_raw=lambda event: 1 / 0))
    assert "on_raw failed: it raised ZeroDivisionError" in out.result_error[0]


@pytest.mark.filterwarnings("ignore:A key, or the value")
def test_keys_are_not_stored_or_pickled_and_a_new_one_buys_no_row_again(player, folder):
    keys = [f"made-up-key-{number}-0123456789" for number in range(4)]
    (home := folder.parent / "home" / ".codex").mkdir()
    (home / "auth.json").write_text(json.dumps({"tokens": {"access_token": keys[0]}}))
    leak = item("command_execution", command="cat", aggregated_output=str(keys[:3]), exit_code=0)

    def backend(key):
        argument = f'model_providers.own.experimental_bearer_token="{key}"'
        options = {"env": {"CODEX_API_KEY": keys[1]}, "root_args": ["-c", argument]}
        return player(lines(STARTED, leak, DONE, COMPLETED), store_raw=True, **options)

    out = rows(1).agents.map("{text}", backend=backend(keys[2]))
    assert events(out, "tool_result")[0]["output"].count("[redacted]") == 3
    assert "made-up-key" not in str(out.agents.job.transcript("row-1"))
    stored = [path for path in (folder / ".nbagents").rglob("*") if path.is_file()]
    assert not any(b"made-up-key" in path.read_bytes() for path in stored)
    assert keys[1].encode() not in cloudpickle.dumps(backend(keys[2]))
    rows(1).agents.map("{text}", backend=backend(keys[3]))
    assert len(player.calls()) == 1


def test_new_arguments_or_a_new_agents_md_run_the_row_again(player, folder):
    frame = pd.DataFrame({"text": ["same", "same"]})
    frame.agents.map("{text}", backend=player())
    frame.agents.map("{text}", backend=player(name="renamed", store_raw=True))
    assert len(player.calls()) == 2
    frame.agents.map("{text}", backend=player(exec_args=["-c", "model_verbosity=low"]))
    assert len(player.calls()) == 4
    (folder / "AGENTS.md").write_text("Be brief.")
    frame.agents.map("{text}", backend=player())
    assert len(player.calls()) == 6


def lookup(name: str) -> str:
    return name


def role(**fields):
    return nbagents.Role("helper", "Helps.", "", **fields)


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({}, {"approval": "untrusted"}, "cannot ask for approval"),
        ({}, {"approval": bool}, "cannot ask for approval"),
        ({}, {"tools": [lookup]}, "cannot call Python tools"),
        ({}, {"role": role(delegate=True)}, "delegate=True"),
        ({}, {"role": role(mcp_servers={"lab": {"command": "lab"}})}, "config.toml"),
        ({}, {"model": nbagents.OpenAIModel("m", base_url="http://127.0.0.1:9")}, "not the server"),
        ({}, {"max_cost": 1}, "needs a price"),
        ({"exec_args": ["-m", "a"]}, {"model": "b"}, "Keep one"),
        ({"exec_args": ["-sdanger-full-access"]}, {}, "sandbox="),
        ({"exec_args": "--ephemeral"}, {}, "must be a list"),
        ({"env": {"N": 1}}, {}, "must be text"),
        ({"cwd": "nowhere"}, {}, "does not exist"),
        ({"on_raw": True}, {}, "must be a function"),
    ],
)
def test_what_codex_cannot_honour_is_refused_before_it_runs(player, folder, options, call, message):
    call = dict(call)
    workspace = nbagents.Workspace(approval=call.pop("approval", "on-request"), progress=False)
    with pytest.raises(nbagents.AgentsError, match=message):
        rows(1).agents.map("{text}", backend=player(**options), workspace=workspace, **call)
    assert not (folder / "calls.jsonl").exists()


def test_without_the_extra_a_codex_on_path_serves_or_the_error_says_how_to_get_one(
    player, folder, monkeypatch
):
    player()
    monkeypatch.setitem(sys.modules, "codex_cli_bin", None)
    monkeypatch.setenv("PATH", str(folder))
    for backend in (Codex(), Codex(binary="/no/such/codex")):
        with pytest.raises(nbagents.AgentsError, match=r'pip install "\.\[codex\]"'):
            rows(1).agents.map("{text}", backend=backend)
    monkeypatch.setenv("PATH", str(folder.parent))
    assert rows(1).agents.map("{text}", backend=Codex()).result[0] == "done"


WORDS = st.sampled_from(["agent_message", "error", "command_execution", "mcp_tool_call", "failed"])
KEYS = st.sampled_from(["text", "message", "result", "content", "error", "server", "input_tokens"])
VALUES = st.recursive(
    st.none() | st.floats() | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@given(
    st.sampled_from(["item.completed", "item.started", "turn.completed", "turn.failed", "error"]),
    WORDS,
    st.dictionaries(KEYS, VALUES, max_size=4),
)
def test_any_event_is_stored_or_is_the_rows_fault(kind, item_kind, fields):
    inner = {"id": "item_0", "type": item_kind, "tool": "t", **fields}
    line = json.dumps({"type": kind, "item": inner, "usage": fields, **fields}).encode()
    emitted = []
    turn = Turn(lambda _, **data: emitted.append(data), "a")
    try:
        turn.read(parse(line))
    except RowFault:
        return
    assert json.loads(dumps(emitted)) == emitted
    assert (turn.fault(0, "") is None) == (kind == "turn.completed")
