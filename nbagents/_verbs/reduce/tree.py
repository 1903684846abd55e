"""Reducing entries level by level. Each level is an ordinary job, with a row for each batch."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from nbagents._api import listings
from nbagents._config.profiles import refuse_web
from nbagents._core.errors import AgentsError
from nbagents._core.fields import QUOTE, SOURCED, subschemas
from nbagents._core.schema import Schema
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs import origins
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables.layout import Layout
from nbagents._tables.merge import field_values, ratings
from nbagents._verbs.group import Group
from nbagents._verbs.reduce import batches
from nbagents._verbs.reduce.batches import Entry
from nbagents._verbs.reduce.citations import Cited

_BYTES_A_TOKEN = 3
_FRAMING, _LEAST_ROOM = 1000, 1500  # bytes
_BYTES_A_WORD = 15  # of an answer, with its share of the citations
_ANSWER = (
    'Write the result as "summary", in at most {words} words (the whole answer must fit in {limit} '
    "bytes). After each claim, cite ids that support it in square brackets, and list them in "
    '"citations". Cite only ids from the input.'
)
_ROWS = "{task}\n\nThe rows, one a line, each with its id:\n{entries}\n\n" + _ANSWER
_SUMMARIES = (
    "{task}\n\nThis was done for parts of the rows. Merge the results below, one a line, into one. "
    "Keep what matters most.\n{entries}\n\n" + _ANSWER
)
_KEEP = "{task}\n\nThese fields will be filled from your summary, so keep all they need: {schema}"
_FIELDS = (
    "{task}\n\nThe rows, or summaries of parts of them, one a line:\n{entries}\n\n"
    "Give one answer for all of them together."
)


@dataclass
class Branch:
    """One group on its way up. ``lost`` has the status and error of rows that fell out."""

    task: str
    entries: list[Entry]
    lost: dict[int, tuple[str, str]]
    result: Json | None = None
    cost: float | None = 0.0
    original_cost: float | None = 0.0  # with what earlier calls paid for the answers that it reused
    last_read: Sequence[Entry] = ()  # the batch that ``result`` was written from
    fields: Json | None = None  # the answer to an ``output_schema``

    def add_cost(self, cost: float, original: float) -> None:
        self.cost, self.original_cost = _sum(self.cost, cost), _sum(self.original_cost, original)


@dataclass
class Tree:
    """One reduction: its levels of jobs, under one budget."""

    call: Call
    environment: Environment
    context_tokens: int
    notices: list[str] = field(default_factory=list)
    model: str = ""  # its name, once a job has run

    def __post_init__(self) -> None:
        self._asked, schema = self.call, self.call.output_schema
        self.schema = None if schema is None else Schema(schema)
        for mark, kind in (QUOTE, "Quote"), (SOURCED, "Sourced field"):
            if self.schema and any(node.get(mark) for node in subschemas(self.schema.json)):
                raise AgentsError(
                    f"reduce cannot check a {kind}, since it reads summaries of the rows. Give the "
                    "field a plain type, or find the quotations with map. The result's .sources "
                    "has the cited rows."
                )
        Plan.of(self.call, self.environment)  # The fields come last, so they are checked now.
        self.call = dataclasses.replace(
            self.call, instruction=_ROWS, output_schema=Cited, confidence=False, samples=1
        )
        self._plan = Plan.of(self.call, self.environment)
        refuse_web(self._plan.config.profile, "reduce")

    def room(self, task: str) -> int:
        """Return the bytes of entries that a request can hold beside an answer and its repair."""
        fixed = _FRAMING + batches.size(self._told(task) + self._plan.config.profile.instructions)
        if (room := (self.context_tokens * _BYTES_A_TOKEN - fixed) * 3 // 5) < _LEAST_ROOM:
            raise AgentsError(
                f"context_tokens={self.context_tokens:,} leaves no room for rows beside the "
                f"instruction. Give at least {(fixed + 2 * _LEAST_ROOM) // _BYTES_A_TOKEN:,}."
            )
        return room

    def climb(self, branches: Sequence[Branch], instruction: str) -> None:
        """Give each branch its result, or the reason why its rows have none."""
        leaves = [
            [self._told(b.task), digest("".join(e.line for e in b.entries))] for b in branches
        ]
        tags = [
            f"reduce {digest(dumps([identity, self.context_tokens, leaves]))[:8]}"
            for identity in self._plan.identities
        ]
        asked = [self.context_tokens, self._told(instruction)]
        rows = (entry.without_id for branch in branches for entry in branch.entries)
        with Group(tags, self._plan, asked, rows) as group:
            self._levels(branches, " ".join(instruction.split())[:40], tags[0], group)

    def _levels(self, branches: Sequence[Branch], name: str, tag: str, group: Group) -> None:
        level, group.notices = 1, self.notices
        while nodes := [
            (branch, batch)
            for branch in branches
            if branch.result is None
            for batch in batches.cut(branch.entries, self.room(branch.task))
        ]:
            frame = pd.DataFrame([self._request(branch.task, batch) for branch, batch in nodes])
            instruction = _ROWS if level == 1 else _SUMMARIES
            title = f"{tag} level {level}: {self.call.name or name}"
            call = dataclasses.replace(self.call, instruction=instruction, name=title)
            job = self._run(frame, call, group)
            self._collect(job, nodes)
            if job.state.progress.pending:
                return self._pause(job, branches)
            level += 1
        if self.schema and (done := [branch for branch in branches if branch.result]):
            self._fill(done, f"{tag} fields: {self.call.name or name}", group)
        group.end()

    def _told(self, task: str) -> str:
        """Return a task as the levels get it, which must not drop what the fields need."""
        return _KEEP.format(task=task, schema=dumps(self.schema.json)) if self.schema else task

    def _fill(self, branches: Sequence[Branch], title: str, group: Group) -> None:
        """Ask for the fields of the schema, from what each branch's summary was written from."""
        frame = pd.DataFrame(
            {"task": b.task, "entries": "\n".join(e.line for e in b.last_read)} for b in branches
        )
        call = dataclasses.replace(self._asked, instruction=_FIELDS, prefix="field_", name=title)
        job = self._run(frame, call, group)
        state, costs = job.state, _costs(job)
        rated = {
            name + suffix: ratings(state, suffix, name, values, {}, state.results)
            for name, values in field_values(state, {}).items()
            for suffix in Layout.of(state.info).beside(name)
        }
        for at, (branch, text, cost) in enumerate(zip(branches, state.results, costs, strict=True)):
            if text:
                own = json.loads(text)
                branch.fields = own | {name: rated[name][at] for name in rated if name not in own}
            branch.add_cost(*cost)
        if unfilled := state.results.count(None):
            cause = state.error or next(iter(state.errors.values()), state.status)
            self.notices.append(
                f"{unfilled:,} of {len(branches):,} summaries have text but no result "
                f"({cause[:200].rstrip('.')}). The same call asks again only for that."
            )

    def _run(self, frame: pd.DataFrame, call: Call, group: Group) -> LiveJob:
        job = group.run(PreparedCall.of(frame, call, self.environment), may_be_cancelled=True)
        self.model = job.state.info.model
        return job

    def _request(self, task: str, batch: Sequence[Entry]) -> Json:
        limit = self.room(task) // 3  # so that a batch holds at least two, and the tree narrows
        entries = "\n".join(entry.line for entry in batch)
        words = limit // _BYTES_A_WORD
        return {"task": self._told(task), "entries": entries, "words": words, "limit": limit}

    def _collect(self, job: LiveJob, nodes: Sequence[tuple[Branch, Sequence[Entry]]]) -> None:
        state, costs = job.state, _costs(job)
        for branch, _ in nodes:
            branch.entries = []
        pending = set()
        for at, (branch, batch) in enumerate(nodes):
            rows = tuple(dict.fromkeys(row for entry in batch for row in entry.rows))
            branch.add_cost(*costs[at])
            if text := state.results[at]:
                line = batches.summary_line(**json.loads(text))
                branch.entries.append(Entry(line, rows, batch[-1].anchor))
                branch.last_read = batch
            elif at in state.errors:
                branch.lost |= dict.fromkeys(rows, ("failed", state.errors[at]))
            else:
                branch.entries += batch
                pending.add(id(branch))
        for branch, _ in nodes:
            if len(branch.entries) == 1 and id(branch) not in pending:
                branch.result = json.loads(branch.entries[0].line)

    def _pause(self, job: LiveJob, branches: Sequence[Branch]) -> None:
        cause = job.state.error or job.state.status
        for branch in branches:
            if branch.result is None:
                rows = (row for entry in branch.entries for row in entry.rows)
                branch.lost = dict.fromkeys(rows, ("pending", cause)) | branch.lost


def _costs(job: LiveJob) -> list[tuple[float, float]]:
    """Return what each request cost this call, and when it was paid for. NaN is unknown."""
    reused = [row for row, flag in enumerate(job.state.reused) if flag]
    items = listings.items(job.state, origins.of(job, reused))
    original = items["original_cost"].where(items["reused"], items["cost"])
    return list(zip(items["cost"], original, strict=True))


def _sum(total: float | None, cost: float) -> float | None:
    return None if total is None or pd.isna(cost) else total + cost
