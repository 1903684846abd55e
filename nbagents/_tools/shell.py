"""The shell tool: which commands run where, and which need approval."""

from __future__ import annotations

import dataclasses
import glob
import itertools
import os
import re
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from nbagents._core import loop
from nbagents._core.faults import ToolError
from nbagents._core.work import Context, Permission, Sandbox, Tool
from nbagents._tools import credentials, process, sandbox
from nbagents._tools.built_in import BuiltIn, tool_of
from nbagents._tools.consent import require
from nbagents._tools.files import note_listing
from nbagents._tools.folder import Folder, real_path

LONGEST_SECONDS = 600
_NAMED_FILES = 5_000
_KEPT = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_KEPT_ON_WINDOWS = ("SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERPROFILE")
# PowerShell writes to a pipe in the console's code page. A locked-down one may not change that.
_UTF8_OUTPUT = "try { [Console]::OutputEncoding = [Text.UTF8Encoding]::new() } catch {}; "


@dataclasses.dataclass(frozen=True)
class Shell(BuiltIn):
    """The tool that runs commands."""

    folder: Folder
    skills: tuple[Path, ...]  # folders whose scripts a command may run
    may_leave: bool  # The agent may ask to run a command outside the sandbox.
    names = ("shell",)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        fixed = {} if self.may_leave else {"outside_sandbox": ""}
        yield [tool_of(self.shell, **fixed)]

    async def shell(
        self, context: Context, command: str, timeout_seconds: float = 60, outside_sandbox: str = ""
    ) -> str:
        """Run a shell command in the workspace. A sandbox may deny the network and writes.

        Args:
            outside_sandbox: Only if the sandbox blocked the command: why the user should allow it.
        """
        if not 0 < timeout_seconds <= LONGEST_SECONDS:
            raise ToolError(f"timeout_seconds must be above 0 and at most {LONGEST_SECONDS}.")
        mode = context.profile.sandbox
        free = mode == "danger-full-access"
        confine = not (free or outside_sandbox) and await sandbox.available()
        await require(context, _permission(command, outside_sandbox, confine, free))
        named = await loop.in_thread(self._named, command)
        secret = await loop.in_thread(self._credentials, named) if confine else frozenset[Path]()
        for path in named:
            if path in secret:
                name = self.folder.name(path)
                context.unread(name, credentials.refusal(name))
            elif os.path.isdir(path) and os.access(path, os.R_OK):
                await note_listing(context, self.folder, self.folder.query("names", path))
            else:
                context.touch(path)
        try:
            return await self._run(command, timeout_seconds, mode if confine else None, secret)
        finally:
            if mode != "read-only" or not confine:
                for path in await loop.in_thread(self._named, command) - named:
                    context.touch(path, created=True)

    async def _run(
        self, command: str, seconds: float, confined: Sandbox | None, secret: frozenset[Path]
    ) -> str:
        words, root = _words(command), self.folder.root
        if not confined:
            return await process.run(words, root, _environment(), seconds)
        writable = confined == "workspace-write"
        confinement = sandbox.Confinement(self.folder, writable, self.skills, secret)
        async with sandbox.confined(confinement) as before:
            return await process.run([*before, *words], root, _environment(), seconds)

    def _credentials(self, paths: set[Path]) -> frozenset[Path]:
        return frozenset(filter(self.folder.holds_credentials, paths))

    def _named(self, command: str) -> set[Path]:
        """Return the workspace's files that a command names, by pattern or inside quotes too."""
        words = {*re.findall(r"""[^\s'"`;|&<>(),=]+""", command)}
        words.update(re.findall(r"'([^'\n]+)'", command), re.findall(r'"([^"\n]+)"', command))
        with suppress(ValueError):
            words.update(shlex.split(command))
        root = self.folder.root
        paths = set()
        for word in words:
            if self.folder.shows(real_path(root / word)):
                matches = itertools.islice(glob.iglob(word, root_dir=root), _NAMED_FILES)
                paths |= {real_path(root / name) for name in (word, *matches)}
        return {path for path in paths if os.path.exists(path) and self.folder.shows(path)}


def _permission(command: str, reason: str, confine: bool, free: bool) -> Permission:
    if confine or free:
        where = "in the sandbox" if confine else "with full access"
        scope = f"every command {where}"
        return Permission("command", f"Run a command {where}", command, scope, routine=True)
    why = " ".join(reason.split())[:200] or "this machine has none that works"
    return Permission("command", f"Run a command outside the sandbox: {why}", command)


def _words(command: str) -> list[str]:
    if sys.platform == "win32":
        return ["powershell", "-NoProfile", "-NonInteractive", "-Command", _UTF8_OUTPUT + command]
    return [shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh", "-c", command]


def _environment() -> dict[str, str]:
    """Return a short list of variables, since a key can hide under any name."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
    if sys.platform == "win32":
        kept |= {name: os.environ[name] for name in _KEPT_ON_WINDOWS if name in os.environ}
        kept["PYTHONIOENCODING"] = "utf-8"
    return {"LANG": "C.UTF-8", "TERM": "dumb", "PATH": path} | kept
