"""Starting and ending programs, and the command line in a code page, on any system."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support import run_python, until
from support.job_time import job_loop

from nbagents._tools import process

PARENT = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
open("pid.part", "w").write(str(child.pid))
__import__("os").rename("pid.part", "pid")
time.sleep({seconds})
"""


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("cancel", [False, True], ids=["it exits", "it is cancelled"])
def test_what_a_command_started_ends_with_it(folder, cancel):
    """The shell tool would need PowerShell, which Wine lacks, so this runs what lies under it."""
    argv = [sys.executable, "-c", PARENT.format(seconds=300 * cancel)]
    run = asyncio.run_coroutine_threadsafe(process.run(argv, folder, os.environ, 300), job_loop())
    until(Path("pid").exists)
    if cancel:
        run.cancel()
    else:
        assert run.result().startswith("Exit code 0")
    until(lambda: ended(int(Path("pid").read_text())))


def test_a_tool_starts_a_command_under_the_loop_policy_of_ipykernel():
    printed = run_python(
        """
        import asyncio, sys
        from nbagents.testing import ScriptedModel, call
        if sys.platform == "win32":
            asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())

        async def exit_code():
            "Run a command."
            started = await asyncio.create_subprocess_exec(sys.executable, "-c", "exit(7)")
            return await started.wait()

        def script(turn):
            return {"code": int(turn.tool_results[0])} if turn.number else call("exit_code")

        options = {"model": ScriptedModel(script), "tools": [exit_code]}
        out = pd.DataFrame({"n": [1]}).agents.map("{n}", output_schema={"code": int}, **options)
        print(out.code[0])
        """,
        fresh=True,
    )
    assert printed == "7\n"


def test_the_command_line_keeps_text_that_its_code_page_lacks(server):
    def nbagents(*words, stdin=b""):
        env = os.environ | {"PYTHONIOENCODING": "cp1252"}
        command = [sys.executable, "-m", "nbagents", *words]
        done = subprocess.run(command, input=stdin, capture_output=True, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode("cp1252")

    Path("données 東京.csv").write_bytes("text\r\n東京 🙂\r\n".encode())
    server.script = lambda seen: seen.prompt
    nbagents("run", "données 東京.csv", "-i", "-", "-o", "out.csv", stdin="→ {text}".encode())
    assert pd.read_csv("out.csv").result.tolist() == ["→ 東京 🙂"]
    assert b"\r" not in Path("out.csv").read_bytes()
    assert "\\u2192 {text}" in nbagents("jobs")
