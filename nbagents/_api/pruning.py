"""``prune``: reading an age, and saying what was removed."""

from __future__ import annotations

import contextlib
import datetime as dt
import math
import numbers
import re
import time
from typing import Any

import pandas as pd

from nbagents._api import listings
from nbagents._core import limits
from nbagents._core.errors import AgentsError, tell
from nbagents._jobs import registry, removal
from nbagents._jobs.environment import Environment

Age = float | str | dt.timedelta | dt.date | None

# "m" is left out, since it could be minutes or months.
_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"": 86_400, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_SECONDS |= {"month": 31 * 86_400, "y": 366 * 86_400, "year": 366 * 86_400}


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
    age = given
    if isinstance(given, str):
        found = re.fullmatch(r"(\d+\.?\d*) ?([a-z]*)", given.strip().lower())
        if found and (unit := _SECONDS.get(found[2]) or _SECONDS.get(found[2].removesuffix("s"))):
            return time.time() - float(found[1]) * unit
        with contextlib.suppress(ValueError):
            age = dt.datetime.fromisoformat(given.strip())
    if isinstance(age, dt.datetime):
        return dt.datetime.timestamp(age)  # pandas' own would take a plain time for UTC.
    if isinstance(age, dt.date):
        return dt.datetime.combine(age, dt.time()).timestamp()
    if isinstance(age, dt.timedelta):
        age = age / dt.timedelta(days=1)
    if isinstance(age, numbers.Real) and not isinstance(age, bool) and float(age) >= 0:
        return time.time() - float(age) * _SECONDS["day"]
    raise AgentsError(
        'older_than must be a number of days, a timedelta, text such as "30 days" or "12 hours", '
        f'or a date such as "2026-01-31", not {given!r}.'
    )
