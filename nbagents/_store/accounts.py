"""Spending by question, and the room that running jobs have taken under a cap or a budget.

Every job spends from one account. A call joins the open account of its question if it has mostly
the same rows, so neither another process nor a changed table gets the cap a second time.
"""

from __future__ import annotations

import heapq
import json
import math
import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbagents._core.records import Account
from nbagents._core.values import dumps
from nbagents._store.ledger import IN, QUARTER_SECONDS, Database

_SAMPLE = 16  # keys that stand for all the rows
_LEASED = "total(in_flight + max(0, coalesce(ceiling, 0) - counted))"


class Limits(NamedTuple):
    """The dollars that a job's question and its whole store may take. None is no limit."""

    cap: float | None
    budget: float | None
    period: str | None
    since: float  # when that period began


@dataclass(frozen=True)
class Room:
    """The limits as one job finds them. Its own amounts count from the job's start."""

    limits: Limits
    in_account: float  # what the other jobs have spent, or reserved for good
    in_store: float
    most: float  # what this job could reach if the others spent no more
    free: float  # and if they spent all the room that they hold
    ceiling: float  # what it may reach now
    others_at_work: bool  # They hold room, and will give back what they do not use.


def join(
    db: Database,
    questions: Sequence[str],
    keys: Collection[str],
    cap: float | None,
    names: Sequence[str] = (),
) -> Account:
    """Return the account for a call, with ``cap`` as its cap. An open one of ``names`` will do.

    ``questions`` are the spellings of its question. Without any, it shares with no other call.
    """
    distinct, found = set(keys), str(uuid.uuid4())
    query = (
        f"SELECT id, sample FROM accounts WHERE sample IS NOT NULL AND (question {IN} OR id {IN})"
    )
    for other, text in db.execute(
        f"{query} ORDER BY at", [dumps(questions), dumps(names)]
    ).fetchall():
        theirs = json.loads(text)
        if other in names or 2 * len(distinct.intersection(theirs)) >= len(theirs) > 0:
            found = other
    # Keys are digests, so the smallest are a random sample, and the same one in any order.
    account = Account(found, questions[0] if questions else "", heapq.nsmallest(_SAMPLE, distinct))
    mark(db, account, time.time(), is_open=True)
    set_cap(db, found, cap)
    return account


def mark(db: Database, account: Account, at: float, *, is_open: bool) -> bool:
    """Open or close an account, unless it has later news than ``at``. Say if it had none."""
    return bool(
        db.execute(
            "INSERT INTO accounts VALUES (?1, ?2, ?3, NULL, ?4) "
            "ON CONFLICT (id) DO UPDATE SET sample = ?3, at = ?4 WHERE at <= ?4",
            [account.id, account.question, dumps(account.sample) if is_open else None, at],
        ).rowcount
    )


def cap_of(db: Database, account: str) -> float | None:
    found = db.execute("SELECT cap FROM accounts WHERE id = ?", [account]).fetchone()
    return found[0] if found else None


def set_cap(db: Database, account: str, cap: float | None) -> None:
    db.execute("UPDATE accounts SET cap = ?1 WHERE id = ?2 AND cap IS NOT ?1", [cap, account])


def spent_by_others(db: Database, account: str, job_id: str) -> tuple[float, str | None]:
    """Return the dollars of an account's other jobs, and the latest of those."""
    query = "SELECT total(counted), id, max(updated_at) FROM jobs WHERE account = ? AND id <> ?"
    dollars, latest, _ = db.execute(query, [account, job_id]).fetchone()
    return dollars, latest


def take_room(db: Database, job_id: str, limits: Limits, used: float, needed: float) -> Room:
    """Let a job that has ``used`` so much go on by ``needed`` and a little more, if that fits."""
    query = "SELECT account, counted FROM jobs WHERE id = ?"
    account, counted = db.execute(query, [job_id]).fetchone() or ("", 0.0)

    def others(where: str, *given: object) -> tuple[float, float]:
        """Return what the other running jobs have in flight, and that with their spare room."""
        query = f"SELECT total(in_flight), {_LEASED} FROM jobs WHERE watched AND writer AND id <> ?"
        in_flight, leased = db.execute(f"{query} {where}", [job_id, *given]).fetchone()
        return in_flight, leased

    in_account = in_store = 0.0
    rooms = [(math.inf, 0.0)]  # under each limit: the most, and how much of it the others hold
    if limits.cap is not None:
        in_flight, leased = others("AND account = ?", account)
        in_account = spent_by_others(db, account, job_id)[0] - in_flight
        rooms.append((limits.cap - in_account, leased))
    if limits.budget is not None:
        in_flight, leased = others("")
        (everything,) = db.execute(
            "SELECT (SELECT total(cost) FROM spending WHERE quarter >= ?1 / ?2) + total(held) "
            "FROM jobs WHERE writer OR updated_at >= ?1",
            [int(limits.since), QUARTER_SECONDS],
        ).fetchone()
        in_store = everything - in_flight - counted
        rooms.append((limits.budget - in_store, leased))
    most, free = min(room for room, _ in rooms), min(room - leased for room, leased in rooms)
    spare = free - used - needed
    # Spare room saves a transaction for each call, and a small share starves no other job.
    ceiling = used + needed + min(spare / 8, 64 * needed) if spare >= -1e-12 else min(used, most)
    db.execute("UPDATE jobs SET ceiling = ? WHERE id = ? AND writer", [max(used, ceiling), job_id])
    at_work = used + needed <= most + 1e-12 and any(leased > 1e-12 for _, leased in rooms)
    return Room(limits, in_account, in_store, most, free, ceiling, at_work)
