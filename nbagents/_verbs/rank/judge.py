"""The jobs in which a model orders groups of rows, and the orders that earlier calls paid for."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import pydantic

from nbagents._core import row_orders
from nbagents._core.errors import JobError
from nbagents._core.events import Emitter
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
from nbagents._verbs.rank.rounds import Shown
from nbagents._verbs.rank.schedule import Request, Schedule
from nbagents._verbs.rank.scores import Order

_REJECTED = "request rejected"


class _Verdict(NamedTuple):
    shown: Request
    letters: Sequence[str]  # from best to worst
    at: int | None


class Judge:
    """One call's jobs, under one cap. ``errors`` has the groups that it got no order for."""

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
        self._of_digest = defaultdict[str | None, list[int]](list)
        for entry, key in enumerate(entries.digests):
            self._of_digest[key].append(entry)
        self._verdicts: dict[str, _Verdict] = {}  # by task key
        self.errors: dict[Request, str] = {}
        self.rounds: list[LiveJob] = []
        self.paused, self._stop = False, list[JobError]()

    def recall(self) -> list[list[Request]]:
        """Take in the orders that are stored, and return the rounds that lack some."""
        rounds = [*self._schedule.rounds()] if self._call.reuse else []
        requests = dict(sorted(item for found in rounds for item in found.items()))
        whole = [shown for shown in requests.values() if None not in shown]
        answered = self._prepared(whole, "").answers()
        if answered:
            self._run([whole[at] for at in sorted(answered)], "earlier rounds")
        # An order that has lost some of its rows still holds for the others.
        keys, plan = [key for key, shown in requests.items() if None in shown], self._plan
        stored = self._environment.store.ask(lookups.answers, plan.identities, keys, plan.accepted)
        for key, answer in stored.items():
            if not answer.files:  # Without its rows, what its tools read cannot be checked.
                letters = json.loads(answer.result)[FIELD]
                self._verdicts[key] = _Verdict(requests[key], letters, answer.at)
        lacking = (found for found in rounds if found.keys() - self._verdicts.keys())
        return [[shown for shown in found.values() if None not in shown] for found in lacking]

    def finish(self, requests: Sequence[Request], in_doubt: Sequence[bool]) -> bool:
        """Go on with a round as it was, since its job may have a batch out. Say if it asked."""
        done = {verdict.shown for verdict in self._verdicts.values()}
        wanted = {
            shown
            for shown in set(requests) - done - self.errors.keys()
            if any(in_doubt[entry] for key in shown for entry in self._of_digest[key])
        }
        if wanted:
            self._run([shown for shown in requests if shown in wanted or shown in done])
        return bool(wanted)

    def ask(self, groups: Sequence[Shown]) -> None:
        digests = self._entries.digests
        self._run([*dict.fromkeys(tuple(digests[entry] for entry in one) for one in groups)])

    def last_job(self) -> LiveJob:
        """A table with nothing to compare gets an empty job."""
        if self._stop and not self._verdicts:
            raise self._stop[0]
        if not self.rounds:
            self._run([])
        return self.rounds[-1]

    def orders(self) -> list[Order]:
        """Return the same list for the same answers, however they came."""
        return [order for _, one in sorted(self._verdicts.items()) for order in self._orders(one)]

    def times(self) -> dict[int, int | None]:
        """Return when each entry's oldest order was given."""
        newest_first = sorted(self._verdicts.values(), key=lambda one: -(one.at or 0))
        return {e: one.at for one in newest_first for o in self._orders(one) for e in o.rows}

    def failures(self) -> list[tuple[Shown, str]]:
        return [(one, cause) for shown, cause in self.errors.items() for one in self._groups(shown)]

    def asked(self) -> set[Shown]:
        requests = [*self.errors, *(verdict.shown for verdict in self._verdicts.values())]
        return {group for shown in requests if None not in shown for group in self._groups(shown)}

    def _orders(self, verdict: _Verdict) -> Iterator[Order]:
        shown, positions = verdict.shown, [*map(LETTERS.index, verdict.letters)]
        places = {shown[at]: 0.5 - at / (len(shown) - 1) for at in positions}
        for rows in self._groups(places):
            yield Order(rows, tuple(places[self._entries.digests[entry]] for entry in rows))

    def _groups(self, digests: Iterable[str | None]) -> Iterator[Shown]:
        """Yield the entries that some rows are in each block, where they are several."""
        found = defaultdict[int, list[int]](list)
        for entry in (entry for key in digests for entry in self._of_digest[key]):
            found[self._entries.blocks[entry]].append(entry)
        return (tuple(entries) for entries in found.values() if len(entries) > 1)

    def _prepared(self, requests: Sequence[Any], name: str) -> PreparedCall:
        call = dataclasses.replace(self._call, name=name or None)
        return PreparedCall.of(self._entries.requests(requests), call, self._environment)

    def _run(self, requests: Sequence[Any], title: str = "") -> None:
        title = title or f"round {len(self.rounds) + 1}"
        prepared = self._prepared(requests, f"{self._tag} {title}: {self._name}")
        keys = prepared.items.keys
        if requests:
            prepared = _Recorded(**vars(prepared), step=self._schedule.step(keys, requests))
        try:
            job, stop = self.jobs.run(prepared), []
        except JobError as error:
            job, stop = self.jobs.latest, [error]
        self.rounds.append(job)
        state = job.state
        for at, letters in enumerate(field_values(state, job.corrections(), state.results)[FIELD]):
            if letters is not None:
                answer = state.answer(at)
                self._verdicts[keys[at]] = _Verdict(requests[at], letters, answer and answer.at)
            elif at in state.errors:
                self.errors[requests[at]] = state.errors[at]
        left = [requests[at] for at in state.rows(PENDING)]
        if left and self._may_be_one_row(left, cause := state.error or ""):
            self.errors |= dict.fromkeys(left, cause[cause.index(_REJECTED) :])
            self._stop += stop
        elif stop:
            raise stop[0]
        else:
            self.paused = bool(left)

    def _may_be_one_row(self, left: Sequence[Request], cause: str) -> bool:
        """A job blames the server if it rejects all it gets, but that may be one row's requests."""
        sound = {key for verdict in self._verdicts.values() for key in verdict.shown}
        return _REJECTED in cause and len(left) <= 2 and not any(map(sound.issuperset, left))


@dataclasses.dataclass(frozen=True)
class _Recorded(PreparedCall):
    """A round that stores its step first, so that no crash leaves an order that none can find."""

    step: tuple[str, Json]

    def before_spending(self, job: Any) -> None:
        name, value = self.step
        if not job.environment.store.ask(lookups.table_step, name, job.id):
            with job.writing() as writer:
                Emitter(writer.record)("step", name=name, value=value)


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
