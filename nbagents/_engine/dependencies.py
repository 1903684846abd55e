"""The files that a row's result depends on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nbagents._core.values import file_digest
from nbagents._core.work import Task

_PATH = re.compile(r"[\w~./\\-]*\w")
_MOST_WORDS = 500


class Dependencies:
    """The files that one row has touched, each as it was at the first touch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[Path, tuple[int, int] | None] = {}

    def touch(self, path: Path) -> None:
        path = self._folder / path
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)

    def touch_named(self, task: Task) -> None:
        for path in named_files(task, self._folder):
            self.touch(path)

    def digests(self, *, writes: bool) -> dict[str, str]:
        """Digest each file as it is now.

        A worker that ``writes`` may have changed it itself. Otherwise someone changed it under the
        worker, and no digest must match, so that the row runs again.
        """
        return {
            self._name(path): file_digest(path) if writes or stamp == _stamp(path) else "changed"
            for path, stamp in self._stamps.items()
        }

    def _name(self, path: Path) -> str:
        inside = path.is_relative_to(self._folder)
        return (path.relative_to(self._folder) if inside else path).as_posix()


def named_files(task: Task, folder: Path) -> Iterator[Path]:
    """Yield the files that a cell, or a word of the prompt, is the path of."""
    cells = [cell.strip() for cell in task.cells.values() if isinstance(cell, str)]
    words = [word for word in _PATH.findall(task.prompt[:50_000]) if "." in word or "/" in word]
    for name in dict.fromkeys(cells + words[:_MOST_WORDS]):
        if len(name) < 1024 and os.path.isfile(path := os.path.join(folder, name)):
            yield Path(os.path.normpath(path))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return (0, 0) if path.is_dir() else (found.st_mtime_ns, found.st_size)
