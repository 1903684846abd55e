"""Each row's id, key and outcome, in a temporary SQLite database that ends with the process."""

from __future__ import annotations

import itertools
import json
import sqlite3
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nbagents._core.errors import AgentsError
from nbagents._core.field_classes import Group, classes_of, names_in
from nbagents._core.fields import Field
from nbagents._core.records import Answer
from nbagents._core.state import cause_of
from nbagents._core.values import digest, dumps, loads_in_batches
from nbagents._store.ledger import IN

PENDING, COMPLETED, REUSED, FAILED, SKIPPED = "pending", "completed", "reused", "failed", "skipped"
BLOCKED = "blocked"  # It fails without being sent, since an earlier job gave it no input.

_AT_ONCE, _LATEST = 20_000, 20
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE rows (position INTEGER PRIMARY KEY, id TEXT, source_id TEXT, key TEXT);
CREATE TABLE outcomes (
    position INTEGER PRIMARY KEY, status TEXT, result TEXT, files TEXT, extra TEXT, at INTEGER,
    error TEXT, part TEXT, outdated TEXT
);
CREATE INDEX failures ON outcomes (position) WHERE error NOTNULL;
CREATE TABLE ended (number INTEGER PRIMARY KEY, position INTEGER);
CREATE VIEW shown AS SELECT
    outcomes.position, id, iif(status = 'blocked', 'failed', status) AS status,
    iif(status = 'skipped', '{}', result) AS result, error, extra, at
FROM outcomes LEFT JOIN rows USING (position);
"""
# Binding the values of each row takes five times as long as reading them from JSON.
_ADD_ROWS = """
INSERT INTO rows SELECT at, coalesce(name, 'row-' || (at + 1)), name, task FROM (
    SELECT ?1 + key AS at, nullif(substr(value, 33), '') AS name, substr(value, 1, 32) AS task
    FROM json_each(?2)
)
"""
_RECORD = "REPLACE INTO outcomes SELECT value, ?, ?, ?, ?, ?, ?, ?, ? FROM json_each(?)"
_NUMBER_REPEATS = """
UPDATE rows SET {column} = {numbered} FROM (
    SELECT position AS at, row_number() OVER (PARTITION BY {column} ORDER BY position) AS n
    FROM rows WHERE {column} IN (SELECT {column} FROM rows GROUP BY 1 HAVING count(*) > 1)
) WHERE position = at AND n > 1
"""


class Outcome(NamedTuple):
    """What has become of a row. ``part`` is the id of the job that has it."""

    position: int
    status: str
    result: str | None = None
    files: str | None = None
    extra: str | None = None
    at: int | None = None
    error: str | None = None
    part: str | None = None
    outdated: str | None = None  # JSON of the ``Answer`` that it had before it was asked again

    @property
    def answer(self) -> Answer:
        return Answer(self.result or "", self.files, self.extra, self.at)


def _with_positions(outcomes: Iterable[Outcome]) -> list[tuple[Any, ...]]:
    """Return each distinct outcome, and after it the JSON of its rows' positions."""
    alike = defaultdict[tuple[Any, ...], list[int]](list)
    for outcome in outcomes:
        alike[outcome[1:]].append(outcome[0])
    return [(*outcome, dumps(positions)) for outcome, positions in alike.items()]


