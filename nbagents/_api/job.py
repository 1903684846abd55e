"""``Job``: the handle that users get on a live job."""

from __future__ import annotations

import asyncio
import html
import json
import os
import pkgutil
import weakref
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._api import chosen_items, corrected_frame, frame_export, listings, packing
from nbagents._api.packing import Packing
from nbagents._core.errors import AgentsError, Damaged, JobError, warn
from nbagents._core.events import Event
from nbagents._core.secrets import redact
from nbagents._core.state import FAILED, PENDING, Progress, Usage
from nbagents._core.values import Json, dumps, plain
from nbagents._engine.approvals import Approval
from nbagents._jobs import (
    drivers,
    exports,
    follow_ups,
    inner_jobs,
    job_corrections,
    launch,
    origins,
    registry,
    removal,
    report,
)
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import CANCELLED, LiveJob
from nbagents._store import lookups
from nbagents._ui import reviews, waiting
from nbagents._ui.subset import show_subset

if TYPE_CHECKING:
    from nbagents._tables.compare import Comparison


class Job:
    """A run of one instruction over many rows. ``await job`` gives its result.

    Get one from ``df.agents.submit``, ``out.agents.job`` or ``nbagents.job(id)``.

    Examples
    --------
    >>> job = df.agents.submit("Summarise {text}")
    >>> job.progress.completed
    >>> out = job.result()
    """

    def __init__(
        self, job: LiveJob, environment: Environment | None, frame: pd.DataFrame | None = None
    ) -> None:
        self._job, self._state, self._own_environment = job, job.state, environment
        self._reached_through = frame

    @property
    def id(self) -> str:
        """The job's UUID."""
        return self._state.info.id

    @property
    def status(self) -> str:
        """``running``, ``completed``, ``paused``, ``cancelled`` or ``failed``."""
        return "running" if self._job.running else self._state.status

    @property
    def progress(self) -> Progress:
        """``total``, ``completed`` (with the ``reused``), ``failed``, ``running``, ``pending``,
        ``rate`` and ``eta``."""
        return self._state.progress

    @property
    def usage(self) -> Usage:
        """``requests``, ``input_tokens``, ``output_tokens``, ``cached_tokens`` and ``cost`` in
        dollars, which is None if it is unknown. ``reserved`` is the dollars that count against
        the cap for calls that reported no cost."""
        return self._state.usage

    @property
    def approvals(self) -> list[Approval]:
        """The requests that wait for an answer, each with ``approve()`` and ``deny(reason)``."""
        return self._job.requests

    @property
    def cascade(self) -> Any:
        """What a ``Cascade`` asked, saved and guaranteed. It is None for any other job, and until
        the cascade has decided who answers each row."""
        return drivers.named("cascade").report(self._state.facts) if self._state.facts else None

    @property
    def packing(self) -> Packing | None:
        """What ``rows_per_request=`` did: its ``size``, its ``agreement`` with rows that were
        asked alone, and its ``saving``. It is None for a job without that option."""
        states = [self._state]
        if self._state.facts:  # Its driver has had other jobs ask the rows.
            states = [*inner_jobs.states(self._job)] or states
        return packing.of(states)

    def summary(self) -> Json:
        """Return the job's outcome, with the fields of Codex's ``spawn_agents_on_csv``.

        Examples
        --------
        >>> job.summary()["failed_item_errors"]
        """
        return report.summary(self._state)

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        """Wait for the job and return the input frame with the results beside it.

        A job with ``into=`` has written that, and returns itself.
        After ``timeout`` seconds it raises a ``TimeoutError``, and the job goes on.

        Examples
        --------
        >>> out = df.agents.submit("Summarise {text}").result()
        """
        self._go_on_with_batches()
        waiting.wait(self._job, self._job.ended, timeout)
        announce(self._job)
        return self.to_frame()

    def __await__(self) -> Generator[Any, None, pd.DataFrame]:
        self._go_on_with_batches()
        with waiting.awaited(self._job):
            while self._job.running:
                yield from asyncio.shield(asyncio.wrap_future(self._job.ended)).__await__()
        return self.result()

    def to_frame(self) -> pd.DataFrame:
        """Return the frame as it stands, without waiting.

        Examples
        --------
        >>> job.to_frame().query("result_status == 'completed'")
        """
        frame = self._job.frame()[0]
        keep_while_alive(frame, self)
        answers = frame_export.answers_in(frame, self._job)
        _answers[self] = {name: column.copy() for name, column in answers.items()}
        return frame

    def items(self) -> pd.DataFrame:
        """Return each row's id, status, attempts, result, error, tokens and cost.

        ``answered_by`` is the job that paid for the answer, and ``original_cost`` what it paid.
        ``unread_files`` says which files the row names that its worker could not read.

        Examples
        --------
        >>> job.items().nlargest(5, "output_tokens")
        """
        reused = [row for row, flag in enumerate(self._state.reused) if flag]
        return listings.items(self._state, origins.of(self._job, reused))

    def agents(self) -> pd.DataFrame:
        """Return each agent's id, nickname, role, parent, item, status, tokens and cost.

        Examples
        --------
        >>> job.agents().query("status == 'failed'")
        """
        return listings.agents(self._state)

    def transcript(self, item_or_agent: str) -> list[Json]:
        """Return the events of a row (by item id) or an agent (by nickname or UUID), in order.

        A reused row ends with a ``reused`` entry, and then the events of the row that was paid for.

        Examples
        --------
        >>> [event["kind"] for event in job.transcript("row-1")]
        ['spawned', 'prompt', 'usage', 'message', 'completed']
        """
        shown: list[Json] = json.loads(redact(dumps(self._transcript(str(item_or_agent)))))
        return shown

    def _transcript(self, name: str) -> list[Json]:
        self._job.file.refresh(self._state)
        if name in self._state.items.ids:
            row = self._state.items.ids.index(name)
            own = listings.transcript(self._job.file.events(row=row))
            return own + (self._original(row) if self._state.reused[row] else [])
        return listings.transcript(self._job.file.events(agent=self._job.agent(name).id))

    def _original(self, row: int) -> list[Json]:
        origin = origins.of(self._job, [row]).get(row)
        if origin is None or (origin.job, origin.row) == (self.id, row):
            return []
        data = {"job": origin.job, "cost": origin.cost}
        [entry] = listings.transcript([Event(origin.at, "reused", row, "", data)])
        try:
            source = registry.open_job(self._job.environment, origin.job)
            events = source.file.events(row=origin.row)
        except AgentsError as error:  # It was pruned, or is running in another process.
            return [entry | {"error": str(error)}]
        entry["item_id"] = source.state.items.ids[origin.row]
        return [entry, *listings.transcript(events)]

    def cancel(self) -> Job:
        """Stop now. Finished rows are kept, and the others go back to pending.

        Batches are cancelled at the provider, which can take ten minutes to deliver their rows.

        Examples
        --------
        >>> job.cancel().to_frame()
        """
        launch.follow_batches(self._job, self._environment)
        waiting.stop(self._job, CANCELLED)
        return self

    def resume(self, *, max_cost: float | None = None) -> Job:
        """Start the pending rows and return at once. ``max_cost`` replaces the job's cap.

        The new cap is stored, and also applies to a job that is running.

        Examples
        --------
        >>> out = job.resume(max_cost=5).result()
        """
        return self._restart(PENDING, max_cost)

    def retry(self, items: Iterable[object] | str | int | None = None) -> Job:
        """Start the failed rows again and return at once.

        With ``items``, ask those rows again, whatever their status. Give item ids, or a Series of
        booleans over the job's frame. Each row shows its earlier answer until it has a new one.

        Examples
        --------
        >>> out = out.agents.job.retry().result()
        >>> out = out.agents.job.retry(["row-2", "row-7"]).result()
        """
        if items is None:
            return self._restart(FAILED, None)
        ids = chosen_items.ids(items, lambda: self._with_rows("retry"), self._reached_through)
        return self._restart(FAILED, None, ids) if ids else self

    def to_csv(self, path: str | os.PathLike[str], *, escape_formulas: bool = True) -> Path:
        """Export the rows and results. A path in ``.xlsx``, ``.parquet`` or ``.jsonl`` gives that.

        Examples
        --------
        >>> job.to_csv("labelled.csv")
        """
        from nbagents._files import export

        target = self._export_target(path)
        export.write(self._state, self._job.corrected(), target, escape_formulas, self._job.input)
        exports.remember(self._job)
        return target

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the input and the answers for a colleague, under the names of the frame.

        A workbook also has a sheet on the instruction, model, codebook and cost. To write only
        some rows or columns, use ``frame.agents.export``.

        Examples
        --------
        >>> job.export("labelled.csv")
        """
        from nbagents._files import handout

        target, job = self._export_target(path), self._job
        frame = frame_export.typed_for(target, job.frame()[0], lambda: job.environment)
        classes = job_corrections.listed_classes(self._state, job.environment.store)
        about = handout.about(self._state, origins.cost_of_answers(job))
        handout.write(self._state, frame, classes, about, target)
        exports.remember(self._job)
        return target

    def save_answers(self, path: str | os.PathLike[str]) -> Path:
        """Write its answers to a sorted text file for git, with none of its input.

        The file also has those of the other jobs of its cascade, match or other verb. After
        ``nbagents.load_answers``, the same call gives the same frame on any machine.

        Examples
        --------
        >>> job.save_answers("answers.jsonl")
        """
        from nbagents._jobs import saved_answers

        saved_answers.save(self._job, target := Path(path).expanduser().absolute())
        return target

    def show(self) -> None:
        """Open the dashboard in a notebook. Elsewhere, print the job's state.

        Examples
        --------
        >>> nbagents.job(job_id).show()
        """
        waiting.show(self._job, self._environment)

    def delete(self) -> None:
        """Remove the job from the store. The answers that it paid for are no longer reused.

        The other jobs of its cascade, match or other verb go with it.

        Later jobs that reused them keep their results, and its spending still counts in a budget.

        Examples
        --------
        >>> nbagents.job(job_id).delete()
        """
        environment = self._job.environment
        with removal.keeping_notes(environment, answers=False) as take_notes:
            if not self._job.running:
                take_notes(environment.store.ask(lookups.group_of, self.id))
            registry.delete(environment, self.id)

    def compare(self, other: Job | pd.DataFrame | None = None) -> Comparison:
        """Compare with another run over the same rows: agreement, flipped rows and costs.

        Without one, run ``b`` is what the rows had before ``max_age`` or ``retry`` asked again.

        Examples
        --------
        >>> first.agents.job.compare(second.agents.job).flipped
        """
        from nbagents._tables.compare import Flipped, as_before, compare

        job: Job = other.agents.job if isinstance(other, pd.DataFrame) else other or self
        if not isinstance(job, Job):
            raise AgentsError(f"compare takes a Job or its result frame, not {other!r:.80}.")
        ours, cost = self._with_rows("compare"), None
        if other is None or (job.id == self.id and ours.state.outdated):
            before = as_before(ours.state)
        else:
            theirs = job._with_rows("compare")
            before, cost = theirs.state, origins.cost_of_answers(theirs)

        def show(rows: Flipped) -> None:
            flipped = reviews.Subset("flipped between runs a (this job) and b", rows)
            show_subset(self._job, self._environment, flipped, "Use comparison.flipped.")

        return compare(ours.state, before, (origins.cost_of_answers(ours), cost), show)

    def correct(self, item_id: str | pd.DataFrame, /, **fields: Any) -> None:
        """Override the model's values for a row, in this job and in reruns. No fields undo that.

        For many rows, pass a frame that is indexed by item id and has a column for each field.
        The frame marks corrections in ``result_corrected``; ``result_json`` stays the model's.
        The job of a ``match`` takes ``match_index=``, and that of a ``dedupe`` ``duplicates=``.

        Examples
        --------
        >>> job.correct("row-7", team="billing")
        >>> job.correct(pd.DataFrame({"team": ["shipping"]}, index=["row-2"]))
        """
        if isinstance(item_id, pd.Series):
            item_id = item_id.to_frame()
        if isinstance(item_id, pd.DataFrame):
            if fields:
                raise AgentsError("Give correct() a frame, or one item id with its fields.")
            values = corrected_frame.changes(self._job, item_id)
        else:
            values = {self._job.row_of(plain(item_id), self._reached_through): plain(fields)}
        reviews.correct(self._job, values)

    def send(self, agent: str, message: str) -> str:
        """Send a follow-up to an agent, named by nickname, UUID or item id, and return its reply.

        It is stored in the agent's transcript and does not change the row's result.

        Examples
        --------
        >>> job.send("row-7", "Why billing?")
        """
        return waiting.converse(self._for_talking(), agent, message)

    def fork(self, agent: str) -> str:
        """Copy an agent with its history, to try another way. Returns the copy's nickname.

        Examples
        --------
        >>> job.send(job.fork("Ash"), "Suppose that the order never shipped.")
        """
        source = follow_ups.find(self._job, agent)
        return follow_ups.add_agent(self._for_talking(), source).nickname

    def __repr__(self) -> str:
        return report.headline(self._state)

    def _repr_html_(self) -> str:
        return waiting.summary_html(self._job, self._environment)

    def _with_rows(self, verb: str) -> LiveJob:
        return self._job

    def _environment(self) -> Environment:
        return (self._own_environment or self._job.environment).current()

    def _export_target(self, path: str | os.PathLike[str]) -> Path:
        from nbagents._files import export

        target = Path(path).expanduser().absolute()
        export.check_path(target, self._state.info.input_csv_path, len(self._state.items))
        if self._reached_through is not None:
            frame_export.check_nothing_dropped(self._reached_through, self._job)
        return target

    def _restart(self, status: int, max_cost: float | None, items: list[str] | None = None) -> Job:
        if launch.restart(self._job, status, self._environment(), max_cost, items):
            waiting.started(self._job)
        return self

    def _go_on_with_batches(self) -> None:
        """An interrupt only stopped the waiting for a batch, so a new wait takes it up."""
        if self._state.batches.open and self._state.cause == "interrupt":
            self.resume()

    def _for_talking(self) -> LiveJob:
        follow_ups.prepare(self._job, self._environment())
        return self._job


class DamagedJob(Job):
    """The handle on a job whose file cannot be read. All that it can do is ``delete``."""

    def __init__(self, job_id: str, environment: Environment, cause: str) -> None:
        self._id, self._place, self._cause = job_id, environment, cause

    def __getattr__(self, name: str) -> Any:
        if name in ("_job", "_state"):
            raise Damaged(f"{self._cause} To remove the job, call its delete().")
        raise AttributeError(name)

    @property
    def id(self) -> str:
        return self._id

    @property
    def status(self) -> str:
        return "damaged"

    def delete(self) -> None:
        registry.delete(self._place, self._id)

    def __repr__(self) -> str:
        return f"<Job {self._id[:8]} damaged: {self._cause}>"

    def _repr_html_(self) -> str:
        return html.escape(repr(self))


# The handles that follow each job's latest call, so that users get the same object again.
_handles: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
# The answers in the frame that each handle gave last, to see quickly that none was changed.
_answers: weakref.WeakKeyDictionary[Job, dict[str, pd.Series[Any]]] = weakref.WeakKeyDictionary()


def handle(job: LiveJob, environment: Environment | None = None) -> Job:
    """Return the handle on a job. With ``environment``, it starts rows under that one alone."""
    if environment is not None and environment != job.environment:
        return _kind(job)(job, environment)
    return _handles.setdefault(id(job), _kind(job)(job, None))


def _kind(job: LiveJob) -> type[Job]:
    name = "nbagents._api.streamed_job:StreamedHandle"
    return pkgutil.resolve_name(name) if job.state.info.stream else Job


def handle_through(frame: pd.DataFrame, job: LiveJob) -> Job:
    """Return a handle on a frame's job, whose exports bring back nothing that the frame lost."""
    shared = handle(job)
    if not job.state.info.stream and frame_export.is_untouched(
        frame, job, _answers.get(shared, {})
    ):
        return shared
    return _kind(job)(job, None, frame.copy(deep=False))


def raise_if_stopped(job: LiveJob) -> None:
    """Raise the fault that stopped a job, if it would have hit every row."""
    if (reason := job.ended.result()) and reason.fatal:
        raise JobError(f"Job {job.id[:8]} stopped. {reason.error}", handle(job))


def announce(job: LiveJob) -> None:
    """Raise what stopped a job, or give its one warning."""
    raise_if_stopped(job)
    if job.warned != job.state.version:
        job.warned = job.state.version
        moved = (
            job.frame()[1] if not (job.state.info.layout["fields"] or job.state.info.stream) else {}
        )
        if text := report.warning(job.state, moved, job.corrected().own):
            warn(text)


def keep_while_alive(frame: pd.DataFrame | pd.Series[Any], job: Job) -> None:
    """Let a job, with its tools, last as long as a frame of its results."""
    weakref.finalize(frame, lambda _: None, job)
