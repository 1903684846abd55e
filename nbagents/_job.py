"""The handle on a job."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import json
import os
import weakref
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents import _listings, _outcome, _registry, _reuse, _watch
from nbagents._core import loop
from nbagents._core.errors import AgentsError, JobError, warn
from nbagents._core.events import Event
from nbagents._core.records import Answer
from nbagents._core.state import FAILED, PENDING, AgentInfo, JobState, Progress, Usage
from nbagents._core.values import Json
from nbagents._core.work import Task
from nbagents._engine.approvals import Approval
from nbagents._engine.crew import LocalCrew
from nbagents._engine.desk import Halt
from nbagents._engine.driver import Driver, Terms
from nbagents._engine.orders import Crew, Desk, Setup
from nbagents._plan import Plan
from nbagents._tables import corrections, merge
from nbagents._tables.layout import Layout

if TYPE_CHECKING:
    from nbagents._tables.compare import Comparison
    from nbagents._workspace import Workspace


class Job:
    """A run of one instruction over many rows. ``await job`` gives its result.

    Get one from ``df.agents.submit``, ``out.agents.job`` or ``nbagents.job(id)``.

    Examples
    --------
    >>> job = df.agents.submit("Summarise {text}")
    >>> job.progress.completed
    >>> out = job.result()
    """

    def __init__(self, state: JobState, workspace: Workspace) -> None:
        self._state, self._workspace = state, workspace
        self._driver = Driver(state, workspace._store.file(self.id), lambda: workspace.approval)
        self._template = Layout.of(state.info).template
        self._frame: pd.DataFrame | None = None  # the input, if it is in memory
        self._warned = -1  # the version of the state that the user was last warned about
        _registry.add(self)

    @property
    def id(self) -> str:
        """The job's UUID."""
        return self._state.info.id

    @property
    def status(self) -> str:
        """``running``, ``completed``, ``paused``, ``cancelled`` or ``failed``."""
        return "running" if self._running else self._state.status

    @property
    def progress(self) -> Progress:
        """``total``, ``completed`` (with the ``reused``), ``failed``, ``running``, ``pending``,
        ``rate`` and ``eta``."""
        return self._state.progress

    @property
    def usage(self) -> Usage:
        """``requests``, ``input_tokens``, ``output_tokens``, ``cached_tokens`` and ``cost`` in
        dollars, which is None if it is unknown."""
        return self._state.usage

    @property
    def approvals(self) -> list[Approval]:
        """The requests that wait for an answer, each with ``approve()`` and ``deny(reason)``."""
        return self._driver.approvals.pending

    def summary(self) -> Json:
        """Return the job's outcome, with the fields of Codex's ``spawn_agents_on_csv``.

        Examples
        --------
        >>> job.summary()["failed_item_errors"]
        """
        return _outcome.summary(self._state)

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        """Wait for the job and return the input frame with the results beside it.

        After ``timeout`` seconds it raises a ``TimeoutError``, and the job goes on.

        Examples
        --------
        >>> out = df.agents.submit("Summarise {text}").result()
        """
        _watch.wait(self, self._driver.ended, timeout)
        self._announce()
        return self.to_frame()

    def __await__(self) -> Generator[Any, None, pd.DataFrame]:
        with _watch.awaited(self):
            while self._running:
                yield from asyncio.shield(asyncio.wrap_future(self._driver.ended)).__await__()
        return self.result()

    def to_frame(self) -> pd.DataFrame:
        """Return the frame as it stands, without waiting.

        Examples
        --------
        >>> job.to_frame().query("result_status == 'completed'")
        """
        frame = self._merged()[0]
        weakref.finalize(frame, lambda job: None, self)  # The job lives as long as its frame.
        return frame

    def items(self) -> pd.DataFrame:
        """Return each row's id, status, attempts, result, error, tokens and cost.

        Examples
        --------
        >>> job.items().nlargest(5, "output_tokens")
        """
        return _listings.items(self._state)

    def agents(self) -> pd.DataFrame:
        """Return each agent's id, nickname, role, parent, item, status, tokens and cost.

        Examples
        --------
        >>> job.agents().query("status == 'failed'")
        """
        return _listings.agents(self._state)

    def transcript(self, item_or_agent: str) -> list[Json]:
        """Return the events of a row (by item id) or an agent (by nickname or UUID), in order.

        Examples
        --------
        >>> [event["kind"] for event in job.transcript("row-1")]
        ['spawned', 'prompt', 'usage', 'message', 'completed']
        """
        if (name := str(item_or_agent)) in self._state.items.ids:
            events = self._driver.file.events(row=self._state.items.ids.index(name))
        else:
            events = self._events(self._agent(name).id)
        return _listings.transcript(self._state, events)

    def cancel(self) -> Job:
        """Stop now. Finished rows are kept, and the others go back to pending.

        Examples
        --------
        >>> job.cancel().to_frame()
        """
        self._stop(Halt("cancelled", "cancelled by the user"))
        return self

    def resume(self, *, max_cost: float | None = None) -> Job:
        """Start the pending rows and return at once. ``max_cost`` replaces the job's cap.

        Examples
        --------
        >>> out = job.resume(max_cost=5).result()
        """
        return self if self._running else self._restart(PENDING, max_cost)

    def retry(self) -> Job:
        """Start the failed rows again and return at once.

        Examples
        --------
        >>> out = out.agents.job.retry().result()
        """
        if self._running:
            raise AgentsError("The job is still running. Retry its failed rows when it has ended.")
        return self._restart(FAILED, None)

    def to_csv(self, path: str | os.PathLike[str], *, escape_formulas: bool = True) -> Path:
        """Export the rows and results. A path in ``.xlsx``, ``.parquet`` or ``.jsonl`` gives that.

        Examples
        --------
        >>> job.to_csv("labelled.csv")
        """
        from nbagents._tables import export

        target = Path(path).expanduser().absolute()
        export.check_path(target, self._state.info.input_csv_path)
        for notice in export.write(self._state, self._corrections()[0], target, escape_formulas):
            warn(notice)
        return target

    def show(self) -> None:
        """Open the dashboard in a notebook. Elsewhere, print the job's state.

        Examples
        --------
        >>> nbagents.job("019bbb20").show()
        """
        _watch.show(self)

    def delete(self) -> None:
        """Remove the job from the store. Its answers are no longer reused.

        Examples
        --------
        >>> nbagents.job("019bbb20").delete()
        """
        self._driver.file.delete()
        _registry.forget(self)

    def compare(self, other: Job | pd.DataFrame) -> Comparison:
        """Compare with another run over the same rows: agreement, flipped rows and costs.

        Examples
        --------
        >>> first.agents.job.compare(second.agents.job).flipped
        """
        from nbagents._tables.compare import compare

        job = other.agents.job if isinstance(other, pd.DataFrame) else other
        if not isinstance(job, Job):
            raise AgentsError(f"compare takes a Job or its result frame, not {other!r:.80}.")
        return compare(self._state, job._state)

    def correct(self, item_id: str, /, **fields: Any) -> None:
        """Override the model's values for a row, in this job and in reruns. No fields undo that.

        The frame marks them in ``result_corrected``; ``result_json`` stays the model's.

        Examples
        --------
        >>> job.correct("row-7", team="billing")
        """
        if str(item_id) not in self._state.items.ids:
            raise AgentsError(f"The job has no item {item_id!r}. See job.items() for the ids.")
        notes = corrections.notes_for(
            self._state, self._state.items.ids.index(str(item_id)), fields
        )
        self._workspace._store.add_notes(corrections.TOPIC, notes)

    def send(self, agent: str, message: str) -> str:
        """Send a follow-up to an agent, named by nickname, UUID or item id, and return its reply.

        It is stored in the agent's transcript and does not change the row's result.

        Examples
        --------
        >>> job.send("row-7", "Why billing?")
        """
        approvals = self._driver.approvals
        attended = approvals.attended
        approvals.attended = attended if self._running else _watch.can_ask(self._workspace)
        reply = self._follow_up(agent, message)
        try:
            _watch.wait(self, reply)
        finally:
            reply.cancel()
            approvals.attended = attended
        return reply.result()

    def fork(self, agent: str) -> str:
        """Copy an agent with its history, to try another way. Returns the copy's nickname.

        Examples
        --------
        >>> job.send(job.fork("Ash"), "Suppose that the order never shipped.")
        """
        return self._driver.add_agent(self._terms(self._plan()), self._agent(agent)).nickname

    def __repr__(self) -> str:
        return _outcome.headline(self._state)

    def _repr_html_(self) -> str:
        return _watch.summary_html(self)

    @property
    def _running(self) -> bool:
        return not self._driver.ended.done()

    def _plan(self) -> Plan:
        if self.id not in _registry.plans:
            _registry.plans[self.id] = Plan.stored(self._state.info, self._workspace)
        return _registry.plans[self.id]

    def _terms(self, plan: Plan, crew: Callable[[Setup, Desk], Crew] | None = None) -> Terms:
        def task_of(row: int) -> Task:
            cells = self._template.cells(json.loads(self._state.items.rows[row]))
            return Task(self._template.render(cells), plan.schema, cells, plan.reports, of_row=True)

        return Terms(
            plan.setup, task_of, plan.concurrency, plan.max_cost, plan.reuse, crew or LocalCrew
        )

    def _restart(self, status: int, max_cost: float | None, *, attended: bool = True) -> Job:
        self._driver.file.refresh(self._state)
        if rows := self._state.rows(status):
            plan, store = self._plan().capped(max_cost), self._workspace._store
            answers: Mapping[int, Answer] = {}
            if plan.reuse:
                keys = self._state.items.keys
                answers = _reuse.stored_answers(store, plan.identity, keys, self._workspace.path)
            self._start(plan, plan.ready(self._workspace), answers, rows, attended=attended)
        return self

    def _start(
        self,
        plan: Plan,
        crew: Callable[[Setup, Desk], Crew] | None,
        answers: Mapping[int, Answer],
        rows: Sequence[int] | None,
        *,
        attended: bool,
    ) -> None:
        """Run ``rows``, less those with ``answers``. None is all, for a call that is run again."""
        _registry.started(self, plan)
        self._driver.approvals.attended = attended
        queue = functools.partial(_reuse.queue, self._state, rows, answers)
        self._driver.start(self._terms(plan, crew), queue, self._export)
        try:
            _watch.started(self)
        except BaseException:  # The caller gets no handle, so the job must not spend on unseen.
            self._interrupt()
            raise

    def _export(self) -> list[str]:
        info = self._state.info
        if info.output_csv_path is None:
            return []
        from nbagents._tables import export

        escape = info.recipe["escape_formulas"]
        return export.write(self._state, self._corrections()[0], Path(info.output_csv_path), escape)

    def _interrupt(self, timeout: float | None = None) -> None:
        self._stop(Halt("paused", "interrupted."), timeout)

    def _stop(self, halt: Halt, timeout: float | None = None) -> None:
        self._driver.cancel(halt)
        if self._running and loop.running() is not loop.background():
            _watch.wait(self, self._driver.ended, timeout)

    def _announce(self) -> None:
        """Raise what stopped the job, or give its one warning."""
        halt = self._driver.ended.result()
        if halt and halt.fatal:
            raise JobError(f"Job {self.id[:8]} stopped. {halt.error}", self)
        if self._warned != self._state.version:
            self._warned = self._state.version
            moved = self._merged()[1] if not self._state.info.layout["fields"] else {}
            if text := _outcome.warning(self._state, moved, self._corrections()[1]):
                warn(text)

    def _corrections(self) -> tuple[dict[int, Json], int]:
        return corrections.applying(self._state, self._workspace._store.notes(corrections.TOPIC))

    def _merged(self) -> tuple[pd.DataFrame, dict[str, str]]:
        if self._frame is None:
            self._frame = merge.stored_input(self._state)
        return merge.merged(self._frame, self._state, self._corrections()[0])

    def _agent(self, name: str) -> AgentInfo:
        ids, name = self._state.items.ids, str(name)
        row = ids.index(name) if name in ids else None
        for agent in reversed(self._state.agents):
            if name in (agent.id, agent.nickname) or (agent.row == row and agent.leads_row):
                return agent
        if row is not None:
            raise AgentsError(f"No agent of this job worked on {name!r}: it is reused or pending.")
        raise AgentsError(
            f"The job has no item or agent {name!r}. See job.items() and job.agents()."
        )

    def _events(self, agent_id: str) -> list[Event]:
        return self._driver.file.events(agent=agent_id)

    def _follow_up(self, agent: str, message: str) -> concurrent.futures.Future[str]:
        if not isinstance(message, str) or not message.strip():
            raise AgentsError("A follow-up must be text, and not empty.")
        found, plan = self._agent(agent), self._plan()
        plan.prepare_here()
        return self._driver.follow_up(self._terms(plan), found.id, message)
