"""The corrections of a match in format 2, which give a candidate's number and no row.

The number can be read only beside the candidates that it was given for, so the jobs that have
those turn it into a correction of links.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nbagents._core.errors import AgentsError
from nbagents._core.records import FORMAT
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest
from nbagents._jobs import job_corrections
from nbagents._jobs.links import prompt
from nbagents._jobs.links.corrections import LinkNotes
from nbagents._jobs.sealed_notes import SealedNotes, new_id
from nbagents._tables import corrections
from nbagents._tables.corrections import TOPIC
from nbagents._tables.row_batches import Rows
from nbagents._tables.row_identity import RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store


def convert(job: Any, job_of: Callable[[JobState], Any]) -> list[Json]:
    """Convert those of a ``LinkJob``'s question. Return the ones that fit none of its rows."""
    store: Store = job.environment.store
    question = prompt.question_of(job.state.info) or ""
    asked = {digest(prompt.instruction(question, many=many)) for many in (False, True)}

    def wanted(line: Json) -> bool:
        return line.get("field") == prompt.FIELD and line.get("instruction") in asked

    for stored in store.statuses():
        if stored.format < FORMAT and any(map(wanted, store.note_files.lines(TOPIC))):
            with contextlib.suppress(AgentsError):  # Another process has it open.
                if prompt.question_of((file := store.file(stored.id)).info()) == question:
                    _convert(job_of(file.load()), wanted)
    return _convert(job, wanted)


def _convert(job: Any, wanted: Callable[[Json], bool]) -> list[Json]:
    state, store = job.state, job.environment.store
    rows = Rows(state.info.headers, lambda: RowIdentities.of_job(state))
    old = job_corrections.opened(SealedNotes(store, TOPIC, rows), wanted)
    applied, links = (
        corrections.applying(state.info, rows, old),
        LinkNotes(state, store, job.targets),
    )
    new, ended = [], set[str]()
    for (row, _), notes in applied.notes.items():
        with contextlib.suppress(AgentsError):  # The row has no candidate of that number.
            if pick := applied.by_row.get(row):
                note = links.note(row, job.correction(row, pick))
                new.append(note | {"note": new_id(), "time": notes[-1].get("time", 0)})
            if pick or "value" not in notes[-1]:
                ended |= {note["note"] for note in notes}
    if ended:
        store.note_files.keep(
            TOPIC, [*links.sealed.sealed(new), *store.note_files.endings(TOPIC, ended)]
        )
    return applied.unplaced
