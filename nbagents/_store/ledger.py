"""The SQLite file that holds each question's answers, finished steps, claims and spending.

DuckDB lets one process write a file, and this one is written by all. Each use is one
transaction, so no lock outlasts a call. It keeps a rollback journal, since a write-ahead log does
not work on a network folder.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from nbagents._core import forks
from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError
from nbagents._core.records import FORMAT
from nbagents._core.values import dumps
from nbagents._store import memory

T = TypeVar("T")
Database = sqlite3.Connection

NAME, DAMAGED, REMOVED = "ledger.sqlite", "ledger.damaged", "removed.log"
QUARTER_SECONDS = 900
IN = "IN (SELECT value FROM json_each(?))"
_PATIENCE_SECONDS = 120
_thread = threading.local()

# jobs.kind       'new' while its file is made, then 'job', 'damaged', 'pruned' or 'deleted'
# jobs.seq        the number of its events that are in here, or -1 to have it read again
# jobs.stamp      that of its file, when it was last closed
# jobs.watched    1 unless it is complete, and so costs a call nothing
# jobs.counted    all that it has spent or reserved; `held` is reserved, `in_flight` only for now
# jobs.ceiling    what a cap or budget lets `counted` reach
# accounts.sample NULL once its question is answered: a later call then starts from zero
# answers.paid    0 for a copy, which is here only if the job that paid for it is not
# steps.value     NULL for one that was withdrawn
# forgotten       the answers of deleted jobs, so that their copies are not reused
# spending        dollars by quarter of an hour, so that every time zone's day is a whole number
_TABLES = """
CREATE TABLE jobs (
    n INTEGER PRIMARY KEY, id TEXT UNIQUE, kind TEXT, format INTEGER, seq INTEGER, stamp TEXT,
    writer INTEGER, watched INTEGER, identity TEXT, fingerprint TEXT, content TEXT, grp TEXT,
    account TEXT, output TEXT, name TEXT, status TEXT, model TEXT, total INTEGER,
    completed INTEGER, reused INTEGER, failed INTEGER, cost REAL, created_at REAL, called_at REAL,
    updated_at REAL, held REAL DEFAULT 0, in_flight REAL DEFAULT 0, counted REAL DEFAULT 0,
    ceiling REAL, about TEXT
);
CREATE INDEX jobs_by_kind ON jobs (kind, id);
CREATE INDEX jobs_by_identity ON jobs (identity, updated_at);
CREATE INDEX jobs_by_fingerprint ON jobs (fingerprint, updated_at);
CREATE INDEX jobs_by_account ON jobs (account, updated_at);
CREATE INDEX jobs_by_output ON jobs (output) WHERE output IS NOT NULL;
CREATE INDEX jobs_watched ON jobs (id) WHERE watched;
CREATE TABLE accounts (
    id TEXT PRIMARY KEY, question TEXT, sample TEXT, cap REAL, at REAL
) WITHOUT ROWID;
CREATE INDEX accounts_open ON accounts (question) WHERE sample IS NOT NULL;
CREATE TABLE answers (
    key TEXT, job INTEGER, paid INTEGER, at REAL, row INTEGER, cost REAL, files TEXT, extra TEXT,
    result TEXT, PRIMARY KEY (key, job)
) WITHOUT ROWID;
CREATE TABLE steps (
    job INTEGER, key TEXT, name TEXT, at REAL, value TEXT, UNIQUE (key, job, name)
);
CREATE INDEX steps_by_job ON steps (job, key);
CREATE TABLE forgotten (
    key TEXT, job INTEGER, digest TEXT, at REAL, PRIMARY KEY (key, job)
) WITHOUT ROWID;
CREATE TABLE spending (
    job INTEGER, quarter INTEGER, cost REAL, PRIMARY KEY (job, quarter)
) WITHOUT ROWID;
CREATE TABLE claims (key TEXT, job INTEGER, PRIMARY KEY (key, job)) WITHOUT ROWID;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)
"""


class Unusable(AgentsError):
    """The error for a ledger that cannot be read or written."""


class Discarded(Unusable):
    """The error for a ledger that was found damaged, and has made way for a new one."""


def use(folder: Path, action: Callable[[Database], T], *, write: bool = False) -> T:
    """Do something inside one transaction. If the ledger is damaged, do it in a new one."""
    with contextlib.suppress(Discarded), opened(folder, write=write) as db:
        return action(db)
    with opened(folder, write=write) as db:
        return action(db)


@contextlib.contextmanager
def opened(folder: Path, *, write: bool = False) -> Iterator[Database]:
    """Yield a connection inside one transaction. A store that does not exist yet is empty."""
    path = _path(folder)
    try:
        with forks.held_off(), _connected(path, folder) as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        if not path or type(error) is not sqlite3.DatabaseError:  # for locks, disks and SQL
            raise Unusable(unwritable(folder, error)) from None
        if (folder / REMOVED).exists():  # It may hold the only copy of some answers.
            with contextlib.suppress(OSError):
                retried(path.replace, folder / DAMAGED)
        discard(path)
        raise Discarded(f"{path} was damaged ({error}). Try again.") from None


@contextlib.contextmanager
def one_connection() -> Iterator[None]:
    """Let this thread's uses in the block share a connection. Opening one costs the most."""
    outer, _thread.idle = getattr(_thread, "idle", None), {}
    try:
        yield
    finally:
        idle, _thread.idle = _thread.idle, outer
        with forks.held_off():
            for db in idle.values():
                db.close()


