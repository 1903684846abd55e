"""What a person gave, such as labels, as lines of JSON by topic. It outlives the jobs."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError
from nbagents._core.secrets import conceal, remember_environment, restore
from nbagents._core.values import Json, dumps
from nbagents._store.ledger import unwritable

FOR_GIT = ("corrections.jsonl", "labels.jsonl", ".gitattributes")


class Notes:
    """The notes of one store. ``prepare`` makes the store ready for a change."""

    def __init__(self, folder: Path, prepare: Callable[[], object]) -> None:
        self._folder, self._prepare = folder, prepare

    def read(self, topic: str) -> list[Json]:
        found = []
        for line in self._read(topic).split(b"\n"):
            try:
                found.append(json.loads(restore(line.decode())))
            except ValueError:
                continue
        return found

    def add(self, topic: str, notes: Iterable[Json]) -> None:
        self._prepare()
        remember_environment()
        # Starting on a new line keeps a line that a crash has torn from spoiling this one.
        lines = "".join(f"\n{conceal(dumps(note))}" for note in notes) + "\n"
        try:
            self._append(topic, lines.encode())
        except OSError as error:
            raise AgentsError(unwritable(self._folder, error)) from None

    def version(self, topic: str) -> int:
        """Return a number that changes with the notes."""
        path = self._folder / f"{topic}.jsonl"
        return path.stat().st_size if path.exists() else 0

    def _read(self, topic: str) -> bytes:
        path = self._folder / f"{topic}.jsonl"
        return retried(path.read_bytes) if path.exists() else b""

    def _append(self, topic: str, lines: bytes) -> None:
        with (
            contextlib.suppress(FileExistsError),
            retried((self._folder / FOR_GIT[-1]).open, "x") as git,
        ):
            git.write("*.jsonl merge=union\n")  # Two people's notes merge without a conflict.
        with retried((self._folder / f"{topic}.jsonl").open, "ab") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
