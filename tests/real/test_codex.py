"""The real Codex binary as a worker, against the scripted server."""

import contextlib
import json
import shutil
import sys
import uuid

import pandas as pd
import psutil
import pytest
from support import codex_support, rows, run_python, until
from support.codex_support import TOKENS, Item, asked, scripted, texts
from support.server import calls, error, reports

import nbagents
from nbagents import Codex


@pytest.fixture(autouse=True)
def home(folder, server, monkeypatch):
    codex_support.binary()
    server.script = scripted(lambda seen: "done")
    return codex_support.offline_home(folder, server, monkeypatch)


def events(job, kind, name="row-1"):
    return [event for event in job.transcript(name) if event["kind"] == kind]


def runs(command, then="done"):
    call = {"cmd": command, "yield_time_ms": 30_000}
    return scripted(lambda seen: then if seen.tool_results else calls("exec_command", **call))


def test_a_command_runs_in_the_sandbox_without_keys_and_shows_in_the_transcript(
    server, folder, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    (folder / "notes.txt").write_text("first draft")
    server.script = runs('touch new.txt; cat notes.txt; echo " keys=[$OPENAI_API_KEY$LAB_TOKEN]"')
    backend = Codex(env={"LAB_TOKEN": "made-up-0123456789"})
    job = rows(1).agents.map("{text}", backend=backend).agents.job
    [call], [result] = events(job, "tool_call"), events(job, "tool_result")
    assert (call["name"], call["id"]) == ("shell", result["id"])
    assert "cat notes.txt" in json.loads(call["arguments"])["command"]
    assert "first draft keys=[]" in result["output"]
    assert "Read-only file system" in result["output"]
    assert not (folder / "new.txt").exists()

    rows(1).agents.map("{text}", backend=backend)
    assert len(server.requests) == 2
    (folder / "notes.txt").write_text("second draft")
    rows(1).agents.map("{text}", backend=backend)
    assert "second draft" in server.requests[-1].tool_results[0]


def test_a_patch_lands_in_the_working_folder_when_the_workspace_allows_writing(server, folder):
    (folder / "repo").mkdir()
    patch = "*** Begin Patch\n*** Add File: new.txt\n+hello\n*** End Patch\n"
    call = Item(type="custom_tool_call", call_id="call_1", name="apply_patch", input=patch)
    server.script = scripted(lambda seen: "done" if seen.tool_results else call)
    workspace = nbagents.Workspace(sandbox="workspace-write", progress=False)
    out = rows(1).agents.map("{text}", backend=Codex(cwd="repo"), workspace=workspace)
    assert (folder / "repo" / "new.txt").read_text() == "hello\n"
    assert events(out.agents.job, "tool_call")[0]["name"] == "apply_patch"


def test_a_turn_that_fails_after_a_command_is_not_run_again(server):
    server.script = runs("echo once", then=error(500))
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(1).agents.map("{text}", backend=Codex())
    assert "so it was not run again" in out.result_error[0]
    assert len(server.requests) == 2


def test_a_follow_up_in_a_new_process_resumes_the_thread_in_its_sandbox(server, folder):
    role = nbagents.Role("reader", "Reads.", "", sandbox_mode="read-only")
    workspace = nbagents.Workspace(sandbox="workspace-write", progress=False)
    backend = Codex(exec_args=["-m", "gpt-5.4"])
    job = rows(1).agents.map("{text}", backend=backend, role=role, workspace=workspace).agents.job
    server.script = runs("touch new.txt", then="tried")
    printed = run_python(f"""
        job = nbagents.Workspace(sandbox="workspace-write", progress=False).job({job.id!r})
        print(job.send("row-1", "Write a file."), job.usage.input_tokens)
        print([event["kind"] for event in job.transcript("row-1")].count("thread"))
    """)
    assert printed.split() == ["tried", str(3 * TOKENS[0]), "1"]
    assert texts(server.requests[-1], "assistant") == ["done"]
    assert server.requests[-1].body["model"] == "gpt-5.4"
    assert "Read-only file system" in server.requests[-1].tool_results[0]
    assert not (folder / "new.txt").exists()


def test_a_lost_thread_is_retold_to_a_new_one(server, home):
    job = rows(1).agents.map("{text}", backend=Codex()).agents.job
    shutil.rmtree(home / "sessions")
    assert job.send("row-1", "Why?") == "done"
    assert "[user]\nROW-0\n\n[assistant]\ndone" in asked(server.requests[-1])
    assert len({event["id"] for event in events(job, "thread")}) == 2
    assert job.usage.input_tokens == 2 * TOKENS[0]


def test_a_cancel_ends_codex_and_its_commands(server):
    mark = uuid.uuid4().hex
    sleeper = f"{sys.executable} -c 'import time; time.sleep(120)' {mark}"
    server.script = runs(f"{sleeper} & {sleeper}; echo over")
    before = set(psutil.Process().children(recursive=True))
    workspace = nbagents.Workspace(sandbox="danger-full-access", progress=False)
    job = rows(1).agents.submit("{text}", backend=Codex(), workspace=workspace)

    def alive(processes):
        found = []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):  # It may end at any moment.
                found += [process.as_dict(["status", "cmdline"])] if process.is_running() else []
        return [p["cmdline"] or [] for p in found if p["status"] != psutil.STATUS_ZOMBIE]

    def family():
        return set(psutil.Process().children(recursive=True)) - before

    until(lambda: sum(mark in command for command in alive(family())) == 2)
    started = family()
    job.cancel()
    until(lambda: not alive(started), seconds=30)


