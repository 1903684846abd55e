"""What a server's headers say about its rate limits."""

from __future__ import annotations

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Allowance(NamedTuple):
    """A rate limit, as a reply's headers state it."""

    rate: float  # a second
    remaining: float
    capacity: float


def allowance(headers: Mapping[str, str], unit: str) -> Allowance | None:
    """Read the limit on ``requests`` or ``tokens``, if the server states one."""
    limit = _number(_header(headers, "limit", unit))
    remaining = _number(_header(headers, "remaining", unit)) if limit else None
    if not limit or remaining is None:
        return None
    period = _period(headers, unit)
    rate = limit / (period or 60)
    if period:
        return Allowance(rate, remaining, max(1, limit))
    reset = duration(headers.get(f"x-ratelimit-reset-{unit}"))  # Azure's is a bare whole number.
    if not reset:
        return Allowance(rate, remaining, max(remaining, rate, 1))
    if reset > 90 and remaining < limit:  # The limit is for an hour or a day.
        rate = min(rate, (limit - remaining) / reset)
    return Allowance(rate, remaining, max(1, min(limit, remaining + rate * reset)))


def _header(headers: Mapping[str, str], part: str, unit: str) -> str | None:
    return (
        headers.get(f"x-ratelimit-{part}-{unit}")
        or headers.get(f"anthropic-ratelimit-{unit}-{part}")
        or headers.get(f"anthropic-ratelimit-input-{unit}-{part}")
    )


def _period(headers: Mapping[str, str], unit: str) -> float | None:
    """Return the seconds that a limit counts, where the headers show whose they are."""
    if f"x-ratelimit-limit-{unit}" not in headers:  # Anthropic
        return 60
    if stated := _number(headers.get(f"x-ratelimit-renewalperiod-{unit}")):  # Azure
        return stated
    if unit == "requests":
        return _SECONDS["d"] if "x-groq-region" in headers else None
    # Together is the one that names no unit in its headers for requests.
    bare = "x-ratelimit-limit" in headers or "x-ratelimit-reset" in headers
    return 1 if bare and "x-ratelimit-limit-requests" not in headers else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    text = headers.get("retry-after")
    seconds = duration(text)
    if seconds is None and text:
        with contextlib.suppress(ValueError, OverflowError):
            return max(0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    return seconds


def duration(text: str | None) -> float | None:
    """Read ``2``, ``20ms`` or ``6m0s`` as seconds."""
    if text and not _PART.sub("", text):
        return sum(float(size) * _SECONDS[unit] for size, unit in _PART.findall(text))
    return _number(text)


def _number(text: str | None) -> float | None:
    try:
        value = float(text) if text else -1
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None  # Azure sends -1 for "unknown".
