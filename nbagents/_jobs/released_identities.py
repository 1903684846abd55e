"""Which task the answers under a released identity belong to.

A released identity shows a tool's text, and neither its helpers nor the values that it holds. So
the first task to run with it takes its answers, and for a task that differs they are stale.
"""

from __future__ import annotations

import contextlib
import uuid
from dataclasses import dataclass
from pathlib import Path

from nbagents._core.busy_files import retried


@dataclass(frozen=True)
class Claim:
    """A task's claim on the answers that are stored under some released identities."""

    store: Path
    task: str
    released_task: str  # the same for each of ``identities``
    identities: tuple[str, ...]

    @property
    def is_first(self) -> bool:
        return not self._read(f"{self.released_task}.owner")

    def granted(self) -> list[str]:
        """Return the identities that count, also those of the task before a comment changed."""
        ours = self._read(f"{self.released_task}.owner") in ([], [self.task])
        return [*(self.identities if ours else ()), *self._read(f"{self.task}.released")]

    def record(self) -> None:
        if self.identities and self.is_first:
            if self.task != self.released_task:
                self._write(f"{self.task}.released", list(dict.fromkeys(self.granted())))
            self._write(f"{self.released_task}.owner", [self.task])

    def _read(self, name: str) -> list[str]:
        with contextlib.suppress(OSError):
            return retried((self.store / name).read_text, "ascii", "replace").split()
        return []

    def _write(self, name: str, digests: list[str]) -> None:
        draft = self.store / f"{uuid.uuid4()}.tmp"
        draft.write_text("\n".join(digests), "ascii")
        retried(draft.replace, self.store / name)
