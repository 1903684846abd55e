"""The mark that says how a reply, a step or an answer was asked for, when rows share requests.

Packing changes answers but not the question, so it is no part of a task's identity. The mark keeps
a packed answer from a call that did not pack. It is JSON:

- ``rows``: the most rows in a request that it came from.
- ``sent``: the input that it took, as a multiple of what asking alone takes.
- ``of``: on an answer, the call's ``rows_per_request``.
- ``trials``: on an answer that checked packing, a ``Trial`` by size. Size 1 is a second ask alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from nbagents._core.values import Json

PACK = "pack"  # its key in a step, and among an answer's extras
AUTO = "auto"
MOST_ROWS = 100


class Trial(TypedDict):
    """How a row's answer in a pack compared with its answer alone."""

    differs: list[str]  # fields
    rows: int  # in the request that answered it
    sent: float


class Accepted(NamedTuple):
    """The stored answers that serve a call: those from at most ``rows``, or ``of`` its setting.

    They must also have been given ``since`` a time.
    """

    rows: int = 1
    of: int | str = 1
    since: float = 0.0


def merged(marks: Sequence[Json]) -> Json:
    """Return the mark of what was made from several replies."""
    sent = sum(mark["sent"] for mark in marks) / len(marks) if marks else 1
    return {"rows": max((mark["rows"] for mark in marks), default=1), "sent": round(sent, 3)}


def rows_in(step: Json) -> int:
    return int(step[PACK]["rows"]) if PACK in step else 1
