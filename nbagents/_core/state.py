"""A job's current state, folded from its events. The engine writes it; any thread may read it."""

from __future__ import annotations

import json
import time
from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nbagents._core import confidence
from nbagents._core.batches import Batches
from nbagents._core.events import NO_ROW, Event, Kind, starts_row
from nbagents._core.records import Answer, Items, JobInfo
from nbagents._core.values import Json, dumps

PENDING, RUNNING, COMPLETED, FAILED = range(4)
PROCESS_ENDED = "interrupted: its process ended."
STATUS_NAMES = ("pending", "running", "completed", "failed")
LISTED_FAILURES = 5


def cause_of(error: str) -> str:
    """Return the start of a row's error, by which failures are counted."""
    return error.partition(":")[0][:60]


@dataclass(frozen=True)
class Progress:
    """Counts of rows. ``completed`` includes the ``reused`` and the ``skipped``.

    ``rate`` is rows a second and ``eta`` seconds left; both are None until a row has run.
    """

    total: int
    completed: int
    reused: int
    failed: int
    running: int
    pending: int
    rate: float | None
    eta: float | None
    skipped: int = 0


@dataclass(frozen=True)
class Usage:
    """What a job has spent. ``cost`` is the dollars that were reported, or None if unknown.

    ``reserved`` is the dollars that count against a cap besides: the most that the calls can have
    cost which were cut off or reported no usage.
    """

    requests: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    reserved: float = 0.0


@dataclass(slots=True)
class AgentInfo:
    """One agent's name, place, status and spending."""

    id: str
    nickname: str
    role: str
    parent: str | None
    row: int
    leads_row: bool  # It is the row's own worker: no child, and no fork.
    status: str = "running"  # or waiting, completed, failed, cancelled
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    held: float = 0.0  # for its calls in flight
    fork_of: str = ""  # the nickname of the agent whose history it began with


