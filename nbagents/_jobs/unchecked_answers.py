"""Which answers of releases up to format 2 were given without their input.

Those releases stored an answer though its worker had looked at no file, a tool was down, the server
had cut the prompt, or an attachment had lost content. A row's transcript shows that. A store with
no such job costs one look-up here.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nbagents._core.errors import AgentsError
from nbagents._core.events import Event, starts_row
from nbagents._core.records import Answer, Items
from nbagents._core.template import ATTACHMENTS, Template
from nbagents._core.values import Json, blank
from nbagents._core.work import Task
from nbagents._documents import loading, release_losses
from nbagents._engine import cut_prompts, named_files
from nbagents._engine.tool_record import ToolRecord
from nbagents._jobs.plan import Plan
from nbagents._models.local.model import LocalModel
from nbagents._models.openai.model import IGNORES_PDFS
from nbagents._store import lookups
from nbagents._store.job_file import JobFile
from nbagents._store.store import Store

_KINDS = ("job", "spawned", "forked", "prompt", "usage", "completed", "instructions", "part")
_KINDS_OF_TOOLS = ("tool_call", "tool_result")
_AS_TEXT = "refused a PDF, so it gets the text instead"
_SHORTEST_CUT = 1024  # bytes in a prompt


@dataclass
class _Attempt:
    """What the transcript of one row's last worker shows."""

    tools: ToolRecord = field(default_factory=ToolRecord)
    asked: bool = False  # A vote may have taken all its samples from earlier answers.
    cut: bool = False
    in_parts: bool = False
    checked: bool = False  # Today's code ran it, in a job that an earlier release began.
    sizes: dict[str, float] = field(default_factory=dict)  # each agent's conversation, in tokens


def doubted(
    plan: Plan, items: Items, template: Template, rows: Sequence[int], answers: Mapping[str, Answer]
) -> set[int]:
    """Return those of the rows whose stored answer must be asked for again."""
    store, model = plan.environment.store, plan.config.profile.model
    if not (plan.config.acts or template.files):
        standing = len(plan.config.profile.instructions) + sum(map(len, template.texts))
        long = (row for row in rows if standing + len(items.rows[row]) > _SHORTEST_CUT)
        rows = list(long) if model and model.may_cut else []
    keys = [items.keys[row] for row in rows if items.keys[row] in answers]
    origins = store.ask(lookups.unchecked, (*plan.identities, *plan.lenders), keys) if keys else {}
    jobs: dict[str, dict[int, _Attempt]] = {}
    for job in {origin[0] for origin in origins.values() if origin}:
        with contextlib.suppress(AgentsError):  # It is damaged, or running in another process.
            jobs[job] = _attempts(file := store.file(job), file.status().events)

    def is_doubted(row: int) -> bool:
        job, theirs = origins[items.keys[row]] or ("", 0)
        attempt = jobs.get(job, {}).get(theirs)
        if attempt and (attempt.checked or not (attempt.asked or attempt.in_parts)):
            return False
        cells = json.loads(items.rows[row])
        attached = cells[ATTACHMENTS] if template.files else ()
        answer = answers[items.keys[row]]
        if _lost_content(plan, attached, attempt) or _misread_pdf(plan, answer):
            return True
        if attempt is None:  # All that is left of an outage is a gap in the answer.
            python = plan.config.profile.python_tools or not plan.config.reads_files
            result = json.loads(answer.result)
            return plan.config.acts and python and any(map(blank, result.values()))
        if attempt.tools.broken or (attempt.cut and model and model.may_cut):
            return True
        task = Task(template.render(cells), cells=template.cells(cells), attachments=attached)
        named = named_files.inputs(task, plan.environment.folder) if plan.config.reads_files else ()
        return bool(named) and not attempt.tools.looked(named)

    return {row for row in rows if items.keys[row] in origins and is_doubted(row)}


