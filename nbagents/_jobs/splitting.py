"""A job with ``split=``: the column that it means, and the parts that its rows have read."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Sequence

from nbagents._core.errors import AgentsError
from nbagents._core.events import Event
from nbagents._core.state import COMPLETED, JobState
from nbagents._core.template import ATTACHMENTS, Template, find_column
from nbagents._core.work import Splitting
from nbagents._engine import checkpoints
from nbagents._jobs.plan import Plan
from nbagents._store import lookups
from nbagents._tables.layout import Layout


def column(plan: Plan, headers: Sequence[str], template: Template, *, loose: bool) -> str:
    name = find_column(str(plan.call.split), headers, f"split={plan.call.split!r}", loose)
    if name not in template.seen:
        raise AgentsError(
            f"split= names {name!r}, which the model does not read. Put {{{name}}} in the "
            "instruction, or name it in columns= or attachments=."
        )
    return name


class SavedParts:
    """The finder of a row's finished parts, in its own job and in earlier ones of the same task."""

    def __init__(self, plan: Plan, state: JobState, events: Callable[[int], list[Event]]) -> None:
        self._plan, self._state, self._events = plan, state, events
        self._template = Layout.of(state.info).template
        self._column = column(plan, self._template.seen, self._template, loose=True)
        self._ran_before = [bool(attempts) for attempts in state.attempts]
        self._lock = threading.Lock()
        self._earlier: dict[str, list[tuple[str, int]]] | None = None

    def __call__(self, row: int) -> Splitting:
        events: list[Event] = []
        for job, theirs in self._unfinished().get(self._state.items.keys[row], ()):
            with contextlib.suppress(AgentsError):  # It was deleted, or is running again.
                events += self._plan.environment.store.file(job).events(row=theirs)
        if self._ran_before[row] or row in self._state.interrupted:
            events += self._events(row)
        saved = checkpoints.parts(events)
        results = (e.data for e in events if saved and e.kind == "tool_result")
        quoted = [result["output"] for result in results if not result.get("failed")]
        cells = json.loads(self._state.items.rows[row])
        seen = {name: cells[name] for name in (*self._template.seen, ATTACHMENTS) if name in cells}
        return Splitting(self._column, self._template, seen, saved, quoted)

    def _unfinished(self) -> dict[str, list[tuple[str, int]]]:
        """Return the jobs and rows that began each task and have no answer, the oldest first."""
        with self._lock:
            if self._earlier is None:
                self._earlier, store = {}, self._plan.environment.store
                jobs = store.ask(lookups.recent, self._plan.identity)
                for job in reversed(jobs) if self._plan.call.reuse else ():
                    if job.id != self._state.info.id and not job.writer:
                        with contextlib.suppress(AgentsError):
                            self._add(job.id, self._earlier)
            return self._earlier

    def _add(self, job: str, found: dict[str, list[tuple[str, int]]]) -> None:
        file = self._plan.environment.store.file(job)
        if (status := file.status()).completed == status.total:
            return
        state = file.load()
        for row, key in enumerate(state.items.keys):
            if state.attempts[row] and state.statuses[row] != COMPLETED:
                found.setdefault(key, []).append((job, row))
