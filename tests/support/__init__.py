"""Small helpers that many tests share."""

import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pandas as pd
import pytest

from support.process import CAN_FORK, Script

pytest.register_assert_rewrite("support.combined")

ROOT = Path(__file__).resolve().parents[2]
MCP_SERVER = str(Path(__file__).resolve().with_name("mcp_server_for_tools.py"))


def rows(count):
    """Return a frame whose ``text`` the stand-in echoes into every free string of its answer."""
    return pd.DataFrame({"text": [f"ROW-{number}" for number in range(count)]})


def require(program):
    """Return the path of a system program, or skip. In CI, ``conftest.py`` fails any skip."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def until(condition, seconds=60):
    """Wait for a condition and return its value. The limit only ends a test that has hung."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def python(code, *, fresh=False, **options):
    """Start another process in the current folder, with pandas and nbagents imported.

    It is a fork that has much imported already, unless it is ``fresh`` or has options for
    ``Popen``. Ask for a fresh one to test imports, signals, the exit or another seed of ``hash``.
    """
    code = "import pandas as pd, nbagents\n" + textwrap.dedent(code)
    if CAN_FORK and not (fresh or options or os.environ.get("FRESH_PROCESSES")):
        return Script(code)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], text=True, **pipes | options)


def finished(code, **options):
    """Run code as ``python`` does, and return its ``returncode``, ``stdout`` and ``stderr``."""
    with python(code, **options) as process:
        printed = process.communicate()
    return subprocess.CompletedProcess(code, process.returncode, *printed)


def run_python(code, **options):
    """Run code that must succeed, and return what it printed."""
    done = finished(code, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(*words, exits=0):
    """Run ``python -m nbagents`` with these words, and check its exit code."""
    done = finished(f"""
        import runpy, sys
        sys.argv[1:] = {words!r}
        runpy.run_module("nbagents", run_name="__main__")
    """)
    assert done.returncode == exits, done.stderr
    return done
