"""Taking rows and phrases out of a job's file and out of the ledger, so that no byte of them stays.

DuckDB keeps what it has deleted, so a job is copied to a new file. An erased row keeps its place
and its spending, and counts as skipped.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from nbagents._core import phrases
from nbagents._core.phrases import Phrase
from nbagents._core.template import ATTACHMENTS
from nbagents._core.values import Json, digest, dumps
from nbagents._store import database, remains
from nbagents._store.database import Connection, Record
from nbagents._store.job_file import JobFile
from nbagents._store.ledger import IN, Database

_AT_ONCE = 2048
_OF_SPENDING = ("spawned", "resumed", "usage", "held", "batch")  # An erased row keeps these.
_ENDS = ("completed", "failed", "requeued")
# The parts of an event that hold what a user, a model or a tool wrote. The others are ours.
_WRITTEN = {"text", "arguments", "output", "error", "title", "detail", "reason", "answer", "echo"}
_WRITTEN |= {"payload", "events", "value", "tried", "result", "extra", "files", "attachments"}
_WRITTEN |= {"failures"}


def _chunks(db: Connection | Database, query: str) -> Iterator[list[Any]]:
    cursor = db.execute(query)
    while rows := cursor.fetchmany(_AT_ONCE):
        yield rows


def rows_of(file: JobFile) -> Iterator[list[tuple[int, str, str, str | None]]]:
    """Yield a job's rows in parts: each one's number, cells, key and source id."""
    with file.reading() as db:
        yield from _chunks(db, "SELECT row_index, row_json, task_key, source_id FROM items")


def answers_of(db: Database) -> Iterator[list[tuple[str, int, str, str | None]]]:
    return _chunks(db, "SELECT key, job, result, extra FROM answers")


def results(db: Database, keys: Sequence[str]) -> list[str]:
    query = f"SELECT DISTINCT result FROM answers WHERE key {IN}"
    return [result for (result,) in db.execute(query, [dumps(keys)])]


def jobs_with(db: Database, keys: Sequence[str]) -> set[int]:
    return {job for (job,) in db.execute(f"SELECT job FROM answers WHERE key {IN}", [dumps(keys)])}


def keys_starting(db: Database, marks: Iterable[str]) -> list[str]:
    query = "SELECT DISTINCT key FROM answers WHERE key >= ?1 AND key < ?1 || 'g'"
    return [key for mark in marks for (key,) in db.execute(query, [mark])]


def holds(file: JobFile, gone: Collection[Phrase]) -> bool:
    """Say if a job's description, transcripts or reused answers have one of the phrases."""
    queries = "SELECT info FROM job", "SELECT data FROM log", "SELECT reused_json FROM items"
    with file.reading() as db:
        return any(
            phrases.found(gone, " ".join(text or "" for (text,) in rows))
            for query in queries
            for rows in _chunks(db, query)
        )


def from_job(file: JobFile, rows: Collection[int], gone: Collection[Phrase]) -> None:
    def copy(old: Connection, new: Connection) -> None:
        [(created_at, text)] = old.execute("SELECT created_at, info FROM job").fetchall()
        info = json.loads(text)
        for part in _chunks(old, "FROM items ORDER BY row_index"):
            names = [column[0] for column in old.description]
            items = [dict(zip(names, item, strict=True)) for item in part]
            items = [_item(item, file, rows, gone) for item in items]
            columns = {name: [item[name] for item in items] for name in names}
            columns["reused_at"] = [at or 0 for at in columns["reused_at"]]
            database.insert(new, "items", columns)
        seq, at = 0, created_at
        for part in _chunks(old, "FROM log ORDER BY seq"):
            there = phrases.found(gone, " ".join(record[-1] for record in part))
            database.append(new, [*filter(None, (_event(r, rows, there) for r in part))])
            seq, at = part[-1][:2]
        skipped = dumps({"result": "{}", "attempts": 0, "skipped": True})
        ends: list[Record] = [
            (seq + n, at, "completed", row, "", skipped) for n, row in enumerate(sorted(rows), 1)
        ]
        # Another process that has the job open sees from a new event that it has changed.
        database.append(new, [*ends, (seq + len(ends) + 1, at, "erased", -1, "", "{}")])
        given = [file.path.stem, created_at, dumps(_info(info, rows, gone))]
        new.execute("INSERT INTO job VALUES (?, ?, ?)", given)

    file.rewrite(copy)


