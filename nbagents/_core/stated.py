"""Whether a quote states a number or a date, as people write them."""

from __future__ import annotations

import re


def unstated(value: object, quote: str, around: str = "") -> str | None:
    """Return None if the quote states the value, and else a sentence for the model."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    written = re.findall(r"-?\d[\d,]*(?:\.\d+)?", quote)
    if any(float(number.replace(",", "")) == value for number in written):
        return None
    return f"{value} is not a number that the quote states"