class JobState:
    """The present state of a job's rows, agents and spending.

    The job's writer applies each event to it, and any thread may read it.
    """

    def __init__(self, info: JobInfo, items: Items, reused: Mapping[int, Answer]) -> None:
        size = len(items)
        self.info, self.items = info, items
        self.recipe = info.recipe  # that of the latest call
        self.status = "paused"
        self.error: str | None = None
        self.cause = ""  # of that error, for code to test
        self._notices: list[str] = []
        self.version = 0  # the number of events so far
        self.updated_at = self.started_at = self.called_at = info.created_at

        self.statuses = bytearray(size)
        self.reused = bytearray(size)
        self.results: list[str | None] = [None] * size
        self.errors: dict[int, str] = {}
        self.extras: dict[int, Json] = {}  # what came with the result of a completed row
        self.outdated: dict[int, Answer] = {}  # what a row had before it was asked again
        self.chosen_at: dict[int, float] = {}  # when the user asked for that
        self.replaced: dict[float, dict[int, str]] = {}  # every outdated result, by when and row
        self.attempts = array("I", [0]) * size
        self.finished_at = array("d", [0]) * size
        self.answered_at = array("d", [0]) * size  # of a reused answer, if that is known
        self.finished = array("I")  # rows as they ended; one that ran again is there twice

        self.agents: list[AgentInfo] = []  # only ever appended to
        self.live: dict[str, AgentInfo] = {}
        self.unstarted: dict[int, AgentInfo] = {}  # by row: the agent that a batch has answered
        self.batches = Batches()

        self.facts: Json = {}  # what its driver has recorded about the whole table
        self.inner_jobs: dict[str, list[float]] = {}  # whose spending is not passed on yet
        self.inner_job_ids: list[str] = []  # of all that it has started, the latest last

        self.spent = 0.0  # dollars, of the calls with a known price
        self.held = 0.0  # reserved for calls in flight, and for those that reported no cost
        self.passed_on = [0.0, 0.0]  # the parts of those two that its inner jobs have passed on
        self._reserved = 0.0  # the second of those
        self._total, self._counts = size, [size, 0, 0, 0]
        self._counted: Json = {}  # of the rows that a streamed job's parts hold
        self.last_ended_at = info.created_at  # of any row
        self._reused = self._skipped = self._ran = self._left_out = self._requests = 0
        self._input = self._output = self._cached = 0
        self._priced = True
        self.longest_reply = 0  # tokens
        for row, answer in reused.items():
            self.results[row], self.finished_at[row] = answer.result, info.created_at
            self.statuses[row], self.reused[row] = COMPLETED, True
            self.answered_at[row] = answer.at or 0
            if answer.extra:
                self.extras[row] = json.loads(answer.extra)
        self.finished.extend(reused)
        self._counts[PENDING] -= len(reused)
        self._counts[COMPLETED] = self._reused = len(reused)

    @property
    def progress(self) -> Progress:
        pending, running, completed, failed = self._counts
        active = self.status == "running"
        elapsed = (time.time() if active else self.updated_at) - self.started_at
        rate = self._ran / elapsed if self._ran and elapsed > 0 else None
        left = max(0, pending + running - self._left_out)
        eta = left / rate if rate and active and not self.batches.out else None
        counts = self._total, completed, self._reused, failed, running, pending
        return Progress(*counts, rate, eta, self._skipped)

    @property
    def answered(self) -> int:
        """The rows that have an answer, new or reused."""
        return self._counts[COMPLETED] - self._skipped

    @property
    def causes(self) -> Counter[str]:
        """How many rows have failed for each cause."""
        return Counter(self._counted.get("causes") or map(cause_of, dict(self.errors).values()))

    @property
    def failures(self) -> list[Sequence[Any]]:
        """The item id, source id and error of the first rows that have failed."""
        first, items = sorted(dict(self.errors).items())[:LISTED_FAILURES], self.items
        own = [(items.ids[row], items.source_ids[row], error) for row, error in first]
        return self._counted.get("failures") or [*own]

    @property
    def notices(self) -> list[str]:
        """What the user must be told of the latest run, and of the answers."""
        extras = [] if self.status == "running" else list(self.extras.values())
        scores = self.info.layout.get("expected", ())
        return self._notices + confidence.notices(extras, scores, len(self.items))

    @property
    def usage(self) -> Usage:
        cost = self.spent if self._priced else None
        reserved = max(0.0, round(self._reserved, 10))  # Holds that cancel out leave a remainder.
        return Usage(self._requests, self._input, self._output, self._cached, cost, reserved)

    @property
    def totals(self) -> list[float]:
        """The dollars spent and reserved, the requests, and the input, output and cached tokens."""
        return [self.spent, self._reserved, self._requests, self._input, self._output, self._cached]

    @property
    def counted(self) -> float:
        """The dollars that its own calls have spent or reserved."""
        return self.spent + self.held - sum(self.passed_on)

    @property
    def in_flight(self) -> float:
        """The part of ``counted`` that is held for calls and batches which have yet to end."""
        return self.held - self._reserved + sum(batch.held for batch in self.batches.open)

    @property
    def name(self) -> str:
        """The name that the user gave last, or else the start of the instruction."""
        name: str = self.recipe.get("name", self.info.name)
        return name

    @property
    def max_cost(self) -> float | None:
        """The cap that the user gave last."""
        cap: float | None = self.recipe["max_cost"]
        return cap

    @property
    def goes_on(self) -> bool:
        """``Call.goes_on`` of its latest call."""
        return bool(self.recipe.get("goes_on", self.recipe.get("reuse", True)))

    def outcomes(self) -> tuple[list[str], list[str | None]]:
        """Return each row's status as users see it, and its result: new, or else outdated."""
        names = [STATUS_NAMES[status] for status in bytes(self.statuses)]
        for row in self.info.skipped:
            names[row] = "skipped"
        # A running job moves on meanwhile. Results are set before statuses, so read them after.
        pairs = zip(self.results, names, strict=True)
        results = [result if name == "completed" else None for result, name in pairs]
        for row, old in dict(self.outdated).items():
            results[row] = results[row] or old.result
        return names, results

    def answer(self, row: int) -> Answer | None:
        """Return the answer that a row shows, with the time at which a model gave it."""
        if self.statuses[row] != COMPLETED or not (result := self.results[row]):
            return self.outdated.get(row)
        extra = dumps(self.extras[row]) if row in self.extras else None
        return Answer(result, None, extra, int(self.answered_at[row] or self.finished_at[row]))

    def step_key(self, row: int) -> str:
        """Return what a row's steps are stored under. Without reuse, no other job finds them."""
        if not self.recipe["reuse"]:
            return f"{self.info.id} {row}"
        return "" if row == NO_ROW else self.items.keys[row]

    def rows(self, status: int) -> list[int]:
        return [row for row, current in enumerate(self.statuses) if current == status]

    def agent(self, agent_id: str) -> AgentInfo:
        return self.live.get(agent_id) or next(a for a in reversed(self.agents) if a.id == agent_id)

    def loose_ends(self) -> list[Event]:
        """Return the events that settle whatever a dead process left running."""
        now = time.time()
        ends = [
            Event(now, "closed", a.row, a.id, {"status": "cancelled"}) for a in self.live.values()
        ]
        for row in self.rows(RUNNING) if self._counts[RUNNING] else ():
            data = {"reason": "its process ended", "attempts": self.attempts[row]}
            ends.append(Event(now, "requeued", row, "", data))
        if self.status == "running":
            # Dated by its last result, so that it does not pass for newer than later jobs.
            at = max(self.updated_at, max(self.finished_at, default=0))
            stopped = {"status": "paused", "error": PROCESS_ENDED}
            ends.append(Event(at, "job", NO_ROW, "", stopped))
        return ends

    def apply(self, event: Event) -> None:
        self.version += 1
        if change := self.CHANGES.get(event.kind):
            change(self, event)
            if "batch" in event.data:
                self.batches.apply(event)

    def _move(self, row: int, status: int, *, reused: bool = False) -> None:
        self._counts[self.statuses[row]] -= 1
        self._counts[status] += 1
        self._reused += reused - self.reused[row]
        self.statuses[row], self.reused[row] = status, reused

    def _finish(self, row: int, status: int, at: float, result: str | None, reused: bool) -> None:
        self.results[row], self.finished_at[row] = result, at
        self._move(row, status, reused=reused)
        self.finished.append(row)
        self.last_ended_at = at
        self.batches.tries.pop(row, None)

    def _close(self, agent_id: str, status: str) -> None:
        if agent := self.live.pop(agent_id, None):
            agent.status = status
            self._reserved += agent.held  # for calls that were in flight at a crash
            agent.held = 0.0

    def _hold(self, agent_id: str, cost: float) -> None:
        self.held += cost
        if agent := self.live.get(agent_id):
            agent.held += cost
        else:
            self._reserved += cost

    def _keep_reserved(self, cost: float) -> None:
        self.held += cost
        self._reserved += cost

    def _on_job(self, event: Event) -> None:
        self.error, self.updated_at = event.data.get("error"), event.at
        self.cause = event.data.get("cause", "interrupt" * (event.data["status"] == "paused"))
        self.called_at = event.at if event.data.get("called") else self.called_at
        if event.data["status"] == "running":
            self.started_at, self._ran, self._notices = event.at, 0, []
            self._left_out = event.data.get("left_out", 0)
        elif self._counted:  # Its process may have died with rows under way.
            self._counts[PENDING], self._counts[RUNNING] = sum(self._counts[:COMPLETED]), 0
        self.status = event.data["status"]

    def _on_counted(self, event: Event) -> None:
        self._counted = data = event.data
        ended, self._total = [data["completed"], data["failed"]], data["total"]
        self.last_ended_at = event.at if data["ran"] != self._ran else self.last_ended_at
        self._counts = [self._total - data["running"] - sum(ended), data["running"], *ended]
        self._reused, self._skipped, self._ran = data["reused"], data["skipped"], data["ran"]

    def _on_terms(self, event: Event) -> None:
        self.recipe = event.data["recipe"]

    def _on_adopted(self, event: Event) -> None:
        for row in set(self.rows(COMPLETED)).difference(self.info.skipped):
            self._move(row, COMPLETED, reused=True)

    def _on_notice(self, event: Event) -> None:
        self._notices.append(event.data["text"])

    def _on_completed(self, event: Event) -> None:
        reused = event.data.get("reused", False)
        self.errors.pop(event.row, None)
        if extra := event.data.get("extra"):
            self.extras[event.row] = extra
        self._finish(event.row, COMPLETED, event.at, event.data["result"], reused)
        self.answered_at[event.row] = event.data.get("at") or 0
        self._skipped += (skipped := event.data.get("skipped", False))
        self._ran += not (reused or skipped)
        self._close(event.agent, "completed")

    def _on_outdated(self, event: Event) -> None:
        self.outdated[event.row] = Answer._make(map(event.data.get, Answer._fields))
        self.replaced.setdefault(event.at, {})[event.row] = event.data["result"]
        if event.data["chosen"]:
            self.chosen_at[event.row] = event.at

    def _on_failed(self, event: Event) -> None:
        self.errors[event.row] = event.data["error"]
        self._finish(event.row, FAILED, event.at, None, reused=False)
        self._ran += 1
        self._close(event.agent, "failed")

    def _on_requeued(self, event: Event) -> None:
        self._move(event.row, PENDING)
        self.extras.pop(event.row, None)
        self.errors.pop(event.row, None)
        self.results[event.row], self.finished_at[event.row] = None, 0
        self._close(event.agent, "cancelled")

    def _on_spawned(self, event: Event) -> None:
        data = event.data
        agent = AgentInfo(
            event.agent,
            data["nickname"],
            data["role"],
            data.get("parent"),
            event.row,
            starts_row(event),
        )
        if (paid := self.unstarted.get(event.row)) and paid.id == agent.id:
            del self.unstarted[event.row]
            agent.input_tokens, agent.output_tokens = paid.input_tokens, paid.output_tokens
            agent.cost = paid.cost
        self.agents.append(agent)
        self.live[agent.id] = agent
        if agent.leads_row:
            self._move(event.row, RUNNING)
            self.errors.pop(event.row, None)
            self.attempts[event.row] = data["attempts"]

    def _on_forked(self, event: Event) -> None:
        self.agent(event.agent).fork_of = event.data["source"]

    def _on_tried_again(self, event: Event) -> None:
        if event.row != NO_ROW and self.statuses[event.row] == RUNNING:
            self.attempts[event.row] += self.agent(event.agent).leads_row

    def _on_held(self, event: Event) -> None:
        data = event.data
        if "job" in data:
            self.spent += data["cost"] - data["reserved"]
            self.passed_on[0] += data["cost"] - data["reserved"]
            self.passed_on[1] += data["reserved"]
            self._keep_reserved(data["reserved"])
            self._priced &= data["priced"]
            requests, read, written, cached = data.get("counts", (0, 0, 0, 0))
            self._requests, self._input = self._requests + requests, self._input + read
            self._output, self._cached = self._output + written, self._cached + cached
            self.inner_jobs.pop(data["job"], None)
        else:
            self._hold(event.agent, data["cost"])

    def _on_inner_job(self, event: Event) -> None:
        others = [job for job in self.inner_job_ids if job != event.data["job"]]
        self.inner_job_ids = [*others, event.data["job"]]
        self.inner_jobs[event.data["job"]] = event.data["before"]

    def _on_facts(self, event: Event) -> None:
        self.facts = self.facts | event.data

    def _on_usage(self, event: Event) -> None:
        data = event.data
        if "line" in data and event.agent not in self.live:
            paid = AgentInfo(event.agent, "", "", None, event.row, leads_row=True)
            agent = self.unstarted.setdefault(event.row, paid)
        else:
            agent = self.agent(event.agent)
        self._requests += not data.get("counted")
        self.longest_reply = max(self.longest_reply, data["output_tokens"])
        self._input += data["input_tokens"]
        self._output += data["output_tokens"]
        self._cached += data["cached_tokens"]
        held, reserved = data.get("held", 0.0), data.get("reserved", 0.0)
        self._hold(event.agent, -held - reserved)
        self._keep_reserved(reserved)
        agent.input_tokens += data["input_tokens"]
        agent.output_tokens += data["output_tokens"]
        if data["cost"] is None:
            agent.cost = None
            self._priced &= bool(reserved or data.get("counted"))
        elif data["cost"]:
            self.spent += data["cost"]
            agent.cost = None if agent.cost is None else agent.cost + data["cost"]

    def _on_approval(self, event: Event) -> None:
        if agent := self.live.get(event.agent):
            agent.status = "waiting" if event.kind == "approval" else "running"

    def _on_resumed(self, event: Event) -> None:
        agent = self.live[event.agent] = self.agent(event.agent)
        agent.status = "running"

    def _on_closed(self, event: Event) -> None:
        self._close(event.agent, event.data["status"])

    # The kinds of event that change the state. The others are only for transcripts.
    CHANGES: ClassVar[dict[Kind, Callable[[JobState, Event], None]]] = {
        "job": _on_job,
        "terms": _on_terms,
        "adopted": _on_adopted,
        "notice": _on_notice,
        "completed": _on_completed,
        "outdated": _on_outdated,
        "failed": _on_failed,
        "requeued": _on_requeued,
        "spawned": _on_spawned,
        "forked": _on_forked,
        "retry": _on_tried_again,
        "repair": _on_tried_again,
        "held": _on_held,
        "inner_job": _on_inner_job,
        "facts": _on_facts,
        "counted": _on_counted,
        "batch": lambda state, event: None,  # ``apply`` hands it to the batches.
        "usage": _on_usage,
        "approval": _on_approval,
        "decision": _on_approval,
        "resumed": _on_resumed,
        "closed": _on_closed,
    }
