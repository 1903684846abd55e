"""Files that another program holds for a moment.

Windows refuses to replace, remove and sometimes read a file that a reader, a virus scanner or a
sync client has open. So do its drives under WSL and its network shares, hence no test of platform.
"""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_PATIENCE_SECONDS = 3


def retried(action: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Do something to a file, and again while that is refused. A lasting refusal is raised."""
    waited, pause = 0.0, 0.002
    while waited < _PATIENCE_SECONDS:
        with contextlib.suppress(PermissionError):
            return action(*args, **kwargs)
        time.sleep(pause)
        waited, pause = waited + pause, min(2 * pause, 0.1)
    return action(*args, **kwargs)


def discard(path: Path) -> None:
    """Remove a file that does no harm if it has to stay."""
    with contextlib.suppress(OSError):
        retried(path.unlink)


def replace_text(path: Path, text: str) -> None:
    """Write a small file whole or not at all."""
    draft = path.with_name(f"{uuid.uuid4()}.tmp")
    try:
        draft.write_text(text, encoding="utf-8")
        retried(draft.replace, path)
    finally:
        discard(draft)
