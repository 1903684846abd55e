"""Work that the rows of a job share: done by one row at a time, and kept in bounded memory."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import time
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Generic, Protocol, TypeVar

from nbagents._core.faults import ToolBroken, ToolError
from nbagents._core.work import Context

_DAY, _ENTRY_BYTES = 24 * 3600, 1_000


class Sized(Protocol):
    """A result that knows about how many bytes it holds."""

    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Sized)


@contextlib.asynccontextmanager
async def waited_for(
    lock: asyncio.Lock | asyncio.Semaphore, context: Context
) -> AsyncIterator[None]:
    """Hold a lock. The wait for it is off the row's clock."""
    with context.off_clock():
        await lock.acquire()
    try:
        yield
    finally:
        lock.release()


class _Queue:
    """The rows that want one result. If the first is cancelled, the next does the work."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.breakage: ToolBroken | None = None


class Shared(Generic[T]):
    """Results by key. Past ``room`` bytes, those that were used longest ago are dropped.

    An error that is news for a model is kept for ``errors`` seconds. A breakage is never kept.
    """

    def __init__(self, room: int, errors: float = 0) -> None:
        self._room, self._errors = room, errors
        self._kept: OrderedDict[Hashable, tuple[T | ToolError, float, int]] = OrderedDict()
        self._queues = weakref.WeakValueDictionary[Hashable, _Queue]()

    async def get(self, key: Hashable, context: Context, make: Callable[[], Awaitable[T]]) -> T:
        queue = self._queues.setdefault(key, _Queue())
        before = queue.breakage
        async with waited_for(queue.lock, context):
            if (kept := self._kept.get(key)) and time.monotonic() < kept[1]:
                self._kept.move_to_end(key)
                if isinstance(kept[0], ToolError):
                    raise copy.copy(kept[0])
                return kept[0]
            if queue.breakage and queue.breakage is not before:  # It broke while this row waited.
                raise copy.copy(queue.breakage)
            try:
                made = await make()
            except ToolBroken as error:
                queue.breakage = copy.copy(error)  # A copy has no traceback to hold a page.
                raise
            except ToolError as error:
                self._keep(key, copy.copy(error), self._errors, 0)
                raise
            self._keep(key, made, _DAY, made.size)
            return made

    def _keep(self, key: Hashable, value: T | ToolError, seconds: float, size: int) -> None:
        if key in self._kept:
            self._room += self._kept.pop(key)[2]
        self._kept[key] = value, time.monotonic() + seconds, size + _ENTRY_BYTES
        self._room -= size + _ENTRY_BYTES
        while self._room < 0:
            self._room += self._kept.popitem(last=False)[1][2]
