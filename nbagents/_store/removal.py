"""Pruning and deleting jobs, and what the ledger keeps of a job whose file is gone.

Files go first, so that it works on a full disk. Each removal is also a line of a small log, without
any text of the job. From that a new ledger gets the spending back, and learns what it lacks.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nbagents._core import no_disk
from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError
from nbagents._core.records import EDITS_LOST
from nbagents._core.values import Json, digest, dumps
from nbagents._store import ledger, lookups, remains
from nbagents._store.job_file import job_file
from nbagents._store.ledger import IN, Database
from nbagents._store.lookups import Entry

Answers = Literal["keep", "drop", "forget"]  # Forgotten ones are not reused through a copy either.

_LOGGED = ("kind", "identity", "account", "held", "counted", "updated_at")
_ABANDONED_SECONDS = 86_400  # after which a half-written file has no writer


@dataclass(frozen=True)
class Pruned:
    """One job or group that was removed."""

    id: str
    name: str | None
    status: str
    bytes: int  # of its files
    answers: int  # that it had paid for


@dataclass
class Report:
    """What a pruning did. ``spared`` has the old jobs that are running or can be resumed."""

    removed: list[Pruned] = field(default_factory=list)
    job_ids: list[str] = field(default_factory=list)  # with every job of each group
    spared: list[str] = field(default_factory=list)
    freed: int = 0  # bytes


def delete(folder: Path, job_id: str) -> list[str]:
    """Remove a job with the others of its group, and return their ids."""
    with ledger.opened(folder) as db:
        ids = lookups.group_of(db, job_id)
        idle = lookups.entries(db, f"id {IN} AND writer IS NULL", dumps(ids))
        if _claiming(db).intersection(job.id for job in idle):
            raise AgentsError(
                f"Job {job_id[:8]} has rows out in a batch, which would be billed and never "
                "collected. Use cancel() or result() first."
            )
    removed: list[str] = []
    try:
        _unlink(folder, ids, removed)
    finally:
        record(folder, removed, "forget")
    return ids


def _claiming(db: Database) -> set[str]:
    return {row[0] for row in db.execute("SELECT id FROM jobs WHERE n IN (SELECT job FROM claims)")}


def _unlink(folder: Path, job_ids: Sequence[str], removed: list[str]) -> int:
    """Remove the files of jobs, unless one of them runs, and return their bytes."""
    files, size = [job_file(folder / f"{job_id}.duckdb") for job_id in job_ids], 0
    for file in files:
        file.refuse_if_running()
    for file in files:
        size += file.path.stat().st_size if file.path.exists() else 0
        file.delete()
        removed.append(file.path.stem)
    return size


def prune(
    folder: Path, before: float, first: Callable[[list[str]], None], *, keep_answers: bool
) -> Report:
    """Remove the jobs that last changed before a time, by group. ``first`` is given their ids."""
    report, size_before = Report(), _size(folder)
    with ledger.opened(folder) as db:
        groups, busy = lookups.groups(db), _claiming(db)
        query = "SELECT id, max(updated_at) FROM jobs GROUP BY account"
        latest = {job_id for job_id, _ in db.execute(query)}
        if not keep_answers:
            holding = "n IN (SELECT job FROM answers UNION SELECT job FROM steps)"
            holding = f"({holding} OR '{remains.TEXT}' || id IN (SELECT name FROM facts))"
            groups += [[job] for job in lookups.entries(db, f"kind = 'pruned' AND {holding}")]
    going = []
    for group in (g for g in groups if max(job.updated_at or 0 for job in g) <= before):
        paused = any(job.status == "paused" and job.is_open for job in group)
        resumable = paused and any(job.id in latest for job in group if job.kind == "job")
        if resumable or any(_is_busy(folder, job, busy) for job in group):
            report.spared.append(group[0].id)
        else:
            going.append(group)
    first([job.id for group in going for job in group])
    gone: list[tuple[list[Entry], int]] = []
    try:
        for group in going:
            try:
                if not any(_is_busy(folder, job, busy) for job in group):
                    gone.append((group, _unlink(folder, [j.id for j in group], report.job_ids)))
                    continue
            except AgentsError:  # It has just been started, or a program has it open.
                pass
            report.spared.append(group[0].id)
    finally:
        counts = record(folder, report.job_ids, "keep" if keep_answers else "drop")
    for group, size in gone:
        status = group[0].status if group[0].kind == "job" else group[0].kind
        each = [counts.get(job.id, 0) for job in group]
        in_parts = group[0].id == group[0].grp and not each[0]  # Other groups repeat their rows.
        answers = sum(each) if in_parts else max(each)
        report.removed.append(Pruned(group[0].id, group[0].name, status, size, answers))
    for leftover in (*folder.glob("????????-*.draft*"), *folder.glob("????????-*.tmp")):
        with contextlib.suppress(OSError):
            if leftover.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                leftover.unlink()
    report.freed = max(0, size_before - _size(folder))
    return report


def _is_busy(folder: Path, job: Entry, claiming: Collection[str]) -> bool:
    """Say if a job runs, has a batch out, or has answers that the ledger could not take in."""
    behind = job.seq < 0 or job.stamp != ledger.stamp(folder / f"{job.id}.duckdb")
    return job.kind == "job" and bool(job.writer or job.id in claiming or behind)


def _size(folder: Path) -> int:
    size = 0
    for path in folder.glob("*"):
        with contextlib.suppress(OSError):
            size += path.stat().st_size if path.is_file() else 0
    return size


def record(folder: Path, job_ids: Collection[str], answers: Answers) -> dict[str, int]:
    """Have the ledger follow the removal of these jobs' files. Return how many answers each had."""
    if not job_ids:
        return {}
    with ledger.opened(folder, write=True) as db:
        names = dict(db.execute(f"SELECT n, id FROM jobs WHERE id {IN}", [dumps([*job_ids])]))
        given, now = [dumps([*names])], time.time()
        # Each of these statements is one pass over the answers, which have no index by job.
        query = f"SELECT job, count(*) FROM answers WHERE job {IN} GROUP BY job"
        counts = dict(db.execute(query, given))
        db.execute(f"DELETE FROM claims WHERE job {IN}", given)
        db.execute(
            "UPDATE jobs SET kind = iif(?, 'deleted', 'pruned'), fingerprint = NULL, seq = 0, "
            f"writer = NULL, watched = 0, ceiling = NULL WHERE kind <> 'deleted' AND n {IN}",
            [answers == "forget", *given],
        )
        if answers == "forget":
            _forget(db, given, now)
        if answers != "keep":
            _drop(db, given)
            remains.keep(
                db, {f + id: None for f in (remains.TEXT, remains.EXPORT) for id in job_ids}
            )
        log(db, folder, {n: counts.get(n, 0) * (answers == "keep") for n in names})
    if answers != "keep":  # It may hold the same text, and a damaged file cannot be edited.
        retried((folder / ledger.DAMAGED).unlink, missing_ok=True)
    return {names[n]: count for n, count in counts.items()}


