"""Removing old jobs to free their space."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from nbagents._core.busy_files import discard
from nbagents._core.errors import AgentsError
from nbagents._store import index, lookups, removed_jobs
from nbagents._store.job_file import job_file

_ABANDONED_SECONDS = 86_400  # after which a half-written file has no writer


@dataclass(frozen=True)
class Pruned:
    """One job that was removed."""

    id: str
    name: str | None
    status: str
    bytes: int  # of its files
    answers: int  # that it had paid for


@dataclass
class Report:
    """What a pruning did. ``spared`` has the old jobs that are running or can be resumed."""

    removed: list[Pruned] = field(default_factory=list)
    spared: list[str] = field(default_factory=list)
    freed: int = 0  # bytes


def prune(folder: Path, before: float, *, keep_answers: bool) -> Report:
    """Remove the jobs that last changed before a time. The index must be up to date."""
    report, size_before = Report(), _size(folder)
    chosen: dict[str, tuple[str | None, str]] = {}
    with index.opened(folder) as db:
        query = "SELECT id, kind, name, status, writer, updated_at FROM jobs ORDER BY updated_at"
        answering = "SELECT id FROM jobs WHERE n IN (SELECT job FROM answers)"
        with_answers = set() if keep_answers else {row[0] for row in db.execute(answering)}
        claiming = "SELECT id FROM jobs WHERE n IN (SELECT job FROM claims)"
        in_batches = {row[0] for row in db.execute(claiming)}
        for job_id, kind, name, status, writer, changed in db.execute(query).fetchall():
            if kind == "removed" and job_id not in with_answers:
                continue
            if (changed or _path(folder, job_id).stat().st_mtime) > before:
                continue
            resumable = status == "paused" and not lookups.is_continued(db, job_id)
            if kind == "job" and (writer or resumable or job_id in in_batches):
                report.spared.append(job_id)
            else:
                chosen[job_id] = name, {"job": status, "removed": "pruned"}.get(kind, kind)
    fate: removed_jobs.Answers = "keep" if keep_answers else "drop"
    counts = removed_jobs.write(folder, chosen, fate)
    try:
        for job_id, (name, status) in chosen.items():
            path = _path(folder, job_id)
            size = sum(p.stat().st_size for p in (path, path.with_suffix(".json")) if p.exists())
            try:
                job_file(path).delete()
            except AgentsError:  # It has just been started, or a program has it open.
                discard(removed_jobs.path_of(folder, job_id))
                report.spared.append(job_id)
            else:
                report.removed.append(Pruned(job_id, name, status, size, counts.get(job_id, 0)))
    finally:
        removed_jobs.settle(folder, [job.id for job in report.removed], fate)
    for leftover in (*folder.glob("????????-*.draft*"), *folder.glob("????????-*.tmp")):
        with contextlib.suppress(OSError):
            if leftover.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                leftover.unlink()
    report.freed = max(0, size_before - _size(folder))
    return report


def _path(folder: Path, job_id: str) -> Path:
    return folder / f"{job_id}.duckdb"


def _size(folder: Path) -> int:
    size = 0
    for path in (*folder.glob("*"), *folder.glob("removed/*")):
        with contextlib.suppress(OSError):
            size += path.stat().st_size if path.is_file() else 0
    return size
