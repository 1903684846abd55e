"""Running ordinary jobs for a cascade: under its cap, at its cost, and only while it runs."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.events import Emitter
from nbagents._core.state import JobState
from nbagents._engine.coordinator import LocalCoordinator, StopReason
from nbagents._jobs import registry
from nbagents._jobs.live_job import CANCELLED, INTERRUPTED, LiveJob
from nbagents._jobs.plan import Plan, checked_cap
from nbagents._jobs.prepared_call import PreparedCall

Start = Callable[..., tuple[LiveJob, bool]]  # ``launch.start``
_POLL_SECONDS = 0.1


class Stopped(Exception):
    """The end of a cascade's run, before it has an answer for every row."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class InnerJobs:
    """The jobs of one run of a cascade. It blocks, so it is for a thread other than the loop's."""

    def __init__(
        self, job: LiveJob, coordinator: LocalCoordinator, emit: Emitter, start: Start
    ) -> None:
        self._job, self._coordinator, self._emit, self._start = job, coordinator, emit, start
        self._current: LiveJob | None = None
        for job_id in [*job.state.inner_jobs]:  # Its process ended while these ran.
            with contextlib.suppress(AgentsError):  # It was deleted.
                _pass_on(registry.open_job(job.environment, job_id).state, job.state, emit)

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
        inner, began = self._start(
            prepared,
            attended=self._job.approvals.attended,
            shared=self._job.budget,
            again=again,
            within=lambda new: self._emit("inner_job", job=new.id, before=new.state.totals),
        )
        self._current = inner
        try:
            while not (inner.ended.done() or self._coordinator.halted):
                concurrent.futures.wait([inner.ended], _POLL_SECONDS)
                cap = self._follow_cap(inner, cap)
                if watch:
                    watch(inner.state)
        finally:
            if began:  # Otherwise another cascade has started it, and pays for it.
                if inner.running:
                    inner.stop(self._coordinator.halted or INTERRUPTED)
                concurrent.futures.wait([inner.ended])
            self._current = None
            self._job.budget.exclude(inner.state)
            _pass_on(inner.state, self._job.state, self._emit)
        if watch:
            watch(inner.state)
        for notice in inner.state.notices:
            if notice not in self._job.state.notices:
                self._emit("notice", text=notice)
        self.raise_if_stopped()
        if reason := inner.ended.result():
            raise Stopped(reason)
        return inner

    def _follow_cap(self, inner: LiveJob, before: float | None) -> float | None:
        """An inner job stores its share of the cap, which must change with the whole."""
        if (cap := self._job.state.max_cost) != before:
            left = (
                None if cap is None else max(0.0, cap - self._job.budget.used + inner.budget.used)
            )
            inner.adopt(inner.plan(), left)
        return cap


async def cancel_batches(
    inner: LiveJob, job: LiveJob, coordinator: LocalCoordinator, rows: Sequence[int]
) -> None:
    """Cancel the batches that a stopped cascade has left at its provider, and count their cost."""
    emit = coordinator.emitter()
    _pass_on(inner.state, job.state, emit)
    emit("inner_job", job=inner.id, before=inner.state.totals)
    await loop.in_thread(inner.move_to, job.environment)
    await loop.in_thread(inner.start, None, {}, [])
    inner.stop(CANCELLED)
    await asyncio.wrap_future(inner.ended)
    _pass_on(inner.state, job.state, emit)


def _pass_on(inner: JobState, outer: JobState, emit: Emitter) -> None:
    if (before := outer.inner_jobs.get(inner.info.id)) is None:
        return
    spent, held, *counts = (now - then for now, then in zip(inner.totals, before, strict=True))
    emit(
        "held",
        cost=spent + held,
        job=inner.info.id,
        reserved=held,
        priced=inner.usage.cost is not None,
        counts=[round(count) for count in counts],
    )
