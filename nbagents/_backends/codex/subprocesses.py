"""Finding Codex, and running it so that nothing of it is left."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from nbagents._core import limits
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.faults import JobFault, RowFault
from nbagents._core.process_group import APART, ProcessGroup

_EXIT_SECONDS, _STOP_SECONDS = 20, 3
_STDERR_BYTES = 1500


def find(binary: str | None, path: str | None) -> str:
    """Return the program to run: the given one, else the extra's, else the one on PATH."""
    if binary is None:
        with contextlib.suppress(ImportError, FileNotFoundError):
            from codex_cli_bin import bundled_codex_path

            return str(bundled_codex_path())
    if found := shutil.which(os.path.expanduser(binary or "codex"), path=path):
        return os.path.abspath(found)
    advice = missing_extra("codex", "Without a codex on PATH, the Codex backend")
    if binary is None:
        raise advice
    raise AgentsError(f"There is no program {binary!r}. Mend or leave out binary=. {advice}")


class Process:
    """One running ``codex exec``, read line by line."""

    def __init__(self, process: asyncio.subprocess.Process, stderr: IO[bytes]) -> None:
        self._process, self._stderr = process, stderr

    async def line(self) -> bytes:
        """Return the next line of output, which is empty at its end."""
        assert self._process.stdout is not None
        try:
            return await self._process.stdout.readline()
        except ValueError:
            size = f"{limits.REPLY_BYTES:,} bytes"
            raise RowFault(f"reply too large: a line of Codex's is over {size}.") from None

    async def ending(self) -> tuple[int | None, str]:
        """Let Codex save its thread. Return its exit code, and the end of its standard error."""
        await _exit(self._process, _EXIT_SECONDS)
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _STDERR_BYTES))
        return self._process.returncode, self._stderr.read().decode(errors="replace").strip()


@contextlib.asynccontextmanager
async def started(
    argv: Sequence[str], prompt: str, folder: Path, env: Mapping[str, str]
) -> AsyncIterator[Process]:
    # Files, since a pipe that fills up or stays open blocks Codex.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(prompt.encode(errors="replace"))
        stdin.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=stdin,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                cwd=folder,
                env=env,
                limit=limits.REPLY_BYTES,
                **APART,
            )
        except OSError as error:
            raise JobFault(f"Codex cannot start: {error}. Check binary= and cwd=.") from None
        group = ProcessGroup(process.pid)
        try:
            yield Process(process, stderr)
        finally:
            await _stop(process, group)


async def _stop(process: asyncio.subprocess.Process, group: ProcessGroup) -> None:
    """Interrupt first: Codex gives its commands groups of their own, which only it can end."""
    try:
        if process.returncode is None:
            group.interrupt()
            await _exit(process, _STOP_SECONDS)
    finally:
        group.kill()
    await _exit(process, _STOP_SECONDS)


async def _exit(process: asyncio.subprocess.Process, seconds: float) -> None:
    """Wait for the exit, reading on: unread output would keep the pipe, and Codex, from ending."""
    assert process.stdout is not None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while await process.stdout.read(2**16):
                pass
            await process.wait()
