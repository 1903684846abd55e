"""What a call takes from earlier jobs: one to go on with, or a difference."""

from __future__ import annotations

import contextlib
import difflib
import json
from collections.abc import Iterable, Mapping

from nbagents._core.errors import Damaged, Running
from nbagents._core.records import Answer, JobInfo
from nbagents._core.template import Template
from nbagents._core.values import digest, dumps
from nbagents._jobs import registry
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._store import lookups

_PROBED_ROWS = 20
_COMPARED_CHARACTERS = 2000


def unfinished(
    prepared: PreparedCall, fingerprints: Iterable[str], account: str | None
) -> LiveJob | None:
    """Find the job that this very call would go on with, if no other process is running it."""
    environment = prepared.plan.environment
    store = environment.store
    for fingerprint in fingerprints:
        if found := store.ask(lookups.latest_of_call, fingerprint):
            elsewhere = found.writer and not store.file(found.id).writer
            if elsewhere or found.status == "completed" or account not in (None, found.account):
                return None
            with contextlib.suppress(Damaged, Running):
                return registry.open_job(environment, found.id)
    return None


def content(prepared: PreparedCall, info: JobInfo, answers: Mapping[int, Answer]) -> str | None:
    """Digest what a job would hold beside its rows, if it has none to run."""
    call = prepared.plan.call
    names_its_export = call.input_csv_path and not call.output_csv_path
    asked = len(prepared.items) - len(prepared.unsent.rows)
    if not answers or len(answers) < asked or names_its_export:
        return None
    held = "\0".join(
        [f"{answer.result}{answer.files or ''}{answer.extra or ''}" for answer in answers.values()]
    )
    if prepared.table.layout.time:
        held += dumps([answer.at for answer in answers.values()])
    return digest(dumps([info.name, info.layout, info.result_schema]) + held)


def same_content(
    prepared: PreparedCall, info: JobInfo, answers: Mapping[int, Answer]
) -> LiveJob | None:
    """Find the job that an equal rerun made, since another would only be a copy of it."""
    environment = prepared.plan.environment
    found = (
        environment.store.ask(lookups.latest_of_call, info.fingerprint) if info.content else None
    )
    if found and found.content == info.content and not found.writer:
        with contextlib.suppress(Damaged, Running):
            return registry.open_known(environment, found.id, prepared.items, answers)
    return None


def one_difference(prepared: PreparedCall) -> str | None:
    """Name the one thing that keeps a call without answers from those of an earlier job."""
    plan, store = prepared.plan, prepared.plan.environment.store
    if not prepared.items:
        return None
    if plan.driver or any(wrapper.lenders() for wrapper in plan.config.wrappers):
        # These find their earlier answers as they run.
        return None
    for job in store.ask(lookups.answering, prepared.items.keys[:_PROBED_ROWS]):
        theirs = json.loads(job.about or "{}").get("parts", {})
        changed = [n for n in plan.parts | theirs if plan.parts.get(n) != theirs.get(n)]
        if theirs and len(changed) == 1:
            return _line(job.id, plan.task.difference(changed[0], theirs.get(changed[0], "")))
    ours = prepared.table.layout.template
    rows = [json.loads(text) for text in prepared.items.rows[:_PROBED_ROWS]]
    for job in store.ask(lookups.recent, plan.identity):
        stored = json.loads(job.about or "{}").get("template") or {}
        template = Template.of(stored) if stored else ours
        if template != ours and set(template.seen) <= rows[0].keys() and _alike(template, ours):
            keys = [template.key(row) for row in rows]
            if store.ask(lookups.answers, [plan.identity], keys, plan.accepted):
                reworded = template.texts != ours.texts
                return _line(job.id, "the instruction" if reworded else "the columns that it sees")
    return None


def _alike(one: Template, other: Template) -> bool:
    """Tell an edited instruction from another question."""
    words = ["".join(t.texts)[:_COMPARED_CHARACTERS].casefold().split() for t in (one, other)]
    return difflib.SequenceMatcher(None, words[0], words[1]).ratio() >= 0.5


def _line(job_id: str, part: str) -> str:
    return f"No earlier answer is reused: this call differs from job {job_id[:8]} in {part}."
