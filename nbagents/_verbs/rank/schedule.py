"""The record of which rows each request showed, by which a later call finds the paid orders.

A round is stored before it is asked, as a step of its job, so it outlasts a prune and travels with
saved answers. A short row could be guessed from its digest, so rows are named under a key that
only several of the table's rows unlock.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from nbagents._core import row_locks
from nbagents._core.values import Json, digest, dumps
from nbagents._store import lookups
from nbagents._store.store import Store

Request = tuple[str | None, ...]  # the digest of each row as listed, or None if the table lacks it

_TAG = 16  # characters


class Schedule:
    """The rounds of one ``question``, as a table with these ``digests`` can read them."""

    def __init__(self, store: Store, question: str, digests: Sequence[str]) -> None:
        self._start, self._digests = f"round {question} ", digests
        steps = store.ask(lookups.table_steps, self._start)
        locks = {dumps(step["lock"]): step["lock"] for step in steps}
        keys = dict(zip(locks, row_locks.unlock_each([*locks.values()], digests), strict=True))
        self._opened = [(key, step) for step in steps if (key := keys[dumps(step["lock"])])]

    def rounds(self) -> Iterator[dict[str, Request]]:
        """Yield each round's requests by their task keys, the oldest round first."""
        tags = {key: {_tag(key, d): d for d in self._digests} for key in dict(self._opened)}
        for key, step in self._opened:
            yield {
                _masked(key, task, names): tuple(map(tags[key].get, names))
                for task, *names in map(str.split, step["requests"])
            }

    @functools.cached_property
    def _lock(self) -> tuple[bytes, Json]:
        return row_locks.lock(self._digests, self._opened[0][0] if self._opened else None)

    def step(self, tasks: Sequence[str], groups: Sequence[Sequence[str]]) -> tuple[str, Json]:
        """Return the name and the value that record a round."""
        key, lock = self._lock
        named = ([_tag(key, one) for one in group] for group in groups)
        pairs = zip(tasks, named, strict=True)
        requests = [" ".join([_masked(key, task, names), *names]) for task, names in pairs]
        value = {"lock": lock, "requests": requests}
        return self._start + digest(dumps(value)), value


def _tag(key: bytes, digest: str) -> str:
    return row_locks.tag(key, digest)[:_TAG]


def _masked(key: bytes, task: str, names: Sequence[str]) -> str:
    """Mask a task's key, or unmask it."""
    mask = row_locks.tag(key, digest(" ".join(names)))
    return f"{int(task, 16) ^ int(mask, 16):0{len(task)}x}"
