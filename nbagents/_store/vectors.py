"""The vectors that embedders have given, so that no text is embedded twice."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nbagents._core import forks
from nbagents._core.errors import AgentsError
from nbagents._store import memory

NAME = "vectors.sqlite"
_AT_ONCE, _PATIENCE_SECONDS = 900, 60


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[sqlite3.Connection]:
    path, held = folder / NAME, memory.of(folder)
    try:
        with forks.held_off(), held.sqlite() if held else _connected(path) as db:
            db.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
            db.execute("CREATE TABLE IF NOT EXISTS uses (use TEXT PRIMARY KEY)")
            db.execute("PRAGMA secure_delete = ON")
            with db:
                yield db
    except sqlite3.DatabaseError as error:
        raise AgentsError(
            f"{path} cannot be used ({error}). If it is damaged, delete it to embed afresh."
        ) from None


def _connected(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS))


def exist(folder: Path) -> bool:
    return bool(memory.of(folder)) or (folder / NAME).exists()


def add(folder: Path, keys: Sequence[str], vectors: np.ndarray) -> None:
    rows = zip(keys, map(np.ndarray.tobytes, vectors.astype("<f2")), strict=True)
    with _opened(folder) as db:
        db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)


def note_use(folder: Path, use: str) -> None:
    """Keep how texts were made from rows, so that a row's vectors can be found from its cells."""
    with _opened(folder) as db:
        if not db.execute("SELECT 1 FROM uses WHERE use = ?", [use]).fetchone():
            db.execute("INSERT INTO uses VALUES (?)", [use])


def uses(folder: Path) -> list[str]:
    with _opened(folder) as db:
        return [use for (use,) in db.execute("SELECT use FROM uses")]


def delete(folder: Path, keys: Iterable[str]) -> int:
    with _opened(folder) as db:
        return db.executemany("DELETE FROM vectors WHERE key = ?", zip(keys)).rowcount


def find(folder: Path, keys: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each of these keys that has a vector, with it."""
    for start in range(0, len(keys) * exist(folder), _AT_ONCE):
        some = keys[start : start + _AT_ONCE]
        query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(some))})"
        with _opened(folder) as db:
            found = db.execute(query, some).fetchall()
        yield from ((key, np.frombuffer(vector, "<f2")) for key, vector in found)
