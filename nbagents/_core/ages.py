"""Lengths of time, as users give them to ``max_age=`` and ``prune``."""

from __future__ import annotations

import datetime as dt
import numbers
import re

import numpy as np

FORMS = 'a number of days, a timedelta, or text such as "30 days" or "12 hours"'

# "m" is left out, since it could be minutes or months.
_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"": 86_400, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_SECONDS |= {"month": 31 * 86_400, "y": 366 * 86_400, "year": 366 * 86_400}


def seconds(age: object) -> float | None:
    """Return None for what is in none of the ``FORMS``."""
    if isinstance(age, str):
        found = re.fullmatch(r"(\d+\.?\d*) ?([a-z]*)", age.strip().lower())
        unit = found and (_SECONDS.get(found[2]) or _SECONDS.get(found[2].removesuffix("s")))
        return float(found[1]) * unit if found and unit else None
    if isinstance(age, np.timedelta64):
        age = age.astype("m8[us]").item()
    days = age / dt.timedelta(days=1) if isinstance(age, dt.timedelta) else age
    if isinstance(days, numbers.Real) and not isinstance(days, bool) and float(days) >= 0:
        return float(days) * _SECONDS["day"]
    return None
