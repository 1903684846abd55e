"""Having Python look for reference cycles less often while rows run.

Each row in flight holds hundreds of objects and leaves no cycle. At Python's own threshold, the
searches for cycles take a third of a job's CPU, and each full one stops all rows.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_THRESHOLD = 200_000  # more objects than before, for which a search begins
_runs: set[object] = set()
_usual = 0


@contextlib.contextmanager
def collected_rarely() -> Iterator[None]:
    """A user's higher threshold, or 0 for never, stays as it is."""
    global _usual
    if 0 < (before := gc.get_threshold()[0]) < _THRESHOLD:
        _usual = before
        gc.set_threshold(_THRESHOLD)
    _runs.add(run := object())
    try:
        yield
    finally:
        _runs.remove(run)
        if not _runs and _usual and gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(_usual)
