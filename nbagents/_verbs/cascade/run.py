"""One run of a cascade's job: decide who answers each task, store that, and fill in the rows."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from nbagents._core import loop
from nbagents._core.confidence import CONFIDENCE
from nbagents._core.events import NO_ROW, Emitter
from nbagents._core.int_arrays import pack, unpack
from nbagents._core.state import COMPLETED, FAILED, JobState
from nbagents._core.values import Json
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs import loaded_answers, reuse
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups
from nbagents._tables import merge
from nbagents._tables.layout import Layout
from nbagents._tables.rows import Table
from nbagents._tables.unsent import Unsent
from nbagents._verbs.cascade import findings, inputs
from nbagents._verbs.cascade.rounds import Rounds, Stopped
from nbagents._verbs.cascade.settings import Cascade
from nbagents._verbs.cascade.statistics import method

STRONG = -1  # the choice of a task that gets the strong model's own answer
_TRIED = 20  # tasks that show whether a cheap model gives a confidence, before it gets them all


_DECISION = "decision"  # the name of its step


@dataclasses.dataclass(frozen=True)
class Plans:
    """A cascade's settings, and the plans of its strong and its cheap model."""

    settings: Cascade
    strong: Plan
    cheap: Plan | None


async def run(
    job: LiveJob, coordinator: LocalCoordinator, rows: Sequence[int], plans: Plans
) -> None:
    state = job.state
    if not rows and ("report" in state.facts or len(state.info.unsent) == len(state.items)):
        return
    coordinator.stage = lambda: None
    try:
        await loop.in_thread(lambda: _Run(job, coordinator, rows, plans).finish())
    except Stopped as stopped:
        coordinator.halt(stopped.reason)


