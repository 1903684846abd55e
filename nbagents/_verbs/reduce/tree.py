"""Reducing entries level by level. Each level is an ordinary job, with a row for each batch."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from nbagents._api import listings, running
from nbagents._api.job import raise_if_stopped
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json, digest, dumps
from nbagents._engine.budget import Budget
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups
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


@dataclass
class Branch:
    """One group on its way up. ``lost`` has the status and error of rows that fell out."""

    task: str
    entries: list[Entry]
    lost: dict[int, tuple[str, str]]
    result: Json | None = None
    cost: float | None = 0.0


@dataclass
class Tree:
    """One reduction: its levels of jobs, under one budget."""

    call: Call
    environment: Environment
    context_tokens: int
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.call = dataclasses.replace(self.call, instruction=_ROWS, output_schema=Cited)
        self._plan = Plan.of(self.call, self.environment)

    def room(self, task: str) -> int:
        """Return the bytes of entries that a request can hold beside an answer and its repair."""
        fixed = _FRAMING + batches.size(task + self._plan.config.profile.instructions)
        if (room := (self.context_tokens * _BYTES_A_TOKEN - fixed) * 3 // 5) < _LEAST_ROOM:
            raise AgentsError(
                f"context_tokens={self.context_tokens:,} leaves no room for rows beside the "
                f"instruction. Give at least {(fixed + 2 * _LEAST_ROOM) // _BYTES_A_TOKEN:,}."
            )
        return room

    def climb(self, branches: Sequence[Branch], name: str) -> None:
        """Give each branch its result, or the reason why its rows have none."""
        leaves = [[b.task, digest("".join(e.line for e in b.entries))] for b in branches]
        tag = f"reduce {digest(dumps([self._plan.identity, self.context_tokens, leaves]))[:8]}"
        level, budget = 1, self._budget(tag)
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
            job = running.run(PreparedCall.of(frame, call, self.environment), budget)
            raise_if_stopped(job)
            self.notices += [text for text in job.state.notices if text not in self.notices]
            self._collect(job, nodes)
            if job.state.progress.pending:
                return self._pause(job, branches)
            level += 1

    def _request(self, task: str, batch: Sequence[Entry]) -> Json:
        limit = self.room(task) // 3  # so that a batch holds at least two, and the tree narrows
        entries = "\n".join(entry.line for entry in batch)
        return {"task": task, "entries": entries, "words": limit // _BYTES_A_WORD, "limit": limit}

    def _budget(self, tag: str) -> Budget | None:
        """Return the cap on all levels together, with what earlier calls spent on this tree."""
        if (cap := self._plan.call.max_cost) is None:
            return None
        self.environment.store.update_index()
        jobs = self.environment.store.ask(lookups.named, tag) if self.call.reuse else []
        return Budget(cap, {job.id: job.counted for job in jobs})

    def _collect(self, job: LiveJob, nodes: Sequence[tuple[Branch, Sequence[Entry]]]) -> None:
        state, costs = job.state, listings.items(job.state, {})["cost"].tolist()
        for branch, _ in nodes:
            branch.entries = []
        pending = set()
        for at, (branch, batch) in enumerate(nodes):
            rows = tuple(dict.fromkeys(row for entry in batch for row in entry.rows))
            unknown = branch.cost is None or pd.isna(costs[at])
            branch.cost = None if unknown else branch.cost + costs[at]
            if text := state.results[at]:
                line = batches.summary_line(**json.loads(text))
                branch.entries.append(Entry(line, rows, batch[-1].anchor))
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
