"""What stands for the files of a store that writes nothing to disk, until the process ends."""

from __future__ import annotations

import contextlib
import io
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbagents._core import forks, no_disk

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Memory:
    """SQLite for the ledger and the vectors, a DuckDB database for each job, and small files."""

    def __init__(self) -> None:
        self.jobs: dict[str, DuckDBPyConnection] = {}
        self.files: dict[str, bytes] = {}
        self._lock = threading.RLock()
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._db.execute("PRAGMA temp_store = MEMORY")

    @contextlib.contextmanager
    def sqlite(self) -> Iterator[sqlite3.Connection]:
        """Yield the database to one thread at a time, and undo what it does not commit."""
        with self._lock:
            try:
                yield self._db
            finally:
                self._db.rollback()


class Journal(io.BytesIO):
    """A journal that keeps nothing: no crash can leave a job to recover."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)

    def write(self, data: Any, /) -> int:
        return 0


_stores: dict[Path, Memory] = {}


def of(folder: Path) -> Memory | None:
    """Return what a store holds, or None if it is on disk."""
    if not no_disk.applies(folder):
        return None
    return _stores.get(folder) or _stores.setdefault(folder, Memory())


@forks.in_child
def _leave_to_parent() -> None:
    forks.abandon(dict(_stores))
    _stores.clear()
