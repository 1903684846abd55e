"""Run one command, with a timeout and capped output, and leave nothing of it running."""

from __future__ import annotations

import asyncio
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbagents._core.faults import ToolError
from nbagents._core.process_group import APART, ProcessGroup

KEPT_BYTES = 15_000  # of each end of the output
FLOOD_BYTES = 100_000_000


class _Output(asyncio.SubprocessProtocol):
    """The capped output of a running command."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.ended, self.closed = loop.create_future(), loop.create_future()
        self.size = 0
        self._head = self._tail = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-KEPT_BYTES:]
        if self.size > FLOOD_BYTES:
            self.process_exited()

    def process_exited(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def text(self) -> str:
        lost = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{lost:,} bytes cut]\n".encode() if lost else b""
        return (self._head + gap + self._tail).decode(errors="replace")


async def run(argv: Sequence[str], folder: Path, env: Mapping[str, str], timeout: float) -> str:
    """Return the exit code and the output. Raises ``ToolError`` if the command was stopped."""
    transport, output = await asyncio.get_running_loop().subprocess_exec(
        _Output,
        *argv,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        **APART,
    )
    group = ProcessGroup(transport.get_pid())
    try:
        finished, _ = await asyncio.wait([output.ended], timeout=timeout)
    finally:
        try:
            group.kill()
            await asyncio.wait([output.closed], timeout=2)
        finally:
            transport.close()
    if not finished:
        raise ToolError(f"The command timed out after {timeout:g} s.\n{output.text()}")
    if output.size > FLOOD_BYTES:
        raise ToolError(f"The command was stopped for writing too much.\n{output.text()}")
    return f"Exit code {transport.get_returncode()}\n{output.text()}"
