"""What a person gave, such as labels, as lines of JSON by topic. It outlives the jobs.

Corrections and labels go into git, so their lines are sealed: see ``_core/sealing.py``. A change
to them is first appended, and the file is then written anew without what has ended. A crash between
the two, or a merge with an older copy, leaves the same work for the next read.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from nbagents._core import sealing
from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError
from nbagents._core.secrets import conceal, remember_environment, restore
from nbagents._core.values import Json, dumps
from nbagents._store import ledger

SHARED = ("corrections", "labels")
FOR_GIT = ("corrections.jsonl", "labels.jsonl", ".gitattributes")
_KEYS = "keys"
_TYPES = {"note": str, "time": int, "sealed": str, "lock": str, "by": list, "at": dict, "row": str}


class Notes:
    """The notes of one store. ``prepare`` makes the store ready for a change."""

    def __init__(self, folder: Path, prepare: Callable[[], object]) -> None:
        self._folder, self._prepare = folder, prepare
        self._unsaved: dict[str, list[Json]] = {}  # what a read-only or full disk has refused
        self._tidy: dict[str, tuple[int, list[Json]]] = {}  # a file's version, and its lines
        self._values: dict[str, Any] = {}

    def read(self, topic: str) -> list[Json]:
        """Return the notes that hold, the oldest first."""
        if topic not in SHARED:
            return self._parsed(topic, self._read(topic))
        return [line for line in self.lines(topic) if "sealed" in line and "ended" not in line]

    def lines(self, topic: str) -> list[Json]:
        """Return a shared file's notes, locks and marks of ended notes. Both files are tidied."""
        return {shared: self._lines(shared) for shared in SHARED}[topic]

    def add(self, topic: str, notes: Iterable[Json]) -> None:
        self._prepare()
        unsaved = self._unsaved.get(topic, [])[:]
        # Starting on a new line keeps a line that a crash has torn from spoiling this one.
        data = b"\n" + _written([*unsaved, *notes])
        try:
            with self._alone() if topic in SHARED else contextlib.nullcontext():
                self._append(topic, data)
            self._unsaved.pop(topic, None)
            if topic in SHARED:
                self._tidied(topic, strictly=True)
        except OSError as error:
            raise AgentsError(ledger.unwritable(self._folder, error)) from None

    def keep(self, topic: str, notes: list[Json]) -> None:
        """Add what a read has worked out. If the disk refuses it, it holds in this process."""
        try:
            if self._writable():
                return self.add(topic, notes)
        except AgentsError:
            pass
        self._unsaved.setdefault(topic, []).extend(notes)
        self._tidy.pop(topic, None)

    def unsaved(self) -> list[str]:
        """Return the topics of which ``add`` has more to write."""
        return list(self._unsaved)

    def erase(self, topic: str, ids: Collection[str]) -> None:
        """Take notes out of a shared file for good."""
        if ids:
            self.add(topic, self.endings(topic, ids))
        for note in ids:
            self._values.pop(note, None)

    def endings(self, topic: str, ids: Collection[str]) -> list[Json]:
        """Return the lines that end notes. The id of a released note is a digest of its row."""
        released = {line["note"] for line in self.lines(topic) if "released" in line}
        hidden = (sealing.under(self._own_key(), id) if id in released else id for id in ids)
        return [{"note": note, "ended": True} for note in sorted(set(hidden))]

    def values_seen(self) -> list[Any]:
        """Return the corrections that this process has read, also those withdrawn since."""
        self.lines(SHARED[0])
        return list(self._values.values())

    def keys(self) -> dict[str, str]:
        """Return the keys that this store has made or opened, by name. Git ignores their file."""
        return {sealing.name_of(line["key"]): line["key"] for line in self.read(_KEYS)}

    def remember(self, keys: Collection[str]) -> None:
        if keys:
            self.keep(_KEYS, [{"key": key} for key in keys])

    def _own_key(self) -> str:
        """Return a key that no lock holds."""
        if not (found := [line for line in self.read(_KEYS) if "own" in line]):
            self.keep(_KEYS, found := [{"key": secrets.token_hex(32), "own": True}])
        return str(found[0]["key"])

    def _lines(self, topic: str) -> list[Json]:
        version, lines = self._tidy.get(topic, (None, []))
        return lines if version == self.version(topic) else self._tidied(topic, strictly=False)

    def _tidied(self, topic: str, *, strictly: bool) -> list[Json]:
        while True:
            version, data = self.version(topic), self._read(topic)
            kept = self._without_ended(found := self._parsed(topic, data))
            try:
                if kept != found and self._writable():
                    self._prepare()
                    with self._alone():
                        if self._read(topic) == data:
                            self._replace(topic, _written(kept))
                            self._unsaved.pop(topic, None)
                    continue
            except (OSError, AgentsError):
                if strictly:
                    raise
            kept.sort(key=lambda line: (line.get("time", 0), line.get("note", "")))
            self._values |= {
                line.get("note", ""): line["value"] for line in kept if "value" in line
            }
            self._tidy[topic] = version, kept
            return kept

    def _without_ended(self, lines: list[Json]) -> list[Json]:
        if any("released" in line or "at" in line or "row" in line for line in lines):
            from nbagents._store.migrations import notes as released

            lines = released.sealed(lines, self._own_key(), self.keys().values())
        ended = {line["note"] for line in lines if "ended" in line}
        kept = (line for line in lines if "ended" in line or line.get("note") not in ended)
        return list({dumps(line): line for line in kept}.values())

    def _parsed(self, topic: str, data: bytes) -> list[Json]:
        found = []
        for line in data.split(b"\n"):
            with contextlib.suppress(ValueError):
                found.append(json.loads(restore(line.decode()), parse_constant=int))
        if topic in SHARED:
            found = [line for line in found if _is_sound(topic, line)]
        return found + self._unsaved.get(topic, [])

    # The files

    def version(self, topic: str) -> int:
        """Return a number that changes with the notes."""
        try:
            stat = self._path(topic).stat()
        except OSError:
            return 0
        return hash((stat.st_size, stat.st_mtime_ns, stat.st_ino))

    def _path(self, topic: str) -> Path:
        return self._folder / ("notes.keys" if topic == _KEYS else f"{topic}.jsonl")

    def _writable(self) -> bool:
        return os.access(self._folder, os.W_OK) or not self._folder.exists()

    def _alone(self) -> contextlib.AbstractContextManager[object]:
        """Keep other threads and processes from changing the shared files."""
        return ledger.opened(self._folder, write=True)

    def _read(self, topic: str) -> bytes:
        return retried(path.read_bytes) if (path := self._path(topic)).exists() else b""

    def _append(self, topic: str, data: bytes) -> None:
        self._let_git_merge()
        _write(self._path(topic), "ab", data)

    def _replace(self, topic: str, data: bytes) -> None:
        self._let_git_merge()
        draft = (path := self._path(topic).resolve()).with_suffix(".draft")
        try:
            _write(draft, "wb", data)
            with contextlib.suppress(OSError):  # Other accounts may share the store.
                shutil.copymode(path, draft)
            retried(draft.replace, path)
        finally:
            discard(draft)

    def _let_git_merge(self) -> None:
        with (
            contextlib.suppress(FileExistsError),
            retried((self._folder / FOR_GIT[-1]).open, "x") as git,
        ):
            git.write("*.jsonl merge=union\n")  # Two people's notes merge without a conflict.


def _is_sound(topic: str, line: Any) -> bool:
    """A line that someone has spoiled by hand must not stop every job."""
    if not isinstance(line, dict):
        return False
    needed = {"note", "by"} if "sealed" in line else set()
    if {"sealed", "at", "row"}.intersection(line):
        needed.add("field" if topic == "corrections" else "column")
    typed = all(isinstance(line[name], kind) for name, kind in _TYPES.items() if name in line)
    return typed and needed.issubset(line)


def _written(lines: Iterable[Json]) -> bytes:
    remember_environment()
    return "".join(f"{conceal(dumps(line))}\n" for line in lines).encode()


def _write(path: Path, mode: str, data: bytes) -> None:
    with retried(path.open, mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
