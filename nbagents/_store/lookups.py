"""Questions that the index answers."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbagents._core.records import Answer
from nbagents._core.secrets import restore
from nbagents._core.values import Json
from nbagents._store.index import Database

_IN = "IN (SELECT value FROM json_each(?))"
_ANSWERS = f"FROM answers CROSS JOIN jobs ON n = job WHERE key {_IN}"
_UNCHECKED = "NOT coalesce(json_extract(about, '$.checked'), 0)"
_RECENT = 20
_KEY = 32  # characters in a task's key


class Origin(NamedTuple):
    """Where an answer was paid for. A cost of None is unknown."""

    job: str
    row: int
    at: float
    cost: float | None
    result: str


@dataclass(frozen=True)
class Entry:
    """What the index knows of a job. ``about`` has its parts, template and carried dollars."""

    id: str
    name: str
    status: str
    writer: int | None
    content: str | None
    counted: float  # the dollars that it spent or reserved
    sample: list[str]  # some of its keys, if rows are pending
    about: Json


def answers(db: Database, identities: Sequence[str], keys: Sequence[str]) -> dict[str, Answer]:
    """Return the newest answer to each task. One that a job paid for comes before any copy."""
    # No JSON text has a line break in it. One string for each answer is quicker than three.
    query = (
        "SELECT value || result || coalesce(char(10) || files, '') "
        "FROM json_each(?) CROSS JOIN answers ON answers.key = value "
        f"WHERE +job IN (SELECT n FROM jobs WHERE identity {_IN})"
    )
    given = [json.dumps(sorted(set(keys))), json.dumps(identities)]
    unpacked = functools.lru_cache(4096)(_unpacked)  # Most answers are one of a few labels.
    texts = [text for (text,) in db.execute(query, given)]
    if len({text[:_KEY] for text in texts}) < len(texts):  # Only then is the order worth its time.
        texts = [text for (text,) in db.execute(f"{query} ORDER BY paid, at", given)]
    return {text[:_KEY]: unpacked(text[_KEY:]) for text in texts}


def every_answer(db: Database, identities: Sequence[str], key: str) -> list[Answer]:
    """Return all the answers to one task, the newest first."""
    query = f"SELECT result, files {_ANSWERS} AND identity {_IN} ORDER BY paid DESC, at DESC"
    found = db.execute(query, [json.dumps([key]), json.dumps(identities)])
    return [Answer(restore(result), files and restore(files)) for result, files in found]


def _unpacked(text: str) -> Answer:
    result, _, files = text.partition("\n")
    return Answer(restore(result), restore(files) or None)


def origins(
    db: Database, identities: Sequence[str], keys: Sequence[str]
) -> dict[str, list[Origin]]:
    """Return each time that these tasks were paid for, the latest first."""
    found: dict[str, list[Origin]] = {}
    for key, job, row, at, cost, result in db.execute(
        f"SELECT key, id, row, at, cost, result {_ANSWERS} AND paid AND identity {_IN} "
        "ORDER BY at DESC",
        [json.dumps(keys), json.dumps(identities)],
    ):
        found.setdefault(key, []).append(Origin(job, row, at, cost, restore(result)))
    return found


def unchecked(
    db: Database, identities: Sequence[str], keys: Sequence[str]
) -> dict[str, tuple[str, int]]:
    """Return the tasks whose newest answer is from a job that is not ``JobInfo.checked``.

    Each has that job and its row.
    """
    named = json.dumps(identities)
    if not db.execute(
        f"SELECT 1 FROM jobs WHERE identity {_IN} AND {_UNCHECKED}", [named]
    ).fetchone():
        return {}
    newest = {
        key: rest
        for key, *rest in db.execute(
            f"SELECT key, {_UNCHECKED}, id, row {_ANSWERS} AND identity {_IN} ORDER BY paid, at",
            [json.dumps(keys), named],
        )
    }
    return {key: (job, row) for key, (old, job, row) in newest.items() if old}


def unchecked_jobs(db: Database) -> list[str]:
    return [
        job for (job,) in db.execute(f"SELECT id FROM jobs WHERE kind = 'job' AND {_UNCHECKED}")
    ]


def in_use(db: Database, identities: Sequence[str]) -> list[str]:
    """Return those of the identities that some job has."""
    query = "SELECT 1 FROM jobs WHERE identity = ?"
    return [identity for identity in identities if db.execute(query, [identity]).fetchone()]


def identity_of(db: Database, job_id: str) -> str | None:
    found = db.execute("SELECT identity FROM jobs WHERE id = ?", [job_id]).fetchone()
    return found[0] if found else None


def latest_of_call(db: Database, fingerprint: str) -> Entry | None:
    """Return the job that this very call last ran as, unless another has gone on from it."""
    where = "fingerprint = ? AND kind = 'job' AND seq ORDER BY updated_at DESC LIMIT 1"
    found = next(_entries(db, where, [fingerprint]), None)
    return None if found is None or is_continued(db, found.id) else found


def is_continued(db: Database, job_id: str) -> bool:
    return db.execute("SELECT 1 FROM continued WHERE id = ?", [job_id]).fetchone() is not None


def unfinished(db: Database, identities: Sequence[str]) -> list[Entry]:
    """Return the jobs that stopped with rows pending, and that no other has gone on from."""
    where = f"unfinished IS NOT NULL AND identity {_IN} AND id NOT IN (SELECT id FROM continued)"
    return list(_entries(db, where, [json.dumps(identities)]))


def named(db: Database, start: str) -> list[Entry]:
    return list(_entries(db, "substr(name, 1, ?) = ?", [len(start), start]))


def answering(db: Database, keys: Sequence[str]) -> list[Entry]:
    """Return the latest jobs that have answered any of these prompts, under any identity."""
    where = f"n IN (SELECT job FROM answers WHERE key {_IN}) ORDER BY updated_at DESC LIMIT ?"
    return list(_entries(db, where, [json.dumps(keys), _RECENT]))


def recent(db: Database, identity: str) -> list[Entry]:
    return list(_entries(db, "identity = ? ORDER BY updated_at DESC LIMIT ?", [identity, _RECENT]))


def _entries(db: Database, where: str, given: Sequence[object]) -> Iterator[Entry]:
    columns = "id, name, status, writer, content, counted, unfinished, about"
    for job_id, name, status, writer, content, counted, sample, about in db.execute(
        f"SELECT {columns} FROM jobs WHERE {where}", given
    ).fetchall():
        sample, about = json.loads(sample or "[]"), json.loads(about or "{}")
        yield Entry(job_id, name, status, writer, content, counted or 0.0, sample, about)