class RowTable:
    """The tables ``rows`` and ``outcomes``. Any thread may call it."""

    def __init__(self, *, on_disk: bool) -> None:
        self.size = 0
        self.counts = Counter[str]()  # by status
        self.groups = Counter[Group]()  # by class of the counted fields, and by cause of failure
        self.latest: list[int] = []  # the last rows to get an answer or an error
        self.version = self.times_ended = 0
        self.lock = threading.RLock()
        self._counted_fields: list[Field] = []
        self._db = sqlite3.connect("" if on_disk else ":memory:", check_same_thread=False)
        self._db.executescript(_TABLES + "PRAGMA temp_store = MEMORY" * (not on_disk))
        self._db.create_function("digest", 1, digest, deterministic=True)
        self._db.create_function("cause_of", 1, cause_of, deterministic=True)
        weakref.finalize(self, self._db.close)

    @property
    def causes(self) -> Counter[str]:
        return Counter({cause: n for (field, cause), n in self.groups.items() if field is None})

    def count_classes(self, fields: Iterable[Field]) -> None:
        """Have ``groups`` count the classes of these fields, in the answers that are to come."""
        self._counted_fields = [field for field in fields if classes_of(field)]

    def query(self, text: str, *given: Any) -> list[Any]:
        with self.lock:
            return self._db.execute(text, given).fetchall()

    def _change(self, text: str, rows: Iterable[Sequence[Any]] = ((),)) -> int:
        try:
            with self.lock, self._db:
                return self._db.executemany(text, rows).rowcount
        except sqlite3.OperationalError as error:
            raise AgentsError(
                f"Cannot put the rows' keys aside: {error}. Make room in the temporary folder, or "
                "set TMPDIR to another."
            ) from None

    def add(self, source_ids: Sequence[str | None], keys: Sequence[str]) -> None:
        """Append rows, named as ``item_ids`` would but for repeats."""
        joined = [key + (name or "") for key, name in zip(keys, source_ids, strict=True)]
        self.size += self._change(_ADD_ROWS, [(self.size, dumps(joined))])

    def number_repeated_ids(self) -> None:
        while self._change(_NUMBER_REPEATS.format(column="id", numbered="id || '-' || n")):
            pass

    def index_keys(self) -> None:
        self._change("CREATE INDEX rows_by_key ON rows (key)")

    def number_repeated_keys(self) -> None:
        self._change(_NUMBER_REPEATS.format(column="key", numbered="digest(key || ' ' || n)"))

    def keys(self) -> Iterator[str]:
        for start in range(0, self.size, _AT_ONCE):
            yield from self.column("key", range(start, start + _AT_ONCE))

    def column(self, name: str, positions: Sequence[int]) -> list[Any]:
        return [value for (value,) in self._at(f"SELECT {name} FROM rows", positions)]

    def outdated(self, positions: Sequence[int]) -> dict[int, Answer]:
        """Return the earlier answers, by their rows' places among these."""
        texts = enumerate(self._at("SELECT outdated FROM outcomes", positions))
        return {row: Answer(*json.loads(text)) for row, (text,) in texts if text}

    def answers(self, positions: Sequence[int], *, timed: bool) -> list[Answer | None]:
        """Return each row's result with its extras. Without their times, that is much quicker."""
        if timed:
            return [one.answer if one.result else None for one in self.outcomes(positions)]
        select = "SELECT result || char(10) || coalesce(extra, '') FROM outcomes"
        texts = [text for (text,) in self._at(select, positions)]
        parts = {text: text.partition("\n") for text in set(texts) if text}
        found = {text: Answer(result, extra=extra) for text, (result, _, extra) in parts.items()}
        return list(map(found.get, texts))

    def outcomes(self, positions: Sequence[int]) -> list[Outcome]:
        return list(map(Outcome._make, self._at("SELECT * FROM outcomes", positions)))

    def shown(self, columns: str, positions: Sequence[int]) -> list[Any]:
        """Return columns of some rows as an ordinary job would have them."""
        return self._at(f"SELECT {columns} FROM shown", positions)

    def _at(self, select: str, positions: Sequence[int]) -> list[Any]:
        if isinstance(positions, range):
            where = "position >= ? AND position < ?"
            return self.query(f"{select} WHERE {where}", positions.start, positions.stop)
        return self.query(f"{select} WHERE position {IN} ORDER BY position", dumps(positions))

    def record(self, outcomes: Sequence[Outcome], *, new: bool = False) -> None:
        """Store outcomes. Unless they are ``new``, they replace earlier ones."""
        with self.lock:
            before = [] if new else self.outcomes([one.position for one in outcomes])
            self._change(_RECORD, _with_positions(outcomes))
            counts, groups = self._counted(before)
            added, new_groups = self._counted(outcomes)
            self.counts, self.groups = (
                self.counts + added - counts,
                self.groups + new_groups - groups,
            )
            ended = [one.position for one in outcomes if one.result or one.error]
            self.latest = (self.latest + ended[-_LATEST:])[-_LATEST:]
            self.version += bool(outcomes)
            if ended and not new:
                self.times_ended += self._change("INSERT INTO ended VALUES (NULL, ?)", zip(ended))

    def _counted(self, outcomes: Sequence[Outcome]) -> tuple[Counter[str], Counter[Group]]:
        groups = Counter[Group]((None, cause_of(one.error)) for one in outcomes if one.error)
        texts = Counter([one.result for one in outcomes if one.result and self._counted_fields])
        answers = itertools.chain.from_iterable(loads_in_batches([*texts]))
        for answer, times in zip(answers, texts.values(), strict=True):
            for field in self._counted_fields:
                for name in set(names_in(field, answer.get(field.name))):
                    groups[field.name, name] += times
        return Counter([one.status for one in outcomes]), groups

    def ended_after(self, times_ended: int, most: int) -> list[int]:
        """Return rows in the order in which they have ended since."""
        query = "SELECT position FROM ended WHERE number > ? ORDER BY number LIMIT ?"
        return [position for (position,) in self.query(query, times_ended, most)]

    def first_with(self, cause: str) -> int | None:
        query = "SELECT position FROM outcomes INDEXED BY failures WHERE error NOTNULL"
        found = self.query(f"{query} AND cause_of(error) = ? LIMIT 1", cause)
        return found[0][0] if found else None

    def times_asked(self, position: int) -> int:
        """Return how many rows have the task of this one."""
        query = "SELECT count(*) FROM rows WHERE key = (SELECT key FROM rows WHERE position = ?)"
        return int(self.query(query, position)[0][0])

    def sharing_tasks(self, positions: Sequence[int]) -> list[int]:
        query = f"SELECT position FROM rows WHERE key IN (SELECT key FROM rows WHERE position {IN})"
        return [position for (position,) in self.query(query, dumps(positions))]

    def with_status(self, status: str, after: int, most: int) -> list[int]:
        query = "SELECT position FROM outcomes WHERE position > ? AND status = ? LIMIT ?"
        return [position for (position,) in self.query(query, after, status, most)]

    def first_failures(self, most: int) -> list[Any]:
        """Return each one's id, source id and error."""
        query = "SELECT id, source_id, error FROM outcomes JOIN rows USING (position)"
        return self.query(f"{query} WHERE error NOTNULL ORDER BY position LIMIT ?", most)

    def position_of(self, item_id: str) -> int | None:
        found = self.query("SELECT position FROM rows WHERE id = ? LIMIT 1", item_id)
        return found[0][0] if found else None
