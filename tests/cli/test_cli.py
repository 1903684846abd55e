import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import command, until
from support.server import Say

COMMAND = [sys.executable, "-m", "nbagents"]
RUN = ["run", "in.csv", "-o", "out.csv"]


@pytest.fixture(autouse=True)
def _input(folder):
    Path("in.csv").write_text("Text\na\nb\nc\n")


def test_a_run_prints_its_summary_and_can_be_listed_shown_and_exported(server):
    server.script = lambda seen: {"urgent": seen.prompt == "Urgent? b"}
    options = ["--output-schema", '{"urgent": "bool"}', "-c", "agents.max_threads=16"]
    words = [*COMMAND, *RUN, "-i", "-", "--progress", "json", *options]
    done = subprocess.run(words, input="Urgent? {text}\n", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    job = json.loads(done.stdout)["job_id"][:8]
    progress = [line.removeprefix("agent_job_progress:") for line in done.stderr.splitlines()]
    assert list(map(json.loads, progress))[-1]["completed_items"] == 3
    assert not server.requests[0].tools
    assert command("jobs").stdout.splitlines()[1].split()[:3] == [job, "completed", "3"]
    assert json.loads(command("show", job, "row-1").stdout)[-1]["kind"] == "completed"
    command("export", job, "out.parquet")
    assert pd.read_parquet("out.parquet")["urgent"].tolist() == [False, True, False]


def test_failed_rows_exit_with_1_and_can_be_retried(server):
    server.script = lambda seen: Say("", finish="content_filter") if seen.prompt == "b" else "ok"
    done = command(*RUN, "-i", "{text}", exits=1)
    server.script = lambda seen: "ok"
    command(*done.stderr.split("again: nbagents")[1].split())
    assert sorted(server.prompts) == ["a", "b", "b", "c"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["-i", "{txet}"], "Did you mean 'Text'"), (["-i", "x", "-c", "max_thread=1"], "max_threads")],
)
def test_a_refusal_exits_with_2_and_names_its_cause(server, words, cause):
    done = command(*RUN, *words, exits=2)
    assert (done.stdout, server.requests) == ("", [])
    assert cause in done.stderr


def test_a_refusal_names_the_option_that_settles_it_and_empty_rows_are_not_sent(server):
    Path("in.csv").write_text("1,late\n2,\n3,lost\n")
    assert "--header=" in command(*RUN, "-i", "Classify the row.", exits=2).stderr
    command(*RUN, "-i", "{text}", "--header=id,text")
    assert sorted(server.prompts) == ["late", "lost"]


@pytest.mark.posix
def test_an_interrupt_leaves_an_export_and_a_job_that_resumes(server):
    server.script = lambda seen: asyncio.Event().wait() if seen.prompt == "b" else "ok"
    words = [*COMMAND, *RUN, "-i", "{text}", "--max-workers", "1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        until(lambda: "b" in server.prompts)
        process.send_signal(signal.SIGINT)
        summary = json.load(process.stdout)
    assert (process.returncode, summary["status"]) == (130, "paused")
    assert pd.read_csv("out.csv")["status"].tolist() == ["completed", "pending", "pending"]
    server.script = lambda seen: "ok"
    command("resume", summary["job_id"])
    assert pd.read_csv("out.csv")["result"].tolist() == ["ok"] * 3
    assert server.prompts.count("a") == 1


def test_roles_are_listed():
    assert "explorer" in [role["name"] for role in json.loads(command("roles", "--json").stdout)]