def _forget(db: Database, given: list[str], now: float) -> None:
    db.create_function("digest", 1, digest, deterministic=True)
    if db.execute("SELECT 1 FROM jobs WHERE reused AND kind <> 'deleted'").fetchone():
        query = f"SELECT key, job, digest(result), ? FROM answers WHERE job {IN}"
        db.execute(f"INSERT OR REPLACE INTO forgotten {query}", [now, *given])
        drop_forgotten_copies(db)
    db.execute(  # The same call then starts from zero.
        f"UPDATE accounts SET sample = NULL WHERE id IN (SELECT account FROM jobs WHERE n {IN}) "
        "AND NOT EXISTS (SELECT 1 FROM jobs WHERE account = accounts.id AND kind = 'job')",
        given,
    )


def drop_forgotten_copies(db: Database) -> None:
    db.create_function("digest", 1, digest, deterministic=True)
    db.execute(
        "DELETE FROM answers WHERE NOT paid AND EXISTS (SELECT 1 FROM forgotten f "
        "WHERE f.key = answers.key AND f.digest = digest(result) AND f.at >= answers.at)"
    )


def _drop(db: Database, given: list[str]) -> None:
    """Take out these jobs' answers and text. Jobs that may hold copies are read again."""
    db.execute(f"DELETE FROM steps WHERE job {IN}", given)
    db.execute(f"UPDATE jobs SET name = NULL, about = NULL WHERE n {IN}", given)
    if db.execute(f"DELETE FROM answers WHERE job {IN}", given).rowcount:
        db.execute(
            "UPDATE jobs SET seq = -1, watched = 1 WHERE kind = 'job' AND reused "
            f"AND identity IN (SELECT identity FROM jobs WHERE n {IN})",
            given,
        )


