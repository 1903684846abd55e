"""A list of some rows of a streamed job, in a temporary SQLite database."""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Iterable

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE listed (place INTEGER PRIMARY KEY, position INTEGER UNIQUE);
CREATE TABLE unsorted (position INTEGER PRIMARY KEY, key);
"""


class RowList:
    """Positions, each at most once. It reads like a ``list``, for one thread at a time."""

    def __init__(self, *, on_disk: bool) -> None:
        self._size = 0
        self._db = sqlite3.connect("" if on_disk else ":memory:", check_same_thread=False)
        self._db.executescript(_TABLES + "PRAGMA temp_store = MEMORY" * (not on_disk))
        weakref.finalize(self, self._db.close)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, places: slice) -> list[int]:
        query = "SELECT position FROM listed WHERE place > ? AND place <= ? ORDER BY place"
        return [position for (position,) in self._db.execute(query, (places.start, places.stop))]

    def index(self, position: int, /) -> int:
        query = "SELECT place - 1 FROM listed WHERE position = ?"
        if found := self._db.execute(query, (position,)).fetchone():
            return int(found[0])
        raise ValueError(position)

    def extend(self, positions: Iterable[int]) -> None:
        insert = "INSERT OR IGNORE INTO listed (position) VALUES (?)"
        with self._db:
            self._size += self._db.executemany(insert, zip(positions)).rowcount

    def merge(self, positions: list[int]) -> None:
        """Add rows to a list that is in row order. Only those after the first of them move."""
        later = "FROM listed WHERE position >= ?", positions[:1] or [2**62]
        with self._db:
            self._db.executemany("INSERT INTO unsorted VALUES (?, 0)", zip(positions))
            self._db.execute(f"REPLACE INTO unsorted SELECT position, 0 {later[0]}", later[1])
            self._size -= self._db.execute(f"DELETE {later[0]}", later[1]).rowcount
        self.extend_sorted((), descending=False)

    def extend_sorted(
        self, keyed: Iterable[tuple[int, float | bytes | None]], *, descending: bool
    ) -> None:
        """Add positions in the order of their keys, with None last."""
        order = f"key {'DESC' * descending} NULLS LAST, position"
        insert = f"INSERT INTO listed (position) SELECT position FROM unsorted ORDER BY {order}"
        with self._db:
            self._db.executemany("INSERT INTO unsorted VALUES (?, ?)", keyed)
            self._size += self._db.execute(insert).rowcount
            self._db.execute("DELETE FROM unsorted")
