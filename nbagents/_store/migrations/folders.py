"""What a folder of format 2 held beside its jobs: removed jobs, an index, and cascades' pools."""

from __future__ import annotations

import contextlib
import gzip
import json
import zlib
from pathlib import Path

from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import warn
from nbagents._core.records import Account
from nbagents._core.values import Json
from nbagents._store import accounts, entering, ledger, lookups, removal
from nbagents._store.migrations import job_files

_KEPT = ("identity", "name", "status", "updated_at", "held", "counted", "about")


def take_in(folder: Path) -> None:
    """Move all that into the ledger. The files go only once it has them."""
    pools, taken = [*folder.glob("*.pool")], dict[Path, tuple[int, int]]()
    with ledger.opened(folder, write=True) as db:
        ledger.keep_fact(db, "migrated", True)
        for path in pools:
            ledger.keep_fact(db, f"pool of {path.stem}", retried(path.read_text).split())
        for path in folder.glob("removed/*.json.gz"):
            job_id = path.name.partition(".")[0]
            if lookups.job(db, job_id) or (folder / f"{job_id}.duckdb").exists():
                continue
            try:
                record = json.loads(gzip.decompress(retried(path.read_bytes)))
            except (EOFError, ValueError, zlib.error, gzip.BadGzipFile) as error:
                warn(f"{path} is damaged ({error}), so its answers and spending are left out.")
            else:
                taken[path] = _enter(db, job_id, record), len(record["answers"])
        removal.drop_forgotten_copies(db)
        if taken:
            removal.log(db, folder, dict(taken.values()))
    if (folder / ledger.NAME).exists():  # Otherwise the store is read-only.
        for path in (*pools, *taken, folder / "index.sqlite"):
            discard(path)
        with contextlib.suppress(OSError):
            (folder / "removed").rmdir()


def _enter(db: ledger.Database, job_id: str, record: Json) -> int:
    job, n = record["job"], ledger.number(db, job_id)
    carried = json.loads(job["about"] or "{}").get("carried", {})
    account, group = job_files.placed(job_id, job["name"] or "", carried)
    values: Json = {"kind": "pruned" if job["about"] else "deleted", "format": 2, "seq": 0}
    values |= {"account": account, "grp": group, "reused": 1}
    ledger.set_columns(db, n, {name: job[name] for name in _KEPT} | values)
    sample = json.loads(job["unfinished"] or "[]")
    own = Account(account, job["identity"], sample)
    accounts.mark(db, own, job["updated_at"] or 0, is_open=bool(sample))
    db.executemany(f"INSERT INTO spending VALUES ({n}, ?, ?)", record["spending"])
    answers: tuple[list[entering.Stored], list[entering.Stored]] = [], []
    for paid, key, at, row, cost, files, result in record["answers"]:
        answer = job_files.answer(result, files)
        answers[not paid].append((key, at, row, cost, answer.files, answer.extra, result))
    entering.insert_answers(db, n, *answers)
    forgotten = [(key, text, record["at"]) for key, text in record["forgotten"]]
    db.executemany(f"INSERT INTO forgotten VALUES (?, {n}, ?, ?)", forgotten)
    return n