def log(db: Database, folder: Path, answers: dict[int, int]) -> None:
    """Add a line for each of these jobs, given how many answers it has in the ledger alone."""
    if no_disk.applies(folder):
        return
    forgotten: dict[int, list[list[object]]] = {}
    query = f"SELECT job, key, digest, at FROM forgotten WHERE job {IN}"
    for n, *entry in db.execute(query, [dumps([*answers])]):
        forgotten.setdefault(n, []).append(entry)
    lines = []
    for n, count in answers.items():
        query = f"SELECT id, {', '.join(_LOGGED)} FROM jobs WHERE n = ?"
        line = dict(zip(("id", *_LOGGED), db.execute(query, [n]).fetchone(), strict=True))
        spending = db.execute("SELECT quarter, cost FROM spending WHERE job = ?", [n]).fetchall()
        query = "SELECT count(DISTINCT key) FROM steps WHERE job = ? AND value IS NOT NULL"
        line["begun"] = db.execute(query, [n]).fetchone()[0]
        query = (
            "SELECT key, max(at) FROM steps WHERE job = ? "
            "AND json_extract(value, '$.effect') IS NOT NULL GROUP BY key"
        )
        line["edited"] = db.execute(query, [n]).fetchall()
        line |= {"answers": count, "spending": spending, "forgotten": forgotten.get(n, [])}
        lines.append(f"\n{dumps(line)}")  # A line that a crash has torn then spoils no other.
    with contextlib.suppress(OSError), retried((folder / ledger.REMOVED).open, "ab") as file:
        file.write("".join(lines).encode())
        file.flush()
        os.fsync(file.fileno())


def restore(db: Database, folder: Path) -> tuple[int, int]:
    """Give a new ledger the log of removed jobs. Count the answers and half-done rows it lacks."""
    path, lines, lost, begun = folder / ledger.REMOVED, dict[str, Json](), 0, 0
    for text in retried(path.read_bytes).split(b"\n") if path.exists() else ():
        with contextlib.suppress(ValueError):
            line = json.loads(text)
            lines[line["id"]] = line
    for job_id, line in lines.items():
        if not lookups.job(db, job_id):
            n, lost = ledger.number(db, job_id), lost + line["answers"]
            begun += line["begun"]
            ledger.set_columns(db, n, {name: line[name] for name in _LOGGED} | {"seq": 0})
            db.executemany(f"INSERT INTO spending VALUES ({n}, ?, ?)", line["spending"])
            db.executemany(f"INSERT INTO forgotten VALUES (?, {n}, ?, ?)", line["forgotten"])
            db.executemany(
                f"INSERT INTO steps VALUES ({n}, ?, ?, ?, ?)",
                [(key, EDITS_LOST, at, dumps({"effect": "lost"})) for key, at in line["edited"]],
            )
    drop_forgotten_copies(db)
    return lost, begun
