"""The sandbox around a command: bubblewrap on Linux, sandbox-exec on macOS."""

from __future__ import annotations

import functools
import glob
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nbagents._core import loop
from nbagents._tools import credentials
from nbagents._tools.folder import Folder, real_path

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/nix/store")
# The rest of /etc can hold passwords, and a notebook often runs as root.
_ETC = ("alternatives", "ld.so.*", "passwd", "group", "localtime", "nsswitch.conf", "fonts", "R")
_MAC_SYSTEM = ("/System", "/Library", "/opt/homebrew", "/private/etc", "/private/var/db", "/dev")
_ISOLATE = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--dev", "/dev")
_PLACEHOLDER_MODE = 0o500


@dataclass(frozen=True)
class Confinement:
    """The folders that a sandboxed command may see and write."""

    folder: Folder
    writable: bool
    extra: tuple[Path, ...]  # further folders to show read-only
    named: frozenset[Path]  # credentials that the command names, which may have just become such

    @property
    def shown(self) -> set[Path]:
        home = Path.home()
        prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
        paths = {*prefixes, *map(real_path, prefixes), *self.extra} - {self.folder.root}
        return {path for path in paths if not home.is_relative_to(path)}

    def credentials(self) -> list[Path]:
        """Return those that a command could otherwise read. This blocks."""
        root, store = self.folder.root, self.folder.hidden
        visible = {root, *self.shown, Path("/usr")}

        def is_visible(path: Path) -> bool:
            return not visible.isdisjoint((path, *path.parents))

        found = self.named.union(
            *(credentials.under(folder, store) for folder in (root, *self.extra)),
            *map(credentials.directly_in, filter(is_visible, (*self.shown, *root.parents))),
        )
        needed = {step for path in visible for step in (path, *path.parents)}
        return credentials.outermost(set(filter(is_visible, found)) - needed)


async def available() -> bool:
    if sys.platform == "darwin":
        return bool(shutil.which("sandbox-exec"))
    return bool(await loop.in_thread(_bubblewrap, shutil.which("bwrap")))


@asynccontextmanager
async def confined(walls: Confinement) -> AsyncIterator[list[str]]:
    """Give the words to put before a command. Only for use when ``available``."""
    secret = await loop.in_thread(walls.credentials)
    async with AsyncExitStack() as stack:
        if sys.platform == "darwin":
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            yield _seatbelt(walls, secret, real_path(Path(scratch)))
        else:
            if walls.writable:
                await stack.enter_async_context(_placeholders(walls.folder))
            yield [*_bubblewrap(shutil.which("bwrap")), *_mounts(walls, secret), "--"]


def is_placeholder(path: Path) -> bool:
    """Tell whether this folder only keeps a running command from creating one of its name."""
    with suppress(OSError):
        return stat.S_IMODE(path.lstat().st_mode) == _PLACEHOLDER_MODE and not os.listdir(path)
    return False


@functools.cache
def _bubblewrap(program: str | None) -> tuple[str, ...]:
    """Return the start of a command line that works here. Some containers refuse a new /proc."""
    if program is None:
        return ()
    patterns = (*_SYSTEM, *(f"/etc/{name}" for name in _ETC))
    system = [w for p in patterns for path in glob.glob(p) for w in ("--ro-bind-try", path, path)]
    for proc in (("--proc", "/proc"), ()):
        start = (program, *_ISOLATE, *proc, *system, "--tmpfs", "/tmp")
        with suppress(OSError, subprocess.SubprocessError):
            trial = [*start, "/bin/sh", "-c", ":"]
            subprocess.run(trial, capture_output=True, check=True, timeout=30, env={})
            return start
    return ()


def _mounts(walls: Confinement, secret: Sequence[Path]) -> list[str]:
    folder = walls.folder
    hidden = {path for path in map(real_path, folder.hidden) if path.is_dir()}
    fixed = walls.shown | folder.protected
    # A mount point cannot be renamed, so no command can move a guarded folder from under its guard.
    guarded = fixed.union(hidden, secret if walls.writable else ())
    above = {step for path in guarded for step in path.parents if folder.root in step.parents}
    above = {step for step in above if not fixed & set(step.parents)}
    kinds = dict.fromkeys(above | {folder.root}, "--bind" if walls.writable else "--ro-bind")
    kinds |= dict.fromkeys(fixed, "--ro-bind-try")
    words = [word for path in sorted(kinds) for word in (kinds[path], str(path), str(path))]
    mounts = (*kinds, Path("/usr"))
    for path in (*secret, *(p for p in hidden if any(map(p.is_relative_to, mounts)))):
        if path.is_dir():
            words += ["--tmpfs", str(path), "--remount-ro", str(path)]
        else:  # No device on such a mount can be opened, so a command is told that it may not.
            words += ["--ro-bind", os.devnull, str(path)]
    scratch = ["--setenv", "HOME", "/tmp", "--setenv", "TMPDIR", "/tmp"]
    return [*words, "--remount-ro", "/", *scratch, "--chdir", str(folder.root)]


@asynccontextmanager
async def _placeholders(folder: Folder) -> AsyncIterator[None]:
    """Keep empty folders where protected ones are missing: only what exists can be mounted.

    Removing one would unmount it in every sandbox, so the last command to end, in any process,
    does that.
    """
    import fcntl

    handle = os.open(folder.root, os.O_RDONLY)
    try:
        with suppress(OSError):  # Without locks, the empty folders stay.
            await loop.in_thread(fcntl.flock, handle, fcntl.LOCK_SH)
        for path in folder.protected:
            with suppress(FileExistsError, PermissionError):
                path.mkdir(_PLACEHOLDER_MODE, parents=True)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in filter(is_placeholder, folder.protected):
                path.rmdir()
        os.close(handle)


def _seatbelt(walls: Confinement, secret: Sequence[Path], scratch: Path) -> list[str]:
    folder = walls.folder
    paths: list[str] = []

    def under(folders: Sequence[Path | str]) -> str:
        # Paths go in as parameters, so that none is read as part of the policy.
        paths.extend(map(str, folders))
        numbers = range(len(paths) - len(folders), len(paths))
        return " ".join(f'(subpath (param "P{number}"))' for number in numbers)

    readable: list[Path | str] = [*_SYSTEM[:3], *_MAC_SYSTEM, *walls.shown, folder.root, scratch]
    writable = [Path("/dev/null"), scratch, *([folder.root] if walls.writable else [])]
    rules = [
        "(version 1) (deny default) (allow process-exec process-fork sysctl-read)",
        "(allow signal (target same-sandbox)) (allow file-read-metadata)",
        f'(allow file-read* (literal "/") {under(readable)})',
        f"(allow file-write* {under(writable)})",
        f"(deny file-write* {under([*folder.protected, *walls.shown])})",
        f"(deny file-read* file-write* {under([*folder.hidden, *secret])})",
    ]
    values = [f"-DP{number}={path}" for number, path in enumerate(paths)]
    home = ["/usr/bin/env", f"HOME={scratch}", f"TMPDIR={scratch}"]
    return ["sandbox-exec", "-p", "\n".join(rules), *values, *home]
