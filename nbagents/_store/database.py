"""Reading and appending to one job's DuckDB file, given a connection."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from nbagents._core import forks, loop
from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError, Damaged, Locked
from nbagents._core.events import Event
from nbagents._core.records import FORMAT, Account, Answer, Items, JobInfo
from nbagents._core.secrets import conceal, known, occurs_in, restore
from nbagents._core.state import JobState
from nbagents._core.template import Template
from nbagents._core.values import dumps
from nbagents._store import format, memory
from nbagents._store.ledger import newer

Connection = duckdb.DuckDBPyConnection
Record = tuple[int, float, str, int, str, str]  # a row of the table `log`

NO_DOWNLOADS: dict[str, Any] = {"autoinstall_known_extensions": False}
_STORAGE = "v1.2.0"  # so that any DuckDB since 1.2 opens the file
_BLOCK = 16384  # A small job takes 94 KB, not 537 KB.
# A checkpoint holds a whole group of rows in memory, and the events of tools may have long pages.
# Other jobs do without, as their files would be a third larger.
_SMALL_GROUPS = ", ROW_GROUP_SIZE 4096"
_CONFIG: dict[str, Any] = NO_DOWNLOADS | {"threads": 1}
_OF_FILES: dict[str, Any] = {
    "storage_compatibility_version": _STORAGE,
    "default_block_size": _BLOCK,
}
# Attaching a file takes a tenth of the time of ``connect``. Older versions would let another
# connection of this process open it too.
_ATTACHES = int(duckdb.__version__.partition(".")[0]) >= 2
_IDLE = 4
_idle: list[Connection] = []  # databases in memory, to attach a file to
_EMPTY = f"{format.DEFINITION}; INSERT INTO store_format VALUES ({FORMAT})"
_empty_file = b""
# Windows words its errors in the user's language and code page, which DuckDB takes for UTF-8.
OPEN_ERRORS = (duckdb.Error, UnicodeDecodeError)
_BATCH_ROWS, _BATCH_CHARACTERS = 200_000, 8_000_000
_CACHED_EVENTS = 100_000
_LOG_COLUMNS = ("seq", "time", "kind", "row_index", "agent_id", "data")


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Go around every use of DuckDB. It turns Ctrl-C into other errors, and survives no fork."""
    with forks.held_off(), loop.interrupt_kept():
        yield


@contextlib.contextmanager
def opened(
    path: Path,
    *,
    write: bool = False,
    limits: Mapping[str, str] | None = None,
    job: JobState | None = None,
) -> Iterator[Connection]:
    """Yield a connection that has the file to itself. ``job`` is the one that will write to it."""
    if held := memory.of(path.parent):
        with held.jobs[path.stem].cursor() as cursor:
            yield cursor
        return
    attaches, db = _ATTACHES and not limits, None
    try:
        if attaches:
            with contextlib.suppress(IndexError):
                db = _idle.pop()
            db = db or duckdb.connect(config=_CONFIG | {"temp_directory": ""})
            how = f"BLOCK_SIZE {_BLOCK}, STORAGE_VERSION '{_STORAGE}'" if write else "READ_ONLY"
            how = "READ_WRITE" if write and path.exists() else how
            how += _SMALL_GROUPS if job and job.recipe.get("acts") else ""
            db.execute(f"ATTACH {literal(path)} AS stored (TYPE duckdb, {how}); USE stored")
        else:
            config = _CONFIG | _OF_FILES | dict(limits or {})
            db = duckdb.connect(str(path), read_only=not write, config=config)
    except OPEN_ERRORS as error:
        if isinstance(cause := unopened(path, error), Locked) and db:
            _idle.append(db)
        raise cause from None
    spare = False
    try:
        yield db
        spare = attaches and len(_idle) < _IDLE
    finally:
        try:
            _idle.append(db.execute("USE memory; DETACH stored")) if spare else db.close()
        except duckdb.Error:  # DuckDB's own log still has every commit.
            with contextlib.suppress(duckdb.Error):
                db.close()


@contextlib.contextmanager
def created(path: Path, state: JobState, reused: Mapping[int, Answer]) -> Iterator[Connection]:
    """Yield a connection to a new file that has a job's rows."""
    limits = {} if memory.of(path.parent) else _limits(state.items.rows, reused)
    write_empty(path)
    with opened(path, write=True, limits=limits, job=state) as db:
        _fill(db, state.info, state.items, reused)
        if limits:
            db.execute("CHECKPOINT; RESET wal_autocheckpoint")
            _shrink_cache(db)
        yield db


def write_empty(path: Path) -> None:
    """Defining the views takes half of DuckDB's time for a small job, so a process does it once."""
    global _empty_file
    if held := memory.of(path.parent):
        empty = duckdb.connect(config=_CONFIG | {"temp_directory": ""})
        held.jobs[path.stem] = empty.execute(_EMPTY)
        return
    if not _empty_file:
        with opened(path, write=True) as db:
            db.execute(f"BEGIN; {_EMPTY}; COMMIT; CHECKPOINT")
        _empty_file = retried(path.read_bytes)
        return
    with retried(path.open, "xb") as file:
        file.write(_empty_file)
        file.flush()
        os.fsync(file.fileno())


