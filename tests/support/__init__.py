"""Small helpers that many tests share."""

import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pandas as pd
import pytest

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


def python(code, **options):
    """Start another interpreter in the current folder, with pandas and nbagents imported."""
    command = [sys.executable, "-c", "import pandas as pd, nbagents\n" + textwrap.dedent(code)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes | options)


def run_python(code, **options):
    """Run code as ``python`` does, and return what it printed."""
    with python(code, **options) as process:
        out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out
