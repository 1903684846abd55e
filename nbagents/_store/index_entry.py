"""Putting one job into the index, and keeping it up to date from the job's events."""

from __future__ import annotations

import heapq
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from nbagents._core.events import Event
from nbagents._core.secrets import conceal
from nbagents._core.state import COMPLETED, JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._store import database, index, status
from nbagents._store.index import QUARTER_SECONDS, Database

_SAMPLE = 16  # keys that stand for all the rows of an unfinished job
_BATCH = 20_000  # answers in one transaction, for which other processes wait
_COUNTED = ("completed", "usage", "held")

# key, time, row, cost, files, result
Stored = tuple[str, float, int, float | None, str | None, str]

_INSERT_PAID = "INSERT OR REPLACE INTO answers VALUES (?1, {n}, 1, ?2, ?3, ?4, ?5, ?6)"
_INSERT_COPY = """
INSERT OR IGNORE INTO answers SELECT ?1, {n}, 0, ?2, ?3, ?4, ?5, ?6
WHERE NOT EXISTS (
    SELECT 1 FROM answers CROSS JOIN jobs ON n = job
    WHERE key = ?1 AND identity = (SELECT identity FROM jobs WHERE n = {n})
) AND NOT EXISTS (SELECT 1 FROM forgotten WHERE key = ?1 AND at >= ?2 AND digest = digest(?6))
"""


