"""Which model ``"local"`` means on this machine, in a store that has not used one yet."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

_ACCURATE = "HuggingFaceTB/SmolLM3-3B"
_SMALL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
HUB_IDS = (_ACCURATE, _SMALL)
_ACCURATE_NEEDS = 12_000_000_000  # bytes, with room for the user's own work
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def hub_id() -> str:
    return _ACCURATE if _memory() >= _ACCURATE_NEEDS else _SMALL


def _memory() -> int:
    """Return the bytes that the machine or the container has, or 0 on Windows."""
    if not hasattr(os, "sysconf"):
        return 0
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # With no limit, it holds "max".
            limits.append(int(Path(path).read_bytes()))
    return min(limits)
