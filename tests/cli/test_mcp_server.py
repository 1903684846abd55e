import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import support
from mcp import Client, StdioServerParameters
from support.server import reports

TOOL = "spawn_agents_on_csv"
JOB = {"csv_path": "in.csv", "instruction": "{text}", "output_csv_path": "out.csv"}
LIMITS = {"max_concurrency", "max_workers", "max_runtime_seconds"}
ARGUMENTS = {*JOB, *LIMITS, "id_column", "output_schema", "sheet", "header", "encoding"}


@pytest.fixture
def talk(server):
    """Run an async function with a real client of the real server."""
    Path("in.csv").write_text("text\na\nb\n")
    server.script = lambda seen: reports({"echo": seen.prompt})

    async def connected(conversation):
        command = {"command": sys.executable, "args": ["-m", "nbagents", "mcp"]}
        async with Client(StdioServerParameters(**command, env=dict(os.environ))) as client:
            return await conversation(client)

    return lambda conversation: asyncio.run(connected(conversation))


def test_a_client_runs_a_job_with_progress_and_may_replace_its_export(talk):
    seen = []

    async def progress(done, total, message):
        seen.append((done, total))

    async def conversation(client):
        (tool,) = (await client.list_tools()).tools
        assert (tool.name, set(tool.input_schema["properties"])) == (TOOL, ARGUMENTS)
        await client.call_tool(TOOL, JOB, progress_callback=progress)
        return await client.call_tool(TOOL, JOB | {"id_column": None})

    assert talk(conversation).structured_content["reused_items"] == 2
    assert seen[-1] == (2, 2)
    assert pd.read_csv("out.csv")["echo"].tolist() == ["a", "b"]


def test_a_client_can_settle_what_is_ambiguous(talk, server):
    Path("in.csv").write_bytes("1,да\n2,нет\n".encode("cp866"))
    with pd.ExcelWriter("in.xlsx") as book:
        for month in "May", "June":
            pd.DataFrame({"text": [month]}).to_excel(book, sheet_name=month, index=False)
    changes = [
        {"instruction": "Sort", "encoding": "cp866"},
        {"csv_path": "in.xlsx"},
        {"csv_path": "in.xlsx", "sheet": "July"},
        {"csv_path": "in.xlsx", "sheet": "June", "encoding": "polish"},
        {"header": ["id", "text"], "encoding": "cp866"},
        {"csv_path": "in.xlsx", "sheet": "June", "header": 0},
    ]

    async def conversation(client):
        return [await client.call_tool(TOOL, JOB | change) for change in changes]

    causes = "header=None", "sheet='May'", "no sheet 'July'", "'polish' is unknown"
    for result, cause in zip(talk(conversation), causes, strict=False):
        assert result.is_error
        assert cause in result.content[0].text
    assert sorted(server.prompts) == ["June", "да", "нет"]


def test_paths_stay_in_the_workspace_and_other_files_are_kept(talk, server):
    Path("../outside.csv").write_text("text\nsecret\n")
    Path("link").symlink_to("..")
    Path("notes.csv").write_text("mine\n")
    refusals = [
        ({"csv_path": "../outside.csv"}, "outside the workspace"),
        ({"csv_path": "link/outside.csv"}, "outside the workspace"),
        ({"output_csv_path": "link/new.csv"}, "outside the workspace"),
        ({"output_csv_path": ".git/config"}, "read-only"),
        ({"output_csv_path": ".nbagents/x.csv"}, "job store"),
        ({"output_csv_path": "notes.csv"}, "not an export"),
        ({"role": "worker"}, "'role' was unexpected"),
    ]

    async def conversation(client):
        return [await client.call_tool(TOOL, JOB | change) for change, _ in refusals]

    for result, (_, cause) in zip(talk(conversation), refusals, strict=True):
        assert result.is_error
        assert cause in result.content[0].text
    assert not server.requests


def test_cancelling_a_call_cancels_the_job_and_exports_it(talk, server):
    server.script = lambda seen: asyncio.Event().wait() if seen.prompt == "b" else reports({"n": 1})

    async def conversation(client):
        call = asyncio.create_task(client.call_tool(TOOL, JOB | {"max_workers": 1}))
        await asyncio.to_thread(support.until, lambda: "b" in server.prompts)
        call.cancel()
        await asyncio.to_thread(support.until, Path("out.csv").exists)

    talk(conversation)
    assert pd.read_csv("out.csv")["status"].tolist() == ["completed", "pending"]


def test_it_does_not_start_with_an_unknown_role():
    words = [sys.executable, "-m", "nbagents", "mcp", "--role", "explorre"]
    done = subprocess.run(words, input="", capture_output=True, text=True)
    assert (done.returncode, "no role 'explorre'" in done.stderr) == (2, True)
