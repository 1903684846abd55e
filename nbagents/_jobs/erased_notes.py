"""Erasing the corrections and labels of some people's rows, and none of another person's."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from nbagents._core.state import JobState
from nbagents._core.values import Json
from nbagents._jobs.sealed_notes import HERE, SealedNotes
from nbagents._tables import cells, corrections
from nbagents._tables.matching import SOURCE_ID, is_telling
from nbagents._tables.row_batches import Rows
from nbagents._tables.row_identity import EDITED, RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store


def erase(
    store: Store, topic: str, frame: pd.DataFrame, jobs: Sequence[tuple[JobState, Sequence[int]]]
) -> int:
    """Return how many values were erased. A job knows a row's twins, so its word comes first."""
    if not store.note_files.lines(topic):
        return 0
    theirs: dict[str, Json] = {}
    of_others: set[str] = set()
    for state, numbers in jobs:
        whole, erased = RowIdentities.of_job(state), set(numbers)
        ids = {whole.marks(SOURCE_ID)[row] for row in erased if whole.cells(SOURCE_ID)}
        instruction = corrections.digests_of(state.info)["instruction"]
        for note in _opened(store, topic, state.info.headers, [whole]):
            row = whole.find(at) if "cells" in (at := note["at"]) else -1
            # Under another question, the same id may be of another table.
            edited = row == EDITED and at.get("id") in ids and note["instruction"] == instruction
            if row >= 0 and _fits_any_table(at, whole, row, len(state.info.headers)):
                continue
            if row in erased or edited:
                theirs[note["note"]] = note
            elif row >= 0:
                of_others.add(note["note"])
    frame = frame.set_axis(headers := cells.headers(frame), axis=1)
    given = RowIdentities.of_frame(frame, [])
    # Format 1 knows a row by its id too, and the frame does not say which column has that.
    named = (RowIdentities.of_frame(frame, [], name) for name in headers)
    for note in _opened(store, topic, headers, itertools.chain([given], named)):
        if (
            note["note"] not in of_others
            and HERE in note
            and _is_among(note["at"], given, len(headers))
        ):
            theirs[note["note"]] = note
    store.note_files.erase(topic, theirs)
    return sum("value" in note or note.get("label") is not None for note in theirs.values())


def _opened(
    store: Store, topic: str, headers: Sequence[str], readings: Iterable[RowIdentities]
) -> Iterator[Json]:
    """Nothing is locked here: a lock on so few rows would give them away."""
    tables = (Rows.of(headers, rows) for rows in readings)
    notes = SealedNotes(store, topic, first := next(tables))
    lines = notes.lines(lambda line: line.get("form") != "sample")
    yield from (note for note in notes.opened(lines) if note and "at" in note)
    if early := [line for line in lines if "released" in line and "form" in line]:
        from nbagents._jobs.migrations.notes import described

        for table in first, *tables:
            yield from (note | {HERE: 1} for note in described(early, table))


def _fits_any_table(at: Json, rows: RowIdentities, row: int, columns: int) -> bool:
    """Say if a note from a narrower table shares no more with a row than a small number."""
    seen = [rows.cells(name)[row] for name in at["by"]]
    shares_more = any(rows.has([name]) for name in at["cells"]) or any(map(is_telling, seen))
    return 0 < len(seen) < columns and not shares_more


def _is_among(at: Json, rows: RowIdentities, columns: int) -> bool:
    if "cells" not in at:  # It says only that this text was in an audit.
        return True
    shared = {name: mark for name, mark in at["cells"].items() if rows.has([name])}
    if (row := rows.find(at)) >= 0:  # The frame has no id_column, so ``find`` compares no ids.
        if _fits_any_table(at, rows, row, columns):
            return False
        ids = [rows.marks(name)[row] for name, mark in shared.items() if mark == at.get("id")]
        return not ids or at["id"] in ids
    equal = sum(
        text == at["text"] and all(rows.marks(name)[row] == shared[name] for name in shared)
        for row, text in enumerate(rows.texts(tuple(at["by"])))
    )
    return rows.has(at["telling"]) and bool(equal >= at["equal"])