def test_the_calls_model_carries_over_and_a_new_one_in_the_configuration_runs_again(server, home):
    config = home / "config.toml"
    rows(1).agents.map("{text}", backend=Codex())
    config.write_text(config.read_text() + "stream_idle_timeout_ms = 90000\n")
    rows(1).agents.map("{text}", backend=Codex())
    config.write_text(config.read_text().replace("gpt-5.5", "gpt-5.4"))
    rows(1).agents.map("{text}", backend=Codex())
    job = rows(1).agents.map("{text}", backend=Codex(), model="own-model").agents.job
    assert [seen.body["model"] for seen in server.requests] == ["gpt-5.5", "gpt-5.4", "own-model"]
    assert job.usage.cost is None


def test_a_schema_that_cannot_be_strict_goes_in_the_prompt(server):
    server.script = scripted(lambda seen: {"counts": {"a": 1}})
    out = rows(1).agents.map("{text}", output_schema={"counts": dict[str, int]}, backend=Codex())
    assert json.loads(out.result_json[0]) == {"counts": {"a": 1}}
    assert "format" not in server.requests[0].body.get("text", {})
    assert '"counts"' in asked(server.requests[0])


def test_six_long_rows_start_together_in_a_new_codex_home(server):
    server.script = scripted(lambda seen: asked(seen))
    frame = pd.DataFrame({"text": [f"--{number} é$(x) " + "w" * 150_000 for number in range(6)]})
    assert frame.agents.map("{text}", backend=Codex()).result.tolist() == frame.text.tolist()


def test_an_argument_that_codex_rejects_stops_the_job_in_its_words(server):
    with pytest.raises(nbagents.JobError, match="unexpected argument '--no-such-thing'"):
        rows(20).agents.map("{text}", backend=Codex(exec_args=["--no-such-thing"]))


def test_codex_calls_nbagents_mcp(server, home, folder):
    pytest.importorskip("mcp")
    (folder / "in.csv").write_text("id,text\na,ROW-0\nb,ROW-1\n")
    with (home / "config.toml").open("a") as config:
        config.write(f"""
            [mcp_servers.nbagents]
            command = {json.dumps(sys.executable)}
            args = ["-m", "nbagents", "mcp"]
            env = {{ OPENAI_BASE_URL = "{server.url}", NBAGENTS_MODEL = "standin" }}
            default_tools_approval_mode = "approve"
            startup_timeout_sec = 120
            tool_timeout_sec = 120
            required = true
        """)
    arguments = {"csv_path": "in.csv", "instruction": "{text}", "output_csv_path": "out.csv"}
    call = Item(type="function_call", call_id="call_1", arguments=json.dumps(arguments))
    call.update(namespace="mcp__nbagents", name="spawn_agents_on_csv")

    def script(seen):
        if seen.body["model"] == "standin":
            return reports({"echo": seen.prompt})
        return "done" if seen.tool_results else call

    server.script = scripted(script)
    out = rows(1).agents.map("Work through in.csv.", backend=Codex())
    [result] = events(out.agents.job, "tool_result")
    assert (result["name"], result["failed"]) == ("mcp__nbagents__spawn_agents_on_csv", False)
    assert json.loads(result["output"])["completed_items"] == 2
    assert "completed_items" in str(server.requests[-1].tool_results)
    exported = pd.read_csv(folder / "out.csv").result_json.map(json.loads)
    assert exported.tolist() == [{"echo": "ROW-0"}, {"echo": "ROW-1"}]
