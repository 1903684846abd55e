"""The record of which rows each request showed, by which a later call finds the paid orders.

A round is stored before it is asked, as a step of its job, so it outlasts a prune and travels with
saved answers. A short row could be guessed from its digest, so rows are named under a key that
only several of the table's rows unlock.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nbagents._core import row_locks
from nbagents._core.values import Json, digest, dumps
from nbagents._store import lookups
from nbagents._store.store import Store

Digests = tuple[str | None, ...]  # of some rows as they were listed, or None if the table lacks one

_TAG = 16  # characters


class Request(NamedTuple):
    """A group of rows, and the name and size of the ``pool`` of rows that it was drawn from."""

    rows: Digests
    pool: str
    pool_size: int


class Schedule:
    """The ``rounds`` of one question, each with its requests by their task keys.

    A call that sets stored orders aside begins a generation, in which they no longer count.
    ``grown`` has the larger pools that each one has become, as rows were added to it.
    """

    def __init__(self, store: Store, question: str, digests: Sequence[str]) -> None:
        self._start, self._digests = f"round {question} ", digests
        steps = store.ask(lookups.table_steps, self._start)
        locks = {dumps(step["lock"]): step["lock"] for step in steps}
        keys = dict(zip(locks, row_locks.unlock_each([*locks.values()], digests), strict=True))
        opened = [(key, step) for step in steps if (key := keys[dumps(step["lock"])])]
        opened.sort(key=lambda pair: pair[1]["generation"])
        self._key = opened[0][0] if opened else None
        self._generation = opened[-1][1]["generation"] if opened else 0
        self._replaced: Collection[str] = ()
        tags = {key: {_tag(key, one): one for one in digests} for key in dict(opened)}
        ended = {
            _masked(key, task, salt): step["generation"]
            for key, step in opened
            for task, salt in map(str.split, step["replaces"])
        }
        self.grown: dict[str, list[str]] = {}
        for pool, larger in (pair for _, step in opened for pair in step["grown"].items()):
            self.grown.setdefault(pool, []).append(larger)
        self.rounds = [
            {
                task: Request(tuple(map(tags[key].get, names)), pool, int(size))
                for masked, pool, size, *names in map(str.split, step["requests"])
                if ended.get(task := _masked(key, masked, *names), 0) <= step["generation"]
            }
            for key, step in opened
        ]

    def replace(self, tasks: Collection[str]) -> None:
        """Have the next step say that later calls are to leave these requests out too."""
        self._replaced, self._generation = tasks, self._generation + bool(tasks)

    @functools.cached_property
    def _lock(self) -> tuple[bytes, Json]:
        return row_locks.lock(self._digests, self._key)

    def pool_name(self, digests: Sequence[str]) -> str:
        return _tag(self._lock[0], digest(" ".join(digests)))

    def step(self, requests: Mapping[str, Request]) -> tuple[str, Json]:
        """Return the name and the value that record a round."""
        (key, lock), lines = self._lock, []
        for task, (rows, pool, size) in requests.items():
            names = [_tag(key, str(one)) for one in rows]
            lines.append(" ".join([_masked(key, task, *names), pool, str(size), *names]))
        salted = ((task, _tag(key, task)) for task in sorted(self._replaced))
        replaces, self._replaced = [f"{_masked(key, t, salt)} {salt}" for t, salt in salted], ()
        value = {"lock": lock, "generation": self._generation}
        value |= {"requests": lines, "replaces": replaces}
        value["grown"] = {pool: larger[-1] for pool, larger in sorted(self.grown.items())}
        return self._start + digest(dumps(value)), value


def _tag(key: bytes, digest: str) -> str:
    return row_locks.tag(key, digest)[:_TAG]


def _masked(key: bytes, task: str, *salts: str) -> str:
    """Mask a task's key, or unmask it."""
    mask = row_locks.tag(key, digest(" ".join(salts)))
    return f"{int(task, 16) ^ int(mask, 16):0{len(task)}x}"
