"""Running ordinary jobs for a cascade: under its cap, at its cost, and only while it runs."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Callable

from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter
from nbagents._core.state import JobState
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._jobs import inner_jobs, launch, registry
from nbagents._jobs.live_job import INTERRUPTED, LiveJob
from nbagents._jobs.plan import Plan, checked_cap
from nbagents._jobs.prepared_call import PreparedCall

_POLL_SECONDS = 0.1


class Stopped(Exception):
    """The end of a cascade's run, before it has an answer for every row."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Rounds:
    """The jobs of one run of a cascade. It blocks, so it is for a thread other than the loop's."""

    def __init__(self, job: LiveJob, coordinator: LocalCoordinator, emit: Emitter) -> None:
        self._job, self._coordinator, self._emit = job, coordinator, emit
        self._current: LiveJob | None = None
        inner_jobs.catch_up(job)

    def stage(self) -> str | None:
        if (inner := self._current) is None:
            return None
        progress = inner.state.progress
        done = f"{progress.completed + progress.failed:,} of {progress.total:,} done"
        return f"Job {inner.id[:8]}, {inner.state.name}: {done}. {inner.hindrance() or ''}".strip()

    def raise_if_stopped(self) -> None:
        if reason := self._coordinator.halted:
            raise Stopped(reason)

    def earlier(self, plan: Plan, keys: set[str]) -> LiveJob | None:
        """Return the latest job that has these tasks, for a plan that finds none by reuse."""
        environment = self._job.environment
        for job_id in reversed(self._job.state.inner_job_ids):
            with contextlib.suppress(AgentsError):  # It was deleted.
                if environment.store.file(job_id).info().identity == plan.identity:
                    inner = registry.open_job(environment, job_id)
                    if keys.issubset(inner.state.items.keys):
                        return inner
        return None

    def run(
        self,
        prepared: PreparedCall,
        watch: Callable[[JobState], None] | None = None,
        again: LiveJob | None = None,
    ) -> LiveJob:
        """Run a job to its end. ``watch`` sees its state from time to time, and at the end."""
        plan = prepared.plan
        uncapped = dataclasses.replace(plan, call=dataclasses.replace(plan.call, max_cost=None))
        prepared = dataclasses.replace(prepared, plan=uncapped)
        self.raise_if_stopped()
        if (cap := self._job.state.max_cost) is not None:
            checked_cap(cap, plan.config)
        info = self._job.state.info
        inner, began = launch.start(
            prepared,
            attended=self._job.approvals.attended,
            member_of=launch.Membership(info.account, info.group),
            before_spending=functools.partial(inner_jobs.begin, self._job),
            quiet=True,
            again=again,
        )
        self._current = inner
        try:
            while not (inner.ended.done() or self._coordinator.halted):
                concurrent.futures.wait([inner.ended], _POLL_SECONDS)
                if watch:
                    watch(inner.state)
        finally:
            if began:  # Otherwise the user has resumed it.
                if inner.running:
                    inner.stop(self._coordinator.halted or INTERRUPTED)
                concurrent.futures.wait([inner.ended])
            self._current = None
            inner_jobs.pass_on(self._job, inner.state)
        if watch:
            watch(inner.state)
        for notice in inner.state.notices:
            if notice not in self._job.state.notices:
                self._emit("notice", text=notice)
        self.raise_if_stopped()
        if reason := inner.ended.result():
            raise Stopped(reason)
        return inner