@contextlib.contextmanager
def _connected(path: Path | None, folder: Path) -> Iterator[Database]:
    if held := memory.of(folder):
        with held.sqlite() as db:
            _prepare(db, folder)
            yield db
        return
    idle: dict[object, Database] | None = getattr(_thread, "idle", None)
    file = None
    if path and idle is not None:
        with contextlib.suppress(OSError):
            file = path, path.stat().st_ino  # A damaged one may have been replaced.
    kept = idle.pop(file, None) if idle else None
    db = kept or sqlite3.connect(
        path or ":memory:", timeout=_PATIENCE_SECONDS, isolation_level=None
    )
    with contextlib.ExitStack() as closing:
        closing.callback(db.close)
        if not kept:
            _prepare(db, folder)
        yield db
        if file and idle is not None and idle.setdefault(file, db) is db:
            closing.pop_all()


def _path(folder: Path) -> Path | None:
    if not os.path.isdir(folder):
        return None
    _check_file_system(folder)
    if os.path.exists(path := folder / NAME) or os.access(folder, os.W_OK):
        return path
    return Path(_stand_in(folder).name) / NAME


@functools.cache
def _stand_in(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """Return a place for the ledger of a store that has none, and can only be read."""
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@functools.cache
def _check_file_system(folder: Path) -> None:
    """SQLite and DuckDB take one without locks or random writes for a full or a busy one."""
    if sys.platform == "win32":
        return
    import fcntl

    need = "file locks"
    try:
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            need = "random writes"
            for _ in range(2):  # A mount of cloud storage may refuse only after a flush.
                os.pwrite(file.fileno(), b"0", 0)
                os.fsync(file.fileno())
    except OSError as error:
        if error.errno in (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, errno.ESPIPE, errno.EIO):
            raise Unusable(
                f"The store needs {need}, and the file system of {folder} has none "
                f"({error.strerror}). Put the store on another disk with Workspace(store=...)."
            ) from None


def _prepare(db: Database, folder: Path) -> None:
    db.execute("PRAGMA secure_delete = ON")  # A deleted job leaves none of its text behind.
    if (version := _version(db)) > FORMAT:
        raise Unusable(newer(folder, version))
    if not version:
        db.execute("PRAGMA auto_vacuum = FULL")
        db.execute("BEGIN IMMEDIATE")
        if not _version(db):
            for statement in _TABLES.split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT}")
        db.execute("COMMIT")


def _version(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def fact(db: Database, name: str) -> Any:
    found = db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
    return found and json.loads(found[0])


def keep_fact(db: Database, name: str, value: Any) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, dumps(value)])


def set_columns(db: Database, n: int, values: dict[str, Any]) -> None:
    columns = ", ".join(f"{name} = ?" for name in values)
    db.execute(f"UPDATE jobs SET {columns} WHERE n = ?", [*values.values(), n])


def number(db: Database, job_id: str) -> int:
    """Return the number that stands for a job, after adding a row for it if it has none."""
    db.execute("INSERT OR IGNORE INTO jobs (id, kind) VALUES (?, 'new')", [job_id])
    return int(db.execute("SELECT n FROM jobs WHERE id = ?", [job_id]).fetchone()[0])


def stamp(path: Path | str) -> str:
    """Return text that changes when a job's file does."""
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_mtime_ns} {found.st_size}"


def newer(path: Path, version: int) -> str:
    return f"{path} was written by a newer nbagents (format {version}). Upgrade."


def unwritable(folder: Path, error: Exception) -> str:
    return (
        f"The store {folder} cannot be written ({error}). "
        "Free some space or mend its permissions, or choose another with Workspace(store=...)."
    )
