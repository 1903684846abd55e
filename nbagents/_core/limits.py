"""Stated limits, and the checks on limits that users give."""

from __future__ import annotations

import math
import numbers

import numpy as np

from nbagents._core.errors import AgentsError

CELL_CHARACTERS = 4_000_000
TOOL_OUTPUT_CHARACTERS = 200_000
QUOTE_CHARACTERS = 1_000  # of a Sourced value. A whole page would state too many numbers.
REPLY_BYTES = 8_000_000
SCHEMA_DEPTH = 32
ATTACHMENT_BYTES = 50_000_000  # for a file, and for all that one request carries
SPLIT_BYTES = 200_000_000  # for all of a row's attachments, with split=
PART_TOKENS = 50_000  # of the column that split= names, in one request
IMAGE_PIXELS = 120_000_000
PAGES, SPLIT_PAGES = 100, 2_000  # in a row's attachments: for one request, and with split=


def cut(output: str, limit: int = TOOL_OUTPUT_CHARACTERS) -> str:
    """Keep both ends of an output that is past the limit, and say how much is gone."""
    if len(output) <= limit:
        return output
    half = limit // 2
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters cut]\n{output[-half:]}"


def flag(name: str, value: object, other: str = "") -> bool:
    """Any text is true to Python, so ``reuse="no"`` would mean the opposite of what it says."""
    if not (isinstance(value, numbers.Integral | np.bool_) and int(value) in (0, 1)):
        besides = f", or {other}" * bool(other)
        raise AgentsError(f"{name} must be True or False{besides}, not {value!r:.80}.")
    return bool(value)


def whole_number(name: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise AgentsError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def positive_number(name: str, value: object, *, or_zero: bool = False) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    number = float(value) if real else math.nan  # type: ignore[arg-type]
    if not (0 < number < math.inf or (or_zero and number == 0)):
        raise AgentsError(f"{name} must be {'0 or ' * or_zero}a number above 0, not {value!r}.")
    return number


def cap(value: object, name: str = "max_cost") -> float:
    return positive_number(name, value, or_zero=True)
