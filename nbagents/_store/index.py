"""The SQLite file that finds answers without opening jobs. All in it can be read from other files.

DuckDB lets one process write a file, and this one is written by all. Each use opens a connection
of its own, so no lock outlasts a call, and the file can be deleted at any time.
"""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from nbagents._core import forks
from nbagents._core.busy_files import discard
from nbagents._core.errors import AgentsError

Database = sqlite3.Connection

NAME = "index.sqlite"
QUARTER_SECONDS = 900
_VERSION = 1  # An index of another version is built anew.
_PATIENCE_SECONDS = 120

# jobs.kind     'job'; 'removed' for what is kept of a pruned or deleted one; or 'damaged'
# jobs.seq      the number of its events that are in here, or -1 to have it read again
# jobs.stamp    that of its status file, unless the job is complete and needs no watching
# jobs.counted  all that it has spent or reserved; `ceiling` is what a budget lets that reach
# answers.paid  0 for a copy, which is here only if the job that paid for it is not
# spending      dollars by quarter of an hour, so that every time zone's day is a whole number
_TABLES = """
CREATE TABLE jobs (
    n INTEGER PRIMARY KEY, id TEXT UNIQUE, kind TEXT, seq INTEGER, stamp TEXT, writer INTEGER,
    identity TEXT, fingerprint TEXT, content TEXT, name TEXT, status TEXT, reused INTEGER,
    updated_at REAL, held REAL, counted REAL, ceiling REAL, unfinished TEXT, about TEXT
);
CREATE INDEX jobs_by_kind ON jobs (kind, id);
CREATE INDEX jobs_by_identity ON jobs (identity, updated_at);
CREATE INDEX jobs_by_fingerprint ON jobs (fingerprint, updated_at);
CREATE INDEX jobs_watched ON jobs (id, stamp, writer, seq) WHERE stamp IS NOT NULL;
CREATE INDEX jobs_unfinished ON jobs (identity) WHERE unfinished IS NOT NULL;
CREATE TABLE continued (id TEXT, job INTEGER, PRIMARY KEY (id, job)) WITHOUT ROWID;
CREATE TABLE answers (
    key TEXT, job INTEGER, paid INTEGER, at REAL, row INTEGER, cost REAL, files TEXT, result TEXT,
    PRIMARY KEY (key, job)
) WITHOUT ROWID;
CREATE TABLE forgotten (
    key TEXT, job INTEGER, digest TEXT, at REAL, PRIMARY KEY (key, job)
) WITHOUT ROWID;
CREATE TABLE spending (
    job INTEGER, quarter INTEGER, cost REAL, PRIMARY KEY (job, quarter)
) WITHOUT ROWID;
CREATE TABLE claims (
    key TEXT, identity TEXT, job INTEGER, PRIMARY KEY (key, identity)
) WITHOUT ROWID
"""


class Unusable(AgentsError):
    """The error for an index that cannot be read or written."""


class Discarded(Unusable):
    """The error for an index that was found damaged, and has been deleted to be built again."""


@contextlib.contextmanager
def opened(folder: Path, *, write: bool = False) -> Iterator[Database]:
    """Yield a connection inside one transaction."""
    path = folder / NAME
    try:
        with (
            forks.held_off(),
            contextlib.closing(
                sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level=None)
            ) as db,
        ):
            _prepare(db)
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        if type(error) is sqlite3.DatabaseError:  # Its subclasses are for locks, disks and SQL.
            discard(path)
            raise Discarded(f"{path} was damaged ({error}). Try again.") from None
        raise Unusable(unwritable(folder, error)) from None


@contextlib.contextmanager
def empty() -> Iterator[Database]:
    """Yield the index of a store that does not exist yet."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        _prepare(db)
        yield db


def _prepare(db: Database) -> None:
    db.execute("PRAGMA secure_delete = ON")  # A deleted job leaves none of its text behind.
    if (version := _version(db)) == _VERSION:
        return
    if version:
        raise sqlite3.DatabaseError("it is of another version")
    db.execute("PRAGMA auto_vacuum = FULL")
    db.execute("BEGIN IMMEDIATE")
    if not _version(db):
        for statement in _TABLES.split(";"):
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {_VERSION}")
    db.execute("COMMIT")


def _version(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def unwritable(folder: Path, error: Exception) -> str:
    return (
        f"The store {folder} cannot be written ({error}). "
        "Free some space or mend its permissions, or choose another with Workspace(store=...)."
    )
