"""How many rows the process has file handles for. Sockets must leave some for the store."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator

_SPARE = 64  # for the store, exports and the user's own code
_FEWEST_ROWS = 2


class _Handles:
    """The handles that the runs of this process share. Only the shared loop uses it."""

    def __init__(self) -> None:
        self.free = math.inf
        self.claims: dict[object, float] = {}  # A run keeps its connections until it ends.


_handles = _Handles()


@contextlib.contextmanager
def rationed(per_row: int) -> Iterator[Callable[[int], int]]:
    """Yield a function from the rows that a run wants at once to the rows that it may have."""
    claims, run = _handles.claims, object()
    if not claims:
        _handles.free = _unused() - _SPARE
    claims[run] = 0

    def allowed(wanted: int) -> int:
        room = (_handles.free - sum(claims.values()) + claims[run]) / per_row
        rows = int(min(wanted, max(_FEWEST_ROWS, room)))
        claims[run] = max(claims[run], rows * per_row)
        return rows

    try:
        yield allowed
    finally:
        del claims[run]


def _unused() -> float:
    if sys.platform == "win32":  # Sockets have no such limit there.
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return math.inf
    with contextlib.suppress(OSError):
        return limit - len(os.listdir("/dev/fd"))
    return limit / 2
