"""What a job asked, once it is pruned or deleted.

Its note has only digests, column names and types. Its text is in the ledger, and goes when its
answers do.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import TYPE_CHECKING, Any

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._core.values import Json
from nbagents._store import remains
from nbagents._tables.corrections import Forgotten, digests_of

if TYPE_CHECKING:
    from nbagents._store.store import Store

TOPIC = "removed-jobs"

_NOTED = ("id", "headers", "identity", "earlier_identities", "skipped")
_TEXT = ("instruction", "model", "schema", "result_schema", "layout")
_BLANK = JobInfo("", "", 0, "", None, [], "", "", "", "", "", 0)
_OF_TYPES = {"type", "format", "required", "$ref", "minimum", "maximum", "items", "anyOf", "oneOf"}
_OF_TYPES |= {"x-sourced", "x-source-of"}
_OF_NAMES = {"properties", "$defs", "definitions"}


def note_of(info: JobInfo) -> Json:
    template = info.layout["template"] | {"texts": [""] * len(info.layout["template"]["texts"])}
    noted = {name: getattr(info, name) for name in _NOTED}
    noted |= {"schema": _types(info.schema), "result_schema": _types(info.result_schema)}
    noted["layout"] = info.layout | {"template": template}
    return {"job": info.id, "info": noted, "digests": digests_of(info)}


def text_of(info: JobInfo) -> Json:
    return {name: getattr(info, name) for name in _TEXT}


def _types(schema: Any) -> Any:
    """Return a schema without its descriptions and its classes, which are answers."""
    if not isinstance(schema, dict):
        return list(map(_types, schema)) if isinstance(schema, list) else schema
    named = _OF_NAMES.intersection(schema)
    found = {key: {name: _types(part) for name, part in schema[key].items()} for key in named}
    return found | {key: _types(schema[key]) for key in _OF_TYPES.intersection(schema)}


def note(store: Store, job_id: str) -> Json | None:
    """Return a job's note, with what the ledger still has under ``text``."""
    found = next((one for one in reversed(store.notes(TOPIC)) if one["job"] == job_id), None)
    return found and found | {"text": store.ask(remains.kept, remains.TEXT + job_id)}


def info_in(note: Json) -> JobInfo:
    info = dataclasses.replace(_BLANK, **note["info"])
    if text := note.get("text"):
        return dataclasses.replace(info, **text["info"])
    return Forgotten(**vars(info), digests=note["digests"])


def info(store: Store, job_id: str) -> JobInfo | None:
    """Return what a job asked, whether or not it is still stored."""
    with contextlib.suppress(AgentsError):  # It was removed, or runs in another process.
        return store.file(job_id).info()
    return info_in(found) if (found := note(store, job_id)) else None
