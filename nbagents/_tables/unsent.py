"""The rows of a frame that have nothing to ask: an empty text, or no result of an earlier job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from nbagents._core.template import Template
from nbagents._core.values import empty_cell
from nbagents._tables import attachments, cells, ownership
from nbagents._tables.layout import BOOKKEEPING

UNANSWERED = ("failed", "pending", "running")
_CAUSE = "its earlier job gave no result: "


@dataclass(frozen=True)
class Blanks:
    """The rows that are sent though they have nothing in some columns, or in any."""

    rows: int = 0
    columns: tuple[str, ...] = ()
    wholly: bool = False

    def __add__(self, other: Blanks) -> Blanks:
        columns = tuple(dict.fromkeys(self.columns + other.columns))
        return Blanks(self.rows + other.rows, columns, self.wholly or other.wholly)

    def notices(self, total: int) -> list[str]:
        names, how = ", ".join(map(repr, self.columns)), "all the same" * self.wholly
        text = f"have nothing in {names}, and are sent {how or 'with what they have'}."
        return [f"{self.rows:,} of {total:,} rows {text}"] * bool(self.rows)


@dataclass(frozen=True)
class Unsent:
    """The rows to skip, those that fail by cause, and the blanks that are sent."""

    skipped: list[int] = field(default_factory=list)
    blocked: dict[str, list[int]] = field(default_factory=dict)
    blanks: Blanks = Blanks()

    @property
    def rows(self) -> set[int]:
        return set(self.skipped).union(*self.blocked.values())


def of(
    frame: pd.DataFrame, template: Template, failed: Mapping[int, str], on_missing: str
) -> Unsent:
    """``failed`` has the cause for each row that an earlier job left without an input."""
    blocked: dict[str, list[int]] = {}
    for row, cause in sorted(failed.items()):
        blocked.setdefault(cause, []).append(row)
    if on_missing == "ask" or not template.seen:
        return Unsent([], blocked)
    blanks = {name: _blank_rows(frame[name]) - failed.keys() for name in template.seen}
    for name in template.files:
        found = (list(attachments.sources(cell, named=True)) for cell in frame[name])
        blanks[name] |= {row for row, files in enumerate(found) if not files} - failed.keys()
    empty = set.intersection(*blanks.values())
    skipped = empty if on_missing == "skip" else set()
    # A blank in a row of many columns is usual, and one in a sentence is not.
    needed = template.slots + template.files
    sent = {name: rows for name in needed if (rows := blanks[name] - skipped)}
    sent = sent if needed else dict.fromkeys(template.seen if empty - skipped else (), empty)
    count = len(set().union(*sent.values()))
    return Unsent(sorted(skipped), blocked, Blanks(count, tuple(sent), bool(empty - skipped)))


def _blank_rows(column: pd.Series[Any]) -> set[int]:
    missing = set(column.isna().to_numpy().nonzero()[0].tolist())
    if column.dtype.kind in "biufmM":
        return missing
    return missing | {row for row, cell in enumerate(column.tolist()) if empty_cell(cell)}


def failed_before(frame: pd.DataFrame, read: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Return the status and cause of each row that an earlier job left unanswered in ``read``.

    Its cell is blank, or shows an outdated answer that nobody has corrected.
    """
    found: dict[int, tuple[str, str]] = {}
    lacking = frame[list(read)].isna().any(axis=1).tolist() if read else []
    for name in sorted(ownership.bookkeeping(list(frame.columns))) if read else ():
        if name.endswith("result_status") and frame[name].isin(UNANSWERED).any():
            old = _outdated(frame, read, name.removesuffix("result_status"))
            errors = frame.get(name.removesuffix("status") + "error")
            causes = [None] * len(frame) if errors is None else cells.values(errors)
            for row, status in enumerate(cells.values(frame[name])):
                if (lacking[row] or row in old) and status in UNANSWERED:
                    found[row] = status, cause_of(causes[row] or status)
    return found


def _outdated(frame: pd.DataFrame, read: Sequence[str], prefix: str) -> set[int]:
    """Return the rows whose values in ``read`` are the model's, from the call with this prefix."""
    others = ownership.bookkeeping(list(frame.columns)) - {prefix + name for name in BOOKKEEPING}
    described = ownership.described(frame.drop(columns=[*others]))
    return {
        row
        for field, results, corrections in map(described.__getitem__, described.keys() & {*read})
        for row, (result, fixed) in enumerate(zip(results, corrections, strict=True))
        if field in result and field not in fixed
    }


def cause_of(earlier: str) -> str:
    return _CAUSE + str(earlier).removeprefix(_CAUSE)
