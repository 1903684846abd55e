"""The jobs of one call of a verb, under one cap."""

from __future__ import annotations

from nbagents._api import running
from nbagents._api.job import handle, raise_if_stopped
from nbagents._core.errors import JobError
from nbagents._engine.budget import Budget
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups


class JobGroup:
    """Jobs that run one after another, and share the ``max_cost`` of a plan.

    Each job's name must start with ``tag``. That is how a rerun finds what was spent before.
    """

    def __init__(self, tag: str, plan: Plan) -> None:
        self.notices: list[str] = []
        # Even without a cap: a job that runs alone is compared aloud with the one before it.
        self._budget = Budget(None)
        if (cap := plan.call.max_cost) is not None:
            store = plan.environment.store
            store.update_index()
            earlier = store.ask(lookups.named, tag) if plan.call.reuse else []
            self._budget = Budget(cap, {job.id: job.counted for job in earlier})

    def run(self, prepared: PreparedCall) -> LiveJob:
        """Run a job to its end or its pause. A fault of every row, or a cancel, ends the group."""
        job = running.run(prepared, self._budget)
        raise_if_stopped(job)
        if job.state.status == "cancelled":
            raise JobError(
                f"Job {job.id[:8]} was cancelled. The same call goes on from what is done.",
                handle(job),
            )
        self.notices += [text for text in job.state.notices if text not in self.notices]
        return job
