"""A folder of jobs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from nbagents._core.busy_files import replace_text, retried
from nbagents._core.errors import AgentsError, warn
from nbagents._core.records import Answer
from nbagents._core.state import JobState
from nbagents._core.values import Json
from nbagents._store import entering, ledger, lookups, memory, query, removal, upkeep
from nbagents._store.job_file import JobFile, job_file
from nbagents._store.ledger import Database, unwritable
from nbagents._store.lookups import Entry
from nbagents._store.memory_notes import MemoryNotes
from nbagents._store.notes import FOR_GIT, Notes

P = ParamSpec("P")
T = TypeVar("T")

_IN_A_CLONE = {*FOR_GIT, ".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints"}
_PRIVATE = 0o700  # A job holds every column of its table.


class Store:
    """A folder of job files, their ledger, labels and corrections. Processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._memory = folder, memory.of(folder)
        self.note_files = (MemoryNotes if self._memory else Notes)(folder, self._prepare_for_notes)

    def file(self, job_id: str) -> JobFile:
        return job_file(self.folder / f"{job_id}.duckdb")

    def ids(self) -> list[str]:
        return list(self._memory.jobs if self._memory else upkeep.job_ids(self.folder))

    @contextlib.contextmanager
    def created(self, state: JobState, reused: Mapping[int, Answer]) -> Iterator[None]:
        """Store a new job. Its file stays open for the block, and so is written only once."""
        self.change(entering.add_new, state)
        (file := self.file(state.info.id)).create(state, reused)
        try:
            yield
        finally:
            file.release()

    def update(self, identities: Collection[str] = (), *, every: bool = False) -> None:
        """Have the ledger take in what other processes, crashes and the user did to the folder."""
        if self.folder.is_dir():
            self._make_folder()
            try:
                upkeep.update(self.folder, identities, every=every)
            except ledger.Discarded:
                upkeep.update(self.folder, identities, every=every)

    def ask(
        self, lookup: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Put a question to the ledger, as ``update`` last left it."""
        return self._use(lambda db: lookup(db, *args, **kwargs), write=False)

    def change(
        self, action: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do something to the ledger while no other process can."""
        if not self.folder.is_dir():
            self._make_folder()
        return self._use(lambda db: action(db, *args, **kwargs), write=True)

    def _use(self, action: Callable[[Database], T], *, write: bool) -> T:
        if (self.folder / ledger.NAME).exists():
            with (
                contextlib.suppress(ledger.Discarded),
                ledger.opened(self.folder, write=write) as db,
            ):
                if ledger.fact(db, upkeep.BUILT):
                    return action(db)
        self.update()
        return ledger.use(self.folder, action, write=write)

    def delete(self, job_id: str) -> list[str]:
        """Remove a job and its group, stop the reuse of their answers, and return their ids."""
        if not self.file(job_id).exists():
            return []
        with contextlib.suppress(ledger.Unusable):  # The disk may be full.
            self.update()
        return removal.delete(self.folder, job_id)

    def prune(
        self, before: float, first: Callable[[list[str]], None], *, keep_answers: bool
    ) -> removal.Report:
        with contextlib.suppress(ledger.Unusable):
            self.update(every=True)
        return removal.prune(self.folder, before, first, keep_answers=keep_answers)

    def discard_leftovers(self) -> None:
        """Remove a damaged ledger, and what crashes have left half written. No job may run."""
        for pattern in (ledger.DAMAGED, "????????-*.draft*", "????????-*.tmp"):
            for path in self.folder.glob(pattern):
                retried(path.unlink, missing_ok=True)

    def groups(self) -> list[list[Entry]]:
        """Return what the ledger has of each job, by group. The first of each stands for it."""
        with contextlib.suppress(ledger.Unusable):  # A store that is read-only can still be listed.
            self.update(every=True)
        return ledger.use(self.folder, lookups.groups)

    def statuses(self) -> list[Entry]:
        """Return each sound job's entry, the latest to change first."""
        found = [job for group in self.groups() for job in group if job.kind == "job"]
        return sorted(found, key=lambda job: job.updated_at, reverse=True)

    def sql(self, text: str, parameters: Any = None) -> Any:
        frame, running, damaged = query.run(
            text, parameters, self.ids(), self.file, on_disk=not self._memory
        )
        for ids, what in (running, "running in another process"), (damaged, "damaged"):
            if ids:
                listed = ", ".join(job_id[:8] for job_id in ids)
                warn(f"The query leaves out jobs that are {what}: {listed}.")
        return frame

    @property
    def migrated(self) -> bool:
        """Whether a release of format 1 or 2 has written here. Only then may code for those run."""
        with ledger.one_connection():
            with contextlib.suppress(ledger.Unusable):  # Whatever needs it says why it fails.
                self.update()
            return bool(self.fact(upkeep.MIGRATED))

    def fact(self, name: str) -> Any:
        """Return the JSON value that was kept under a name, or None. A lost ledger loses it."""
        return self.ask(ledger.fact, name)

    def keep_fact(self, name: str, value: Any) -> None:
        self.change(ledger.keep_fact, name, value)

    def setting(self, name: str) -> str | None:
        """Return the text of a small file, which outlasts the ledger and which users may edit."""
        if self._memory:
            return self._memory.files.get(name, b"").decode() or None
        path = self.folder / name
        return retried(path.read_text, encoding="utf-8").strip() if path.exists() else None

    def keep_setting(self, name: str, text: str) -> None:
        if self._memory:
            return self._memory.files.update({name: text.encode()})
        self._make_folder()
        try:
            replace_text(self.folder / name, text)
        except OSError as error:
            raise AgentsError(unwritable(self.folder, error)) from None

    def add_notes(self, topic: str, notes: Iterable[Json]) -> None:
        self.note_files.add(topic, notes)

    def notes_size(self, topic: str) -> int:
        return self.note_files.version(topic)

    def notes(self, topic: str) -> list[Json]:
        return self.note_files.read(topic)

    def _prepare_for_notes(self) -> None:
        self._make_folder()
        self.fact(upkeep.BUILT)  # Notes that are older than the ledger are taken for a release's.

    def _make_folder(self) -> None:
        if self._memory:
            return
        try:
            self.folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
            with os.scandir(self.folder) as entries:
                new = all(entry.name in _IN_A_CLONE for entry in entries)
            if new:  # In a folder of the user's, this would hide their own files from git.
                rules = "".join(f"!{name}\n" for name in FOR_GIT)
                (self.folder / ".gitignore").write_bytes(f"*\n{rules}".encode())
                with contextlib.suppress(PermissionError):  # It is someone else's, who shares it.
                    self.folder.chmod(_PRIVATE)
        except OSError as error:
            raise AgentsError(unwritable(self.folder, error)) from None
