"""What a row's result depends on: files, what its searches found, and what it was denied.

It is stored as one mapping of text to text. A key is a file's path, with its digest, or else begins
with ``./``, which no stored path does. ``_jobs/dependency_check.py`` reads it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nbagents._core.faults import ToolError
from nbagents._core.unread_files import UNREAD
from nbagents._core.values import dumps, file_digest
from nbagents._core.work import Decision, Permission, Query, Task
from nbagents._tools.findings import SingleUseFinder
from nbagents._tools.folder import Folder

FOUND = "./found "  # then a query, with what it found in each file
WROTE = "./wrote "  # then a path, with the digest that the row left it with
DENIED = "./denied "  # then how a request was denied
WRITES = "./writes"  # The row could change files. Its value is EDITED if it is known to have.
EDITED = "edited"

_PATH = re.compile(r"[\w~./\\-]*\w")
_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,7}")
_NO_PATH = re.compile(r"[*?:\x00-\x1f](?<!^.:)")  # as in a pattern or a sentence, but for a drive
_MOST_WORDS = 500


class Dependencies:
    """All that one row has touched, found and been denied, each as it was the first time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._found: dict[Query, tuple[Folder, Mapping[str, str]]] = {}
        self._denied: set[str] = set()
        self._unread: dict[Path, str] = {}  # with the cause
        self._task = Task("")
        self._edited = False
        self._wrote: set[str] = set()  # in turns that an earlier worker of the row took

    def __bool__(self) -> bool:
        return bool(self._stamps or self._found or self._denied or self._edited or self._unread)

    def touch(self, path: Path, *, created: bool = False) -> None:
        path = self._folder / path
        if path not in self._stamps:
            self._stamps[path] = None if created else _stamp(path)

    def touch_named(self, task: Task) -> None:
        self._task = task
        for path in (*named_files(task, self._folder), *_missing_files(task, self._folder)):
            self.touch(path)

    def unread(self, path: str, cause: str) -> None:
        self._unread[Path(os.path.normpath(self._folder / path))] = cause

    def found(self, query: Query, findings: Mapping[str, str]) -> None:
        self._found.setdefault(query, (Folder(self._folder, Path(query.store)), findings))

    def decided(self, permission: Permission, decision: Decision) -> None:
        if not decision.approved:
            self._denied.add(dumps([permission.routine, decision.by, decision.policy]))
        elif permission.kind == "patch" or (
            permission.kind == "command" and not permission.routine
        ):
            self._edited = True

    def entries(self, *, writes: bool) -> dict[str, str]:
        """Return the mapping to store, at the end of the row.

        A worker that ``writes``, or was allowed to, may have changed a file itself, so the files
        count as they are now. Otherwise someone changed it under the worker, and it is stale.
        """
        writes = writes or self._edited
        entries = dict.fromkeys((DENIED + how for how in sorted(self._denied)), "")
        for path, stamp in self._stamps.items():
            name, same = self._name(path), stamp == _stamp(path)
            entries[name] = file_digest(path) if writes or same else "changed"
            if (writes and not same) or name in self._wrote:
                entries[WROTE + name] = entries[name]
        edited = self._edited or any(key.startswith(WROTE) for key in entries)
        for query, (folder, before) in self._found.items():
            now = before
            with contextlib.suppress(ToolError, OSError):
                now = SingleUseFinder(folder).findings(query) if writes else before
            for name in differing(before, now):
                entries[WROTE + name] = file_digest(self._folder / name)
            entries[FOUND + dumps(dataclasses.astuple(query)[:-1])] = dumps(now)
        entries |= self._unread_entries(writes)
        if writes and entries:
            entries[WRITES] = EDITED if edited else ""
        return entries

    def _unread_entries(self, writes: bool) -> dict[str, str]:
        """Leave out the worker's own guesses, and files that it then made or found elsewhere."""
        absent = [path for path, stamp in self._stamps.items() if stamp is None]
        causes = {p: f"{self._name(p)} does not exist." for p in absent if p.suffix} | self._unread
        if not causes:
            return {}
        read = [p.as_posix() for p, stamp in self._stamps.items() if stamp and p not in causes]
        return {
            UNREAD + self._name(path): cause
            for path, cause in causes.items()
            if self._is_named(path)
            and not (writes and _stamp(path) != self._stamps.get(path, _stamp(path)))
            and not (path in absent and any(p.endswith(f"/{self._name(path)}") for p in read))
        }

    def _is_named(self, path: Path) -> bool:
        names = _cells(self._task) + _words(self._task)
        if any(Path(os.path.normpath(self._folder / name)) == path for name in names):
            return True
        spaced = " " in (name := self._name(path))  # No single word of the prompt holds it.
        return spaced and name in self._task.prompt

    def take_up(self, saved: Mapping[str, str], store: Path) -> bool:
        """Go on from the ``entries`` of earlier turns, or say that what they saw has changed.

        Turns that edited a file are always taken up, since new ones would edit it again.
        """
        paths = [name for name in saved if not name.startswith("./")]
        found = {
            dataclasses.replace(query_of(key), store=str(store)): json.loads(value)
            for key, value in saved.items()
            if key.startswith(FOUND)
        }
        folder = Folder(self._folder, store)
        if saved.get(WRITES) == EDITED:
            self._edited = True
        else:
            try:
                same = all(SingleUseFinder(folder).findings(q) == found[q] for q in found)
            except (ToolError, OSError):
                return False
            if not same or any(file_digest(self._folder / name) != saved[name] for name in paths):
                return False
        self._wrote = {key.removeprefix(WROTE) for key in saved if key.startswith(WROTE)}
        for name in (*paths, *self._wrote):
            self.touch(Path(name))
        for key in (key for key in saved if key.startswith(UNREAD)):
            if (name := key.removeprefix(UNREAD)) not in self._wrote:
                self.unread(name, saved[key])
        self._found |= {query: (folder, found[query]) for query in found}
        return True

    def _name(self, path: Path) -> str:
        inside = path.is_relative_to(self._folder)
        return (path.relative_to(self._folder) if inside else path).as_posix()


def query_of(key: str) -> Query:
    return Query(*json.loads(key.removeprefix(FOUND)))


def differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name) != now.get(name)]


def named_files(task: Task, folder: Path) -> Iterator[Path]:
    """Yield the files that a cell, or a word of the prompt, is the path of."""
    for name in dict.fromkeys(_cells(task) + _words(task)):
        if os.path.isfile(path := os.path.join(folder, name)):
            yield Path(os.path.normpath(path))


def _missing_files(task: Task, folder: Path) -> Iterator[Path]:
    """Yield the cells that are surely a file's path, since its folder is there, and name none."""
    for name in _cells(task):
        path = Path(os.path.normpath(folder / name))
        in_folder = os.path.dirname(name) and os.path.isdir(path.parent)
        if in_folder and _SUFFIX.fullmatch(path.suffix) and not _NO_PATH.search(name):
            yield from () if os.path.exists(path) else [path]


def _cells(task: Task) -> list[str]:
    cells = [cell.strip() for cell in task.cells.values() if isinstance(cell, str)]
    return [cell for cell in cells if len(cell) < 1024]


def _words(task: Task) -> list[str]:
    words = [word for word in _PATH.findall(task.prompt[:50_000]) if "." in word or "/" in word]
    return [word for word in words[:_MOST_WORDS] if len(word) < 1024]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return (0, 0) if path.is_dir() else (found.st_mtime_ns, found.st_size)
