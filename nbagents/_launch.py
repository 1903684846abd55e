"""From a frame and a call to a running job: a new one, or the unfinished one of the same call."""

from __future__ import annotations

import functools
import hashlib
import json
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nbagents import _registry, _reuse, _watch
from nbagents._core.errors import AgentsError, warn
from nbagents._core.records import Answer, Items, JobInfo
from nbagents._core.state import JobState
from nbagents._core.values import dumps, encodable, plain
from nbagents._core.work import Task
from nbagents._engine.files import named_files
from nbagents._job import Job
from nbagents._plan import Call, Plan
from nbagents._tables import cells
from nbagents._tables.layout import known_fields
from nbagents._tables.rows import Table
from nbagents._workspace import Workspace, chosen

_launching = threading.RLock()


@dataclass(frozen=True)
class Draft:
    """A checked call that has spent nothing yet."""

    call: Call
    workspace: Workspace
    plan: Plan
    table: Table
    items: Items

    @classmethod
    def of(cls, frame: pd.DataFrame, call: Call) -> Draft:
        workspace = chosen(call.workspace)
        plan = Plan.of(call, workspace)
        fields = known_fields(plan.schema.json if plan.schema else None, reports=plan.reports)
        table = Table.of(
            frame,
            call.instruction,
            fields=[field.name for field in fields],
            columns=call.columns,
            id_column=call.id_column,
            prefix=call.prefix,
            loose=call.input_csv_path is not None,
            written=functools.partial(_written, workspace),
        )
        return cls(call, workspace, plan, table, table.items(distinct=plan.setup.acts))

    def answers(self) -> dict[int, Answer]:
        if not self.plan.reuse:
            return {}
        store, folder = self.workspace._store, self.workspace.path
        return _reuse.stored_answers(store, self.plan.identity, self.items.keys, folder)


def run(frame: pd.DataFrame, call: Call) -> Job:
    """Start a job and block until it ends. ``job.result()`` then warns or raises as it should."""
    return finish(Draft.of(frame, call))


def finish(draft: Draft) -> Job:
    job = start(draft, blocking=True)
    try:
        _watch.wait(job, job._driver.ended)
    except KeyboardInterrupt as interrupt:
        job._interrupt()
        interrupt.add_note(
            f"{job.progress.completed:,} finished rows are kept in job {job.id}. "
            "Run the same call again to go on."
        )
        raise
    return job


def start(draft: Draft, *, blocking: bool = False) -> Job:
    plan, workspace = draft.plan, draft.workspace
    for notice in (*draft.table.notices, *plan.setup.profile.notices, *_unread_files(draft)):
        warn(notice)
    if blocking:
        _watch.check_blocking(plan)
    info = info_of(draft)
    with _launching:
        job = _unfinished(workspace, info) if plan.reuse else None
        if job and job._running:
            return job
        answers = draft.answers()
        crew = plan.ready(workspace) if len(answers) < len(draft.items) else None
        if job is None:
            state = JobState(info, draft.items, answers)
            workspace._store.create(state, answers)
            job, rows = (
                Job(state, workspace),
                [r for r in range(len(state.items)) if r not in answers],
            )
        else:
            rows = None
        job._frame = draft.table.frame
        job._start(plan, crew, answers, rows, attended=not blocking or _watch.can_ask(workspace))
    return job


def without_rows(draft: Draft) -> Job:
    """Store a job that has nothing to run, for its agents to be talked to."""
    for notice in draft.plan.setup.profile.notices:
        warn(notice)
    draft.plan.prepare_here()
    state = JobState(info_of(draft), draft.items, {})
    draft.workspace._store.create(state, {})
    job = Job(state, draft.workspace)
    _registry.started(job, draft.plan)
    return job


def _unfinished(workspace: Workspace, info: JobInfo) -> Job | None:
    """Find the job that this call would go on with, so that ``max_cost`` counts all it spent."""
    for job in workspace._store.statuses():
        if job.fingerprint == info.fingerprint and job.events:
            elsewhere = job.writer and not workspace._store.file(job.id).open_here
            return None if elsewhere or job.status == "completed" else workspace.job(job.id)
    return None


def info_of(draft: Draft) -> JobInfo:
    call, plan, job_id = draft.call, draft.plan, str(uuid.uuid4())
    layout, headers = draft.table.layout.stored(), cells.headers(draft.table.frame)
    output = (
        None if call.output_csv_path is None else Path(call.output_csv_path).expanduser().absolute()
    )
    same = [
        plan.identity,
        plan.reuse,
        headers,
        str(output),
        call.input_csv_path,
        call.escape_formulas,
    ]
    # The names of dtypes change with the version of pandas, and the call stays the same.
    same.append(layout | dict.fromkeys(("owners", "dtypes", "index_dtypes")))
    fingerprint = hashlib.blake2b(dumps(same).encode(), digest_size=16)
    for texts in (draft.items.ids, draft.items.rows, draft.items.labels or ()):
        for text in texts:
            fingerprint.update(f"{text}\0".encode())
    if output is None and call.input_csv_path:
        source = Path(call.input_csv_path)
        output = source.with_name(f"{source.stem}.agent-job-{job_id[:8]}.csv")
    if output:
        from nbagents._tables import export

        export.check_path(output, call.input_csv_path, len(draft.items))
    return JobInfo(
        id=job_id,
        name=encodable(call.name or " ".join(call.instruction.split())[:60]),
        created_at=time.time(),
        instruction=call.instruction,
        schema=plan.schema.json if plan.schema else None,
        headers=headers,
        model=plan.model_name,
        role=plan.setup.profile.role,
        backend=plan.setup.backend.name,
        identity=plan.identity,
        fingerprint=fingerprint.hexdigest(),
        max_runtime_seconds=plan.setup.max_runtime_seconds,
        input_csv_path=call.input_csv_path,
        output_csv_path=str(output) if output else None,
        layout=plain(layout),
        recipe=plain(plan.recipe),
    )


def _unread_files(draft: Draft) -> list[str]:
    """A worker without tools would invent the contents of the files that its rows name."""
    for text in () if draft.plan.setup.acts else draft.items.rows[:10]:
        seen = draft.table.layout.template.cells(json.loads(text))
        for path in named_files(Task("", cells=seen), draft.workspace.path):
            return [
                f"The rows name files, such as {path.name}, but this role cannot read them and may "
                'invent their contents. Pass role="explorer".'
            ]
    return []


def _written(workspace: Workspace, job_id: str, column: str) -> tuple[list[str], set[str]] | None:
    """Return the columns that a job saw, and each row of them with its value in ``column``."""
    try:
        job = _registry.workspace_of(job_id, workspace).job(job_id)
    except AgentsError:
        return None
    frame = job._merged()[0]
    frame = frame.set_axis(cells.headers(frame), axis=1)
    seen = list(job._template.seen)
    if not {column, *seen} <= set(frame.columns):
        return None
    columns = [cells.values(frame[name]) for name in (*seen, column)]
    return seen, set(map(dumps, zip(*columns, strict=True)))
