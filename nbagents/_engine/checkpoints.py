"""The finished turns of a row with tools, or parts of a long one, from which it goes on."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from nbagents._core.events import Event, history, starts_row
from nbagents._core.secrets import MARK
from nbagents._core.values import Json, dumps
from nbagents._core.work import SavedTurns, Task
from nbagents._engine.dependencies import Dependencies
from nbagents._engine.tool_record import is_breakage


def latest(events: Sequence[Event]) -> SavedTurns | None:
    """Return the turns that a row can go on from, given all its events."""
    own: list[Event] = []  # of the row's latest worker
    found: tuple[list[Event], int] | None = None
    for event in events:
        if event.kind in ("completed", "failed"):
            own, found = [], None
        elif starts_row(event):
            own = [event]
        elif own and event.agent == own[0].agent:
            own.append(event)
            if _ends_saving(event):
                own = []
            elif event.kind == "checkpoint":
                found = own, len(own)
    if found is None:
        return None
    own = found[0][: found[1]]
    after_prompt = history(own)[1:]
    return SavedTurns(own[0].data["nickname"], own[-1].data["turns"], after_prompt, _files(own))


def _ends_saving(event: Event) -> bool:
    """Say if turns from here on cannot be taken up again.

    Sub-agents end with their parent, a denied request or a broken tool must be asked again, and the
    store does not hold what a model said if that had a key in it.
    """
    if event.kind in ("message", "tool_call"):
        return MARK in dumps(event.data)
    if event.kind == "tool_result":
        return is_breakage(event.data)
    if event.kind == "decision":
        return not event.data["approved"]
    return event.kind in ("interaction", "part")


def parts(events: Sequence[Event]) -> dict[str, Json]:
    """Return the ``part`` events that a row can go on from, by key and with the latest last."""
    found: dict[str, Json] = {}
    for event in events:
        if event.kind == "completed":
            found = {}
        elif event.kind == "failed":  # What was too long may fit once the user has mended that.
            found = {key: data for key, data in found.items() if "result" in data}
        elif event.kind == "part" and not (event.data.get("denied") or MARK in dumps(event.data)):
            found.pop(event.data["key"], None)
            found[event.data["key"]] = event.data
    return found


def unsaved(digests: dict[str, str], transcript: Sequence[Event]) -> dict[str, str]:
    """Return the digests that an agent's checkpoints do not have yet."""
    saved = _files(transcript)
    return {name: digest for name, digest in digests.items() if saved.get(name) != digest}


def _files(transcript: Sequence[Event]) -> dict[str, str]:
    marks = [event.data["files"] for event in transcript if event.kind == "checkpoint"]
    return {name: digest for files in marks for name, digest in files.items()}


def restored(task: Task, files: Dependencies, store: Path) -> Task:
    """Have a row depend on the files of its saved turns, or drop the turns if one has changed."""
    if task.split and task.split.saved:
        read = {
            n: d for part in task.split.saved.values() for n, d in part.get("files", {}).items()
        }
        split = (
            task.split if files.take_up(read, store) else dataclasses.replace(task.split, saved={})
        )
        return dataclasses.replace(task, split=split, saved=None)
    usable = task.saved is None or files.take_up(task.saved.files, store)
    return task if usable else dataclasses.replace(task, saved=None)
