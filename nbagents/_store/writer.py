"""The one writer of a job's file: a journal line at once, a DuckDB batch every second."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import duckdb

from nbagents._core import loop
from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError, Damaged
from nbagents._core.events import Event
from nbagents._core.secrets import conceal
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._store import database, index, index_entry, migrations, status
from nbagents._store.database import Connection, Record
from nbagents._store.event_times import EVENT_TIMES
from nbagents._store.index import unwritable

_BATCH_SECONDS = 1.0
_LONG_PROMPT, _PROMPT_START = 50_000, 2000  # characters
# A crash may lose these without losing an answer, so they wait for the next event's write.
_UNHURRIED = frozenset({"spawned", "prompt", "message", "usage"})

# What a failed disk did not take. It is stored when this process next opens the job.
unsaved: dict[Path, list[Record]] = {}


class Writer:
    """The one writer of a job's file.

    Holds the file's lock from construction until ``close``. ``failure`` says if writes fail.
    """

    def __init__(self, path: Path, state: JobState | None) -> None:
        self.path = path
        self.failure: str | None = None
        self._db = database.connect(path, write=True)
        self._batch: list[Record] = []
        self._appending, self._committing = threading.Lock(), threading.RLock()
        self._tidying, self._closing = threading.Lock(), threading.Event()
        self._spent: list[Path] = []  # journals whose events are all in the file
        self._status_behind = False
        self._unindexed: list[tuple[index_entry.Changes, int]] = []  # each with its last event
        try:
            migrations.upgrade(self._db, path)
            self._replay_journals()
            self.state = state or database.load(self._db, path)
            database.catch_up(self._db, self.state)
            self._claim()
            self._changes = index_entry.Changes(self.state, index_entry.row_costs(self.state))
            self._indexed: int | None = self.state.version  # None if the index has missed some
            self._journal = self._new_journal()
        except BaseException as error:
            self._db.close()
            if isinstance(error, duckdb.Error) and database.is_damage(error):
                raise Damaged(f"The job file {path} cannot be read: {error}") from None
            if isinstance(error, OSError | duckdb.Error):
                raise AgentsError(unwritable(path.parent, error)) from None
            raise
        for event in self.state.loose_ends():
            self.record(event)
        self._thread = threading.Thread(target=self._work, name="nbagents-store", daemon=True)
        self._thread.start()

    def record(self, event: Event) -> None:
        """Apply an event to the state and store it. A killed process loses no result after this."""
        at, kind, row, agent, data = event
        text = conceal(dumps(self._shortened(row, data) if kind == "prompt" else data))
        with self._appending:
            at = EVENT_TIMES.distinct(at)
            event = event if at == event.at else event._replace(at=at)
            self.state.apply(event)
            self._changes.take(event)
            seq = self.state.version
            self._batch.append((seq, at, kind, row, agent, text))
            if self.failure:
                return
            try:
                self._journal.write(f"{seq}\t{at}\t{kind}\t{row}\t{agent}\t{text}\n".encode())
                if kind not in _UNHURRIED:
                    self._journal.flush()
            except OSError as error:
                self.failure = unwritable(self.path.parent, error)

    def _shortened(self, row: int, prompt: Json) -> Json:
        """Keep only the start of a long prompt that the row's cells give again."""
        text = prompt["text"]
        if len(text) <= _LONG_PROMPT or row < 0 or digest(text) != self.state.items.keys[row]:
            return prompt
        return prompt | {"text": conceal(text)[:_PROMPT_START], "shortened": True}

    def publish(self) -> None:
        """Let other processes see the job's status now, not at the next batch."""
        with self._committing:
            self._commit()
            if not self._closing.is_set():
                self._index(writing=True)
        self._tidy()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection | None]:
        """Yield a connection that sees every event so far, or None if the writer has closed."""
        with self._committing:
            self._commit()
            yield None if self._closing.is_set() else self._db

    def close(self) -> None:
        with self._tidying, self._committing:
            self._commit()
            self._closing.set()
            with contextlib.suppress(OSError):
                self._journal.close()
            if self.failure:
                unsaved[self.path] = self._batch
            else:
                with contextlib.suppress(OSError):  # The next reader mends a stale status.
                    status.write(self.path, self.state, writing=False)
                with contextlib.suppress(OSError):  # The next writer removes what is left.
                    for journal in (*self._spent, Path(self._journal.name)):
                        retried(journal.unlink, missing_ok=True)
                self._index(writing=False)
            # Last, since its lock keeps the next writer's status and journals out of the way.
            with contextlib.suppress(duckdb.Error), database.in_use():
                self._db.close()  # If it fails, DuckDB's own log still has every commit.
        self._thread.join()

    def _work(self) -> None:
        while not self._closing.wait(_BATCH_SECONDS):
            self.publish()

    def _claim(self) -> None:
        """Name a writer in the status, which is what has a reader recover the job after a crash."""
        try:
            status.write(self.path, self.state, writing=True)
        except PermissionError:
            found = status.read(self.path)
            if found and not found.writer:
                raise
            self._status_behind = True

    def _tidy(self) -> None:
        """Remove spent journals and renew the status. Both can wait, if they are refused."""
        with self._tidying:
            if self._closing.is_set():
                return
            for journal in self._spent[:]:
                with contextlib.suppress(OSError):
                    journal.unlink(missing_ok=True)
                    self._spent.remove(journal)
            if self._status_behind:
                self._status_behind = False
                try:
                    status.write(self.path, self.state, writing=True)
                except OSError:
                    self._status_behind = True

    def _commit(self) -> None:
        if self.failure or not self._batch:
            return
        with loop.interrupt_held(), database.in_use():
            self._move_batch()

    def _move_batch(self) -> None:
        batch: list[Record] = []
        try:
            fresh = self._new_journal()
            with self._appending:
                batch, self._batch = self._batch, []
                full, self._journal = self._journal, fresh
                changes = self._changes
                self._changes = index_entry.Changes(self.state, changes.row_costs)
            full.close()
            database.append(self._db, batch)
            self._spent.append(Path(full.name))
            self._status_behind = True
            self._unindexed.append((changes, batch[-1][0]))
        except (OSError, duckdb.Error) as error:
            with self._appending:
                self._batch[:0] = batch
                self.failure = unwritable(self.path.parent, error)

    def _index(self, *, writing: bool) -> None:
        """Pass on what is in the file. If that fails, the index reads the file again later."""
        batches, self._unindexed = self._unindexed, []
        seq, self._indexed = self._indexed, None
        if seq is not None and not batches and not writing:
            batches = [(index_entry.Changes(self.state, {}), seq)]
        with contextlib.suppress(index.Unusable, duckdb.Error), loop.interrupt_held():
            for changes, last in batches:
                fits = seq is not None and index_entry.extend(
                    self.path, self.state, changes, range(seq, last), writing=writing
                )
                seq = last if fits else None
            if seq is None and not self.failure:
                with database.in_use():
                    index_entry.replace(self._db, self.path, self.state, writing=writing)
                    seq = database.last_seq(self._db)
            self._indexed = seq

    def reindex(self) -> None:
        """Enter the job again, in an index that has lost it."""
        with self._committing:
            self._indexed = None
        self.publish()

    def _new_journal(self) -> BinaryIO:
        return retried(self.path.with_suffix(f".{uuid.uuid4().hex[:16]}.journal").open, "xb")

    def _replay_journals(self) -> None:
        journals = [path for path in files_of(self.path) if path.suffix == ".journal"]
        found = {record[0]: record for journal in journals for record in _records(journal)}
        found |= {record[0]: record for record in unsaved.get(self.path, ())}
        seq, missing = database.last_seq(self._db), []
        while (seq := seq + 1) in found:
            missing.append(found[seq])
        database.append(self._db, missing)
        unsaved.pop(self.path, None)
        if max(found, default=0) < seq:
            self._spent += journals
        else:  # Events past a gap must go now: new ones will take their numbers.
            for journal in journals:
                retried(journal.unlink, missing_ok=True)


def files_of(path: Path) -> list[Path]:
    """Return all the files of one job. ``glob`` takes ten times as long in a large store."""
    start = f"{path.stem}."
    return [path.parent / name for name in os.listdir(path.parent) if name.startswith(start)]


def _records(journal: Path) -> Iterator[Record]:
    lines = retried(journal.open, "rb")
    with lines, contextlib.suppress(ValueError):  # A crash tears the last.
        for line in lines:
            seq, at, kind, row, agent, data = line.decode().rstrip("\n").split("\t")
            json.loads(data)
            yield int(seq), float(at), kind, int(row), agent, data