class Changes:
    """What some events of one job add to the index.

    ``row_costs`` has the dollars so far of each row that is under way, and goes from one to the
    next. A cost of None is unknown.
    """

    def __init__(self, state: JobState, row_costs: dict[int, float | None]) -> None:
        self._keys, self.row_costs = state.items.keys, row_costs
        self.paid: list[Stored] = []
        self.copies: list[Stored] = []
        self.ended: list[str] = []  # the keys of rows that need their claim no more
        self.run_ended = False
        self.spending = defaultdict[int, float](float)
        self.held = 0.0

    def take(self, event: Event) -> None:
        at, kind, row, _, data = event
        if kind in ("usage", "held") and "job" in data:  # That job has it in its own events.
            return
        if kind == "usage":
            before, cost = self.row_costs.get(row, 0.0), data["cost"]
            self.row_costs[row] = None if before is None or cost is None else before + cost
            self.held -= data.get("held", 0.0)
            if cost:
                self.spending[int(at // QUARTER_SECONDS)] += cost
        elif kind == "held":
            self.held += data["cost"]
        elif kind == "completed" and not data.get("skipped"):
            files = conceal(dumps(data["files"])) if data.get("files") else None
            cost = self.row_costs.pop(row, None)
            answer = (self._keys[row], at, row, cost, files, conceal(data["result"]))
            (self.copies if data.get("reused") else self.paid).append(answer)
        if kind in ("completed", "failed"):
            self.ended.append(self._keys[row])
        elif kind == "job":
            self.run_ended = data["status"] != "running"


def row_costs(state: JobState) -> dict[int, float | None]:
    """Return what each unfinished row has cost so far."""
    costs: dict[int, float | None] = {}
    for agent in state.agents:
        if agent.row >= 0 and state.statuses[agent.row] != COMPLETED:
            before = costs.get(agent.row, 0.0)
            costs[agent.row] = None if before is None or agent.cost is None else before + agent.cost
    return costs


def add_new(path: Path, state: JobState) -> None:
    """Enter a job that has no event yet. The index has the answers that it reuses."""
    with index.opened(path.parent, write=True) as db:
        if _number(db, path.stem) is None:
            _describe(db, _enter(db, state), path, state, 0, writing=False)


def extend(path: Path, state: JobState, changes: Changes, events: range, *, writing: bool) -> bool:
    """Add the changes of the events after ``events.start``, unless the index lacks earlier ones."""
    with index.opened(path.parent, write=True) as db:
        found = db.execute(
            "SELECT n FROM jobs WHERE id = ? AND seq = ? AND kind = 'job'",
            [path.stem, events.start],
        ).fetchone()
        if found:
            n = found[0]
            insert_answers(db, n, changes.paid, changes.copies)
            _add_spending(db, n, changes)
            released = [(key, n) for key in changes.ended]
            db.executemany("DELETE FROM claims WHERE key = ? AND job = ?", released)
            if changes.run_ended:
                _give_up_claims(db, n, state)
            _describe(db, n, path, state, events.stop, writing=writing)
    return bool(found)


def confirm(path: Path, events: int) -> bool:
    """Say if the index has all of a job that is not running, and if so note that it was checked."""
    with index.opened(path.parent, write=True) as db:
        return bool(
            db.execute(
                "UPDATE jobs SET stamp = iif(stamp IS NULL, NULL, ?) "
                "WHERE id = ? AND seq = ? AND kind = 'job' AND writer IS NULL",
                [status.stamp(path), path.stem, events],
            ).rowcount
        )


def replace(job: database.Connection, path: Path, state: JobState, *, writing: bool) -> None:
    """Enter a job from its file, whatever the index had of it. Keep its writer out meanwhile."""
    changes, seq = Changes(state, {}), database.last_seq(job)
    for event in database.events(job, "list_contains(?, kind)", [list(_COUNTED)]):
        changes.take(event)
    reused = "SELECT task_key, row_index, reused_files, reused_json FROM items"
    at = state.info.created_at
    for key, row, files, result in database.stream(job, f"{reused} WHERE reused_json IS NOT NULL"):
        changes.copies.append((key, at, row, None, files, result))
    starts = range(0, max(1, len(changes.paid), len(changes.copies)), _BATCH)
    for start in starts:
        with index.opened(path.parent, write=True) as db:
            n, part = _number(db, path.stem) or _enter(db, state), slice(start, start + _BATCH)
            about = [state.info.identity, n]
            db.execute("UPDATE jobs SET identity = ?, seq = -1, stamp = '' WHERE n = ?", about)
            insert_answers(db, n, changes.paid[part], changes.copies[part])
            if start == starts[-1]:
                db.execute("DELETE FROM spending WHERE job = ?", [n])
                db.execute("DELETE FROM forgotten WHERE job = ?", [n])
                db.execute("UPDATE jobs SET held = 0 WHERE n = ?", [n])
                _add_spending(db, n, changes)
                _introduce(db, n, state)
                _describe(db, n, path, state, seq, writing=writing)


def insert_answers(db: Database, n: int, paid: list[Stored], copies: list[Stored]) -> None:
    db.executemany(_INSERT_PAID.format(n=n), paid)
    if copies:
        db.create_function("digest", 1, digest, deterministic=True)
        db.executemany(_INSERT_COPY.format(n=n), copies)


def _number(db: Database, job_id: str) -> int | None:
    found = db.execute("SELECT n FROM jobs WHERE id = ?", [job_id]).fetchone()
    return int(found[0]) if found else None


def _enter(db: Database, state: JobState) -> int:
    query = "INSERT INTO jobs (id, kind, held) VALUES (?, 'job', 0)"
    n = db.execute(query, [state.info.id]).lastrowid
    assert n is not None
    _introduce(db, n, state)
    return n


def _introduce(db: Database, n: int, state: JobState) -> None:
    """Store what is fixed about a job."""
    info = state.info
    about = {
        "parts": info.parts,
        "template": info.layout["template"],
        "carried": info.carried,
        "checked": info.checked,
    }
    fixed = {"identity": info.identity, "fingerprint": info.fingerprint, "content": info.content}
    _set(db, n, fixed | {"kind": "job", "about": conceal(dumps(about))})
    db.executemany("INSERT OR IGNORE INTO continued VALUES (?, ?)", [(i, n) for i in info.carried])


def _add_spending(db: Database, n: int, changes: Changes) -> None:
    db.executemany(
        "INSERT INTO spending VALUES (?, ?, ?) "
        "ON CONFLICT (job, quarter) DO UPDATE SET cost = cost + excluded.cost",
        [(n, quarter, cost) for quarter, cost in changes.spending.items()],
    )
    db.execute("UPDATE jobs SET held = held + ? WHERE n = ?", [changes.held, n])
    db.execute(
        "UPDATE jobs SET counted = held + (SELECT total(cost) FROM spending WHERE job = n) "
        "WHERE n = ?",
        [n],
    )


def _describe(db: Database, n: int, path: Path, state: JobState, seq: int, writing: bool) -> None:
    """Store what changes about a job."""
    progress = state.progress
    settled = not writing and seq and progress.completed == progress.total
    values: Json = {
        "seq": seq,
        "stamp": None if settled else status.stamp(path),
        "writer": os.getpid() if writing else None,
        "name": conceal(state.name),
        "status": state.status,
        "reused": progress.reused,
        "updated_at": state.updated_at,
    }
    if not writing or state.status != "running":
        # Keys are digests, so the smallest are a random sample, and the same one in any order.
        sample = heapq.nsmallest(_SAMPLE, set(state.items.keys)) if progress.pending else None
        values["unfinished"] = dumps(sample) if sample and seq else None
    if not writing:
        values["ceiling"] = None
        _give_up_claims(db, n, state)
    _set(db, n, values)


def _give_up_claims(db: Database, n: int, state: JobState) -> None:
    """Rows that are out in a batch are being paid for, so they stay claimed without a process."""
    db.execute("DELETE FROM claims WHERE job = ?", [n])
    out = [(state.items.keys[row], state.info.identity, n) for row in state.batches.out.copy()]
    db.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?, ?)", out)


def _set(db: Database, n: int, values: dict[str, Any]) -> None:
    columns = ", ".join(f"{name} = ?" for name in values)
    db.execute(f"UPDATE jobs SET {columns} WHERE n = ?", [*values.values(), n])
