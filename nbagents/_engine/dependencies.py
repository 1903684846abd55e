"""What a row's result depends on: files, what its searches found, and what it was denied.

It is stored as one mapping of text to text. A key is a file's path, with its digest, or else begins
with ``./``, which no stored path does. ``_jobs/dependency_check.py`` reads it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbagents._core.faults import ToolError
from nbagents._core.unread_files import UNREAD
from nbagents._core.values import dumps, file_digest
from nbagents._core.work import Decision, Permission, Query, Task
from nbagents._engine import named_files
from nbagents._engine.tool_record import ToolRecord
from nbagents._tools.findings import SingleUseFinder
from nbagents._tools.folder import FILE_BYTES, Folder

FOUND = "./found "  # then a query, with what it found in each file
WROTE = "./wrote "  # then a path, with the digest that the row left it with
WAS = "./was "  # then such a path, with the digest that the row found it with
DENIED = "./denied "  # then how a request was denied
WRITES = "./writes"  # The row could change files. Its value is EDITED if it is known to have.
EDITED = "edited"


class Dependencies:
    """All that one row has touched, found and been denied, each as it was the first time."""

    def __init__(self, folder: Path, task: Task) -> None:
        self._folder, self._task = folder, task
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._first: dict[Path, str] = {}  # the digest of each file that a patch could edit
        self._found: dict[Query, tuple[Folder, Mapping[str, str]]] = {}
        self._denied: set[str] = set()
        self._unread: dict[Path, str] = {}  # with the cause
        self.inputs: Sequence[Path] = ()  # what the row names for its worker to look at
        self._edited = False
        self._wrote: set[str] = set()  # in steps that an earlier worker of the row took

    def __bool__(self) -> bool:
        return bool(self._stamps or self._found or self._denied or self._edited or self._unread)

    def touch(self, path: Path, *, created: bool = False) -> None:
        path = self._folder / path
        if path not in self._stamps:
            self._stamps[path] = stamp = None if created else _stamp(path)
            if not created and (stamp is None or stamp[1] <= FILE_BYTES):
                self._first[path] = file_digest(path)

    def touch_named(self) -> None:
        self.inputs = named_files.inputs(self._task, self._folder)
        absent = (path for path in self.inputs if not os.path.exists(path))
        for path in (*named_files.existing(self._task, self._folder), *absent):
            self.touch(path)

    @property
    def tried_input(self) -> bool:
        return any(path in self._unread for path in self.inputs)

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

    def entries(self, tools: ToolRecord, *, writes: bool) -> dict[str, str]:
        """Return the mapping to store, at the end of the row.

        A worker that ``writes``, or was allowed to, may have changed a file itself, so the files
        count as they are now. Otherwise someone changed it under the worker, and it is stale.
        """
        writes = writes or self._edited
        entries = dict.fromkeys((DENIED + how for how in sorted(self._denied)), "")
        for path, stamp in [*self._stamps.items()]:  # Sub-agents may add to them meanwhile.
            name, same = self._name(path), stamp == _stamp(path)
            ours = writes or (
                stamp is None and path in self.inputs and tools.given(path, shell=False)
            )
            entries[name] = file_digest(path) if ours or same else "changed"
            if (writes and not same) or name in self._wrote:
                entries[WROTE + name] = entries[name]
                entries |= {WAS + name: self._first[path]} if path in self._first else {}
        edited = self._edited or any(key.startswith(WROTE) for key in entries)
        for query, (folder, before) in [*self._found.items()]:
            now = before
            with contextlib.suppress(ToolError, OSError):
                now = SingleUseFinder(folder).findings(query) if writes else before
            for name in differing(before, now):
                entries[WROTE + name] = file_digest(self._folder / name)
            entries[FOUND + dumps(dataclasses.astuple(query)[:-1])] = dumps(now)
        if writes and entries:
            entries[WRITES] = EDITED if edited else ""
        return entries

    def known_entries(self) -> dict[str, str]:
        """Return what a step must remember that takes no look at a file."""
        unread = {UNREAD + self._name(path): cause for path, cause in self._unread.items()}
        return unread | ({WRITES: EDITED} if self._edited else {})

    def unread_inputs(self, tools: ToolRecord, *, writes: bool) -> list[str]:
        """Say why each file that the row names was not read.

        That leaves out the worker's own guesses, and files that it made or read in another way.
        """
        folders = named_files.in_columns_of_paths(self._task, self._folder)
        absent = [
            p for p, stamp in self._stamps.items() if not stamp and (p.suffix or p in folders)
        ]
        causes = {path: f"{self._name(path)} does not exist." for path in absent} | self._unread
        read = [p for p, stamp in self._stamps.items() if stamp and p not in causes]

        def is_excused(path: Path) -> bool:
            now, tried = _stamp(path), path in self._unread
            # A report from another machine has that machine's paths.
            if not (now or path.is_relative_to(self._folder)):
                return any(path.as_posix().endswith(f"/{self._name(p)}") for p in read)
            if path not in absent:  # A command can read a text that is too large for read_file.
                large = bool(now and now[1] > FILE_BYTES and path.suffix.lower() != ".pdf")
                changed = writes and now != self._stamps.get(path, now)
                return changed or bool(now and tools.given(path, shell=large))
            elsewhere = any(p.as_posix().endswith(f"/{self._name(path)}") for p in read)
            left_unwritten = writes and not tried and any(p in self.inputs for p in read)
            opened = not tried and tools.given(path, shell=True)  # from another working folder
            return bool(now) or elsewhere or left_unwritten or opened

        return [
            cause
            for path, cause in causes.items()
            if named_files.is_named(path, self._task, self._folder) and not is_excused(path)
        ]

    def undone(self, saved: Mapping[str, str]) -> bool:
        """Say if all the files that earlier steps edited are again as those had found them."""
        wrote = {k.removeprefix(WROTE): now for k, now in saved.items() if k.startswith(WROTE)}
        edited = [name for name, now in wrote.items() if saved.get(WAS + name) != now]
        return bool(edited) and all(
            saved.get(WAS + name) == file_digest(self._folder / name) for name in edited
        )

    def take_up(self, saved: Mapping[str, str], store: Path) -> bool:
        """Go on from the ``entries`` of earlier steps, or say that what they saw has changed.

        Steps that edited a file are always taken up, since new ones would edit it again.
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
        self._denied |= {key.removeprefix(DENIED) for key in saved if key.startswith(DENIED)}
        for name in (*paths, *self._wrote):
            self.touch(Path(name))
        for name in self._wrote:
            self._first[self._folder / name] = saved.get(WAS + name, "")
        for key in (key for key in saved if key.startswith(UNREAD)):
            if (name := key.removeprefix(UNREAD)) not in self._wrote:
                self.unread(name, saved[key])
        self._found |= {query: (folder, found[query]) for query in found}
        return True

    def _name(self, path: Path) -> str:
        return named_files.name_of(path, self._folder)


def query_of(key: str) -> Query:
    return Query(*json.loads(key.removeprefix(FOUND)))


def check_shape(entries: Mapping[str, str]) -> None:
    """Raise a ``TypeError`` or a ``ValueError`` for a mapping that no row could have stored."""
    for key, value in entries.items():
        if key.startswith(FOUND):
            query_of(key), dict(json.loads(value))
        elif key.startswith(DENIED):
            _, _, state = json.loads(key.removeprefix(DENIED))
            dict(state or {})


def differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name) != now.get(name)]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return (0, 0) if path.is_dir() else (found.st_mtime_ns, found.st_size)