def _limits(rows: Sequence[str], reused: Mapping[int, Answer]) -> dict[str, str]:
    """Return the settings with which much text spills to disk as it is written."""
    if sum(map(len, rows)) < 8 * _BATCH_CHARACTERS:
        return {}
    # DuckDB holds 2,048 rows at once as it writes a column, and would keep all that it has written.
    sizes = np.array([len(row if row.isascii() else row.encode()) for row in rows])
    for row, answer in reused.items():
        sizes[row] += 4 * len(answer.result + (answer.files or "") + (answer.extra or ""))
    ends = np.cumsum(sizes)
    widest = int((ends - np.concatenate([np.zeros(2048), ends])[: len(ends)]).max())
    return {"memory_limit": f"{64 + 1.25 * widest / 1e6:.0f}MB", "wal_autocheckpoint": "1TB"}


@forks.in_child
def _leave_idle() -> None:
    forks.abandon(_idle[:])
    _idle.clear()


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def unopened(path: Path, error: Exception) -> AgentsError:
    signs = ("lock", "different configuration", "handle conflict", "another process")
    text = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else error
    said = str(text).replace(str(path), path.name)
    # Windows has no lock to name: it refuses to open a file that is in use.
    in_use = sys.platform == "win32" and "Cannot open file" in said and path.exists()
    if in_use or any(sign in said.replace("block", "") for sign in signs):
        return Locked(f"{path} is open elsewhere. Close that connection and try again. ({said})")
    ours = any(sign in said for sign in ("Too many open files", "Permission denied", "Read-only"))
    return (AgentsError if ours else Damaged)(f"The job file {path} cannot be opened: {said}")


def is_damage(error: duckdb.Error) -> bool:
    """Say if an error comes from what is in a file, and not from the disk's refusal to write."""
    read_short = any(sign in str(error) for sign in ("Corrupt", "checksum", "Could not read"))
    return read_short or isinstance(error, duckdb.CatalogException | duckdb.SerializationException)


def _fill(db: Connection, info: JobInfo, items: Items, reused: Mapping[int, Answer]) -> None:
    db.execute("BEGIN")
    for rows in _batches(items.rows):
        if rows.start:
            db.execute("COMMIT; BEGIN")
        part = slice(rows.start, rows.stop)
        answers = list(map(reused.get, rows)) if reused else []
        columns: dict[str, Sequence[str | None]] = {
            "item_id": items.ids[part],
            "source_id": items.source_ids[part],
            "row_json": items.rows[part],
            "task_key": items.keys[part],
            "label_json": items.labels[part] if items.labels else [],
            "reused_json": [answer and answer.result for answer in answers],
            "reused_files": [answer and answer.files for answer in answers],
            "reused_extra": [answer and answer.extra for answer in answers],
        }
        filled = {name: _concealed(texts) for name, texts in columns.items() if any(texts)}
        times = (
            {"reused_at": [(answer and answer.at) or 0 for answer in answers]} if answers else {}
        )
        insert(db, "items", {"row_index": rows, **filled, **times})
    described = conceal(dumps(vars(info)))  # last, so that half a file is no job
    db.execute("INSERT INTO job VALUES (?, ?, ?)", [info.id, info.created_at, described])
    db.execute("COMMIT")


def _concealed(texts: Sequence[str | None]) -> Sequence[str | None]:
    if not (known() and occurs_in("\n".join(filter(None, texts)))):
        return texts
    return [text and conceal(text) for text in texts]


def _batches(texts: Sequence[str]) -> Iterator[range]:
    """Cut the rows into runs that are small beside the whole, since DuckDB copies each twice."""
    ends, start = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))), 0
    while start < len(texts):
        fitting = int(np.searchsorted(ends, ends[start] + _BATCH_CHARACTERS))
        stop = min(fitting, start + _BATCH_ROWS)
        yield range(start, stop)
        start = stop


def append(db: Connection, records: Sequence[Record]) -> None:
    """Store events. A large batch goes in parts, each whole, so a failure may leave some stored."""
    for part in _batches([record[-1] for record in records]):
        some = records[part.start : part.stop]
        insert(db, "log", dict(zip(_LOG_COLUMNS, zip(*some, strict=True), strict=True)))
        large = sum(len(record[-1]) for record in some) > _BATCH_CHARACTERS // 4
        if large or some[-1][0] % _CACHED_EVENTS < len(some):
            _shrink_cache(db)


