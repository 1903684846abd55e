"""Questions that the ledger answers."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from nbagents._core.events import NO_ROW
from nbagents._core.packing import Accepted
from nbagents._core.records import Answer
from nbagents._core.secrets import restore
from nbagents._core.values import Json, digest, dumps
from nbagents._store.ledger import IN, Database

_ANSWERS = f"FROM answers CROSS JOIN jobs ON n = job WHERE key {IN} AND identity {IN}"
_JOBS_OF = f"(SELECT n FROM jobs WHERE identity {IN})"
_PACKED = (  # No JSON text has a line break in it. One string for each answer is quicker than five.
    "result || char(10) || coalesce(files, '') || char(10) || coalesce(extra, '') || char(10) || "
    "CAST(at AS INTEGER)"
)
_ROWS = "coalesce(json_extract(extra, '$.pack.rows'), 1)"  # that shared an answer's request
_ACCEPTED = f"({_ROWS} <= ? OR json_extract(extra, '$.pack.of') = ?) AND at >= ?"
_RECENT = 20
_KEY = 32  # characters in a task's key


class Origin(NamedTuple):
    """Where an answer was paid for. A cost of None is unknown."""

    job: str
    row: int
    at: float
    cost: float | None
    result: str
    rows: int  # that shared its request


@dataclass(frozen=True)
class Entry:
    """What the ledger knows of a job. Of one that it could never read, that is only the id."""

    id: str
    kind: str
    format: int
    seq: int
    stamp: str
    writer: int | None  # the process that has the file open, or had it when it died
    identity: str
    content: str | None
    grp: str | None
    account: str
    name: str
    status: str
    model: str
    total: int
    completed: int
    reused: int
    failed: int
    cost: float | None  # of its own calls
    created_at: float
    called_at: float
    updated_at: float
    about: str  # JSON of its parts and its template
    is_open: bool  # Its question has rows left.


_COLUMNS = ", ".join(field.name for field in fields(Entry)[:-1])
_IS_OPEN = "EXISTS (SELECT 1 FROM accounts a WHERE a.id = account AND sample IS NOT NULL)"


def entries(db: Database, where: str, *given: object) -> list[Entry]:
    query = f"SELECT {_COLUMNS}, {_IS_OPEN} FROM jobs WHERE {where}"
    return [Entry(*row) for row in db.execute(query, given)]


def job(db: Database, job_id: str) -> Entry | None:
    return next(iter(entries(db, "id = ?", job_id)), None)


def answers(
    db: Database, identities: Sequence[str], keys: Sequence[str], accepted: Accepted
) -> dict[str, Answer]:
    """Return the newest answer to each task.

    One that a job paid for comes before any copy, and one from a smaller pack before a larger.
    """
    query = (
        f"SELECT value || {_PACKED} FROM json_each(?) CROSS JOIN answers ON answers.key = value "
        f"WHERE +job IN {_JOBS_OF} AND {_ACCEPTED}"
    )
    given = [json.dumps(sorted(set(keys))), json.dumps(identities), *accepted]
    unpacked = functools.lru_cache(4096)(_unpacked)  # Most answers are one of a few labels.
    texts = [text for (text,) in db.execute(query, given)]
    if len({text[:_KEY] for text in texts}) < len(texts):  # Only then is the order worth its time.
        texts = [text for (text,) in db.execute(f"{query} ORDER BY paid, {_ROWS} DESC, at", given)]
    return {text[:_KEY]: unpacked(text[_KEY:]) for text in texts}


def every_answer(
    db: Database, identities: Sequence[str], keys: Sequence[str], accepted: Accepted
) -> dict[str, list[Answer]]:
    """Return all the answers to each task, the newest first."""
    found: dict[str, list[Answer]] = {}
    query = f"SELECT key, {_PACKED} {_ANSWERS} AND {_ACCEPTED} ORDER BY paid DESC, at DESC"
    for key, text in db.execute(query, [dumps(keys), dumps(identities), *accepted]):
        found.setdefault(key, []).append(_unpacked(text))
    return found


def _unpacked(text: str) -> Answer:
    result, files, extra, at = text.split("\n")
    return Answer(restore(result), restore(files) or None, restore(extra) or None, int(at))


def steps(
    db: Database, identities: Sequence[str], keys: Sequence[str], since: float = 0.0
) -> dict[str, dict[str, Json | None]]:
    """Return each task's steps since its last answer, by name and the oldest first.

    What was found out before ``since`` is left out. What was done then is not.
    """
    found: dict[str, dict[str, Json | None]] = {}
    for key, name, value in db.execute(
        f"SELECT key, steps.name, value FROM steps CROSS JOIN jobs ON n = job WHERE key {IN} "
        f"AND identity {IN} AND NOT EXISTS ("
        "    SELECT 1 FROM answers CROSS JOIN jobs later ON later.n = answers.job"
        "    WHERE answers.key = steps.key AND later.identity = jobs.identity"
        "    AND paid AND answers.at > steps.at"
        ") AND (at >= ? OR json_type(value, '$.result') ISNULL "
        "OR json_type(value, '$.effect') NOTNULL) ORDER BY at",
        [dumps(keys), dumps(identities), since],
    ):
        found.setdefault(key, {}).pop(name, None)
        found[key][name] = value and json.loads(restore(value))
    return found


def table_step(db: Database, name: str, job_id: str | None = None) -> Json | None:
    """Return a step about a whole table whose name says all that it rests on."""
    query = (
        "SELECT value FROM steps CROSS JOIN jobs ON n = job "
        "WHERE key = '' AND steps.name = ? AND id = coalesce(?, id)"
    )
    found = db.execute(query, [name, job_id]).fetchone()
    return json.loads(found[0]) if found else None


def table_steps(db: Database, start: str) -> list[Json]:
    """Return the steps about whole tables whose names begin so, each once and the oldest first.

    Those of jobs that reused nothing are among them: see ``JobState.step_key``.
    """
    query = (
        "SELECT value, min(at) FROM jobs CROSS JOIN steps ON job = n "
        f"WHERE key IN ('', id || ' {NO_ROW}') AND substr(steps.name, 1, ?) = ? "
        "AND value NOTNULL GROUP BY steps.name ORDER BY 2"
    )
    return [json.loads(value) for value, _ in db.execute(query, [len(start), start])]


def begun(db: Database, identities: Sequence[str]) -> set[str]:
    """Return the keys that have steps."""
    query = f"SELECT DISTINCT key FROM steps WHERE job IN {_JOBS_OF} AND value IS NOT NULL"
    return {key for (key,) in db.execute(query, [dumps(identities)])}


def origins(
    db: Database, identities: Sequence[str], keys: Sequence[str]
) -> dict[str, list[Origin]]:
    """Return each time that these tasks were paid for, the latest first."""
    found: dict[str, list[Origin]] = {}
    for key, job_id, row, at, cost, result, rows in db.execute(
        f"SELECT key, id, row, at, answers.cost, result, {_ROWS} {_ANSWERS} AND paid "
        "ORDER BY at DESC",
        [dumps(keys), dumps(identities)],
    ):
        found.setdefault(key, []).append(Origin(job_id, row, at, cost, restore(result), rows))
    return found


def in_use(db: Database, identities: Sequence[str]) -> list[str]:
    """Return those of the identities that some job has."""
    query = (
        "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM jobs WHERE identity = value)"
    )
    return [identity for (identity,) in db.execute(query, [dumps(identities)])]


def latest_of_call(db: Database, fingerprint: str) -> Entry | None:
    """Return the job that this very call last ran as."""
    where = "fingerprint = ? AND kind = 'job' AND seq ORDER BY updated_at DESC LIMIT 1"
    return next(iter(entries(db, where, fingerprint)), None)


def later_export(db: Database, path: str, called_at: float, job_id: str) -> str | None:
    """Return a job whose call, made after that time, exports to the same path."""
    query = "SELECT id FROM jobs WHERE output = ? AND called_at > ? AND id <> ?"
    found = db.execute(query, [digest(path), called_at, job_id]).fetchone()
    return found[0] if found else None


def answering(db: Database, keys: Sequence[str]) -> list[Entry]:
    """Return the latest jobs that have answered any of these prompts, under any identity."""
    where = f"n IN (SELECT job FROM answers WHERE key {IN}) ORDER BY updated_at DESC LIMIT ?"
    return entries(db, where, dumps(keys), _RECENT)


def recent(db: Database, identity: str) -> list[Entry]:
    return entries(db, "identity = ? ORDER BY updated_at DESC LIMIT ?", identity, _RECENT)


def has_answered(db: Database, model: str) -> bool:
    """Say if a model has answers here. A pruned job whose model is not known may be one of its."""
    query = (
        "SELECT 1 FROM jobs WHERE kind <> 'deleted' AND model = ? AND completed "
        "OR kind = 'pruned' AND model IS NULL"
    )
    return db.execute(query, [model]).fetchone() is not None


def was_removed(db: Database, prefix: str) -> bool:
    query = "SELECT 1 FROM jobs WHERE substr(id, 1, ?) = ?"
    return db.execute(query, [len(prefix), prefix]).fetchone() is not None


def group_of(db: Database, job_id: str) -> list[str]:
    """Return the ids of a job and the others of its group."""
    where = "grp = (SELECT grp FROM jobs WHERE id = ?1) AND id <> ?1 AND kind <> 'deleted'"
    return [*(entry.id for entry in entries(db, where, job_id)), job_id]


def groups(db: Database) -> list[list[Entry]]:
    """Return the jobs that have a file, by group. The first of each stands for them all."""
    found: dict[str, list[Entry]] = {}
    for entry in entries(db, "kind IN ('job', 'damaged') ORDER BY updated_at"):
        found.setdefault(entry.grp or entry.id, []).append(entry)
    return [sorted(group, key=_prominence)[::-1] for group in found.values()]


def _prominence(entry: Entry) -> tuple[bool, bool, bool, int]:
    stopped = bool(entry.is_open) and entry.status != "completed"
    return entry.id == entry.grp, entry.status == "running", stopped, entry.total or 0
