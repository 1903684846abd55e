"""What is kept of a job whose file is gone: its spending, and its answers if it was pruned.

Each is one gzipped JSON file in ``removed/``, so that the index can still be built anew. That of a
deleted job names the answers that it paid for, so that copies in later jobs are not reused.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import time
import uuid
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError, warn
from nbagents._core.values import Json, digest, dumps
from nbagents._store import index, index_entry
from nbagents._store.index import Database

Answers = Literal["keep", "drop", "forget"]

_SUFFIX = ".json.gz"
_KEPT = ("identity", "name", "status", "updated_at", "held", "counted", "unfinished", "about")
_IN = "IN (SELECT value FROM json_each(?))"


def path_of(folder: Path, job_id: str) -> Path:
    return folder / "removed" / f"{job_id}{_SUFFIX}"


def ids(folder: Path) -> set[str]:
    with contextlib.suppress(OSError):
        names = os.listdir(folder / "removed")
        return {name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)}
    return set()


def write(folder: Path, job_ids: Collection[str], answers: Answers) -> dict[str, int]:
    """Write these jobs' records from the index, and return how many answers each had there."""
    with index.opened(folder) as db:
        jobs = db.execute(
            f"SELECT n, id, {', '.join(_KEPT)} FROM jobs WHERE id {_IN}", [dumps(list(job_ids))]
        ).fetchall()
        # One pass over the answers, which have no index by job. SQLite sorts them on disk.
        rows = db.execute(
            f"SELECT job, paid, key, at, row, cost, files, result FROM answers WHERE job {_IN} "
            "ORDER BY job",
            [dumps([job[0] for job in jobs])],
        )
        counts, following = {}, next(rows, None)
        for n, job_id, *kept in sorted(jobs):
            record: Json = {"job": dict(zip(_KEPT, kept, strict=True)), "at": time.time()}
            own = []
            while following and following[0] == n:
                own.append(following[1:])
                following = next(rows, None)
            query = "SELECT quarter, cost FROM spending WHERE job = ?"
            record["spending"] = db.execute(query, [n]).fetchall()
            record["answers"] = own if answers == "keep" else []
            forgotten = own if answers == "forget" else []
            record["forgotten"] = [(answer[1], digest(answer[-1])) for answer in forgotten]
            if answers == "forget":
                record["job"] |= {"name": None, "unfinished": None, "about": None}
            _save(path_of(folder, job_id), record)
            counts[job_id] = len(own)
    return counts


def _save(path: Path, record: Json) -> None:
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(exist_ok=True)
        with draft.open("wb") as file:
            file.write(gzip.compress(dumps(record).encode(), compresslevel=3))
            file.flush()
            os.fsync(file.fileno())
        retried(draft.replace, path)
    except OSError as error:
        raise AgentsError(index.unwritable(path.parent.parent, error)) from None
    finally:
        discard(draft)


def settle(folder: Path, job_ids: Collection[str], answers: Answers) -> None:
    """Have the index follow the records of jobs whose files have just been removed."""
    with index.opened(folder, write=True) as db:
        if answers == "keep":
            db.execute(
                "UPDATE jobs SET kind = 'removed', stamp = NULL, fingerprint = NULL "
                f"WHERE id {_IN}",
                [dumps(list(job_ids))],
            )
            return
        drop(db, job_ids)
        for job_id in job_ids:
            _enter(db, folder, job_id)


def enter(folder: Path, job_id: str) -> None:
    """Put a record in the index, in place of what that had of the job."""
    with index.opened(folder, write=True) as db:
        drop(db, [job_id])
        _enter(db, folder, job_id)


def _enter(db: Database, folder: Path, job_id: str) -> None:
    path = path_of(folder, job_id)
    try:
        record = json.loads(gzip.decompress(retried(path.read_bytes)))
    except FileNotFoundError:
        return
    except (OSError, EOFError, ValueError, zlib.error) as error:
        warn(f"{path} is damaged ({error}), so its answers and spending are left out.")
        db.execute("INSERT INTO jobs (id, kind) VALUES (?, 'removed')", [job_id])
        return
    columns, places = ", ".join(_KEPT), ", ?" * len(_KEPT)
    n = db.execute(
        f"INSERT INTO jobs (id, kind, {columns}) VALUES (?, 'removed'{places})",
        [job_id, *(record["job"][name] for name in _KEPT)],
    ).lastrowid
    assert n is not None
    carried = json.loads(record["job"]["about"] or "{}").get("carried", ())
    db.executemany("INSERT INTO continued VALUES (?, ?)", [(other, n) for other in carried])
    db.executemany(f"INSERT INTO spending VALUES ({n}, ?, ?)", record["spending"])
    paid, copies = ([a[1:] for a in record["answers"] if a[0] == flag] for flag in (1, 0))
    index_entry.insert_answers(db, n, paid, copies)
    forgotten = [(key, text, record["at"]) for key, text in record["forgotten"]]
    db.executemany(f"INSERT INTO forgotten VALUES (?, {n}, ?, ?)", forgotten)
    db.create_function("digest", 1, digest, deterministic=True)
    db.executemany(
        "DELETE FROM answers WHERE key = ? AND NOT paid AND digest(result) = ? AND at <= ?",
        forgotten,
    )


def drop(db: Database, job_ids: Collection[str]) -> None:
    """Take jobs out of the index. Those that may hold copies of their answers are read again."""
    query = f"SELECT n, identity FROM jobs WHERE id {_IN}"
    if not (jobs := db.execute(query, [dumps(list(job_ids))]).fetchall()):
        return
    numbers, identities = (dumps(list(column)) for column in zip(*jobs, strict=True))
    db.execute(f"DELETE FROM jobs WHERE n {_IN}", [numbers])
    for table in ("continued", "forgotten", "spending", "claims"):
        db.execute(f"DELETE FROM {table} WHERE job {_IN}", [numbers])
    if db.execute(f"DELETE FROM answers WHERE job {_IN}", [numbers]).rowcount:
        db.execute(
            "UPDATE jobs SET seq = -1, stamp = '' "
            f"WHERE kind = 'job' AND reused AND identity {_IN}",
            [identities],
        )
