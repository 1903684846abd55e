"""The tasks that running jobs have taken for themselves.

A job gives a task up in the transaction that enters its answer, and everything when it ends. If its
process dies, the next one to recover the job does that. A task that is out in a batch stays taken.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nbagents._core.values import dumps
from nbagents._store.ledger import IN, Database


def take(
    db: Database, job_id: str, identities: Sequence[str], keys: Sequence[str]
) -> dict[str, str]:
    """Claim the tasks that no job of these identities has. Return the others, with their jobs."""
    taken = dict(
        db.execute(
            f"SELECT key, id FROM claims CROSS JOIN jobs ON n = job WHERE key {IN} "
            f"AND identity {IN} AND id <> ?",
            [dumps(keys), dumps(identities), job_id],
        )
    )
    db.execute(
        "INSERT OR IGNORE INTO claims SELECT value, n FROM jobs, json_each(?) WHERE jobs.id = ?",
        [dumps([key for key in keys if key not in taken]), job_id],
    )
    return taken


def progress(db: Database, job_ids: Collection[str]) -> object:
    """Return something that changes when one of these jobs gives up a task."""
    # A paused job may have collected a batch, which frees rows without ending any.
    columns = "kind, writer, status, completed, failed, CASE WHEN writer IS NULL THEN seq END"
    query = f"SELECT {columns} FROM jobs WHERE id {IN} ORDER BY id"
    return db.execute(query, [dumps([*job_ids])]).fetchall()


def give_up(db: Database, job_id: str) -> None:
    db.execute("DELETE FROM claims WHERE job = (SELECT n FROM jobs WHERE id = ?)", [job_id])
