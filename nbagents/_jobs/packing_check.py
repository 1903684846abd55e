"""``rows_per_request="auto"``: which rows check packing, and the size that their answers allow.

Such a row is asked alone twice, and in a pack of each size. How those answers compare is stored
with its own, so any later job that has the row knows it too.
"""

from __future__ import annotations

import json
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nbagents._core.packing import PACK, Trial
from nbagents._core.state import JobState
from nbagents._tables import sourced_values

SIZES = (40, 20, 10, 5)
TRIALS = (*SIZES, 1)
_FEWEST, _MOST = 120, 200  # rows in a check: whole packs of each size
_ENOUGH = 100  # of them must be answered in full packs of a size
_PAYS_FROM = 300  # rows. The check of a smaller table costs more than packing saves.
_LOSS = 0.03  # of the rows: by so many, packs may agree less often than a second ask does
_SPOILED, _Z = 0.1, 3  # Packs that spoil this share pass at some size in at most 3% of checks.
_FULL = (
    0.9  # of a size: a smaller pack, or a row that was asked alone after all, says nothing of it
)


@dataclass(frozen=True)
class Check:
    """What the checked rows show.

    ``pairs`` has, by size and for each row that a full pack answered, whether it got its own answer
    there, and whether it did when asked alone again.
    """

    rows: int
    fields: list[str]  # that were compared
    unsteady: list[str]  # the others
    pairs: dict[int, list[tuple[bool, bool]]]
    sent: dict[int, float]

    @classmethod
    def of(cls, state: JobState) -> Check | None:
        if not (checked := _checked(state)):
            return None
        results = (json.loads(state.results[row] or "{}") for row in checked)
        beside = sourced_values.owners(state.info.result_schema)
        names = [*dict.fromkeys(n for result in results for n in result if n not in beside)]
        exact = {
            f.name for f in state.info.fields if f.classes or f.kind not in ("string", "other")
        }
        every = checked.values()
        # Text that two askings alone seldom word alike, such as a reason, can show nothing.
        changes = Counter(name for trials in every for name in trials["1"]["differs"])
        fields = [n for n in names if n in exact or 2 * changes[n] <= len(checked)] or names

        def agrees(trial: Trial) -> bool:
            return set(fields).isdisjoint(trial["differs"])

        pairs = {
            size: [
                (agrees(trials[str(size)]), agrees(trials["1"]))
                for trials in every
                if trials[str(size)]["rows"] >= _FULL * size
            ]
            for size in TRIALS
        }
        sent = {n: statistics.fmean(trials[str(n)]["sent"] for trials in every) for n in TRIALS}
        return cls(len(checked), fields, [n for n in names if n not in fields], pairs, sent)

    @property
    def size(self) -> int:
        """The largest size that passes, or 1."""
        return next((size for size in SIZES if passes(self.pairs[size])), 1)


def passes(pairs: Sequence[tuple[bool, bool]]) -> bool:
    """Say if packs agree about as often as a second ask, and surely do not spoil a tenth."""
    if len(pairs) < _ENOUGH or sum(again - packed for packed, again in pairs) > _LOSS * len(pairs):
        return False
    # One row of each kind is added, so that a sample without any difference still has some doubt.
    pairs = [*pairs, (True, False), (False, True)]
    margins = [one - (1 - _SPOILED) * other for one, other in pairs]
    return statistics.fmean(margins) > _Z * statistics.stdev(margins) / math.sqrt(len(margins))


def rows_needed(unanswered: int, checked: int) -> int:
    """Return how many of a table's unanswered rows must check packing."""
    if (rows := unanswered + checked) < _PAYS_FROM:
        return 0
    wanted = min(_MOST, max(_FEWEST, rows // 10 // SIZES[0] * SIZES[0]))
    return max(0, wanted - checked)


def _checked(state: JobState) -> dict[int, dict[str, Trial]]:
    """Return the trials of each task that has some, by one of its rows."""
    marks = ((row, extra.get(PACK, {})) for row, extra in dict(state.extras).items())
    tried = {
        state.items.keys[row]: (row, mark["trials"]) for row, mark in marks if "trials" in mark
    }
    return dict(tried.values())
