"""What a call or a job of formats 1 and 2 meant, where that differs today."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nbagents._core.records import FORMAT
from nbagents._core.state import JobState
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs import workers
from nbagents._store import lookups

if TYPE_CHECKING:
    from nbagents._store.store import Store

_LISTED = 5


def also_sound(config: WorkerConfig, plain: Sequence[str], store: Store) -> tuple[str, ...]:
    """With ``split=`` there were no confidences, so such a call has its answers as a plain one."""
    if workers.method(config) != "logprobs" or "split" not in config.wrapping:
        return ()
    jobs = (
        job
        for one in plain
        for job in store.ask(lookups.entries, "identity = ? AND format < ?", one, FORMAT)
    )
    rated = (
        job
        for job in jobs
        if job.kind != "job" or store.file(job.id).info().layout.get("confidences")
    )
    return tuple({job.identity for job in rated})


def on_unread_files(state: JobState) -> list[str]:
    """Such a row now fails."""
    unread = {
        row: extra["unread"] for row, extra in dict(state.extras).items() if "unread" in extra
    }
    if not (rows := sorted(unread)):
        return []
    listed = [state.items.ids[row] for row in rows[:_LISTED]] + ["…"] * (len(rows) > _LISTED)
    return [
        f"{len(rows):,} of {len(state.items):,} rows were answered though a file that they name "
        f"could not be read: {', '.join(listed)} ({unread[rows[0]][:400].rstrip('.')}). The same "
        "call asks those rows again."
    ]
