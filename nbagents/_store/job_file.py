"""One job on disk, and who in this process has it open.

A process loses its lock on a file when it closes any handle to it, so every use goes through the
one ``JobFile`` of each path.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import duckdb

from nbagents._core import forks, loop
from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError, Damaged, Locked, Running
from nbagents._core.events import UNSHOWN, Event
from nbagents._core.records import Answer, Items, JobInfo
from nbagents._core.state import JobState
from nbagents._store import database, entering, ledger, lookups, memory, writer
from nbagents._store.database import Connection
from nbagents._store.lookups import Entry
from nbagents._store.writer import Writer

T = TypeVar("T")

_PATIENCE_SECONDS = 10  # for another process's read to end
_GLANCE_SECONDS = 1  # for a program that is not the job's writer, such as a virus scanner


class JobFile:
    """One job's DuckDB file, and this process's only way to it. Any thread may call it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self._writer: Writer | None = None
        self._users = 0
        self._info: JobInfo | None = None
        self.parent: int | None = None  # the process that had it open when it forked this one

    @property
    def writer(self) -> Writer | None:
        return self._writer

    def exists(self) -> bool:
        held = memory.of(self.path.parent)
        return self.path.stem in held.jobs if held else self.path.exists()

    def leave_to_parent(self) -> None:
        """After a fork. DuckDB would hand out the parent's connection for this path, for good."""
        self.lock = threading.RLock()
        if self._writer:
            forks.abandon(self._writer)
            self._writer, self._users, self.parent = None, 0, os.getppid()

    def create(self, state: JobState, reused: Mapping[int, Answer]) -> None:
        """Write the file whole or not at all, and acquire its writer. Pair it with ``release``."""
        with self.lock:
            try:
                with database.in_use():
                    self._writer, self._users = Writer(self.path, state, reused), 1
            except BaseException:
                if self._writer:
                    self.release()
                with contextlib.suppress(OSError):
                    self._unlink()
                raise

    def acquire(self, state: JobState | None = None) -> Writer:
        """Return the writer, with ``state`` brought up to date. Pair it with ``release``."""
        with self.lock:
            users = self._users
            try:
                with loop.interrupt_held():
                    if self._writer is None:
                        self._writer = self.patiently(lambda: Writer(self.path, state))
                    self._users += 1
            except BaseException:
                if self._users > users:
                    self.release()
                raise
            return self._writer

    def release(self) -> None:
        with self.lock, loop.interrupt_held():
            self._users -= 1
            if self._writer and not self._users:
                self._writer.close()
                self._writer = None

    def enter(self, *, interrupted: bool) -> None:
        """Bring the ledger in line with the file. If its writer was ``interrupted``, recover it."""
        with self.lock:
            if self._writer:
                return self._writer.publish()
            if (found := self._entry()) and found.kind == "new":  # Its lock may be yet to come.
                raise Running(f"Job {found.id[:8]} is being started by another process.")
            if interrupted or self.path in writer.unsaved:
                self.acquire()
                return self.release()
            with self.reading() as db:
                events = database.last_seq(db)
                with ledger.opened(self.path.parent, write=True) as kept:
                    if entering.confirm(kept, self.path, events):
                        return
                entering.replace(db, self.path, database.load(db, self.path), writing=False)

    def entry(self) -> Entry | None:
        """Return what the ledger has of the job, after recovering it if its process died."""
        with self.lock:
            found = self._entry()
            current = found and not found.writer and found.stamp == ledger.stamp(self.path)
            if self._writer or (current and self.path not in writer.unsaved):
                return found
            interrupted = bool((found and found.writer) or writer.journals_of(self.path))
            with contextlib.suppress(Running, ledger.Unusable):  # A store may be read-only.
                self.enter(interrupted=interrupted)
            return self._entry()

    def _entry(self) -> Entry | None:
        return ledger.use(self.path.parent, lambda db: lookups.job(db, self.path.stem))

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.lock, contextlib.ExitStack() as stack:
            db = stack.enter_context(self._writer.reading()) if self._writer else None
            stack.enter_context(database.in_use())
            if db is None:
                db = self.patiently(lambda: stack.enter_context(database.opened(self.path)))
            try:
                yield db
            except duckdb.Error as error:
                raise Damaged(f"The job file {self.path} cannot be read: {error}") from None

    def load(self) -> JobState:
        self.entry()
        with self.reading() as db:
            return database.load(db, self.path)

    def info(self) -> JobInfo:
        if self._info is None:
            with self.reading() as db:
                self._info = database.read_info(db, self.path)
        return self._info

    def load_known(self, items: Items, reused: Mapping[int, Answer]) -> JobState:
        """Load a job whose rows and reused answers the caller already has."""
        with self.reading() as db:
            state = JobState(database.read_info(db, self.path), items, reused)
            database.catch_up(db, state)
        return state

    def refresh(self, state: JobState) -> None:
        """Bring a state up to date with what other processes have done to the job."""
        with self.lock:
            if self._writer is None and not ((seen := self.entry()) and seen.seq == state.version):
                with self.reading() as db:
                    database.catch_up(db, state)

    def events(self, *, row: int | None = None, agent: str | None = None) -> list[Event]:
        """Return a row's or an agent's events, each prompt with the text of its instructions."""
        with self.reading() as db:
            where, value = ("agent_id = ?", agent) if agent else ("row_index = ?", row)
            found = list(database.events(db, f"{where} AND kind NOT IN {UNSHOWN}", [value]))
            known = database.events(db, "kind = 'instructions'", [])
            texts = {event.data["digest"]: event.data["text"] for event in known}
            for event in found:
                if event.kind == "prompt" and event.data.pop("shortened", False):
                    event.data["text"] = database.prompt_of(db, self.path, event.row)
        for event in found:
            if event.kind == "prompt":
                event.data["instructions"] = texts.get(event.data.get("instructions"), "")
        return found

    def events_of_kinds(self, kinds: Sequence[str]) -> Iterator[Event]:
        with self.reading() as db:
            yield from database.events(db, "list_contains(?, kind)", [list(kinds)])

    def rewrite(self, copy: Callable[[Connection, Connection], None]) -> None:
        """Replace the file, whole or not at all, with one that ``copy`` has filled from it."""
        draft = self.path.with_suffix(".draft.duckdb")
        with self.lock:
            self.acquire()  # which brings it up to today's format
            self.release()
            try:
                with self.reading() as old:
                    database.write_empty(draft)
                    with database.opened(draft, write=True) as new:
                        copy(old, new)
                        new.execute("CHECKPOINT")
                if held := memory.of(self.path.parent):
                    held.jobs[self.path.stem] = held.jobs.pop(draft.stem)
                else:
                    retried(draft.replace, self.path)
            except OSError as error:
                raise AgentsError(ledger.unwritable(self.path.parent, error)) from None
            finally:
                discard(draft)
            self._info = None
            self.enter(interrupted=False)

    def refuse_if_running(self) -> None:
        if self._writer or (self.exists() and self._held_elsewhere()):
            raise AgentsError("The job is running. Cancel it, then delete it.")

    def delete(self) -> None:
        with self.lock:
            self.refuse_if_running()
            try:
                self._unlink()
            except OSError as error:
                raise AgentsError(
                    f"Cannot delete {error.filename}: {error.strerror}. "
                    "Close any program that has it open, and try again."
                ) from None

    def _held_elsewhere(self) -> bool:
        try:
            with database.in_use(), contextlib.ExitStack() as stack:
                self.patiently(lambda: stack.enter_context(database.opened(self.path)))
        except AgentsError as error:
            return isinstance(error, Locked)
        return False

    def _unlink(self) -> None:
        writer.unsaved.pop(self.path, None)
        if held := memory.of(self.path.parent):
            held.jobs.pop(self.path.stem, None)
        for path in (self.path, *writer.files_of(self.path)):
            retried(path.unlink, missing_ok=True)

    def patiently(self, opener: Callable[[], T]) -> T:
        """Wait out another process's read, but not its job."""
        began = time.monotonic()
        while True:
            if not self.exists():
                raise AgentsError(f"Job {self.path.stem} was deleted from {self.path.parent}.")
            if self.parent:
                raise Running(
                    f"Job {self.path.stem[:8]} was running when process {self.parent} forked this "
                    'one, which cannot open it. Use multiprocessing\'s "spawn" method.'
                )
            try:
                with database.in_use():
                    return opener()
            except Locked as error:
                found, waited = self._entry(), time.monotonic() - began
                # A writer that died leaves its id behind. DuckDB names the holder where it can.
                named = found and f"(PID {found.writer})" in str(error)
                if found and found.writer and (named or waited > _GLANCE_SECONDS):
                    raise Running(
                        f"Job {found.id[:8]} is running in another process ({found.writer}). "
                        "Open it here when that has ended."
                    ) from None
                if waited > _PATIENCE_SECONDS:
                    raise
                time.sleep(0.05)


_files: dict[Path, JobFile] = {}


def job_file(path: Path) -> JobFile:
    return _files.get(path) or _files.setdefault(path, JobFile(path))


@forks.in_child
def _leave_to_parent() -> None:
    writer.unsaved.clear()
    for file in _files.values():
        file.leave_to_parent()
