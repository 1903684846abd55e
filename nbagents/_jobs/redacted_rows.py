"""Stored rows in which a key is still hidden: put it back where possible, and else say so.

A row's key is the digest of its true prompt, which tells a right guess from a wrong one.
"""

from __future__ import annotations

import dataclasses
import json
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nbagents._core import secrets
from nbagents._core.errors import warn
from nbagents._core.events import Event
from nbagents._core.records import Answer, Items, JobInfo
from nbagents._core.secrets import MARK, REDACTED
from nbagents._core.template import Template
from nbagents._core.values import digest, dumps
from nbagents._jobs.live_job import LiveJob
from nbagents._tables.layout import Layout

_warned: weakref.WeakSet[LiveJob] = weakref.WeakSet()


def mend(job: LiveJob) -> set[int]:
    """Put hidden values back into a job's rows, and return the rows whose prompts stay changed."""
    secrets.remember_environment()
    items, stored = job.state.items, job.template
    everywhere = _suspect("".join(stored.texts))
    repeats, lost = Counter[str](), set()
    for row, text in enumerate(items.rows):
        if not (everywhere or _suspect(text)):
            continue
        for template, guess in _guesses(stored, text):
            key = template.key(json.loads(guess))
            repeated = digest(f"{key} {repeats[key] + 1}")  # as ``Table.items`` numbers equal tasks
            if items.keys[row] in (key, repeated) or not _suspect(stored.render(json.loads(text))):
                repeats[key] += 1
                items.rows[row], job.template = guess, template
                break
        else:
            lost.add(row)
    return lost


def sendable(job: LiveJob, rows: Sequence[int] = ()) -> list[int]:
    """Return those of ``rows`` whose prompts are the user's own, and warn once of any other."""
    lost = mend(job)
    texts = ["".join(job.template.texts), *(job.state.items.rows[row] for row in lost)]
    told = any(secrets.MARKER_START in text for text in texts)  # by ``restore``
    if lost and not told and job not in _warned:
        _warned.add(job)
        warn(
            f"{len(lost):,} rows of job {job.id[:8]} were stored with a key, token, secret or "
            "password hidden, and this process does not have it. They show [redacted], and are not "
            "sent to a model. Set that environment variable as it was, or run the call that "
            "started the job again: its finished rows are reused."
        )
    return [row for row in rows if row not in lost]


def take_from_call(job: LiveJob, info: JobInfo, items: Items) -> None:
    """Give a stored job the true rows, instruction and schema of the same call."""
    names = ("instruction", "schema", "result_schema", "headers", "layout")
    true = {n: getattr(info, n) for n in names if MARK in dumps(getattr(job.state.info, n))}
    job.state.info, job.state.items = dataclasses.replace(job.state.info, **true), items
    job.template = Layout.of(job.state.info).template


def announce_results(info: JobInfo, items: Items, answers: Mapping[int, Answer]) -> None:
    """Warn of reused results in which a key was replaced for good."""
    if REDACTED in dumps([info.instruction, info.schema]):
        return
    rows = [r for r, a in answers.items() if REDACTED in a.result and REDACTED not in items.rows[r]]
    if rows:
        warn(
            f"{len(rows):,} reused results, such as that of {items.ids[rows[0]]}, hold [redacted], "
            "which may stand for a key or password. To ask them again, pass reuse=False."
        )


def announce_conversation(job: LiveJob, row: int, events: Sequence[Event]) -> None:
    """Warn if an agent goes on from a prompt that was stored with a key replaced for good."""
    first = next((event.data["text"] for event in events if event.kind == "prompt"), "")
    if REDACTED in first and row >= 0 and digest(first) != job.state.items.keys[row]:
        warn(
            "This agent's prompt was stored with [redacted] in place of a key or password, "
            "and that is what the model now sees. Repeat the value in your message if it matters."
        )


def _suspect(text: str) -> bool:
    """A key counts too: a user's own text may have looked like its marker, and been restored."""
    return MARK in text or secrets.occurs_in(text)


def _guesses(template: Template, row: str) -> Iterator[tuple[Template, str]]:
    yield template, row
    texts = tuple(map(secrets.restore, template.texts))
    yield dataclasses.replace(template, texts=texts), secrets.restore(row)
    yield template, secrets.conceal(row)
    for secret in secrets.known():  # The first release stored every key as the same word.
        filled = row.replace(REDACTED, dumps(secret)[1:-1])
        yield template, filled
        texts = tuple(text.replace(REDACTED, secret) for text in template.texts)
        yield dataclasses.replace(template, texts=texts), filled
