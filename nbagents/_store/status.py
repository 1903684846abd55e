"""The small file beside each job that lets any process list it, even while it is locked."""

from __future__ import annotations

import dataclasses
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from nbagents._core.busy_files import discard, retried
from nbagents._core.secrets import conceal
from nbagents._core.state import JobState
from nbagents._core.values import dumps
from nbagents._store import format, migrations


@dataclass(frozen=True)
class Status:
    """A copy of what the job's own file holds. It is made again if it is lost."""

    id: str
    name: str
    status: str
    instruction: str
    model: str
    total: int
    completed: int
    reused: int
    failed: int
    cost: float | None
    created_at: float
    updated_at: float
    identity: str
    fingerprint: str
    events: int
    writer: int | None  # the process that has the file open, or had it when it died
    format: int = format.VERSION
    called_at: float = 0.0  # when a later call was given this job, which holds only reused rows


def of(state: JobState, *, writing: bool) -> Status:
    info, progress = state.info, state.progress
    return Status(
        *(info.id, state.name, state.status, info.instruction[:500], info.model),
        *(progress.total, progress.completed, progress.reused, progress.failed, state.usage.cost),
        *(info.created_at, state.updated_at, info.identity, info.fingerprint, state.version),
        writer=os.getpid() if writing else None,
        called_at=state.started_at if info.content else 0.0,
    )


def write(path: Path, state: JobState, *, writing: bool) -> None:
    fields = dataclasses.asdict(of(state, writing=writing))
    replace(path.with_suffix(".json"), conceal(dumps(fields)))


def read(path: Path) -> Status | None:
    try:
        found = json.loads(retried(path.with_suffix(".json").read_bytes))
        migrations.check_version(found["format"], path)
        return migrations.record(Status, found | {"id": path.stem})
    except (OSError, ValueError, TypeError, KeyError):
        return None


def stamp(path: Path | str) -> str:
    """Return text that changes when a job's status file does."""
    try:
        found = os.stat(f"{os.fspath(path).removesuffix('.duckdb')}.json")
    except OSError:
        return ""
    return f"{found.st_mtime_ns} {found.st_size} {found.st_ino}"


def replace(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.write_text(text, encoding="utf-8")
        retried(draft.replace, path)
    finally:
        discard(draft)