def _shrink_cache(db: Connection) -> None:
    """DuckDB keeps all that it writes in memory. A lasting limit would refuse large cells."""
    with contextlib.suppress(duckdb.OutOfMemoryException, duckdb.IOException):
        db.execute("SET memory_limit = '32MB'")
    db.execute("RESET memory_limit")  # Some versions apply the default only when it is set.
    usual = db.execute("SELECT current_setting('memory_limit')").fetchall()[0][0]
    # In a container without a limit DuckDB 1.3 gives it in PiB, a unit that it cannot read.
    db.execute("SET memory_limit = ?", ["1000TB" if usual.endswith("PiB") else usual])


def insert(db: Connection, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
    """DuckDB scans arrays a hundred times faster than it binds parameters."""
    batch = {  # noqa: F841 (DuckDB finds it by its name, in half the time of ``register``.)
        name: np.array(c, dtype=None if isinstance(c[0], int | float) else object)
        for name, c in columns.items()
    }
    db.execute(f"INSERT INTO {table} BY NAME SELECT * FROM batch")


def last_seq(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM log").fetchall()[0][0])


def _version(db: Connection, path: Path) -> int:
    version: int = db.execute("SELECT version FROM store_format").fetchall()[0][0]
    if version > FORMAT:
        raise AgentsError(newer(path, version))
    return version


def upgrade(db: Connection, path: Path) -> None:
    """Bring a file that is open for writing up to today's format."""
    if (version := _version(db, path)) < FORMAT:
        from nbagents._store.migrations import job_files

        job_files.upgrade(db, version)


def read_info(db: Connection, path: Path) -> JobInfo:
    _version(db, path)
    if not (found := db.execute("SELECT info FROM job").fetchall()):
        raise Damaged(f"The job file {path} was never finished.")
    stored = json.loads(restore(found[0][0])) | {"id": path.stem}  # A copy is a job of its own.
    if "format" not in stored:
        from nbagents._store.migrations import job_files

        stored = job_files.info(db, stored)
    names = {field.name for field in dataclasses.fields(JobInfo)}  # A later release may add some.
    known = {name: value for name, value in stored.items() if name in names}
    known["account"] = Account(*stored["account"])
    return JobInfo(**known)


def load(db: Connection, path: Path) -> JobState:
    info = read_info(db, path)
    ids, source_ids, rows, keys, labels = [], [], [], [], []
    query = (
        "SELECT item_id, source_id, row_json, task_key, label_json FROM items ORDER BY row_index"
    )
    for item, source, cells, key, label in stream(db, query):
        ids.append(restore(item))
        source_ids.append(source and restore(source))
        rows.append(restore(cells))
        keys.append(key)
        labels.append(label and restore(label))
    answers = {
        row: Answer(restore(result), files and restore(files), extra and restore(extra), at)
        for row, (result, files, extra, at) in reused(db, info)
    }
    items = Items(ids, source_ids, rows, keys, labels if any(labels) else None)
    catch_up(db, state := JobState(info, items, answers))
    return state


def reused(db: Connection, info: JobInfo) -> Iterator[tuple[int, Answer]]:
    """Yield the answers that a job began with, by row and as they are stored."""
    query = "SELECT row_index, reused_json, reused_files{} FROM items WHERE reused_json IS NOT NULL"
    if info.format < FORMAT:
        from nbagents._store.migrations import job_files

        return ((row, job_files.answer(*old)) for row, *old in stream(db, query.format("")))
    found = stream(db, query.format(", reused_extra, nullif(reused_at, 0)"))
    return ((row, Answer(*answer)) for row, *answer in found)


def prompt_of(db: Connection, path: Path, row: int) -> str:
    stored = read_info(db, path).layout["template"]
    [(cells,)] = db.execute("SELECT row_json FROM items WHERE row_index = ?", [row]).fetchall()
    return Template.of(stored).render(json.loads(restore(cells)))


def catch_up(db: Connection, state: JobState) -> None:
    """Apply the events that were stored after this state was read."""
    for event in history(db, state.info, list(state.CHANGES), state.version):
        state.apply(event)
    state.version = last_seq(db)


def history(db: Connection, info: JobInfo, kinds: Sequence[str], after: int = 0) -> Iterator[Event]:
    """Yield a job's events of some kinds, as today's format has them."""
    if info.format < FORMAT:
        from nbagents._store.migrations import events as old

        found = events(db, "seq > ? AND list_contains(?, kind)", [after, old.kinds_for(kinds)])
        return (event for event in old.upgraded(found) if event.kind in kinds)
    return events(db, "seq > ? AND list_contains(?, kind)", [after, list(kinds)])


def events(db: Connection, where: str, parameters: Sequence[Any]) -> Iterator[Event]:
    query = f"SELECT time, kind, row_index, agent_id, data FROM log WHERE {where} ORDER BY seq"
    for at, kind, row, agent, data in stream(db, query, parameters):
        yield Event(at, kind, row, agent, json.loads(restore(data)))


def stream(db: Connection, query: str, parameters: Sequence[Any] = ()) -> Iterator[Any]:
    db.execute(query, parameters)
    while batch := db.fetchmany(2048):
        yield from batch
