"""Starting a call's job on view, and waiting for it. Every verb and command comes through here."""

from __future__ import annotations

from nbagents._jobs import launch, registry
from nbagents._jobs.live_job import INTERRUPTED, LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._ui import waiting
from nbagents._ui.steps import Steps


def start(
    prepared: PreparedCall,
    *,
    blocking: bool = False,
    member_of: launch.Membership | None = None,
    steps: Steps | None = None,
) -> LiveJob:
    """Start a job and show it, as the next of ``steps`` if given.

    ``blocking`` says that the caller will wait for it.
    """
    if blocking:
        waiting.check_blocking(prepared.plan)
    attended = not blocking or waiting.can_ask(prepared.plan.environment)
    job, began = launch.start(prepared, attended=attended, member_of=member_of)
    if began or steps:
        waiting.started(job, steps)
    return job


def begun(prepared: PreparedCall) -> LiveJob | None:
    """Find the job of an interrupted ``start``. Its first rows may have run by then."""
    return next((job for job in registry.alive() if job.input is prepared.table.frame), None)


def run(
    prepared: PreparedCall, member_of: launch.Membership | None = None, steps: Steps | None = None
) -> LiveJob:
    """Start a job and block until it ends. The caller then raises or warns as it should."""
    job: LiveJob | None = None
    try:
        job = start(prepared, blocking=True, member_of=member_of, steps=steps)
        waiting.wait(job, job.ended)
    except KeyboardInterrupt as interrupt:
        if not (job := job or begun(prepared)):
            raise
        waiting.stop(job, INTERRUPTED)
        again = "Run the same call again" if prepared.plan.call.goes_on else "Use its resume()"
        interrupt.add_note(
            f"{job.state.progress.completed:,} finished rows are kept in job {job.id}. "
            f"{again} to go on."
        )
        if out := len(job.state.batches.out):
            interrupt.add_note(
                f"{out:,} rows are still being answered in a batch, and will be billed. "
                f'nbagents.job("{job.id[:8]}").cancel() stops that.'
            )
        raise
    return job
