"""The jobs in which a model orders groups of rows, and the orders that earlier calls paid for."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal

import pydantic

from nbagents._core import row_orders
from nbagents._core.errors import JobError, Unanswered
from nbagents._core.row_orders import FIELD, LETTERS
from nbagents._core.state import PENDING
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups
from nbagents._tables.merge import field_values
from nbagents._verbs.group import Group
from nbagents._verbs.rank.entries import FILES, ROWS, Entries
from nbagents._verbs.rank.rounds import WHOLE, Shown
from nbagents._verbs.rank.schedule import Digests, Request, Schedule
from nbagents._verbs.rank.verdicts import Verdict, Verdicts

_REJECTED = "request rejected"


class Judge:
    """One call's jobs, under one cap."""

    def __init__(
        self, entries: Entries, call: Call, environment: Environment, size: int, seed: int
    ) -> None:
        opening = row_orders.opening(entries.template)
        self._entries, self._environment = entries, environment
        self._name = call.name or " ".join(call.instruction.split())[:40]
        self._call = dataclasses.replace(
            call,
            instruction=opening.replace("{", "{{").replace("}", "}}") + f"{{{ROWS}}}",
            output_schema=_schema(size),
            attachments=FILES if entries.template.files else None,
            columns=None,
            prefix="",
            on_missing="ask",
            output_csv_path=None,
        )
        self._plan = self._prepared([], "").plan
        self._question = digest(dumps([self._plan.identity, opening, seed]))
        self._tag = f"rank {digest(dumps([self._question, entries.digests]))[:6]}"
        self.jobs = Group([self._tag], self._plan, ["rank", opening, seed], entries.digests)
        self._schedule = Schedule(environment.store, self._question, entries.digests)
        self.verdicts = Verdicts(entries, self._schedule.grown)
        self.rounds: list[LiveJob] = []
        self.paused, self._stop = False, list[JobError]()

    def recall(self) -> list[list[Request]]:
        """Take in the orders that are stored, and return the rounds that lack some."""
        rounds, store, plan = self._schedule.rounds, self._environment.store, self._plan
        requests = dict(sorted({k: one for found in rounds for k, one in found.items()}.items()))
        ours = [key for key, (rows, *_) in requests.items() if 2 * rows.count(None) <= len(rows)]
        if not self._call.reuse:
            self._schedule.replace(ours)
            return []
        whole = [request for request in requests.values() if None not in request.rows]
        if answered := self._prepared(whole, "").answers():
            self._run([whole[at] for at in sorted(answered)], "earlier rounds")
        # An order that has lost some of its rows still holds for the others.
        partial = [key for key, request in requests.items() if None in request.rows]
        stored = store.ask(lookups.answers, plan.identities, partial, plan.accepted)
        for key, answer in stored.items():
            if not answer.files:  # Without its rows, what its tools read cannot be checked.
                letters = json.loads(answer.result)[FIELD]
                self.verdicts.given[key] = Verdict(requests[key], letters, answer.at)
        if plan.since:
            unused, any_age = (
                [*set(ours) - self.verdicts.given.keys()],
                plan.accepted._replace(since=0),
            )
            self._schedule.replace(store.ask(lookups.answers, plan.identities, unused, any_age))
        lacking = (found for found in rounds if found.keys() - self.verdicts.given.keys())
        return [[one for one in found.values() if None not in one.rows] for found in lacking]

    def finish(self, requests: Sequence[Request], in_doubt: Sequence[bool]) -> bool:
        """Go on with a round as it was, since its job may have a batch out. Say if it asked."""
        done = self.verdicts.answered()
        wanted = {
            rows
            for rows in {request.rows for request in requests} - done - self.verdicts.errors.keys()
            if any(in_doubt[entry] for key in rows for entry in self.verdicts.entries_of[key])
        }
        if wanted:
            self._run([one for one in requests if one.rows in wanted or one.rows in done])
        return bool(wanted)

    def ask(self, groups: Sequence[Shown]) -> None:
        digests, blocks = self._entries.digests, self._entries.blocks
        for (pool, block), rivals in self.verdicts.rivals().items():
            name, size = self._pools[block]
            if pool != name and size > rivals >= WHOLE * size:
                self._schedule.grown.setdefault(pool, []).append(name)
        pools = {tuple(digests[at] for at in one): self._pools[blocks[one[0]]] for one in groups}
        self._run([Request(rows, *pool) for rows, pool in pools.items()])

    @functools.cached_property
    def _pools(self) -> dict[int, tuple[str, int]]:
        blocks = defaultdict[int, list[str]](list)
        for block, key in zip(self._entries.blocks.tolist(), self._entries.digests, strict=True):
            blocks[block].append(key)
        return {
            block: (self._schedule.pool_name(keys), len(keys)) for block, keys in blocks.items()
        }

    def last_job(self) -> LiveJob:
        """A table with nothing to compare gets an empty job."""
        if self._stop and not self.verdicts.given:
            raise self._stop[0]
        if not self.rounds:
            self._run([])
        return self.rounds[-1]

    def _prepared(self, requests: Sequence[Request], name: str) -> PreparedCall:
        call = dataclasses.replace(self._call, name=name or None)
        frame = self._entries.requests([[*map(str, request.rows)] for request in requests])
        return PreparedCall.of(frame, call, self._environment)

    def _run(self, requests: Sequence[Request], title: str = "") -> None:
        title = title or f"round {len(self.rounds) + 1}"
        prepared = self._prepared(requests, f"{self._tag} {title}: {self._name}")
        keys = prepared.items.keys
        if requests:
            step = self._schedule.step(dict(zip(keys, requests, strict=True)))
            prepared = _Recorded(**vars(prepared), step=step)
        try:
            job, stop = self.jobs.run(prepared), []
        except Unanswered:
            raise Unanswered(
                'reuse="only" sends nothing, and the stored orders do not rank these rows. Leave '
                "it out, or load the saved answers of this call.",
                len(self._entries.digests),
            ) from None
        except JobError as error:
            job, stop = self.jobs.latest, [error]
        self.rounds.append(job)
        state = job.state
        for at, letters in enumerate(field_values(state, job.corrections(), state.results)[FIELD]):
            if letters is not None:
                answer = state.answer(at)
                self.verdicts.given[keys[at]] = Verdict(requests[at], letters, answer and answer.at)
            elif at in state.errors:
                self.verdicts.errors[requests[at].rows] = state.errors[at]
        left = [requests[at].rows for at in state.rows(PENDING)]
        if left and self._may_be_one_row(left, cause := state.error or ""):
            self.verdicts.errors |= dict.fromkeys(left, cause[cause.index(_REJECTED) :])
            self._stop += stop
        elif stop:
            raise stop[0]
        else:
            self.paused = bool(left)

    def _may_be_one_row(self, left: Sequence[Digests], cause: str) -> bool:
        """A job blames the server if it rejects all it gets, but that may be one row's requests."""
        sound = {key for rows in self.verdicts.answered() for key in rows}
        return _REJECTED in cause and len(left) <= 2 and not any(map(sound.issuperset, left))


@dataclasses.dataclass(frozen=True)
class _Recorded(PreparedCall):
    """A round that stores its step first, so that no crash leaves an order that none can find."""

    step: tuple[str, Json]

    def before_spending(self, job: Any) -> None:
        job.keep_table_step(*self.step)


def _each_once(order: list[str], info: pydantic.ValidationInfo) -> list[str]:
    assert info.context is not None
    letters = [*LETTERS[: info.context[ROWS].count("\n") + 1]]
    if sorted(order) != letters:
        raise ValueError(f"list each of {', '.join(letters)} exactly once, and nothing else")
    return order


@functools.cache
def _schema(size: int) -> Any:
    letter: Any = Literal[tuple(LETTERS[:size])]
    members: Json = {FIELD: (list[letter], ...)}
    check: dict[str, Callable[..., Any]] = {"check": pydantic.field_validator(FIELD)(_each_once)}
    closed = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model("Order", __config__=closed, __validators__=check, **members)
