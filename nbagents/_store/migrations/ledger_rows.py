"""What the ledger must add when it takes in a job of format 1 or 2."""

from __future__ import annotations

from nbagents._core.state import JobState
from nbagents._core.values import dumps
from nbagents._store import ledger
from nbagents._store.ledger import IN, Database


def entered(db: Database, n: int, state: JobState) -> None:
    """A job that a cascade or a lead had started did not know it. Either may come first."""
    ledger.keep_fact(db, "migrated", True)
    info, place = state.info, "UPDATE jobs SET account = ?, grp = ? WHERE id"
    for inner in state.inner_job_ids:
        ledger.keep_fact(db, f"outer job of {inner}", [info.account.id, info.group])
    db.execute(f"{place} {IN}", [info.account.id, info.group, dumps(state.inner_job_ids)])
    if outer := ledger.fact(db, f"outer job of {info.id}"):
        db.execute(f"{place} = ?", [*outer, info.id])