def _lost_content(plan: Plan, attached: Sequence[Json], attempt: _Attempt | None) -> bool:
    if not attached or (model := plan.config.profile.model) is None:
        return False
    split = attempt.in_parts if attempt else plan.call.split is not None
    # The notice of a refused PDF came once in a process, so it may be in any job of the model.
    as_text = isinstance(model, LocalModel) or model.endpoint.key.startswith(IGNORES_PDFS)
    as_text |= _refused_pdfs(plan.environment.store.folder, model.name) or (
        attempt is None and model.may_cut
    )
    return any(
        _attachment_lost(one["path"], one["digest"], as_text, split)
        if "path" in one
        else as_text and "url" not in one  # It is in memory, and not at hand here.
        for one in attached
    )


@functools.lru_cache(maxsize=100_000)
def _attachment_lost(path: str, digest: str, as_text: bool, split: bool) -> bool:
    with contextlib.suppress(OSError):
        return release_losses.in_attachment(Path(path).read_bytes(), as_text=as_text, split=split)
    return False


@functools.lru_cache(maxsize=16)
def _refused_pdfs(folder: Path, model: str) -> bool:
    store = Store(folder)
    for file in map(store.file, store.ids()):
        with contextlib.suppress(AgentsError):
            if file.status().model == model:
                notices = [event.data["text"] for event in file.events_of_kinds(["notice"])]
                if any(_AS_TEXT in text for text in notices):
                    return True
    return False


def _misread_pdf(plan: Plan, answer: Answer) -> bool:
    """``read_file`` gave a PDF's own text, whatever else its pages showed."""
    files = json.loads(answer.files or "{}") if plan.config.profile.reads_files else {}
    pdfs = (name for name in files if name.lower().endswith(".pdf") and not name.startswith("./"))
    return any(_text_lost(plan.environment.folder / name, files[name]) for name in pdfs)


@functools.lru_cache(maxsize=100_000)
def _text_lost(path: Path, digest: str) -> bool:
    with contextlib.suppress(OSError, AgentsError):
        loading.require_packages()
        return release_losses.in_read_file(path.read_bytes())
    return False


@functools.lru_cache(maxsize=16)
def _attempts(file: JobFile, version: int) -> dict[int, _Attempt]:
    """``version`` counts the job's events, so that a job which has gone on is read again."""
    found: dict[int, _Attempt] = {}
    checked = False
    under_way = defaultdict[int, _Attempt](_Attempt)
    standing: dict[str, float] = {}
    for event in file.events_of_kinds((*_KINDS, *_KINDS_OF_TOOLS)):
        data = event.data
        if event.kind == "job":
            checked = checked or data.get("checked", False)
        elif event.kind == "instructions":
            standing[data["digest"]] = cut_prompts.tokens_in(data["text"])
        elif starts_row(event):
            under_way[event.row] = _Attempt(checked=checked)
        elif event.kind == "completed":
            if not data.get("reused"):
                found[event.row] = under_way.pop(event.row, _Attempt())
        else:
            _take(under_way[event.row], event, standing)
    return found


def _take(attempt: _Attempt, event: Event, standing: Mapping[str, float]) -> None:
    data, sizes = event.data, attempt.sizes
    attempt.tools.take(event)
    if event.kind == "prompt":
        size = float("inf") if data.get("shortened") else cut_prompts.tokens_in(data["text"])
        sizes[event.agent] = size + standing.get(data.get("instructions", ""), 0)
    elif event.kind == "tool_result":
        sizes[event.agent] = sizes.get(event.agent, 0) + cut_prompts.tokens_in(data["output"])
    elif event.kind == "part":
        attempt.in_parts = True
    elif event.kind == "usage":
        counted, attempt.asked = data["input_tokens"], True
        low = counted < cut_prompts.LOW * sizes.get(event.agent, 0)
        attempt.cut |= low and cut_prompts.is_context_size(counted)