class _Run:
    """The work of a run. A task is a distinct prompt, and tasks are in the order of their keys.

    A run that goes on from another starts from what that one knew at first. So it takes the same
    steps, finds their answers stored, and meets an unfinished round as the same job.
    """

    def __init__(
        self, job: LiveJob, coordinator: LocalCoordinator, rows: Sequence[int], plans: Plans
    ) -> None:
        self._job, self._state, self._rows = job, job.state, rows
        assert job.file.writer
        self._cascade, self._record = plans, job.file.writer.record
        self._emit = Emitter(self._record)
        self._inner = Rounds(job, coordinator, self._emit)
        coordinator.stage = self._inner.stage
        self._fields = [field.name for field in self._state.info.fields]

        sent = np.setdiff1d(np.arange(len(self._state.items)), [*self._state.info.unsent])
        keys = np.array(self._state.items.keys, "S")[sent]
        _, first, tasks, self._weights = np.unique(keys, True, True, True)
        self._first: list[int] = sent[first].tolist()  # the row that stands for each task
        self._keys = [self._state.items.keys[row] for row in self._first]
        self._task_of = np.full(len(self._state.items), -1)
        self._task_of[sent] = tasks
        self._by_task: list[int] = sent[np.argsort(tasks, kind="stable")].tolist()
        self._starts: list[int] = [0, *np.cumsum(self._weights).tolist()]

        self._strong: dict[int, str] = {}  # the strong model's result, by task
        self._failed: set[int] = set()  # the tasks that it has failed in this run
        self._labels: dict[str, Hashable] = {}  # by result
        self._rounds = 0

    def finish(self) -> None:
        if "report" not in self._state.facts:
            decided = self._earlier() or self._decide()
            cheap = (unpack(decided["choices"]) != STRONG)[self._task_of] & (self._task_of >= 0)
            self._emit("step", name=_DECISION, value=decided)
            self._emit("facts", **decided, cheap_rows=pack(cheap))
        results = self._state.facts["results"]
        choices = unpack(self._state.facts["choices"])
        tasks = np.unique(self._task_of[list(self._rows)])
        waiting = tasks[choices[tasks] == STRONG].tolist()
        self._ask([task for task in waiting if task not in self._failed])
        for task, choice in enumerate(choices.tolist()):
            if choice != STRONG:
                self._inner.raise_if_stopped()
                self._complete(task, results[choice], reused=False)
        for text in findings.warnings(self._state.facts["report"]):
            self._emit("notice", text=text)

    def _earlier(self) -> Json | None:
        """Return the decision of an earlier job on the same tasks, in whatever order."""
        store, key = self._job.environment.store, self._state.step_key(NO_ROW)
        found = store.ask(lookups.steps, self._job.plan().identities, [key])
        decided = found.get(key, {}).get(_DECISION)
        schema = self._cascade.strong.schema
        if decided and schema and not (schema.runs_code or schema.result_json):  # It may be loaded.
            fitting = (loaded_answers.fits(self._cascade.strong, r) for r in decided["results"])
            return decided if all(fitting) else None
        return decided

    def _decide(self) -> Json:
        known, settings = self._known(), self._cascade.settings
        given: dict[str, Any] = {}
        store, pool = self._job.environment.store, f"pool of {self._cascade.strong.identity}"
        size, whole_guarantee = len(self._keys), 1 in (settings.agreement, settings.recall)
        if len(known) == size or size < method.FEWEST_TASKS or whole_guarantee:
            given["cheap"] = [None] * size, np.full(size, np.nan)  # No guess would be used.
        elif self._cascade.cheap:
            given["cheap"] = self._cheap_answers(self._cascade.cheap, known)
        else:
            whole, name = self._whole(self._job.plan()), self._name("embedding")
            given["vectors"] = inputs.vectors(
                whole, settings.embedder, self._first, self._inner.run, name
            )
            if earlier := set(store.fact(pool) or ()):
                given["pool"] = [task for task, key in enumerate(self._keys) if key in earlier]
        target = method.Target(settings.agreement, settings.recall, [(True,)])
        outcome = method.run(
            self._ask, self._keys, self._weights, known, target, settings.seed, **given
        )
        self._inner.raise_if_stopped()
        if len(outcome.pool):
            store.keep_fact(pool, [self._keys[task] for task in outcome.pool])
        places: dict[Hashable, int] = {}
        choices = np.full(len(self._keys), STRONG)
        for task, label in enumerate(outcome.labels):
            if label is not None and task not in self._strong and task not in self._failed:
                choices[task] = places.setdefault(label, len(places))
        written = {label: result for result, label in self._labels.items()}
        results = [written[label] for label in places]
        self._check(choices, results)
        cheap = self._cascade.cheap
        report = findings.report(
            outcome,
            settings,
            self._fields,
            self._weights,
            choices == STRONG,
            all_known=len(known) == size,
            strong=self._state.info.model,
            cheap=cheap.config.backend.model_name(cheap.config.profile) if cheap else "classifier",
        )
        return {"results": results, "choices": pack(choices), "report": report}

    def _known(self) -> dict[int, Hashable]:
        """Give rows the strong model's stored answers, and return those that it had at first."""
        strong, state = self._cascade.strong, self._state
        if strong.call.reuse:
            reuse.bring_in(strong, state.items, self._job.template)
            found = reuse.answers_to(strong, state.items, self._job.template, self._first, False)
            stored = {row: answer.result for row, answer in found.items()}
        else:
            stored = {row: result for row in self._first if (result := state.results[row])}
        self._strong = {int(self._task_of[row]): result for row, result in stored.items()}
        for task, result in self._strong.items():
            self._complete(task, result, reused=True)
        for row in state.rows(COMPLETED):  # These came from a decision that is no longer stored.
            if self._task_of[row] >= 0 and self._task_of[row] not in self._strong:
                Emitter(self._record, row)("requeued", reason="run again", attempts=0)
        if "known" not in state.facts:
            self._emit("facts", known=pack(np.isin(range(len(self._keys)), [*self._strong])))
        tasks = unpack(state.facts["known"]).nonzero()[0].tolist()
        return {task: self._label(self._strong[task]) for task in tasks if task in self._strong}

    def _ask(self, indices: Iterable[int]) -> dict[int, Hashable]:
        """Run one round of the strong model, and return the labels that it gave."""
        self._inner.raise_if_stopped()
        tasks, cascade = sorted(map(int, indices)), self._cascade
        self._rounds += 1
        if missing := [task for task in tasks if task not in self._strong]:
            sent = tasks if cascade.strong.call.reuse else missing
            self._send(cascade.strong, sent, f"round {self._rounds}", self._take)
        return {task: self._label(self._strong[task]) for task in tasks if task in self._strong}

    def _send(
        self, plan: Plan, tasks: list[int], step: str, take: Callable[[int, JobState, int], None]
    ) -> None:
        """Run some tasks as a job. ``take`` gets each as it ends, with its row in that job."""
        latest = self._job.plan()  # A later call may have changed its limits.
        call = dataclasses.replace(plan.call, max_concurrency=latest.call.max_concurrency)
        plan = dataclasses.replace(plan, call=call, environment=latest.environment)
        again, seen = None, 0
        if not plan.call.reuse and (
            again := self._inner.earlier(plan, {self._keys[task] for task in tasks})
        ):
            tasks = [bisect.bisect_left(self._keys, key) for key in again.state.items.keys]

        def watch(inner: JobState) -> None:
            nonlocal seen
            ended = inner.finished[seen:]
            seen += len(ended)
            for at in ended:
                take(tasks[at], inner, at)

        rows = [self._first[task] for task in tasks]
        self._inner.run(self._whole(plan).subset(rows, self._name(step)), watch, again)

    def _take(self, task: int, inner: JobState, at: int) -> None:
        if inner.statuses[at] == COMPLETED and (result := inner.results[at]):
            self._strong[task] = result
            self._complete(task, result, reused=bool(inner.reused[at]))
        elif inner.statuses[at] == FAILED:
            self._failed.add(task)
            for row in self._rows_of(task):
                emit = Emitter(self._record, row)
                emit("failed", error=inner.errors[at], attempts=inner.attempts[at])

    def _cheap_answers(
        self, plan: Plan, known: dict[int, Hashable]
    ) -> tuple[list[Hashable], np.ndarray]:
        """Return the cheap model's label for each task, and its least confidence in a field."""
        tasks = [task for task in range(len(self._keys)) if task not in known]
        labels: list[Hashable] = [None] * len(self._keys)
        confidences = np.full(len(self._keys), np.nan)

        def take(task: int, inner: JobState, at: int) -> None:
            found = inner.extras.get(at, {}).get(CONFIDENCE, {}).values()
            shares = [share for share in found if not isinstance(share, str)]
            if (result := inner.results[at]) and len(shares) == len(self._fields):
                labels[task], confidences[task] = self._label(result), min(shares)

        self._send(plan.live(), tasks[:_TRIED], "cheap model, first rows", take)
        if tasks[_TRIED:] and not np.isnan(confidences).all():
            self._send(plan, tasks[_TRIED:], "cheap model", take)
        return labels, confidences

    def _check(self, choices: np.ndarray, results: list[str]) -> None:
        """Leave to the strong model each task whose validators refuse the cheap answer."""
        schema = self._cascade.strong.schema
        for task in (choices != STRONG).nonzero()[0] if schema and schema.runs_code else ():
            assert schema
            row = json.loads(self._state.items.rows[self._first[task]])
            result = results[choices[task]]
            if schema.refuses(result, self._job.template.cells(row)):
                choices[task] = STRONG

    def _label(self, result: str) -> Hashable:
        if result not in self._labels:
            self._labels[result] = tuple(map(json.loads(result).get, self._fields))
        return self._labels[result]

    def _rows_of(self, task: int) -> list[int]:
        return self._by_task[self._starts[task] : self._starts[task + 1]]

    def _complete(self, task: int, result: str, *, reused: bool) -> None:
        for row in self._rows_of(task):
            if self._state.results[row] != result:
                Emitter(self._record, row)("completed", result=result, attempts=0, reused=reused)

    def _name(self, step: str) -> str:
        return f"cascade {step}: {self._state.name}"

    def _whole(self, plan: Plan) -> PreparedCall:
        """Return all the job's rows under one of the cascade's plans."""
        if self._job.input is None:
            self._job.input = merge.stored_input(self._state)
        table = Table(self._job.input, self._layout, None, [], [], ())
        return PreparedCall(plan, table, self._state.items, Unsent())

    @functools.cached_property
    def _layout(self) -> Layout:
        return dataclasses.replace(Layout.of(self._state.info), template=self._job.template)
