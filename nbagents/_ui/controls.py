"""What a view may read of a job, and do to it."""

from __future__ import annotations

import concurrent.futures
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from nbagents._core.batches import Batch
from nbagents._core.errors import AgentsError
from nbagents._core.events import NO_ROW, Event
from nbagents._core.state import FAILED, PENDING, AgentInfo
from nbagents._core.values import Json
from nbagents._engine.approvals import Approval
from nbagents._jobs import follow_ups, inner_jobs, launch
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import CANCELLED, LiveJob
from nbagents._ui.steps import Steps

OF_ROW = ("batch", "edited")  # the events of a transcript that may have no agent
_DEFAULTS = {"path": ".", "store": ".nbagents", "sandbox": "read-only", "approval": "on-request"}


class Controls:
    """A job as its views see it. Clicks start rows under ``environment``, or the job's latest.

    ``steps`` are those of the call that the job is a part of, in the view of that call.
    """

    def __init__(
        self,
        job: LiveJob,
        environment: Callable[[], Environment] | None = None,
        steps: Steps | None = None,
    ) -> None:
        self.job, self.state, self.steps = job, job.state, steps
        self.environment = environment or (lambda: job.environment.current())
        self.streamed = bool(job.state.info.stream)
        self.is_conversation = bool(job.state.agents) and not len(job.state.items)
        self.into: str | None = job.state.info.stream.get("into")
        self.part_on_view: LiveJob | None = None
        self._borrowed: list[LiveJob] = []  # other jobs, whose agents were opened here
        self._left: tuple[int, list[Batch]] = -1, []  # by inner jobs, at a version of the state

    @property
    def run(self) -> object:
        """Something that changes when a new run begins."""
        return self.job.ended

    def running(self) -> bool:
        return self.job.running

    def elapsed(self) -> float:
        """Return the seconds since its run began, or the call that it is a step of."""
        if self.steps and self.in_call():
            return time.monotonic() - self.steps.began
        return time.time() - self.state.started_at

    def jobs(self) -> list[LiveJob]:
        """Return every job that its view holds."""
        return [*(self.steps.jobs if self.steps else [self.job]), *self.parts(), *self._borrowed]

    def parts(self) -> list[LiveJob]:
        """Return a streamed job's latest parts, and the one whose agent is on view."""
        found = [*self.job.led, self.part_on_view] if self.streamed else []
        return [*dict.fromkeys(filter(None, found))]

    def borrow(self, job: LiveJob) -> None:
        """Take in another job, so that one of its agents can be read and talked to here."""
        if job is not self.job:
            self._borrowed = [*(o for o in self._borrowed if o.follow_ups and o is not job), job]

    def _others(self) -> list[LiveJob]:
        """Return the other jobs whose agents may be at work for this view."""
        return [*self.parts(), *(job for job in self._borrowed if not job.running)]

    def live_agents(self) -> int:
        return sum(len(job.state.live) for job in (self.job, *self._others()))

    def reused_row(self, item_id: str) -> int | None:
        """Return the row of an item, if its answer was reused."""
        ids, reused = self.state.items.ids, self.state.reused
        row = ids.index(item_id) if any(reused) and item_id in ids else None
        return row if row is not None and reused[row] else None

    def open_batches(self) -> list[Batch]:
        return [batch for job in (self.job, *self.parts()) for batch in job.state.batches.open]

    def abandoned_batches(self) -> list[Batch]:
        """Return those that the provider has, while nothing here waits for them."""
        if self.state.status in ("running", "completed"):
            return []
        if self._left[0] != (version := self.state.version):  # It reads jobs from the store.
            inner = inner_jobs.with_batches(self.job)
            self._left = version, [batch for job in inner for batch in job.state.batches.open]
        found = (*self.state.batches.open, *self._left[1])
        return [batch for batch in found if batch.status != "uploading" and not batch.cancel]

    def can_resume(self) -> bool:
        """A streamed job may have only its output left to write."""
        state = self.state
        all_failed = state.status == "failed" and state.progress.failed and not state.answered
        unwritten = self.into and state.status != "completed" and not all_failed
        return bool(state.progress.pending or unwritten or self.job.is_unfinished)

    def in_call(self) -> bool:
        """Say if its call is under way, and may start another job."""
        return self.steps is not None and not self.steps.ended

    def step(self) -> tuple[int, Steps] | None:
        """Return its number among its call's steps, unless it has turned out to be the only one."""
        if self.steps and (self.in_call() or len(self.steps.jobs) > 1):
            return self.steps.number(self.job), self.steps
        return None

    def requests(self) -> Sequence[Approval]:
        """A part that was read again from the store does not share the job's approvals."""
        return [*dict.fromkeys(one for job in (self.job, *self._others()) for one in job.requests)]

    def cells(self, row: int) -> Json:
        """Return the part of a row that the model sees."""
        return self.job.template.cells(json.loads(self.state.items.rows[row]))

    def events(self, agent: AgentInfo) -> list[Event]:
        """Return an agent's events. A row's own worker has those about the row too."""
        if agent.row == NO_ROW or not agent.leads_row:
            return self.job.file.events(agent=agent.id)
        events = self.job.file.events(row=agent.row)
        return [e for e in events if e.agent == agent.id or (e.kind in OF_ROW and not e.agent)]

    def queued(self, agent_id: str) -> list[str]:
        """Return the follow-ups that wait for an agent to finish its turn."""
        return [text for agent, text in self.job.queued.copy().values() if agent == agent_id]

    def led(self) -> list[Controls]:
        """Return the latest jobs that this conversation's lead has started."""
        return [] if self.streamed else [Controls(job) for job in inner_jobs.led_by(self.job)]

    def with_agent(self, agent_id: str) -> Controls:
        """Return the job that has an agent: this one, or another that its view holds."""
        steps = self.steps.jobs if self.steps else []
        others = [job for job in (*self.parts(), *steps, *self._borrowed) if job is not self.job]
        for other in self.led() + [Controls(job, self.environment) for job in others]:
            if any(agent.id == agent_id for agent in other.state.agents):
                return other
        if self.streamed:
            raise AgentsError("That agent is no longer listed. Open its row, and press Its agent.")
        return self

    def source(self) -> str:
        """Return Python code that gives this job, in a new process too."""
        profiles, policy = self.environment().profiles, self.environment().approval()
        arguments = {
            "path": _relative(profiles.folder, Path.cwd()),
            "store": _relative(profiles.store, profiles.folder),
            "sandbox": profiles.sandbox,
            # A function cannot be written out, and a resume must not ask less than it would.
            "approval": "untrusted" if callable(policy) else policy,
        }
        given = ", ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in arguments.items()
            if value != _DEFAULTS[name]
        )
        return f'nbagents{given and f".Workspace({given})"}.job("{self.job.id[:8]}")'

    def result_source(self) -> str:
        """Return Python code that gives its present result."""
        return f"{self.source()}.{'result' if self.streamed else 'to_frame'}()"

    def output(self) -> str:
        """Return a sentence on where a streamed job's results go, or nothing."""
        if not self.into:
            return ""
        if self.state.status == "running" or self.can_resume():
            return f"The results go to {self.into} once every row has ended."
        return f"The results were written to {self.into}."

    def cancel(self) -> None:
        """Cancel the job, or the call that it is a step of, wherever that has got to."""
        job = self.job
        if self.steps and self.in_call():
            self.steps.cancelled = True
            job = self.steps.jobs[-1]
        launch.follow_batches(job, self.environment)
        job.stop(CANCELLED)
        for part in self._others():
            if not part.running:  # It may have a follow-up. The job stops the others.
                part.stop(CANCELLED)

    def resume(self, max_cost: float | None) -> None:
        launch.restart(self.job, PENDING, self.environment(), max_cost)

    def retry(self, max_cost: float | None = None) -> None:
        launch.restart(self.job, FAILED, self.environment(), max_cost)

    def send(self, agent_id: str, message: str) -> concurrent.futures.Future[str]:
        follow_ups.prepare(self.job, self.environment())
        self.job.approvals.attended = True
        return follow_ups.send(self.job, agent_id, message)

    def fork(self, agent_id: str) -> str:
        """Return the copy's id."""
        follow_ups.prepare(self.job, self.environment())
        return follow_ups.add_agent(self.job, self.job.agent(agent_id)).id


def _relative(path: Path, start: Path) -> str:
    return (path.relative_to(start) if path.is_relative_to(start) else path).as_posix()
