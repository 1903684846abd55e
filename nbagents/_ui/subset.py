"""Opens a job's dashboard on some of its rows."""

from __future__ import annotations

from collections.abc import Callable

from nbagents._core.errors import AgentsError
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._ui import kernel, waiting
from nbagents._ui.reviews import OPEN, Subset


def show_subset(
    job: LiveJob, environment: Callable[[], Environment], subset: Subset, other: str
) -> None:
    """Open a job's dashboard on some rows. ``other`` says how to see them outside a notebook."""
    if kernel.current() is None:
        raise AgentsError(f"review() needs a notebook. {other}")
    if job.state.info.stream:
        from nbagents._jobs.streaming.job import StreamedJob  # It needs Arrow.

        assert isinstance(job, StreamedJob)
        job.scanned()
    waiting.show(job, environment)
    for review in list(OPEN):
        if review.job is job:
            review.narrow_to(subset)
