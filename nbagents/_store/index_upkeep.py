"""Bringing the index in line with the files of its folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from nbagents._core.errors import AgentsError, Damaged, warn
from nbagents._store import database, index, index_entry, removed_jobs, status
from nbagents._store.job_file import JobFile, Running, job_file

_NAME_LENGTH = len("00000000-0000-0000-0000-000000000000.duckdb")


def job_ids(folder: Path) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [n[:-7] for n in names if len(n) == _NAME_LENGTH and n.endswith(".duckdb")]


def update(folder: Path, identities: Collection[str]) -> None:
    """Enter new and changed jobs, recover those whose process died, and drop those that are gone.

    A job that is complete costs no more than its name in the folder's listing. One that
    cannot be opened just now is passed over, unless it has one of the ``identities``.
    """
    # The index first: a job is entered after its file appears, so none can seem to be gone.
    with index.opened(folder) as db:
        known = {
            kind: set(ids.split(","))
            for kind, ids in db.execute("SELECT kind, group_concat(id) FROM jobs GROUP BY kind")
        }
        watched = db.execute(
            "SELECT id, stamp, writer, seq FROM jobs WHERE stamp IS NOT NULL"
        ).fetchall()
    present = set(job_ids(folder))
    recorded = removed_jobs.ids(folder) - present
    entered = known.get("job", set()) | known.get("damaged", set())
    for job_id in recorded - known.get("removed", set()):
        removed_jobs.enter(folder, job_id)
    if gone := (entered | known.get("removed", set())) - present - recorded:
        with index.opened(folder, write=True) as db:
            removed_jobs.drop(db, gone)
        return update(folder, identities)  # Other jobs may hold copies of their answers.
    behind = [
        job_id
        for job_id, stamp, writer, seq in watched
        if job_id in present
        and (writer or seq < 0 or stamp != status.stamp(f"{folder}{os.sep}{job_id}"))
    ]
    # Oldest first, so that an answer is in before its copies.
    new = sorted(present - entered, key=lambda job_id: _changed_at(folder / f"{job_id}.duckdb"))
    lost = {*new, *(job_id for job_id, _, _, seq in watched if seq < 0)}
    for job_id in (*behind, *new):
        _enter(job_file(folder / f"{job_id}.duckdb"), identities, lost=job_id in lost)


def _changed_at(path: Path) -> float:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0.0


def _enter(file: JobFile, identities: Collection[str], *, lost: bool) -> None:
    try:
        with file.lock:
            if file.writer and lost:
                file.writer.reindex()
            elif file.writer:
                file.writer.publish()
            elif (found := file.status()).writer:
                _note_running(file, found)
            elif lost or not index_entry.confirm(file.path, found.events):
                with file.reading() as db:
                    state = database.load(db, file.path)
                    index_entry.replace(db, file.path, state, writing=False)
    except index.Unusable:
        raise
    except Running:
        return
    except Damaged as error:
        _note_damaged(file.path)
        warn(
            f"Job {file.path.stem[:8]} is left out, and rows that only it had answered will run "
            f"again. {error} To remove it: nbagents.job({file.path.stem[:8]!r}).delete()."
        )
    except AgentsError as error:
        known = None
        with contextlib.suppress(AgentsError):  # A newer release wrote it.
            known = status.read(file.path)
        if known and known.identity in identities and file.path.exists():
            raise AgentsError(
                f"{error} It may hold answers to these rows. To pay for them again, pass "
                "reuse=False."
            ) from None


def _note_running(file: JobFile, found: status.Status) -> None:
    if found.format == 1:  # Its writer knows nothing of the index.
        warn(f"Job {found.id[:8]} is running in an older nbagents, so reuse leaves it out.")
    if file.parent not in (None, os.getppid()):  # It died, and its child cannot recover its job.
        with index.opened(file.path.parent, write=True) as db:
            db.execute(
                "DELETE FROM claims WHERE job = (SELECT n FROM jobs WHERE id = ?)", [found.id]
            )


def _note_damaged(path: Path) -> None:
    """What the index has of the job stays. The file is tried again if its status changes."""
    with index.opened(path.parent, write=True) as db:
        db.execute("INSERT OR IGNORE INTO jobs (id, held) VALUES (?, 0)", [path.stem])
        db.execute(
            "UPDATE jobs SET kind = 'damaged', seq = 0, stamp = ?, writer = NULL, ceiling = NULL, "
            "fingerprint = NULL WHERE id = ?",
            [status.stamp(path), path.stem],
        )
        db.execute("DELETE FROM claims WHERE job = (SELECT n FROM jobs WHERE id = ?)", [path.stem])
