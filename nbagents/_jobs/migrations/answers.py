"""Which answers of releases up to format 2 were given without their input.

Those releases stored an answer though its worker had looked at no file, a tool was down, the server
had cut the prompt, or an attachment had lost content. Their lists could hold an entry twice where
the parts of ``split=`` overlapped. A store with no such job costs one look-up.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nbagents._backends.split.schemas import leaves
from nbagents._core.errors import AgentsError
from nbagents._core.records import FORMAT, Answer, Items
from nbagents._core.template import ATTACHMENTS, Template
from nbagents._core.values import Json, blank, dumps
from nbagents._core.work import Task
from nbagents._documents import loading
from nbagents._engine import named_files
from nbagents._jobs.migrations import attachment_losses, transcripts
from nbagents._jobs.migrations.transcripts import Shown
from nbagents._models.local.model import LocalModel
from nbagents._models.openai.model import IGNORES_PDFS
from nbagents._store.ledger import IN, Database

if TYPE_CHECKING:
    from nbagents._jobs.plan import Plan

_SHORTEST_CUT = 1024  # characters in a prompt


def doubted(
    plan: Plan, items: Items, template: Template, rows: Sequence[int], answers: Mapping[str, Answer]
) -> set[int]:
    """Return those of the rows whose stored answer must be asked for again."""
    store, model, keys = plan.environment.store, plan.config.profile.model, items.keys
    fields = leaves(plan.schema).values() if plan.schema and plan.call.split is not None else ()
    joins_lists = any(leaf.array for leaf in fields)
    if not (plan.config.acts or template.files or joins_lists):
        standing = len(plan.config.profile.instructions) + sum(map(len, template.texts))
        long = (row for row in rows if standing + len(items.rows[row]) > _SHORTEST_CUT)
        rows = list(long) if model and model.may_cut else []
    if not (rows := [row for row in rows if keys[row] in answers]):
        return set()
    origins = store.ask(_of_releases, (*plan.identities, *plan.lenders), [keys[r] for r in rows])
    jobs = {job: transcripts.of(store, job) for job in {j for j, _ in origins.values()}}

    def is_doubted(row: int) -> bool:
        job, theirs = origins[keys[row]]
        cells = json.loads(items.rows[row])
        attached = cells[ATTACHMENTS] if template.files else ()
        task = Task(template.render(cells), cells=template.cells(cells), attachments=attached)
        shown = jobs[job].get(theirs)
        if joins_lists and _read_in_parts(task, shown):
            return True
        return _lacked_input(plan, task, answers[keys[row]], shown)

    return {row for row in rows if keys[row] in origins and is_doubted(row)}


def _read_in_parts(task: Task, shown: Shown | None) -> bool:
    if shown is None:  # With no transcript, only a short row is known to have fitted.
        return bool(task.attachments) or len(task.prompt) > _SHORTEST_CUT
    return (Shown.IN_PARTS | Shown.UNCHECKED) in shown


def _lacked_input(plan: Plan, task: Task, answer: Answer, shown: Shown | None) -> bool:
    config, model = plan.config, plan.config.profile.model
    if shown is not None and Shown.UNCHECKED not in shown:
        return False
    if _lost_content(plan, task.attachments, shown) or _misread_pdf(plan, answer):
        return True
    if shown is None:  # All that is left of an outage is a gap in the answer.
        own_tools = config.acts and (config.profile.python_tools or not config.reads_files)
        return own_tools and any(map(blank, json.loads(answer.result).values()))
    if Shown.BROKEN_TOOL in shown or (Shown.CUT in shown and model and model.may_cut):
        return True
    if Shown.READ in shown or not config.reads_files:
        return False
    named = named_files.inputs(task, plan.environment.folder)
    return bool(named) and not (Shown.CALLED in shown and any(map(os.path.isdir, named)))


def _lost_content(plan: Plan, attached: Sequence[Json], shown: Shown | None) -> bool:
    if not attached or (model := plan.config.profile.model) is None:
        return False
    if shown is None:
        split, as_text = plan.call.split is not None, model.may_cut  # Its server may be any.
    else:
        split, as_text = Shown.IN_PARTS in shown, Shown.PDFS_AS_TEXT in shown
    as_text |= isinstance(model, LocalModel) or model.endpoint.key.startswith(IGNORES_PDFS)
    return any(
        _attachment_lost(one["path"], one["digest"], as_text, split)
        if "path" in one
        else as_text and "url" not in one  # It is in memory, and not at hand here.
        for one in attached
    )


@functools.lru_cache(maxsize=100_000)
def _attachment_lost(path: str, digest: str, as_text: bool, split: bool) -> bool:
    with contextlib.suppress(OSError):
        return attachment_losses.in_attachment(
            Path(path).read_bytes(), as_text=as_text, split=split
        )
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
        return attachment_losses.in_read_file(path.read_bytes())
    return False


def _of_releases(
    db: Database, identities: Sequence[str], keys: Sequence[str]
) -> dict[str, tuple[str, int]]:
    """Return the tasks whose newest answer is from a release's job, with that job and its row."""
    query = (
        f"SELECT key, format, id, row FROM answers CROSS JOIN jobs ON n = job WHERE key {IN} "
        f"AND identity {IN} ORDER BY paid, at"
    )
    newest = {key: rest for key, *rest in db.execute(query, [dumps(keys), dumps(identities)])}
    return {key: (job, row) for key, (made, job, row) in newest.items() if made < FORMAT}
