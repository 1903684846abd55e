"""``prune``: reading an age, and saying what was removed."""

from __future__ import annotations

import contextlib
import datetime as dt
import math
import time
from typing import Any

import pandas as pd

from nbagents._api import listings
from nbagents._core import ages, limits
from nbagents._core.errors import AgentsError, tell
from nbagents._jobs import registry, removal
from nbagents._jobs.environment import Environment

Age = float | str | dt.timedelta | dt.date | None


def prune(environment: Environment, older_than: Age, keep_answers: bool) -> pd.DataFrame:
    keep_answers = limits.flag("keep_answers", keep_answers)
    cutoff = _cutoff(older_than)
    if environment.store.migrated:
        from nbagents._jobs.migrations import transcripts

        transcripts.keep_all(environment.store)
    with removal.keeping_notes(environment, answers=keep_answers) as take_notes:
        report = environment.store.prune(cutoff, take_notes, keep_answers=keep_answers)
        registry.forget(environment, report.job_ids)
    answers = sum(job.answers for job in report.removed)
    line = f"Jobs removed: {len(report.removed):,}. Space freed: {report.freed / 1e6:,.1f} MB."
    line += f" Answers {'kept' if keep_answers else 'dropped'}: {answers:,}."
    if report.spared:
        line += f" Left, since they are running or paused: {len(report.spared):,}."
    tell(line)
    return listings.pruned(report.removed)


def _cutoff(given: Any) -> float:
    if given is None:
        return math.inf
    if (seconds := ages.seconds(given)) is not None:
        return time.time() - seconds
    day = given
    with contextlib.suppress(ValueError):
        day = dt.datetime.fromisoformat(given.strip()) if isinstance(given, str) else given
    if isinstance(day, dt.datetime):
        return dt.datetime.timestamp(day)  # pandas' own would take a plain time for UTC.
    if isinstance(day, dt.date):
        return dt.datetime.combine(day, dt.time()).timestamp()
    raise AgentsError(
        f'older_than must be a date such as "2026-01-31", {ages.FORMS}, not {given!r}.'
    )
