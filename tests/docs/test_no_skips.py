"""A test that cannot run skips on a user's machine, and fails in CI."""

import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT

SKIPS = {
    "test_module.py": "pytest.importorskip('no_such_package')",
    "test_mark.py": "@pytest.mark.skipif(True, reason='another system')\ndef test(): ...",
    "test_program.py": "def test(): support.require('no-such-program')",
}


@pytest.mark.parametrize(("ci", "summary"), [("", "3 skipped"), ("true", "1 failed, 2 errors")])
def test_every_kind_of_skip_fails_in_ci_only(folder, ci, summary):
    shutil.copy(ROOT / "tests" / "conftest.py", folder)
    for name, code in SKIPS.items():
        (folder / name).write_text(f"import pytest, support\n{code}\n")
    paths = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    env = os.environ | {"CI": ci, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-qra", "--continue-on-collection-errors"]
    command.append(f"--basetemp={folder.parent / 'tmp'}")  # or it would clear out other runs' files
    printed = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    assert printed.splitlines()[-1].startswith(summary), printed
    for reason in ("no_such_package", "another system", "no-such-program is not installed"):
        assert reason in printed
