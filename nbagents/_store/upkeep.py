"""Bringing the ledger in line with the files of its folder."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from nbagents._core.errors import AgentsError, Damaged, Running, warn
from nbagents._store import claims, ledger, lookups, removal
from nbagents._store.job_file import JobFile, job_file
from nbagents._store.lookups import Entry

BUILT = "built"  # the fact that a ledger has taken in its whole folder
MIGRATED = "migrated"  # the fact that a release of format 1 or 2 may have written here

_ID_LENGTH = len("00000000-0000-0000-0000-000000000000")
_OF_RELEASES = (".jsonl", ".json", "index.sqlite", "removed")
_MAKING_SECONDS = 10  # from a new job's row to the lock on its file
_listed: dict[Path, str] = {}  # the stamp of each folder that was just found in order


def job_ids(folder: Path) -> set[str]:
    return _ids(_names(folder), ".duckdb")


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _ids(names: Iterable[str], ending: str) -> set[str]:
    return {name[:_ID_LENGTH] for name in names if name[_ID_LENGTH:] == ending}


def update(folder: Path, identities: Collection[str], *, every: bool = False) -> None:
    """Enter new and changed jobs, recover those whose process died, and note those that are gone.

    A job that is complete costs no more than its name in the folder's listing, unless ``every`` is
    to be looked at. One that cannot be opened is passed over, unless it may have the identities.
    """
    # A call looks twice, for its identities and then with them. It lists the folder only once.
    stamp = ledger.stamp(folder)
    lists = _listed.pop(folder, None) != stamp or not identities
    # The ledger first: a job is entered before its file appears, so none can seem to be unknown.
    with ledger.opened(folder) as db:
        built = ledger.fact(db, BUILT)
        lists = lists or not built
        entered = _entered_files(db) if lists else set()
        looked_at = "kind IN ('job', 'new', 'damaged')" if every else "watched"
        watched = {job.id: job for job in lookups.entries(db, looked_at)}
    names = set(_names(folder) if lists or watched else ())
    if not built:
        _begin(folder, names)
    damaged = {f"{id}.duckdb" for id, job in watched.items() if job.kind == "damaged"}
    gone = _ids((entered - names) | (damaged - names), ".duckdb")
    removal.record(folder, gone, "keep")
    behind = [job for job in watched.values() if job.id not in gone and _is_behind(folder, job)]
    unknown = _ids(names - entered, ".duckdb") - watched.keys() if lists else set()
    if not (unknown or identities):
        _listed[folder] = stamp
    if behind or unknown:
        interrupted = {name[:_ID_LENGTH] for name in names if name.endswith((".journal", ".wal"))}
        # Oldest first, so that an answer is in before its copies.
        oldest_first = sorted(unknown, key=lambda id: ledger.stamp(folder / f"{id}.duckdb"))
        for job_id in (*(job.id for job in behind), *oldest_first):
            file = job_file(folder / f"{job_id}.duckdb")
            _enter(file, watched.get(job_id), identities, interrupted=job_id in interrupted)
    if not built:
        ledger.use(folder, lambda db: ledger.keep_fact(db, BUILT, True), write=True)


def _entered_files(db: ledger.Database) -> set[str]:
    query = "SELECT group_concat(id, '.duckdb/') || '.duckdb' FROM jobs WHERE kind = 'job'"
    found = db.execute(query).fetchone()[0]
    return set(found.split("/") if found else ())


def _begin(folder: Path, names: Collection[str]) -> None:
    """Give a new ledger what no job's file has."""
    if any(name.endswith(_OF_RELEASES) for name in names):
        from nbagents._store.migrations import folders

        folders.take_in(folder)
    if ledger.REMOVED not in names:
        return
    lost, begun = ledger.use(folder, lambda db: removal.restore(db, folder), write=True)
    answers = (
        f" That cannot bring back the {lost:,} answers of pruned jobs: such a row is asked again, "
        "unless a later job holds its answer."
    )
    steps = (
        f" The steps of {begun:,} half-done rows of pruned jobs are lost: if such a row is still "
        "unfinished, it starts again, or fails if it may have edited files."
    )
    if missing := answers * bool(lost) + steps * bool(begun):
        kept = f" The damaged file is {ledger.DAMAGED}, until you delete a job or drop answers."
        kept *= (folder / ledger.DAMAGED).exists()
        warn(
            f"The ledger of {folder} was lost or damaged, and is built again from the job files."
            f"{missing}{kept}"
        )


def _is_behind(folder: Path, job: Entry) -> bool:
    if job.kind == "new":
        return time.time() - job.created_at > _MAKING_SECONDS
    changed = job.stamp != ledger.stamp(f"{folder}{os.sep}{job.id}.duckdb")
    return bool(job.writer) or job.seq < 0 or changed


def _enter(
    file: JobFile, known: Entry | None, identities: Collection[str], *, interrupted: bool
) -> None:
    folder, job_id = file.path.parent, file.path.stem
    try:
        if known and known.kind == "new":
            return _remove_unmade(file)
        file.enter(interrupted=interrupted or bool(known and known.writer))
    except ledger.Unusable:
        raise
    except Running:
        if file.parent not in (
            None,
            os.getppid(),
        ):  # It died, and its child cannot recover its job.
            ledger.use(folder, lambda db: claims.give_up(db, job_id), write=True)
    except Damaged as error:
        if not ledger.use(folder, lambda db: _note_damaged(db, file.path), write=True):
            warn(
                f"Job {job_id[:8]} is left out, and rows that only it had answered will run "
                f"again. {error} To remove it: nbagents.job({job_id[:8]!r}).delete()."
            )
    except AgentsError as error:
        needed = known.identity in identities if known else identities
        if needed and file.path.exists():
            raise AgentsError(
                f"{error} It may hold answers to these rows. To pay for them again, pass "
                "reuse=False."
            ) from None


def _remove_unmade(file: JobFile) -> None:
    """Its process ended before the job began, unless the file is still locked."""
    with file.lock, contextlib.suppress(AgentsError):
        file.refuse_if_running()
        with ledger.opened(file.path.parent, write=True) as db:
            query = "DELETE FROM jobs WHERE id = ? AND kind = 'new'"
            unmade = db.execute(query, [file.path.stem]).rowcount
        if unmade:
            file.delete()


def _note_damaged(db: ledger.Database, path: Path) -> bool:
    """Say if the ledger has the job's answers. They stay, and a changed file is tried again."""
    known = lookups.job(db, path.stem)
    values = {"kind": "damaged", "seq": 0, "stamp": ledger.stamp(path), "watched": True}
    values |= dict.fromkeys(("writer", "ceiling", "fingerprint"))
    ledger.set_columns(db, ledger.number(db, path.stem), values)
    claims.give_up(db, path.stem)
    return known is not None and not known.writer
