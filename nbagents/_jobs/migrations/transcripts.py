"""What the transcripts of a job from a release up to format 2 say of each row's input.

That is kept in a small file of flags, so that they are read once and pruning changes no verdict.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nbagents._core.busy_files import replace_text
from nbagents._core.errors import AgentsError
from nbagents._core.events import Event, starts_row
from nbagents._core.records import FORMAT
from nbagents._core.values import dumps
from nbagents._engine import cut_prompts
from nbagents._engine.tool_record import ToolRecord
from nbagents._store import lookups
from nbagents._store.job_file import JobFile
from nbagents._store.store import Store

_KINDS = ("job", "spawned", "forked", "prompt", "usage", "completed", "instructions", "part")
_KINDS_OF_TOOLS = ("tool_call", "tool_result")
_AS_TEXT = "refused a PDF, so it gets the text instead"


class Shown(enum.IntFlag):
    """What the transcript of a row's last worker shows. The values are stored."""

    UNCHECKED = 1  # It was asked, and by that release: today's code may have finished the job.
    BROKEN_TOOL = 2
    CUT = 4
    IN_PARTS = 8
    READ = 16
    CALLED = 32  # Some tool worked, such as a listing.
    PDFS_AS_TEXT = 64


@dataclass
class _Attempt:
    """One row's worker, while its events are read."""

    unchecked: bool = True
    shown: Shown = field(default_factory=lambda: Shown(0))
    tools: ToolRecord = field(default_factory=ToolRecord)
    sizes: dict[str, float] = field(default_factory=dict)  # each agent's conversation, in tokens


def of(store: Store, job: str) -> Mapping[int, Shown]:
    """Return what is known of each row. That is nothing if an earlier release pruned the job."""
    file, events = store.file(job), None
    with contextlib.suppress(AgentsError):  # It is damaged, or running in another process.
        events = entry.seq if file.path.exists() and (entry := file.entry()) else None
        return _kept(store.folder, job, events)
    return {}


def keep_all(store: Store) -> None:
    """Read the transcripts of every such job, before they are pruned."""
    for job in _of_releases(store):
        of(store, job.id)


def _of_releases(store: Store) -> list[lookups.Entry]:
    return store.ask(lookups.entries, "kind = 'job' AND format < ?", FORMAT)


@functools.lru_cache(maxsize=16)
def _kept(folder: Path, job: str, events: int | None) -> dict[int, Shown]:
    """``events`` is the job's count of them, so that one which has gone on is read again."""
    path = folder / "checks" / f"{job}.json"
    with contextlib.suppress(OSError, ValueError):
        kept = json.loads(path.read_bytes())
        if events in (None, kept["events"]):
            return {row: Shown(int(shown)) for shown, rows in kept["rows"].items() for row in rows}
    if events is None:
        return {}
    file, rows = Store(folder).file(job), defaultdict[int, list[int]](list)
    found = _read(file)
    if file.info().layout["template"].get("files") and _refused_pdfs(folder, file.info().model):
        found = {row: shown | Shown.PDFS_AS_TEXT for row, shown in found.items()}
    for row, shown in found.items():
        rows[shown.value].append(row)
    with contextlib.suppress(OSError):  # A store may be read-only.
        path.parent.mkdir(exist_ok=True)
        replace_text(path, dumps({"events": events, "rows": rows}))
    return found


@functools.lru_cache(maxsize=16)
def _refused_pdfs(folder: Path, model: str) -> bool:
    """The notice of that came once in a process, so it may be in any job of the model."""
    store = Store(folder)
    for job in _of_releases(store):
        with contextlib.suppress(AgentsError):
            if job.model == model:
                file = store.file(job.id)
                notices = [event.data["text"] for event in file.events_of_kinds(["notice"])]
                if any(_AS_TEXT in text for text in notices):
                    return True
    return False


def _read(file: JobFile) -> dict[int, Shown]:
    found: dict[int, Shown] = {}
    under_way = defaultdict[int, _Attempt](_Attempt)
    standing: dict[str, float] = {}
    checked = False
    for event in file.events_of_kinds((*_KINDS, *_KINDS_OF_TOOLS)):
        data = event.data
        if event.kind == "job":
            checked = checked or "called" in data
        elif event.kind == "instructions":
            standing[data["digest"]] = cut_prompts.tokens_in(data["text"])
        elif starts_row(event):
            under_way[event.row] = _Attempt(unchecked=not checked)
        elif event.kind != "completed":
            _take(under_way[event.row], event, standing)
        elif (attempt := under_way.pop(event.row, None)) and not data.get("reused"):
            tools = attempt.tools
            flags = Shown.BROKEN_TOOL * bool(tools.broken) | Shown.CALLED * bool(tools.worked)
            found[event.row] = attempt.shown | flags | Shown.READ * tools.may_have_read
    return found


def _take(attempt: _Attempt, event: Event, standing: Mapping[str, float]) -> None:
    data, sizes = event.data, attempt.sizes
    for kind, earlier in data["events"] if event.kind == "forked" and "turns" in data else ():
        attempt.tools.take(event._replace(kind=kind, data=earlier))
    attempt.tools.take(event)
    if event.kind == "prompt":
        size = float("inf") if data.get("shortened") else cut_prompts.tokens_in(data["text"])
        sizes[event.agent] = size + standing.get(data.get("instructions", ""), 0)
    elif event.kind == "tool_result":
        sizes[event.agent] = sizes.get(event.agent, 0) + cut_prompts.tokens_in(data["output"])
    elif event.kind == "part":
        attempt.shown |= Shown.IN_PARTS | Shown.UNCHECKED * attempt.unchecked
    elif event.kind == "usage":  # A vote that took all its samples from earlier answers has none.
        counted = data["input_tokens"]
        cut = cut_prompts.is_context_size(counted) and sizes.get(event.agent, 0) > 0.9 * counted
        attempt.shown |= Shown.CUT * cut | Shown.UNCHECKED * attempt.unchecked
