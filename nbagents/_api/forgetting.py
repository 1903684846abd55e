"""``forget``: checking its rows, and saying what it did."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, tell
from nbagents._jobs.environment import Environment

_NEVER_REACHED = (
    "other exports, saved notebooks, files of save_answers, git history and the provider's own logs"
)


@dataclass(frozen=True, repr=False)
class Forgotten:
    """What ``forget`` did.

    Attributes
    ----------
    erased
        A count by kind: ``rows`` (once for each job that had one), ``jobs``, ``answers``,
        ``vectors``, ``labels``, ``corrections`` and so on.
    unreached
        Each place that may still hold the rows.

    Examples
    --------
    >>> nbagents.forget(df.head(1)).erased["answers"]
    """

    erased: dict[str, int]
    unreached: list[str]

    def __repr__(self) -> str:
        counts = ", ".join(f"{kind}: {count:,}" for kind, count in self.erased.items() if count)
        done = f"Erased {counts}." if counts else "Nothing in the store has these rows."
        return f"{done} Not reached: {'; '.join(self.unreached)}."


def forget(environment: Environment, rows: Any) -> Forgotten:
    from nbagents._jobs.forgetting.forget import forget

    if isinstance(rows, pd.Series):
        raise AgentsError(
            "forget takes a frame, and a Series could be a row or a column. Use double brackets, "
            "as in df.loc[[7]]."
        )
    frame = rows
    if not isinstance(rows, pd.DataFrame):
        from nbagents._sources import kinds

        frame = kinds.opened(rows, on_disk=environment.on_disk).frame()
    if frame.empty:
        raise AgentsError("forget was given no rows, and erased nothing. Check your selection.")
    outcome = forget(environment, frame)
    tell(repr(report := Forgotten(outcome.erased, [*outcome.unreached, _NEVER_REACHED])))
    return report
