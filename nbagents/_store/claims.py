"""What running jobs have taken for themselves: tasks, and room in the workspace's budget.

A job gives a task up in the transaction that enters its answer, and everything when it ends. If its
process dies, the next one to recover the job does that.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from nbagents._store.index import QUARTER_SECONDS, Database


@dataclass(frozen=True)
class Room:
    """A budget as one job finds it. Its own amounts count from the job's start."""

    spent: float  # by all jobs in the period, as far as they have told the index
    ceiling: float  # what this job may now reach
    most: float  # what it could reach if the others spent no more
    others_at_work: bool  # They hold room, and will give back what they do not use.


def take_tasks(db: Database, job_id: str, identity: str, keys: Sequence[str]) -> dict[str, str]:
    """Claim the tasks that are free. Return the others, each with the id of the job that has it."""
    given = {"job": job_id, "identity": identity, "keys": json.dumps(keys)}
    db.execute(
        "INSERT OR IGNORE INTO claims SELECT value, :identity, n "
        "FROM jobs, json_each(:keys) WHERE jobs.id = :job",
        given,
    )
    return dict(
        db.execute(
            "SELECT key, id FROM claims CROSS JOIN jobs ON n = job WHERE id <> :job "
            "AND claims.identity = :identity AND key IN (SELECT value FROM json_each(:keys))",
            given,
        )
    )


def take_room(
    db: Database, job_id: str, budget: float, since: float, used: float, needed: float
) -> Room:
    """Let a job that has ``used`` so much go on by ``needed`` and a little more, if it fits."""
    reported, held, leased = db.execute(
        "SELECT (SELECT total(cost) FROM spending WHERE quarter >= ?1 / ?2), "
        "total(held) FILTER (WHERE writer IS NULL AND updated_at >= ?1 OR id = ?3), "
        "total(held + max(0, coalesce(ceiling, 0) - counted)) "
        "FILTER (WHERE writer IS NOT NULL AND id <> ?3) FROM jobs",
        [int(since), QUARTER_SECONDS, job_id],
    ).fetchone()
    (counted,) = db.execute("SELECT total(counted) FROM jobs WHERE id = ?", [job_id]).fetchone()
    most = counted + budget - reported - held
    spare = most - leased - used - needed
    # Spare room saves a transaction for each call, and a small share starves no other job.
    ceiling = used + needed + min(spare / 8, 64 * needed) if spare >= -1e-12 else used
    db.execute(
        "UPDATE jobs SET ceiling = ?, writer = ?, stamp = coalesce(stamp, '') WHERE id = ?",
        [ceiling, os.getpid(), job_id],
    )
    return Room(reported + held + used - counted, ceiling, most, leased > 1e-12)
