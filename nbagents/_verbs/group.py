"""The jobs of one call of a verb: one cap, one dashboard and one line in ``jobs()``."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Sequence

from nbagents._api import running
from nbagents._api.job import handle, raise_if_stopped
from nbagents._core.errors import JobError
from nbagents._core.values import digest, digests, dumps
from nbagents._jobs.launch import Membership, announce_spent
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import accounts
from nbagents._ui import waiting
from nbagents._ui.steps import Steps


class Group:
    """Jobs that run one after another under the ``max_cost`` of a plan, until ``end``.

    ``question`` is JSON of what the verb asks besides the plan, and ``rows`` has the text of each
    row. A later call with that question and mostly those rows goes on under the same cap. ``tags``
    name the call on exactly these rows: first as now, then under the plan's earlier identities.
    The jobs share one view until the ``with`` block ends. ``composed``: as in ``JobInfo``.
    """

    def __init__(
        self,
        tags: Sequence[str],
        plan: Plan,
        question: object,
        rows: Iterable[str],
        *,
        composed: bool = True,
    ) -> None:
        self.notices: list[str] = []
        self.main: LiveJob | None = None  # the job to leave on view, if not the last
        self._steps = Steps()
        self._store, self._unfinished, reuses = plan.environment.store, False, bool(plan.call.reuse)
        asked = [digest(dumps([identity, question])) for identity in plan.identities]
        self._store.update()
        account = self._store.change(
            accounts.join, asked * reuses, digests(rows), plan.call.max_cost, [*tags] * reuses
        )
        announce_spent(plan, account)
        self._membership = Membership(
            account, digest(asked[0] + tags[0]) if reuses else str(uuid.uuid4()), composed
        )

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        waiting.call_ended(self._steps, self.main)

    def run(self, prepared: PreparedCall, *, may_be_cancelled: bool = False) -> LiveJob:
        """Run a job to its end or its pause. A fault of every row, or a cancel, ends the group."""
        job = running.run(prepared, self._membership, self._steps)
        raise_if_stopped(job)
        if job.state.status == "cancelled" and not may_be_cancelled:
            raise JobError(
                f"Job {job.id[:8]} was cancelled. The same call goes on from what is done.",
                handle(job),
            )
        self._unfinished |= bool(job.state.progress.pending)
        self.notices += [text for text in job.state.notices if text not in self.notices]
        return job

    @property
    def latest(self) -> LiveJob:
        return self._steps.jobs[-1]

    def end(self) -> None:
        """If no row is left, a later call starts from zero."""
        account = self._membership.account
        self._store.change(accounts.mark, account, time.time(), is_open=self._unfinished)
