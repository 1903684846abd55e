"""The jobs of one call of a verb, as the one view of that call sees them."""

from __future__ import annotations

import time

from nbagents._core.state import Usage
from nbagents._jobs.live_job import LiveJob
from nbagents._store import lookups


class Steps:
    """The jobs that a call has started so far. How many will follow is not known."""

    def __init__(self) -> None:
        self.jobs: list[LiveJob] = []
        self.began = time.monotonic()
        self.earlier = 0.0  # the dollars of other jobs, which count against the same cap
        self.ended = False
        self.cancelled = False  # It holds for the next job, if this one ends before the click acts.

    def add(self, job: LiveJob) -> None:
        self.jobs.append(job)
        own, account = {job.id for job in self.jobs}, job.state.info.account.id
        under_cap = job.environment.store.ask(lookups.entries, "account = ?", account)
        self.earlier = sum(entry.cost or 0.0 for entry in under_cap if entry.id not in own)

    def number(self, job: LiveJob) -> int:
        return len(self.jobs) - self.jobs[::-1].index(job)

    @property
    def usage(self) -> Usage:
        """What all the jobs have spent."""
        each = [job.state.usage for job in dict.fromkeys(self.jobs[:])]
        costs = [usage.cost for usage in each]
        return Usage(
            sum(usage.requests for usage in each),
            sum(usage.input_tokens for usage in each),
            sum(usage.output_tokens for usage in each),
            sum(usage.cached_tokens for usage in each),
            None if None in costs else sum(filter(None, costs)),
            sum(usage.reserved for usage in each),
        )
