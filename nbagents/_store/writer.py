"""The one writer of a job's file: a journal line at once, and DuckDB and the ledger each second."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import duckdb

from nbagents._core import loop
from nbagents._core.busy_files import retried
from nbagents._core.errors import Damaged
from nbagents._core.events import Event
from nbagents._core.records import Answer
from nbagents._core.secrets import conceal
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._store import accounts, database, entering, ledger, lookups, memory
from nbagents._store.database import Connection, Record
from nbagents._store.event_times import EVENT_TIMES
from nbagents._store.ledger import unwritable

_BATCH_SECONDS = 1.0
_LONG_PROMPT, _PROMPT_START = 50_000, 2000  # characters
# A crash may lose these without losing an answer, so they wait for the next event's write.
_UNHURRIED = frozenset({"spawned", "prompt", "message", "usage"})

# What a failed disk did not take. It is stored when this process next opens the job.
unsaved: dict[Path, list[Record]] = {}


class Writer:
    """The one writer of a job's file.

    Holds the file's lock from construction until ``close``. With ``reused``, it makes the file.
    ``failure`` says if writes fail, and ``cap`` is that of the job's account.
    """

    def __init__(
        self, path: Path, state: JobState | None, reused: Mapping[int, Answer] | None = None
    ) -> None:
        self.path = path
        self.failure: str | None = None
        self.cap: float | None = None
        self._batch: list[Record] = []
        self._appending, self._committing = threading.Lock(), threading.RLock()
        self._closing, self._open = threading.Event(), contextlib.ExitStack()
        self._spent: list[Path] = []  # journals whose events are all in the file
        self._unentered: list[tuple[entering.Changes, int]] = []  # each with its last event
        try:
            with contextlib.ExitStack() as stack:
                if state and reused is not None:
                    self._db = stack.enter_context(database.created(path, state, reused))
                else:
                    self._db = stack.enter_context(database.opened(path, write=True, job=state))
                    database.upgrade(self._db, path)
                    self._replay_journals()
                    state = state or database.load(self._db, path)
                    database.catch_up(self._db, state)
                self.state = state
                self._changes = entering.Changes(state, entering.row_costs(state))
                self._entered: int | None = state.version  # None if the ledger has missed some
                if reused is None:
                    self._enter(writing=True)  # which has others recover the job after a crash
                self._journal = self._new_journal()
                self._open = stack.pop_all()
        except (OSError, duckdb.Error) as error:
            if isinstance(error, duckdb.Error) and database.is_damage(error):
                raise Damaged(f"The job file {path} cannot be read: {error}") from None
            raise ledger.Unusable(unwritable(path.parent, error)) from None
        for event in self.state.loose_ends():
            self.record(event)
        self._thread = threading.Thread(target=self._work, name="nbagents-store", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return not self._closing.is_set()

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
                with contextlib.suppress(ledger.Unusable, duckdb.Error):
                    self._enter(writing=True)
                for journal in self._spent[:]:
                    with contextlib.suppress(OSError):  # That can wait, if it is refused.
                        journal.unlink(missing_ok=True)
                        self._spent.remove(journal)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection | None]:
        """Yield a connection that sees every event so far, or None if the writer has closed."""
        with self._committing:
            self._commit()
            yield None if self._closing.is_set() else self._db

    def close(self) -> None:
        with self._committing:
            self._commit()
            self._closing.set()
            with contextlib.suppress(OSError):
                self._journal.close()
            if self.failure:
                unsaved[self.path] = self._batch
            else:
                journals = [*self._spent, Path(self._journal.name)]
                with contextlib.suppress(OSError):
                    while journals:
                        retried(journals[-1].unlink, missing_ok=True)
                        journals.pop()
                with contextlib.suppress(duckdb.Error), database.in_use():
                    self._db.execute("CHECKPOINT")  # If it fails, DuckDB's log has every commit.
                with contextlib.suppress(ledger.Unusable, duckdb.Error):
                    self._enter(writing=bool(journals))  # Then recovery removes what is left.
            # Last, since its lock keeps the next writer out of the ledger and the journals.
            with database.in_use():
                self._open.close()
        self._thread.join()

    def _work(self) -> None:
        while not self._closing.wait(_BATCH_SECONDS):
            self.publish()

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
                self._changes = entering.Changes(self.state, changes.row_costs)
            full.close()
            database.append(self._db, batch)
            self._spent.append(Path(full.name))
            self._unentered.append((changes, batch[-1][0]))
        except (OSError, duckdb.Error) as error:
            with self._appending:
                self._batch[:0] = batch
                self.failure = unwritable(self.path.parent, error)

    def _enter(self, *, writing: bool) -> None:
        """Pass on what is in the file. If that fails, the ledger reads the file again later."""
        batches, self._unentered = self._unentered, []
        seq, self._entered = self._entered, None
        folder, state = self.path.parent, self.state
        with loop.interrupt_held():
            if seq is not None and not batches:
                with ledger.opened(folder) as db:
                    found = lookups.job(db, self.path.stem)
                    self.cap = accounts.cap_of(db, state.info.account.id)
                if not (writing and found and (found.seq, found.writer) == (seq, os.getpid())):
                    batches = [(entering.Changes(state, {}), seq)]
            for changes, last in batches:
                if seq is not None:
                    with ledger.opened(folder, write=True) as db:
                        new = changes, range(seq, last)
                        fits = entering.extend(db, self.path, state, *new, writing=writing)
                        self.cap = accounts.cap_of(db, state.info.account.id)
                    seq = last if fits else None
            if seq is None and not self.failure:
                with database.in_use():
                    entering.replace(self._db, self.path, state, writing=writing)
                    seq = database.last_seq(self._db)
            self._entered = seq

    def _new_journal(self) -> BinaryIO:
        path = self.path.with_suffix(f".{uuid.uuid4().hex[:16]}.journal")
        return memory.Journal(path) if memory.of(path.parent) else retried(path.open, "xb")

    def _replay_journals(self) -> None:
        journals = journals_of(self.path)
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
    start, names = f"{path.stem}.", () if memory.of(path.parent) else os.listdir(path.parent)
    return [path.parent / name for name in names if name.startswith(start)]


def journals_of(path: Path) -> list[Path]:
    return [found for found in files_of(path) if found.suffix == ".journal"]


def _records(journal: Path) -> Iterator[Record]:
    lines = retried(journal.open, "rb")
    with lines, contextlib.suppress(ValueError):  # A crash tears the last.
        for line in lines:
            seq, at, kind, row, agent, data = line.decode().rstrip("\n").split("\t")
            json.loads(data)
            yield int(seq), float(at), kind, int(row), agent, data
