"""Saying that a large table is about to be loaded, and refusing one that cannot fit."""

from __future__ import annotations

import duckdb
import psutil

from nbagents._core.errors import AgentsError, tell
from nbagents._sources.source import Source
from nbagents._store.database import NO_DOWNLOADS

Size = tuple[int | None, int | None]  # rows and bytes

_MANY_ROWS, _MANY_BYTES = 100_000, 500_000_000
# A verb has each row in Arrow, in pandas and as text, and a job keeps a record of it.
_COPIES, _RECORD_BYTES = 3, 1_000
_WITHOUT_JOB = ("audit", "explode", "export")
_UNITS = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB"]


def _needed(size: Size, verb: str) -> tuple[int, int]:
    rows, weight = (number or 0 for number in size)
    return rows, weight * _COPIES + (0 if verb in _WITHOUT_JOB else rows * _RECORD_BYTES)


def _exceeds(rows: int, needed: int) -> bool:
    return rows > _MANY_ROWS or needed > _MANY_BYTES


def is_large(source: Source, verb: str) -> bool:
    return not source.in_memory and _exceeds(*_needed(source.size(), verb))


def check(source: Source, verb: str) -> None:
    if not source.in_memory:
        check_size(source.size(), verb)


def check_size(size: Size, verb: str) -> None:
    rows, needed = _needed(size, verb)
    if not _exceeds(rows, needed):
        return
    holds = f"{verb} holds all {rows:,} rows in memory, which takes about {needed / 1e9:,.1f} GB"
    if needed > (room := _memory()):
        raise AgentsError(
            f"{holds}, and this machine has {room / 1e9:,.1f} GB. Give it fewer rows or columns, "
            "or stream the rows through map or filter with into=."
        )
    tell(f"{holds}.")


def _memory() -> float:
    """Return the memory of the machine or its container, of which DuckDB's limit is 80%."""
    with duckdb.connect(config=NO_DOWNLOADS) as db:
        ((limit,),) = db.execute("SELECT current_setting('memory_limit')").fetchall()
    number, unit = limit.split()
    limited = float(number) * (1 << 10 * _UNITS.index(unit)) / 0.8
    return min(limited, float(psutil.virtual_memory().total))  # Old versions may see no limit.
