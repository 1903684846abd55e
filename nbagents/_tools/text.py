"""A workspace's files as text."""

from __future__ import annotations

import stat
from pathlib import Path

from nbagents._core.faults import ToolError

FILE_BYTES = 10_000_000


def bytes_of(path: Path) -> bytes:
    """Return a regular file's bytes. Opening a pipe or a device could block for ever."""
    if not path.exists():
        raise ToolError(f"{path.name} does not exist in that folder.")
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path.name} is {'a folder' if path.is_dir() else 'no regular file'}.")
    if status.st_size > FILE_BYTES:
        raise ToolError(
            f"{path.name} has {status.st_size:,} bytes, over the limit of {FILE_BYTES:,}. "
            "Use a shell command such as head or grep."
        )
    return path.read_bytes()


def text_of(path: Path) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(bytes_of(path), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise ToolError(f"{path.name} is not a text file.")
    return str(match)
