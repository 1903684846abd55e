"""What a call takes from earlier jobs: one to go on with, their spending, or a difference."""

from __future__ import annotations

import contextlib
import difflib
import json
from collections.abc import Mapping

from nbagents._core.errors import Damaged, warn
from nbagents._core.records import Answer, JobInfo
from nbagents._core.template import Template
from nbagents._core.values import digest, dumps
from nbagents._jobs import registry
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups

_PROBED_ROWS = 20
_COMPARED_CHARACTERS = 2000


def unfinished(prepared: PreparedCall, info: JobInfo) -> LiveJob | None:
    """Find the job that this very call would go on with, so that ``max_cost`` counts it all."""
    environment = prepared.plan.environment
    store = environment.store
    others = map(prepared.fingerprint, info.earlier_identities)
    for fingerprint in (info.fingerprint, *others):
        if found := store.ask(lookups.latest_of_call, fingerprint):
            elsewhere = found.writer and not store.file(found.id).writer
            if elsewhere and found.status == "running" and prepared.plan.call.max_cost:
                warn(
                    f"Another process is running this call as job {found.id[:8]}. The two share "
                    "the rows, but each has its own max_cost. Workspace(budget=...) holds for both."
                )
            if elsewhere or found.status == "completed":
                return None
            with contextlib.suppress(Damaged):
                return registry.open_job(environment, found.id)
    return None


def content(prepared: PreparedCall, info: JobInfo, answers: Mapping[int, Answer]) -> str | None:
    """Digest what a job would hold beside its rows, if it has none to run."""
    call = prepared.plan.call
    names_its_export = call.input_csv_path and not call.output_csv_path
    asked = len(prepared.items) - len(prepared.unsent.rows)
    if not answers or len(answers) < asked or names_its_export:
        return None
    held = "\0".join([answer.result + (answer.files or "") for answer in answers.values()])
    return digest(dumps([info.name, info.layout, info.result_schema]) + held)


def same_content(
    prepared: PreparedCall, info: JobInfo, answers: Mapping[int, Answer]
) -> LiveJob | None:
    """Find the job that an equal rerun made, since another would only be a copy of it."""
    environment = prepared.plan.environment
    found = environment.store.ask(lookups.latest_of_call, info.fingerprint)
    if info.content and found and found.content == info.content and not found.writer:
        with contextlib.suppress(Damaged):
            return registry.open_known(environment, found.id, prepared.items, answers)
    return None


def carried(prepared: PreparedCall) -> dict[str, float]:
    """Return the dollars of the unfinished jobs that asked this of mostly the same rows."""
    plan = prepared.plan
    dollars: dict[str, float] = {}
    earlier = plan.environment.store.ask(lookups.unfinished, plan.identities)
    keys = set(prepared.items.keys) if earlier else set()
    for job in earlier:
        if not job.writer and 2 * len(keys.intersection(job.sample)) >= len(job.sample):
            dollars |= job.about.get("carried", {}) | {job.id: job.counted}
    return dollars


def one_difference(prepared: PreparedCall) -> str | None:
    """Name the one thing that keeps a call without answers from those of an earlier job."""
    plan, store = prepared.plan, prepared.plan.environment.store
    if plan.cascade or plan.call.samples > 1:  # These find their earlier answers as they run.
        return None
    for job in store.ask(lookups.answering, prepared.items.keys[:_PROBED_ROWS]):
        theirs = job.about.get("parts", {})
        changed = [n for n in plan.parts | theirs if plan.parts.get(n) != theirs.get(n)]
        if theirs and len(changed) == 1:
            return _line(job.id, changed[0])
    ours = prepared.table.layout.template
    rows = [json.loads(text) for text in prepared.items.rows[:_PROBED_ROWS]]
    for job in store.ask(lookups.recent, plan.identity):
        stored = job.about.get("template") or {}
        template = Template.of(stored) if stored else ours
        if template != ours and set(template.seen) <= rows[0].keys() and _alike(template, ours):
            keys = [template.key(row) for row in rows]
            if store.ask(lookups.answers, [plan.identity], keys):
                reworded = template.texts != ours.texts
                return _line(job.id, "the instruction" if reworded else "the columns that it sees")
    return None


def _alike(one: Template, other: Template) -> bool:
    """Tell an edited instruction from another question."""
    words = ["".join(t.texts)[:_COMPARED_CHARACTERS].casefold().split() for t in (one, other)]
    return difflib.SequenceMatcher(None, words[0], words[1]).ratio() >= 0.5


def _line(job_id: str, part: str) -> str:
    return f"No earlier answer is reused: this call differs from job {job_id[:8]} in {part}."
