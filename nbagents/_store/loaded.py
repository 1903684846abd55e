"""Answers from a file. They wait in the ledger until a call has their rows and has checked them.

Each question of a file is two jobs without a file: one holds what waits, under an identity that no
call has, and the other what was admitted.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from nbagents._core.values import Json, digest, dumps
from nbagents._store import ledger
from nbagents._store.entering import Stored
from nbagents._store.ledger import IN, Database

_WAITING = "loaded "


class Question(NamedTuple):
    """``about`` has its ``instruction``, ``parts`` and ``lock``, and the ``key`` once found."""

    waiting: int
    admitted: int
    identity: str
    about: Json


def add_question(db: Database, name: str, identity: str, model: str, about: Json) -> Question:
    def job(under: str) -> int:
        n = ledger.number(db, str(uuid.UUID(digest(f"{under} {name}"))))
        values = {"kind": "pruned", "identity": under, "name": "loaded answers", "model": model}
        ledger.set_columns(db, n, values | {"seq": 0, "completed": 1, "updated_at": time.time()})
        return n

    question = Question(job(_WAITING + identity), job(identity), identity, about)
    [(earlier,)] = db.execute("SELECT about FROM jobs WHERE n = ?", [question.waiting])
    describe(db, question, json.loads(earlier or "{}") | about | {"admitted": question.admitted})
    return question


def describe(db: Database, question: Question, about: Json) -> None:
    ledger.set_columns(db, question.waiting, {"about": dumps(about)})


def questions(db: Database) -> list[Question]:
    query = "SELECT n, identity, about FROM jobs WHERE identity GLOB 'loaded *' AND about NOTNULL"
    found = ((n, identity, json.loads(about)) for n, identity, about in db.execute(query))
    return [Question(n, a["admitted"], i.removeprefix(_WAITING), a) for n, i, a in found]


def add_step(db: Database, question: Question, name: str, value: Json) -> None:
    given = [question.admitted, name, time.time(), dumps(value)]
    db.execute("INSERT OR REPLACE INTO steps VALUES (?, '', ?, ?, ?)", given)


def waiting(db: Database, question: Question, names: Sequence[str]) -> list[Stored]:
    query = (
        "SELECT answers.key, at, row, cost, files, extra, result FROM json_each(?) "
        "CROSS JOIN answers ON answers.key = value AND job = ?"
    )
    return db.execute(query, [dumps(names), question.waiting]).fetchall()


def drop(db: Database, question: Question, names: Sequence[str]) -> None:
    db.execute(f"DELETE FROM answers WHERE key {IN} AND job = ?", [dumps(names), question.waiting])
