"""Whose fault it is when the server, a tool or the question fails a row: the other rows tell."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nbagents._engine.coordinator import StopReason
from nbagents._engine.protocols import Assignment, Outcome

# Bad rows often stand together. So after a few failures with no success between them, some rows
# are taken from elsewhere in the table. If those fail too, the server gets the blame.
_DOUBT, _PROBES = 3, 2
_STREAK = _DOUBT + _PROBES
UNUSABLE_ROWS = 10  # with no usable answer in the job, before the question gets the blame


@dataclass(frozen=True)
class SuspectRow:
    """A row that the server failed, while it is not known whether the server works."""

    assignment: Assignment
    outcome: Outcome
    turn: int  # its place among the rows as they started
    turns_at_end: int  # how many had started when it ended


Verdict = tuple[SuspectRow, Literal["failed", "again", "pending"]]


class Blame:
    """The suspects of one run, and the evidence about its server. The scheduler acts on it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.suspects: list[SuspectRow] = []
        self._clock = clock
        self._streak = self._probes = 0
        self._unusable: list[Outcome] = []
        self._last_success = 0  # the turn of the latest row to start that has completed
        self._succeeded_at: float | None = None
        self._second_chances: set[int] = set()
        self._random = random.Random()

    @property
    def blames_job(self) -> bool:
        many = self._streak >= _STREAK or len(self._unusable) >= UNUSABLE_ROWS
        return many and self._probes == _PROBES

    @property
    def has_success(self) -> bool:
        return self._succeeded_at is not None

    def next_position(self, waiting: int) -> int:
        """Return which of the waiting rows to start: the first, unless the server is in doubt."""
        doubt = self._streak >= _DOUBT or len(self._unusable) >= UNUSABLE_ROWS - _PROBES
        if not doubt or self._probes == _PROBES:
            return 0
        self._probes += 1
        return waiting - 1 if self._probes == 1 else self._random.randrange(waiting)

    def suspect(self, row: SuspectRow, began_at: float) -> list[Verdict]:
        """Take a row that the server has failed. It is the row's fault if others got through."""
        halfway = (began_at + self._clock()) / 2
        served = self._succeeded_at is not None and self._succeeded_at > halfway
        if row.assignment.row in self._second_chances or (served and row.turn < self._last_success):
            return [(row, "failed")]
        self.suspects.append(row)
        self._streak += 1
        return []

    def unusable(self, outcome: Outcome) -> None:
        """Take a row whose answers were of no use, while the job has no other."""
        self._unusable.append(outcome)

    def succeeded(self, turn: int) -> list[Verdict]:
        """Take a completed row. It shows that the server works now, but not that it did before."""
        self._streak, self._probes, self._succeeded_at = 0, 0, self._clock()
        self._unusable.clear()
        self._last_success = max(self._last_success, turn)
        if not self.suspects:
            return []
        verdicts: list[Verdict] = []
        alone, waiting = len(self.suspects) == 1, []
        for row in self.suspects:
            kind = row.outcome.kind
            if turn <= (row.turn if kind == "rejected" else row.turns_at_end):
                waiting.append(row)
            elif kind == "rejected" or (kind == "stalled" and alone):
                verdicts.append((row, "failed"))
            else:
                self._second_chances.add(row.assignment.row)
                verdicts.append((row, "again"))
        self.suspects = waiting
        return verdicts

    def conclude(
        self, *, rows_left: bool, has_answers: bool
    ) -> tuple[list[Verdict], StopReason | None]:
        """With no row under way, blame the server for a streak and the rows for a few.

        Only a row of this run shows that the server works. ``has_answers`` counts earlier ones too.
        """
        suspects, self.suspects = self.suspects, []
        unexplained = [row for row in suspects if row.turn > self._last_success]
        reason = None
        if rows_left and len(self._unusable) >= UNUSABLE_ROWS:
            first = self._unusable[0]
            text = all_unusable(len(self._unusable), first.text, first.answer)
            return [(row, "pending") for row in suspects], StopReason("failed", text, fatal=True)
        if suspects and (rows_left or unexplained):
            reason = self._against_server(unexplained or suspects, rows_left, has_answers)
        return [(row, "pending" if reason else "failed") for row in suspects], reason

    def _against_server(
        self, rows: list[SuspectRow], rows_left: bool, has_answers: bool
    ) -> StopReason | None:
        kind, text = rows[-1].outcome.kind, rows[-1].outcome.text
        many, served = rows_left or len(rows) >= _DOUBT, bool(self._last_success)
        if kind == "broken":
            return (
                StopReason("paused", f"A tool keeps failing ({text})")
                if many or not served
                else None
            )
        if has_answers and not (served or rows_left):
            return StopReason(
                "paused",
                f"None of the {len(rows)} rows left got an answer ({text}). Either the server or "
                "the account is down, or it fails on just these rows: one new row will tell which.",
            )
        if kind == "stalled" and many:
            advice = "Check that it is up, or raise max_runtime_seconds."
            return StopReason("paused", f"The server has stopped answering ({text}). {advice}")
        if kind == "exhausted" and (many or not served):
            return StopReason("paused", f"The server keeps failing ({text})")
        if kind == "rejected" and not served:
            advice = "Every row so far has failed. Check the model and its parameters."
            return StopReason("failed", f"{text} {advice}", fatal=True)
        if kind == "rejected" and (rows_left or len(rows) >= _STREAK):
            return StopReason("paused", f"The server refuses one row after another ({text})")
        return None


def all_unusable(rows: int, cause: str, answer: str) -> str:
    return (
        f"None of the first {rows:,} rows got a usable answer, so the others were not asked. One "
        f"answer was {answer[:500]!r}, and its row failed with: {cause[:600].rstrip('.')}. Mend "
        "the instruction, the schema or the rows, and run the call again."
    )
