"""A folder of jobs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError, warn
from nbagents._core.records import Answer
from nbagents._core.secrets import conceal, remember_environment, restore
from nbagents._core.state import JobState
from nbagents._core.values import Json, dumps
from nbagents._store import database, format, query, status
from nbagents._store.job_file import JobFile, Running, job_file
from nbagents._store.status import Status
from nbagents._store.writer import unwritable

_JOB_FILES = "????????-????-????-????-????????????.duckdb"


class Store:
    """A folder of job files, labels and corrections. Several processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, job_id: str) -> JobFile:
        return job_file(self.folder / f"{job_id}.duckdb")

    def ids(self) -> list[str]:
        return [path.stem for path in self.folder.glob(_JOB_FILES)]

    def create(self, state: JobState, reused: Mapping[int, Answer]) -> None:
        self._make_folder()
        self.file(state.info.id).create(state, reused)

    def statuses(self) -> list[Status]:
        """Return each job's status, the latest to change first."""
        found = []
        for file in map(self.file, self.ids()):
            try:
                found.append(file.status())
            except AgentsError as error:
                if file.path.exists():
                    warn(f"Job {file.path.stem[:8]} is left out. {error}")
        return sorted(found, key=lambda job: job.updated_at, reverse=True)

    def answers(self, jobs: Iterable[Status], keys: Iterable[str]) -> dict[str, Answer]:
        """Return the newest answer to each task that one of these jobs, latest first, has."""
        known_at = dict.fromkeys(keys, 0.0)
        found: dict[str, Answer] = {}
        for job in jobs:
            if not job.writer and min(known_at.values(), default=job.updated_at) >= job.updated_at:
                continue
            try:
                with self.file(job.id).reading() as db:
                    for key, at, result, files in database.stream(db, format.ANSWERS):
                        if at >= known_at.get(key, float("inf")):
                            known_at[key], found[key] = at, Answer(result, files)
            except Running:
                warn(f"Job {job.id[:8]} is running in another process, so reuse leaves it out.")
            except AgentsError as error:
                raise AgentsError(
                    f"{error} It may hold answers to these rows. To pay for them again, "
                    "remove that file or pass reuse=False."
                ) from None
        return {
            k: Answer(restore(a.result), a.files and restore(a.files)) for k, a in found.items()
        }

    def sql(self, text: str, parameters: Any = None) -> Any:
        files = [self.file(job.id) for job in reversed(self.statuses())]
        frame, left_out = query.run(text, parameters, files)
        if left_out:
            ids = ", ".join(job_id[:8] for job_id in left_out)
            warn(f"The query leaves out jobs that are running in another process: {ids}.")
        return frame

    def remember_model(self, name: str) -> str:
        """Return the default model that this store first used, which is ``name`` if none was."""
        path = self.folder / "default-model"
        if not path.exists():
            self._make_folder()
            status.replace(path, name)
        return retried(path.read_text, encoding="utf-8").strip()

    def add_notes(self, topic: str, notes: Iterable[Json]) -> None:
        """Append what a person gave, such as labels. It outlives the jobs that it is about."""
        self._make_folder()
        remember_environment()
        # Starting on a new line keeps a line that a crash has torn from spoiling this one.
        lines = "".join(f"\n{conceal(dumps(note))}" for note in notes) + "\n"
        try:
            with retried((self.folder / f"{topic}.jsonl").open, "ab") as file:
                file.write(lines.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise AgentsError(unwritable(self.folder, error)) from None

    def notes(self, topic: str) -> list[Json]:
        path, found = self.folder / f"{topic}.jsonl", []
        for line in retried(path.read_bytes).split(b"\n") if path.exists() else ():
            try:
                found.append(json.loads(restore(line.decode())))
            except ValueError:
                continue
        return found

    def _make_folder(self) -> None:
        try:
            new = not self.folder.is_dir() or not any(self.folder.iterdir())
            self.folder.mkdir(parents=True, exist_ok=True)
            if new:  # In a folder of the user's, this would hide their own files from git.
                (self.folder / ".gitignore").write_bytes(b"*\n")
        except OSError as error:
            raise AgentsError(unwritable(self.folder, error)) from None
