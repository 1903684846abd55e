"""A folder of jobs."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError, warn
from nbagents._core.records import Answer
from nbagents._core.secrets import conceal, remember_environment, restore
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._store import (
    index,
    index_entry,
    index_upkeep,
    pruning,
    query,
    removed_jobs,
    status,
)
from nbagents._store.index import Database, unwritable
from nbagents._store.job_file import JobFile, job_file
from nbagents._store.status import Status

P = ParamSpec("P")
T = TypeVar("T")

_FOR_GIT = ("corrections.jsonl", "labels.jsonl", ".gitattributes")
_PRIVATE = 0o700  # A job holds every column of its table.


class Store:
    """A folder of job files, their index, labels and corrections. Processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, job_id: str) -> JobFile:
        return job_file(self.folder / f"{job_id}.duckdb")

    def ids(self) -> list[str]:
        return index_upkeep.job_ids(self.folder)

    def was_removed(self, prefix: str) -> bool:
        return any(job_id.startswith(prefix) for job_id in removed_jobs.ids(self.folder))

    def create(self, state: JobState, reused: Mapping[int, Answer]) -> None:
        self._make_folder()
        if not self.migrated:
            self.keep_fact("new", True)
        file = self.file(state.info.id)
        with file.lock:
            file.create(state, reused)
            # Answers from under another identity are read from the file, to be found under this.
            if not state.info.earlier_identities:
                with contextlib.suppress(index.Unusable):  # Its writer tries again.
                    index_entry.add_new(file.path, state)

    def update_index(self, identities: Collection[str] = ()) -> None:
        """Have the index take in what other processes, crashes and the user did to the folder."""
        if self.folder.is_dir():
            self._make_folder()
            try:
                index_upkeep.update(self.folder, identities)
            except index.Discarded:
                index_upkeep.update(self.folder, identities)

    def ask(
        self, lookup: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Put a question of ``lookups`` to the index, as ``update_index`` last left it."""
        return self._use_index(lambda db: lookup(db, *args, **kwargs), write=False)

    def claim(
        self, claim: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do a function of ``claims`` while no other process can."""
        return self._use_index(lambda db: claim(db, *args, **kwargs), write=True)

    def _use_index(self, use: Callable[[Database], T], *, write: bool) -> T:
        if not self.folder.is_dir():
            with index.empty() as db:
                return use(db)
        if (self.folder / index.NAME).exists():
            with contextlib.suppress(index.Discarded), index.opened(self.folder, write=write) as db:
                return use(db)
        self.update_index()
        with index.opened(self.folder, write=write) as db:
            return use(db)

    def delete(self, job_id: str) -> None:
        """Remove a job, and stop the reuse of the answers that it paid for."""
        file = self.file(job_id)
        if not file.path.exists():
            return
        file.refuse_if_running()
        self.update_index()
        removed_jobs.write(self.folder, [job_id], "forget")
        try:
            file.delete()
        except AgentsError:
            discard(removed_jobs.path_of(self.folder, job_id))
            raise
        removed_jobs.settle(self.folder, [job_id], "forget")

    def prune(self, before: float, *, keep_answers: bool) -> pruning.Report:
        if not self.folder.is_dir():
            return pruning.Report()
        self.update_index()
        return pruning.prune(self.folder, before, keep_answers=keep_answers)

    def statuses(self) -> list[Status]:
        """Return each job's status, the latest to change first."""
        with contextlib.suppress(AgentsError):  # A store that is read-only can still be listed.
            self.update_index()
        found = []
        for file in map(self.file, self.ids()):
            try:
                found.append(file.status())
            except AgentsError as error:
                if file.path.exists():
                    warn(f"Job {file.path.stem[:8]} is left out. {error}")
        return sorted(found, key=lambda job: job.updated_at, reverse=True)

    def sql(self, text: str, parameters: Any = None) -> Any:
        frame, running, damaged = query.run(text, parameters, self.ids(), self.file)
        for ids, what in (running, "running in another process"), (damaged, "damaged"):
            if ids:
                listed = ", ".join(job_id[:8] for job_id in ids)
                warn(f"The query leaves out jobs that are {what}: {listed}.")
        return frame

    @property
    def migrated(self) -> bool:
        """Whether a release of format 1 or 2 has written here. Only then may code for those run."""
        self.update_index()
        return not self.fact("new") and bool(self.ids() or removed_jobs.ids(self.folder))

    def fact(self, name: str) -> Any:
        """Return the JSON value that was kept under a name, or None. A lost ledger loses it."""
        path = self.folder / "facts" / digest(name)
        return json.loads(path.read_bytes()) if path.exists() else None

    def keep_fact(self, name: str, value: Any) -> None:
        self._make_folder()
        (self.folder / "facts").mkdir(exist_ok=True)
        status.replace(self.folder / "facts" / digest(name), dumps(value))

    def remember_model(self, name: str) -> str:
        """Return the default model that this store first used, which is ``name`` if none was."""
        path = self.folder / "default-model"
        if not path.exists():
            self._make_folder()
            status.replace(path, name)
        return retried(path.read_text, encoding="utf-8").strip()

    def training_pool(self, identity: str) -> list[str]:
        """Return the keys of the tasks that the last cascade on a question could learn from."""
        path = self.folder / f"{identity}.pool"
        return retried(path.read_text).split() if path.exists() else []

    def keep_training_pool(self, identity: str, keys: Iterable[str]) -> None:
        status.replace(self.folder / f"{identity}.pool", "\n".join(keys))

    def add_notes(self, topic: str, notes: Iterable[Json]) -> None:
        """Append what a person gave, such as labels. It outlives the jobs that it is about."""
        self._make_folder()
        remember_environment()
        # Starting on a new line keeps a line that a crash has torn from spoiling this one.
        lines = "".join(f"\n{conceal(dumps(note))}" for note in notes) + "\n"
        try:
            with (
                contextlib.suppress(FileExistsError),
                (self.folder / _FOR_GIT[-1]).open("x") as git,
            ):
                git.write("*.jsonl merge=union\n")  # Two people's notes merge without a conflict.
            with retried((self.folder / f"{topic}.jsonl").open, "ab") as file:
                file.write(lines.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise AgentsError(unwritable(self.folder, error)) from None

    def drop_notes(self, topic: str) -> None:
        discard(self.folder / f"{topic}.jsonl")

    def notes_size(self, topic: str) -> int:
        """Return a number that changes when a note is added."""
        path = self.folder / f"{topic}.jsonl"
        return path.stat().st_size if path.exists() else 0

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
            self.folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
            with os.scandir(self.folder) as entries:
                new = all(entry.name in _FOR_GIT for entry in entries)  # which a clone has
            if new:  # In a folder of the user's, this would hide their own files from git.
                rules = "".join(f"!{name}\n" for name in _FOR_GIT)
                (self.folder / ".gitignore").write_bytes(f"*\n{rules}".encode())
                with contextlib.suppress(PermissionError):  # It is someone else's, who shares it.
                    self.folder.chmod(_PRIVATE)
        except OSError as error:
            raise AgentsError(unwritable(self.folder, error)) from None
