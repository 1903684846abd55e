"""The jobs in which a model chooses among each record's candidates."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbagents._core import limits
from nbagents._core.errors import AgentsError, suggest
from nbagents._core.int_arrays import pack, unpack
from nbagents._core.state import STATUS_NAMES
from nbagents._core.template import Template
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs import embeddings
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.links import prompt
from nbagents._jobs.links.corrections import Correction
from nbagents._jobs.links.job import LinkJob
from nbagents._jobs.links.targets import TableTargets
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups
from nbagents._tables.merge import confidence_columns, field_values
from nbagents._verbs import added_columns
from nbagents._verbs.group import Group
from nbagents._verbs.match.records import NO_RECORD, Records, listed
from nbagents._verbs.match.search import Search, Side

PAIRS = "pairs"  # in attrs: what an audit needs to put the linked rows side by side

_MOST_CANDIDATES, _ID_CHARACTERS = 100, 60

Offered = Mapping[int, Sequence[int]]  # by record, its candidates in the order that they are shown


@dataclass(frozen=True)
class Choice(added_columns.Outcome):
    """What became of one row. ``picked`` has the model's records, or None without an answer."""

    picked: Sequence[int] | None = None
    confidence: float | None = None


class Chooser:
    """One call's search and jobs, under one cap. Without ``right``, a table meets itself."""

    def __init__(
        self,
        left: Records,
        right: Records | None,
        call: Call,
        environment: Environment,
        candidates: int,
        embedder: Any,
    ) -> None:
        if (size := limits.whole_number("candidates", candidates)) > _MOST_CANDIDATES:
            raise AgentsError(f"candidates can be at most {_MOST_CANDIDATES}, not {size:,}.")
        self.left, self.right, self.size = left, right or left, size
        known = {*left.frame.columns, *self.right.frame.columns}
        for name in set(listed(call.columns)) - known:
            raise AgentsError(f"{name!r} in columns= names no column. {suggest(name, known)}")
        Template.parse(call.instruction, list(left.frame.columns))
        added_columns.check(call, len(left.frame))
        self._call = dataclasses.replace(
            call,
            columns=None,
            output_csv_path=None,
            output_schema={prompt.FIELD: ["1", prompt.NONE]},
        )
        self._environment = environment
        same_call = digest(dumps([call.instruction, left.shown, self.right.shown]))[:6]
        words = call.name or " ".join(call.instruction.split())[:40]
        verb, plan = "match" if right else "dedupe", Plan.of(self._call, environment)
        self._name, rows = f"{verb} {same_call}: {words}", [*left.shown, *self.right.shown]
        self.jobs = Group([f"{verb} {same_call}"], plan, [verb, call.instruction], rows)
        self._embedder, self._two_tables, self._plan = embedder, bool(right), plan
        self._job: LiveJob | None = None  # the latest to choose
        self._table = TableTargets(self.right.frame, self.right.columns)
        self._held: dict[LinkJob, list[int]] = {}  # the left rows of each job
        self._searches: dict[str, Json] = {}  # those that no job has stored yet, by name

    @functools.cached_property
    def _search(self) -> Search | None:
        return Search(*self._sides) if self._sides else None

    @functools.cached_property
    def _sides(self) -> tuple[Side, Side | None] | None:
        """Building them may run jobs, which embed the texts."""
        if not (self.left.texts and self.right.texts):
            return None
        queries = self._side(self.left, self._embedder)
        return queries, self._side(self.right, self._embedder) if self._two_tables else None

    def _side(self, records: Records, embedder: Any) -> Side:
        vectors = None
        if isinstance(embedder, str) and embedder in self.left.frame:
            if embedder not in records.frame:
                raise AgentsError(f"The right table needs the column of vectors {embedder!r} too.")
            first = [rows[0] for rows in records.rows]
            vectors = embeddings.of_column(records.frame[embedder].iloc[first])
        elif embedder is not None:
            name, run = f"{self._name}, embedding", self.jobs.run
            vectors = embeddings.vectors(
                records.texts, embedder, self._plan, run, name, records.keys
            )
        return Side(records.texts, records.blocks, vectors, records.short)

    def nearest(
        self, records: Sequence[int], size: int, groups: Sequence[int] | None = None
    ) -> dict[int, list[int]]:
        """Return the nearest candidates of some records, best first. ``groups``: see ``Search``."""
        found = self._searched(records, size, groups) if records else None
        lists = [[]] * len(records) if found is None else found.tolist()
        return {r: [at for at in near if at >= 0] for r, near in zip(records, lists, strict=True)}

    def _searched(
        self, records: Sequence[int], size: int, groups: Sequence[int] | None
    ) -> np.ndarray | None:
        """A search that took an embedder is a step of the job, since its vectors do not travel."""
        embedder = self._embedder
        if embedder is None or (isinstance(embedder, str) and embedder in self.left.frame):
            return self._search.nearest(records, size, groups) if self._search else None
        sides = [(side.texts, side.short, side.blocks) for side in (self.left, self.right)]
        searched = [
            embeddings.check(embedder).identity(),
            sides,
            self._two_tables,
            [*records],
            size,
            groups,
        ]
        name = f"candidates {digest(dumps(searched))}"
        if stored := self._environment.store.ask(lookups.table_step, name):
            found = unpack(stored["nearest"]).reshape(len(records), size)
        elif self._search:
            found = self._search.nearest(records, size, groups)
        else:
            return None
        self._searches[name] = {"nearest": pack(found)}
        self._store_searches()
        return found

    def answered_by_a_release(self, *, many: bool) -> dict[int, list[int]]:
        """Return the candidates that a release gave each record whose answer is stored and sound.

        Where a long column may have kept a match from them, only a single match is sound.
        """
        left, size = self.left, self.size
        if not (self._plan.task.has_releases and self._sides):
            return {}
        found = Search(*self._sides, as_released=True).nearest(range(len(left.texts)), size)
        offered = self._in_order({r: near[near >= 0].tolist() for r, near in enumerate(found)})
        rows = [row for row, record in enumerate(left.of_row) if offered.get(record)]
        answers = self._prepared(rows, offered, size, many, "").answers()
        picks = {left.of_row[rows[at]]: json.loads(a.result) for at, a in answers.items()}
        if left.short or self.right.short:
            picks = (
                {} if many else {r: p for r, p in picks.items() if p[prompt.FIELD] != prompt.NONE}
            )
        return {record: offered[record] for record in picks}

    def _in_order(self, nearest: Offered) -> dict[int, list[int]]:
        """The search's ranking would sway the model."""
        ours, theirs = self.left.shown, self.right.shown
        return {
            record: sorted(near, key=lambda at: digest(f"{ours[record]}\0{theirs[at]}"))
            for record, near in nearest.items()
        }

    def _store_searches(self) -> None:
        while (job := self._job) and self._searches:
            job.keep_table_step(*self._searches.popitem())

    def choose(
        self, nearest: Offered, rows: Sequence[int], size: int, *, many: bool, step: str = ""
    ) -> tuple[dict[int, Choice], LinkJob]:
        """Ask about those of these rows that have candidates, in one job."""
        left, offered = self.left, self._in_order(nearest)
        choices = {
            row: Choice("skipped")
            if left.of_row[row] == NO_RECORD
            else Choice("completed", picked=[])
            for row in rows
        }
        # The first job also holds the rows without candidates, so that a person can link them.
        held = [row for row in rows if offered.get(left.of_row[row]) or not step]
        held = [row for row in held if left.of_row[row] != NO_RECORD]
        job = self._job = self.jobs.run(self._prepared(held, offered, size, many, step))
        assert isinstance(job, LinkJob)
        job.table, self._held[job] = self._table, held
        self._store_searches()
        state = job.state
        rated = confidence_columns(state, prompt.FIELD, {}, state.results).values()
        sure = next(iter(rated), [None] * len(held))
        for at, pick in enumerate(field_values(state, {}, state.results)[prompt.FIELD]):
            if not (near := offered.get(left.of_row[held[at]])):
                continue
            numbers = prompt.numbers_in(pick)
            if pick is None:
                choice = Choice(STATUS_NAMES[state.statuses[at]], state.errors.get(at))
            elif (highest := max(numbers, default=0)) > len(near):
                error = f"no such candidate: {highest} was picked, of {len(near)}. Correct the row."
                choice = Choice("failed", error)
            else:
                picked, answer = [near[n - 1] for n in numbers], state.answer(at)
                choice = Choice("completed", None, answer.at if answer else None, picked, sure[at])
            choices[held[at]] = choice
        return choices, job

    def corrections(self, job: LinkJob) -> dict[int, Correction]:
        """Return the corrections of a job's rows, by their position in the left table."""
        return {self._held[job][at]: one for at, one in job.link_corrections().by_row.items()}

    def _prepared(
        self, rows: Sequence[int], offered: Offered, size: int, many: bool, step: str
    ) -> PreparedCall:
        left, shown, call = self.left, self.right.shown, self._call
        records = [left.of_row[row] for row in rows]
        candidates = [[shown[at] for at in offered.get(record, ())] for record in records]
        columns = {
            prompt.ITEM: [left.texts[record][:_ID_CHARACTERS] for record in records],
            prompt.RECORD: [left.shown[record] for record in records],
            prompt.CANDIDATES: [*map(prompt.numbered, candidates)],
        }
        asking = dataclasses.replace(
            call,
            instruction=prompt.instruction(call.instruction, many=many),
            output_schema=prompt.schema(size, many=many),
            id_column=prompt.ITEM if call.id_column is None else call.id_column,
            prefix=prompt.PREFIX,
            name=self._name + step,
        )
        frame = left.frame.take(np.array(rows, int)).assign(**columns)
        prepared = PreparedCall.of(frame, asking, self._environment)
        alone = {at for at, texts in enumerate(candidates) if not texts} - prepared.unsent.rows
        unsent = dataclasses.replace(prepared.unsent, skipped=sorted(alone))
        return _Prepared(prepared.plan, prepared.table, prepared.items, unsent, self._table)


@dataclass(frozen=True)
class _Prepared(PreparedCall):
    """A call whose rows can be corrected while they run."""

    targets: TableTargets

    def before_spending(self, job: LinkJob) -> None:
        job.table = self.targets


def misnumbered(choices: Sequence[Choice]) -> list[str]:
    """The job counts these rows as answered, so its own warning leaves them out."""
    count = sum((choice.error or "").startswith("no such candidate") for choice in choices)
    return [f"{count:,} rows failed: their pick was no candidate. See result_error."] * bool(count)
