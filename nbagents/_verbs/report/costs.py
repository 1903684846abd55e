"""What a frame's answers cost when they were paid for, in this run or an earlier one."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._jobs import origins, registry
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.writers import Writer
from nbagents._store import lookups
from nbagents._tables import cells, written

# Dollars by the job that paid and its row, so that none counts twice. None is unknown.
Payments = dict[tuple[str, object], float | None]
_ALL_ROWS, _UNTRACED = "all", ("", "untraced")


def of_rows(frame: pd.DataFrame, writer: Writer, column: str) -> Payments | None:
    """Return what a job paid for a frame's rows, or None if its cost cannot be split by them."""
    seen = writer.layout.template.seen
    read = [writer.spelt.get(name, name) for name in seen]
    entry = writer.environment.store.ask(lookups.job, writer.info.id)
    is_cascade = entry and entry.grp == entry.id and "streamed" not in writer.note
    if is_cascade or not {*read} <= {*frame.columns}:
        return None
    ours = written.texts(frame, read)
    if (job := writer.job) is None:
        pairs = zip(ours, writer.cells_of(frame, column), strict=True)
        asked = {text: cell for text, cell in pairs if cell.status in ("completed", "failed")}
        return {(writer.info.identity, text): cell.cost for text, cell in asked.items()} or None
    own, wanted = job.frame()[0], set(ours)
    theirs = written.texts(own.set_axis(cells.headers(own), axis=1), seen)
    rows = {row for row, text in enumerate(theirs) if text in wanted}
    if job.state.inner_job_ids or not rows:
        return None
    spent: Payments = {}
    for agent in job.state.agents:
        if agent.row in rows:
            before = spent.get((job.id, agent.row), 0.0)
            unknown = before is None or agent.cost is None
            spent[job.id, agent.row] = None if unknown else (before or 0) + (agent.cost or 0)
    return _reused(job, sorted(rows)) | spent


def of_call(writer: Writer) -> Payments:
    """Return what all the jobs of a call spent, and what others paid for answers they reused."""
    environment, store = writer.environment, writer.environment.store
    store.update()
    waiting, spent, reused = [writer.info.id], dict[str, float | None](), Payments()
    while waiting:
        for job_id in set(store.ask(lookups.group_of, waiting.pop())) - spent.keys():
            entry = store.ask(lookups.job, job_id)
            spent[job_id] = entry.cost if entry else None
            if not (entry and entry.reused):
                continue
            found: Payments = {_UNTRACED: None}
            with contextlib.suppress(AgentsError):  # It was pruned.
                job = registry.open_job(environment, job_id)
                if not job.state.info.stream:
                    found = _reused(job, range(len(job.state.items)))
                if "cascade" in job.state.recipe:  # Its rows were paid for by a whole cascade.
                    waiting += {payer for payer, _ in found if payer}
            reused |= found
    others = {key: cost for key, cost in reused.items() if key[0] not in spent}
    return others | {(job_id, _ALL_ROWS): cost for job_id, cost in spent.items()}


def _reused(job: LiveJob, among: Sequence[int]) -> Payments:
    rows = [row for row in among if job.state.reused[row]]
    found = origins.of(job, rows)
    untraced: Payments = {_UNTRACED: None} if len(found) < len(rows) else {}
    return untraced | {(origin.job, origin.row): origin.cost for origin in found.values()}
