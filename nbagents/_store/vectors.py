"""The vectors that embedders have given, so that no text is embedded twice."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nbagents._core import forks
from nbagents._core.errors import AgentsError

NAME = "vectors.sqlite"
_AT_ONCE, _PATIENCE_SECONDS = 900, 60


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[sqlite3.Connection]:
    path = folder / NAME
    try:
        with (
            forks.held_off(),
            contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS)) as db,
        ):
            db.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
            with db:
                yield db
    except sqlite3.DatabaseError as error:
        raise AgentsError(
            f"{path} cannot be used ({error}). If it is damaged, delete it to embed afresh."
        ) from None


def add(folder: Path, keys: Sequence[str], vectors: np.ndarray) -> None:
    rows = zip(keys, map(np.ndarray.tobytes, vectors.astype("<f2")), strict=True)
    with _opened(folder) as db:
        db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)


def find(folder: Path, keys: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each of these keys that has a vector, with it."""
    for start in range(0, len(keys) * (folder / NAME).exists(), _AT_ONCE):
        some = keys[start : start + _AT_ONCE]
        query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(some))})"
        with _opened(folder) as db:
            found = db.execute(query, some).fetchall()
        yield from ((key, np.frombuffer(vector, "<f2")) for key, vector in found)
