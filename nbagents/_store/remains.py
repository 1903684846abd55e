"""What the ledger keeps so that a pruned job's frames can be read, and how it is taken quickly."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nbagents._core.secrets import conceal, restore
from nbagents._core.values import dumps
from nbagents._store import ledger
from nbagents._store.job_file import JobFile
from nbagents._store.ledger import IN, Database

TEXT, EXPORT = "text of ", "export of "  # before a job's id: facts that go with its answers
REPEATS = "repeats in "  # before a streamed question: how many rows have each repeated task
MARK = 12  # characters of a digest
_SAMPLE = 1000


class Outline(NamedTuple):
    """A job's rows. ``keys`` and ``labels`` join a mark of each; positions are no labels."""

    keys: str
    labels: str | None
    ids: list[str] | None  # if they come from a column
    sample: list[tuple[str, str]]  # then also some rows, each with its source id


def outline(file: JobFile, size: int) -> Outline:
    with file.reading() as db:
        [(keys, labels, named)] = db.execute(
            f"SELECT string_agg(left(task_key, {MARK}), '' ORDER BY row_index), "
            f"string_agg(left(md5(label_json), {MARK}), '' ORDER BY row_index), count(source_id) "
            "FROM items"
        ).fetchall()
        if not named:
            return Outline(keys or "", labels, None, [])
        [(ids,)] = db.execute("SELECT list(item_id ORDER BY row_index) FROM items").fetchall()
        query = (
            "SELECT row_json, source_id FROM items WHERE source_id NOTNULL AND row_index % ? = 0"
        )
        found = db.execute(query, [min(size, named) // _SAMPLE + 1]).fetchall()
    sample = [(restore(row), restore(source)) for row, source in found]
    return Outline(keys, labels, json.loads(restore(dumps(ids))), sample)


def label_mark(label: Any) -> str:
    """Return what ``outline`` has for an index label."""
    text = dumps(label).encode("utf-8", "replace")
    return hashlib.md5(text, usedforsecurity=False).hexdigest()[:MARK]


def keep(db: Database, facts: Mapping[str, Any]) -> None:
    """Keep these facts. One that is None is dropped."""
    db.execute(f"DELETE FROM facts WHERE name {IN}", [dumps([*facts])])
    rows = [(name, conceal(dumps(value))) for name, value in facts.items() if value is not None]
    db.executemany("INSERT INTO facts VALUES (?, ?)", rows)


def kept(db: Database, name: str) -> Any:
    return json.loads(restore(dumps(ledger.fact(db, name))))


def repeats(db: Database) -> list[dict[str, int]]:
    query = f"SELECT value FROM facts WHERE name GLOB '{REPEATS}*'"
    return [json.loads(text) for (text,) in db.execute(query)]


def answers(
    db: Database, job_id: str, identities: Sequence[str], keys: Sequence[str]
) -> dict[str, tuple[str, float | None]]:
    """Return a pruned job's result and cost for each task: its own, or the one that it reused."""
    query = (
        "SELECT key, result, answers.cost FROM answers CROSS JOIN jobs ON n = job "
        f"WHERE key {IN} AND identity {IN} "
        "AND (id = ?3 OR at <= (SELECT updated_at FROM jobs WHERE id = ?3)) "
        "ORDER BY id = ?3, paid, at"
    )
    found = db.execute(query, [dumps(keys), dumps(identities), job_id])
    return {key: (restore(result), cost) for key, result, cost in found}
