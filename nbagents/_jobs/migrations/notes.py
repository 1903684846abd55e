"""Locking the corrections and labels of formats 1 and 2, once their table is seen.

``_store/migrations/notes.py`` has sealed each under its row's digest. Those of format 1 have no
description of their row, and get one here: from the job that they were given on, if it is stored.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from nbagents._core import sealing
from nbagents._core.errors import AgentsError
from nbagents._core.records import FORMAT, JobInfo
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs.sealed_notes import HERE, SealedNotes
from nbagents._store.notes import SHARED
from nbagents._tables import corrections, row_identity
from nbagents._tables.matching import INDEX, SOURCE_ID
from nbagents._tables.row_batches import Rows
from nbagents._tables.row_identity import UNSURE, RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store

_OFFERED = "released notes that no job has"


def lock_by_stored_jobs(store: Store) -> None:
    """Offer each released note to the jobs of releases, but only once.

    The largest table makes the best lock. A correction of format 1 goes by the order of rows, so
    it is for the latest job of that format, whose description has no ``parts``.
    """
    if {line["note"] for line in _waiting(store)} <= set(store.fact(_OFFERED) or ()):
        return
    jobs, unread = [job for job in store.statuses() if job.format < FORMAT], False
    for by_order in True, False:
        for job in sorted(jobs, key=lambda job: -(job.created_at if by_order else job.total)):
            if not any((line.get("form") == "order") == by_order for line in _waiting(store)):
                break
            try:
                if not ((info := (file := store.file(job.id)).info()).parts and by_order):
                    whole = functools.partial(lambda file: RowIdentities.of_job(file.load()), file)
                    lock_those_of(info, store, Rows(info.headers, whole), by_order=by_order)
            except AgentsError:
                unread = True
    if not unread:
        with contextlib.suppress(AgentsError):  # The store is read-only, or its disk is full.
            store.keep_fact(_OFFERED, [line["note"] for line in _waiting(store)])


def lock_those_of(info: JobInfo, store: Store, rows: Rows, *, by_order: bool = False) -> None:
    """Lock the notes of both topics that were given under a job's instruction, or under none."""
    asked = None, corrections.digests_of(info)["instruction"]

    def wanted(line: Json) -> bool:
        return line.get("instruction") in asked and (line.get("form") == "order") == by_order

    for topic in SHARED:
        lock(SealedNotes(store, topic, rows), wanted)


def lock(notes: SealedNotes, wanted: Callable[[Json], object]) -> None:
    """Lock the released notes whose rows are in a table."""
    if not (lines := notes.lines(lambda line: "released" in line and wanted(line))):
        return
    early = [line for line in lines if line.get("form") in ("order", "content")]
    later = notes.opened([line for line in lines if line.get("form") not in ("order", "content")])
    here = notes.placed([note for note in later if note and HERE in note], unsure=[UNSURE])
    samples = {note.get("sample") for note in here}
    here += [note for note in later if note and "drawn" in note and note["sample"] in samples]
    if ours := [*described(early, notes.rows), *here]:
        # A colleague may have locked them already, and withdrawn them since.
        texts = {tuple(sorted(note["by"])) for note in ours}
        keys = notes.unlock((by, one["lock"]) for by in texts for one in notes.locks()).values()
        known = {line.get("note"): line for line in notes.files.lines(notes.topic)}
        new, again = [], []
        for note in ours:
            ids = {sealing.under(key, note["note"]) for key in keys}
            again += (copies := [known[id] for id in ids if id in known])
            new += [] if copies else [note]
        # Any line that is added has the file tidied, with the keys that are known by now.
        notes.files.keep(notes.topic, [*notes.sealed(new, renamed=True), *again[:1]])


def withdrawn_elsewhere(notes: SealedNotes, opened: Sequence[Json]) -> set[str]:
    """Return the notes that were also locked with another table, and have ended under that id."""
    ended = {line["note"] for line in notes.files.lines(notes.topic) if "ended" in line}
    keys = notes.files.keys().values() if ended else ()
    return {
        note["note"]
        for note in opened
        if "origin" in note and any(sealing.under(key, note["origin"]) in ended for key in keys)
    }


def _waiting(store: Store) -> list[Json]:
    lines = (line for topic in SHARED for line in store.note_files.lines(topic))
    return [line for line in lines if "released" in line]


def described(lines: Sequence[Json], rows: Rows) -> Iterator[Json]:
    for form, *by in dict.fromkeys((line["form"], *line["by"]) for line in lines):
        ours = [line for line in lines if (line["form"], line["by"]) == (form, by)]
        tags = {line["tag"] for line in ours}
        secrets, places = (_by_order if form == "order" else _by_content)(rows, by, tags)
        found = []
        for line in (line for line in ours if line["tag"] in secrets):
            name = (sealing.opened(line["sealed"], secrets[line["tag"]]) or {}).get("row", "")
            is_mark = (
                "column" in line and "instruction" not in line
            )  # It says which rows are known.
            row = places.get(name, places.get(f"any {name}") if is_mark else None)
            found += [] if row is None else [(line, row, is_mark)]
        ats = rows.describe({row for _, row, _ in found}, by) if found else {}
        for line, row, is_mark in found:
            at = ats[row]
            note = {name: value for name, value in line.items() if name not in sealing.OF_SEAL}
            yield note | {"at": {"by": at["by"], "text": at["text"]} if is_mark else at}


def _by_order(
    rows: Rows, by: Sequence[str], tags: set[str]
) -> tuple[dict[str, str], dict[str, int]]:
    """A correction of format 1 knows a row by its text, its id, and its place among equal ones."""
    secrets, places, repeats, start = {}, {}, Counter[str](), 0
    for batch in rows.batches():
        ids, columns = batch.cells(SOURCE_ID), [batch.cells(name) for name in by]
        for row in range(len(batch)):
            texts = [column[row] for column in columns]
            for key in {digest(dumps([texts, id])) for id in ((ids and ids[row]) or None, None)}:
                if (tag := sealing.tag_of(key)) in tags:
                    repeats[key] += 1
                    secrets[tag], places[f"{key}-{repeats[key]}"] = key, start + row
        start += len(batch)
    return secrets, places


def _by_content(
    rows: Rows, by: Sequence[str], tags: set[str]
) -> tuple[dict[str, str], dict[str, int]]:
    """A label of format 1 knows a row by its text, and among equal ones by the frame's index."""
    (whole,) = rows.batches()
    contents = whole.texts(tuple(by))
    places = {
        key: row for row, key in enumerate(row_identity.indexed(contents, whole.cells(INDEX)))
    }
    secrets = {tag: key for key in {*places, *contents} if (tag := sealing.tag_of(key)) in tags}
    return secrets, places | {f"any {content}": row for row, content in enumerate(contents)}