def _info(info: Json, rows: Collection[int], gone: Collection[Phrase]) -> Json:
    blocked = info.get("blocked", {}).items()
    left = ((cause, [row for row in its if row not in rows]) for cause, its in blocked)
    changed = {
        "recipe": _recipe(info["recipe"], gone),
        "skipped": sorted({*info.get("skipped", ()), *rows}),
        "blocked": {cause: its for cause, its in left if its},
        "fingerprint": digest(f"{info['fingerprint']} erased"),  # Its call now has other rows.
        "content": None,
    }
    return info | changed


def _recipe(recipe: Json, gone: Collection[Phrase]) -> Json:
    """``examples=`` puts rows into the standing text."""
    return recipe | {n: phrases.erased(gone, recipe[n]) for n in {"system"} & {*recipe}}


def _item(item: Json, file: JobFile, rows: Collection[int], gone: Collection[Phrase]) -> Json:
    if (row := item["row_index"]) not in rows:
        texts = ("reused_json", "reused_extra")
        return item | {name: _in_json(gone, item[name]) for name in texts}
    cells: Json = {
        name: [] if name == ATTACHMENTS else None for name in json.loads(item["row_json"])
    }
    label = item["label_json"] and json.loads(item["label_json"])
    return dict.fromkeys(item) | {
        "row_index": row,
        "item_id": f"erased-{row + 1}",
        "row_json": dumps(cells),
        "task_key": digest(f"{file.path.stem} {row}"),
        "label_json": item["label_json"]
        and dumps([None] * len(label) if isinstance(label, list) else None),
    }


def _event(record: Record, rows: Collection[int], gone: Collection[Phrase]) -> Record | None:
    seq, at, kind, row, agent, text = record
    if row in rows:
        data = json.loads(text)
        if kind in _ENDS:
            ended = {"reason": "erased", "attempts": data.get("attempts", 0)}
            kind, data = "requeued", ended | {name: data[name] for name in {"batch"} & {*data}}
        elif kind not in (*_OF_SPENDING, "closed"):
            return None
        return (
            seq,
            at,
            kind,
            row,
            agent,
            dumps({n: v for n, v in data.items() if n not in _WRITTEN}),
        )
    if not (gone and phrases.found(gone, text)):
        return record
    data = json.loads(text)
    if kind == "terms":
        data["recipe"] = _recipe(data["recipe"], gone)
    for name in _WRITTEN.intersection(data):
        if kind == "completed" and name == "result":
            data[name] = _in_json(gone, data[name])
        else:
            data[name] = phrases.erased(gone, data[name])
    return seq, at, kind, row, agent, dumps(data)


def _in_json(gone: Collection[Phrase], text: str | None) -> str | None:
    present = text and gone and phrases.found(gone, text)
    return dumps(phrases.erased(present, json.loads(text))) if text and present else text


def from_ledger(db: Database, keys: Sequence[str], gone: Collection[Phrase]) -> tuple[int, int]:
    """Delete what is stored under some keys, and erase phrases in the rest.

    Return how many answers were deleted, and how many changed.
    """
    deleted = db.execute(f"DELETE FROM answers WHERE key {IN}", [dumps(keys)]).rowcount
    for table in ("steps", "claims", "forgotten"):
        db.execute(f"DELETE FROM {table} WHERE key {IN}", [dumps(keys)])
    changed = []
    for part in answers_of(db) if gone else ():
        there = phrases.found(gone, " ".join(f"{a[2]} {a[3]}" for a in part))
        for key, job, *before in part if there else ():
            if (after := [_in_json(there, text) for text in before]) != before:
                changed.append((*after, key, job))
    db.executemany("UPDATE answers SET result = ?, extra = ? WHERE key = ? AND job = ?", changed)
    of_jobs = f"name GLOB '{remains.TEXT}*' OR name GLOB '{remains.EXPORT}*'"
    for table, where in ("steps", "true"), ("facts", of_jobs):
        for rowid, text in db.execute(f"SELECT rowid, value FROM {table} WHERE {where}").fetchall():
            if (new := _in_json(gone, text)) != text:
                db.execute(f"UPDATE {table} SET value = ? WHERE rowid = ?", [new, rowid])
    return deleted, len(changed)
