"""The arguments that put Codex in its sandbox, with files of credentials hidden."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from nbagents._backends.codex.config import Configuration, toml_string
from nbagents._core.faults import JobFault, ToolError
from nbagents._core.work import Sandbox
from nbagents._tools import credentials
from nbagents._tools.folder import USUAL_STORE

_PROFILE = "nbagents"
_TEMPORARY = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


def arguments(sandbox: Sandbox, workspace: Path, folder: Path, config: Configuration) -> list[str]:
    """Return them for a turn in ``folder``. This blocks.

    Only a permission profile can deny a read, and ``--sandbox`` would switch it off.
    """
    if sandbox == "danger-full-access":
        return ["--sandbox", sandbox]
    writes = sandbox == "workspace-write"
    # A profile takes the place of this table, so it has to say the same.
    table = {
        name.removeprefix("sandbox_workspace_write."): value
        for name, value in config.settings.items()
        if writes and name.startswith("sandbox_workspace_write.")
    }
    given = [*table.get("writable_roots", ())]
    rules = {str(folder / os.path.expanduser(root)): "write" for root in given}
    rules |= {place: "read" for name, place in _TEMPORARY.items() if table.get(name)}
    rules |= {_pattern(path): "deny" for path in _credentials(workspace, folder, config)}
    files = ",".join(f'{toml_string(path)}="{access}"' for path, access in rules.items())
    network = "true" if table.get("network_access") else "false"
    base = ":workspace" if writes else ":read-only"
    profile = f'{{extends="{base}",network={{enabled={network}}},filesystem={{{files}}}}}'
    return [
        *("-c", f'sandbox_mode="{sandbox}"'),  # for a Codex that is too old to know profiles
        *("-c", f'default_permissions="{_PROFILE}"'),
        *("-c", f"permissions.{_PROFILE}={profile}"),
    ]


def _credentials(workspace: Path, folder: Path, config: Configuration) -> list[Path]:
    """Codex's commands can read the whole disk, so this looks in the usual places outside too."""
    workspace, folder, home = workspace.resolve(), folder.resolve(), Path.home()
    stores = [workspace / USUAL_STORE]  # Transcripts may quote credentials.
    usual = [*stores, config.home / "auth.json", *(home / place for place in credentials.PLACES)]
    roots = [workspace] if folder.is_relative_to(workspace) else [workspace, folder]
    found = {path.resolve() for path in usual if os.path.exists(path)}.union(
        *(credentials.under(root, stores) for root in roots),
        *map(credentials.directly_in, {home, *folder.parents}),
    )
    found = {path for path in found if not _is_placeholder(path)}
    try:
        return credentials.outermost(found - {folder, *folder.parents})
    except ToolError as error:
        raise JobFault(str(error)) from None


def _is_placeholder(path: Path) -> bool:
    """Codex keeps an empty ``.aws`` in writable folders during a command. Denying it fails."""
    try:
        return path.name == ".aws" and not (
            os.listdir(path) if path.is_dir() else path.stat().st_size
        )
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _pattern(path: Path) -> str:
    """Codex takes a path with ``*``, ``?`` or a bracket for a pattern, which matches only files."""
    if not any(mark in str(path) for mark in "*?[]"):
        return str(path)
    escaped = glob.escape(str(path)).replace("{", "[{]").replace("}", "[}]")
    return f"{escaped}/**" if path.is_dir() else escaped
