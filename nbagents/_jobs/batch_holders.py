"""Collecting another job's batches, for a run that needs rows which are out in them."""

from __future__ import annotations

import dataclasses

from nbagents._core.errors import tell
from nbagents._core.faults import JobFault
from nbagents._jobs import registry
from nbagents._jobs.live_job import LiveJob


def collect(job: LiveJob, holder_id: str, started: set[str]) -> None:
    """Have the job that has claimed some of this job's rows collect them, if nobody runs it.

    It sends nothing new. ``started`` has the jobs that this run has done that for.
    """
    from nbagents._store.job_file import Running  # DuckDB loads at first use.

    environment = job.environment
    file = environment.store.file(holder_id)
    if not file.path.exists() or file.status().writer:
        return
    try:
        holder = registry.open_job(environment, holder_id)
        if not (out := len(holder.state.batches.out)) or holder.running:
            return
        if holder_id in started:
            raise JobFault(
                f"Some rows are out in a batch of job {holder_id[:8]}, which stopped: "
                f"{holder.state.error}"
            )
        spare = dataclasses.replace(job.plan().call, instruction=holder.state.info.instruction)
        holder.move_to(environment, spare)
        holder.start(None, {}, [])
    except Running:
        return
    registry.started(holder)
    started.add(holder_id)
    tell(
        f"Job {holder_id[:8]} has {out:,} rows out in a batch. This call waits for those that it "
        f'needs, so as not to pay twice. nbagents.job("{holder_id[:8]}").cancel() ends the wait.'
    )
