"""What is kept of a job that was pruned or deleted, so that its frames are read as before.

One note says what the job asked. Another has what it wrote, less what the jobs of its question
that were removed before it had written too: a table that is run every day is kept once.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import TYPE_CHECKING

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._core.values import Json, digest, dumps
from nbagents._tables.written import Entries

if TYPE_CHECKING:
    from nbagents._store.store import Store

TOPIC = "removed-jobs"


def note_of(info: JobInfo, placed: dict[str, str], id_column: str | None) -> Json:
    asked = dataclasses.replace(info, recipe={}, parts={}, blocked={})
    return {"job": info.id, "info": vars(asked), "placed": placed, "id_column": id_column}


def note(store: Store, job_id: str) -> Json | None:
    return next((found for found in reversed(store.notes(TOPIC)) if found["job"] == job_id), None)


def info_in(note: Json) -> JobInfo:
    names = {field.name for field in dataclasses.fields(JobInfo)}
    return JobInfo(**{name: value for name, value in note["info"].items() if name in names})


def info(store: Store, job_id: str) -> JobInfo | None:
    """Return what a job asked, whether or not it is still stored."""
    with contextlib.suppress(AgentsError):  # It was removed, or runs in another process.
        return store.file(job_id).info()
    return info_in(found) if (found := note(store, job_id)) else None


def topic_of(info: JobInfo) -> str:
    return f"written-{digest(dumps([info.identity, info.instruction, info.layout['prefix']]))}"


def entries(store: Store, info: JobInfo, *, latest: bool = False) -> Entries:
    """Return what the jobs of a question had written when this one, or the latest, was removed."""
    notes = store.notes(topic_of(info))
    while notes and not latest and notes[-1]["job"] != info.id:
        notes.pop()
    return {text: twins for found in notes for text, twins in found["rows"].items()}
