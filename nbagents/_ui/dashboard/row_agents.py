"""The agent that gave a row its answer. For a reused row, that is in the job that paid for it."""

from __future__ import annotations

from nbagents._core.errors import AgentsError
from nbagents._jobs import origins, registry
from nbagents._jobs.live_job import LiveJob


def find(job: LiveJob, row: int) -> tuple[str, LiveJob]:
    """Return the agent's id, and the job that has it."""
    item, reused = job.state.items.ids[row], job.state.reused[row]
    origin = origins.of(job, [row]).get(row) if reused else None
    if origin and origin.job in job.environment.store.ids():
        job, row = registry.open_job(job.environment, origin.job), origin.row
    for agent in reversed(job.state.agents):
        if agent.row == row and agent.leads_row:
            return agent.id, job
    if reused:
        raise AgentsError(
            f"The answer for {item} was reused, and its agent is gone: the job that paid for it "
            "was pruned or deleted, or ran in another store."
        )
    raise AgentsError(f"No agent has worked on {item}.")
