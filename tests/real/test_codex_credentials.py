"""The real Codex binary cannot read files of credentials."""

import socket
import sys

import pytest
from support import codex_support, rows
from support.acting import workspace, write
from support.codex_support import Item, scripted
from support.credentials import SECRET, plant
from support.server import calls

from nbagents import Codex


@pytest.fixture(autouse=True)
def home(folder, server, monkeypatch):
    codex_support.binary()
    return codex_support.offline_home(folder, server, monkeypatch)


def output(server, command, sandbox):
    step = command if isinstance(command, Item) else calls("exec_command", cmd=command)
    server.script = scripted(lambda seen: "done" if len(server.requests) > 1 else step)
    rows(1).agents.map("{text}", backend=Codex(), workspace=workspace(sandbox=sandbox))
    return str(server.requests[-1].messages[-1])


@pytest.mark.parametrize("sandbox", ["read-only", "workspace-write"])
def test_commands_read_no_credentials_in_the_workspace_or_at_home(server, home, sandbox):
    config = home / "config.toml"
    config.write_text('sandbox_mode = "danger-full-access"\n' + config.read_text())
    plant()
    for name in (
        "~/.aws/credentials",
        "~/.netrc",
        ".nbagents/old",
        "../.env",
        "app/[id]/.env",
        "app/[id]/.ssh/k",
    ):
        write(name, SECRET)
    write(home / "auth.json", f'{{"OPENAI_API_KEY": "{SECRET}"}}')
    command = f"grep -rhs -e madeup -e ordinary . ~ ../.env {home}/auth.json"
    printed = output(server, command, sandbox)
    assert "ordinary" in printed
    assert SECRET not in printed


def test_a_patch_cannot_move_credentials_into_view(server, folder):
    write(".env", f"A=1\nKEY={SECRET}\n")
    patch = (
        "*** Begin Patch\n*** Update File: .env\n*** Move to: x\n@@\n-A=1\n+A=2\n*** End Patch\n"
    )
    step = Item(type="custom_tool_call", call_id="call_1", name="apply_patch", input=patch)
    assert SECRET not in output(server, step, "workspace-write")
    assert not (folder / "x").exists()


@pytest.mark.parametrize("widened", [True, False])
def test_codexs_settings_for_workspace_write_hold(server, folder, home, widened):
    (shared := folder.parent / "shared").mkdir()
    table = "[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n"
    table += f'network_access = true\nwritable_roots = ["{shared}"]\n' * widened
    (home / "config.toml").write_text((home / "config.toml").read_text() + table)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()}); print(6 * 707)"
        command = f'touch here {shared}/there ../beside; {sys.executable} -c "{code}"'
        printed = output(server, command, "workspace-write")
    assert (folder / "here").exists()
    assert not (folder.parent / "beside").exists()
    assert ["4242" in printed, (shared / "there").exists()] == [widened] * 2
