"""Jobs that run for another one: a cascade's rounds, a stream's parts, or a lead's.

They spend from its account, and pass their usage on so that it shows the whole.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter
from nbagents._core.state import JobState
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs import registry, running_rows
from nbagents._jobs.live_job import CANCELLED, LiveJob
from nbagents._store import lookups

KEPT_JOBS = 3  # of a lead's. Each holds all its rows.


def _emitter(outer: LiveJob) -> Emitter:
    assert outer.file.writer is not None
    return Emitter(outer.file.writer.record)


def begin(outer: LiveJob, inner: LiveJob) -> None:
    """Note a job before it spends anything, so that a crash loses none of that.

    While it runs, this passes on what it has spent since.
    """
    _emitter(outer)("inner_job", job=inner.id, before=pass_on(outer, inner.state))


def pass_on(outer: LiveJob, inner: JobState) -> list[float]:
    """Return the totals that are now passed on. A job that runs has others a moment later."""
    totals = inner.totals
    if (before := outer.state.inner_jobs.get(inner.info.id)) is None:
        return totals
    spent, held, *counts = (now - then for now, then in zip(totals, before, strict=True))
    _emitter(outer)(
        "held",
        cost=spent + held,
        job=inner.info.id,
        reserved=held,
        priced=inner.usage.cost is not None,
        counts=[round(count) for count in counts],
    )
    return totals


def catch_up(outer: LiveJob) -> None:
    """Pass on the usage of the jobs that were running when its process ended."""
    for job_id in [*outer.state.inner_jobs]:
        with contextlib.suppress(AgentsError):  # It was deleted.
            pass_on(outer, registry.open_job(outer.environment, job_id).state)


def states(outer: LiveJob) -> Iterator[JobState]:
    for job_id in outer.state.inner_job_ids:
        with contextlib.suppress(AgentsError):  # It was deleted.
            yield registry.open_job(outer.environment, job_id).state


def led_by(chat: LiveJob) -> list[LiveJob]:
    """Return the latest jobs that a conversation's lead has started, in any process."""
    if not (chat.led or len(chat.state.items)):
        for job_id in chat.state.inner_job_ids[-KEPT_JOBS:]:
            with contextlib.suppress(AgentsError):  # It was deleted.
                chat.led = [*chat.led, registry.open_job(chat.environment, job_id)]
    return chat.led


def with_batches(outer: LiveJob) -> list[LiveJob]:
    """Return the jobs that a stopped one has left with batches at the provider."""
    found, store = [], outer.environment.store
    for job_id in outer.state.inner_job_ids:
        if (entry := store.ask(lookups.job, job_id)) and entry.status != "completed":
            with contextlib.suppress(AgentsError):  # It was deleted.
                inner = registry.open_job(outer.environment, job_id)
                found += [inner] * bool(inner.state.batches.open and not inner.running)
    return found


async def cancel_batches(
    inners: Sequence[LiveJob], outer: LiveJob, coordinator: LocalCoordinator, rows: Sequence[int]
) -> None:
    """The work of a run that only cancels those batches, and counts their cost."""
    for inner in inners:
        begin(outer, inner)
        await loop.in_thread(inner.move_to, outer.environment)
        await loop.in_thread(inner.start, running_rows.run, {}, [])
        inner.stop(CANCELLED)
    for inner in inners:
        await asyncio.wrap_future(inner.ended)
        pass_on(outer, inner.state)
    outer.drop_rows()
