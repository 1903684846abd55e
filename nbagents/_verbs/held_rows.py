"""The rows that a verb holds, and the way back from its pandas result to the caller's table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from nbagents._api.job import Job
    from nbagents._jobs.call import Call
    from nbagents._jobs.live_job import LiveJob


class HeldRows:
    """A pandas frame, whose results need no way back."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def asking(self, call: Call) -> Call:
        """Return a call with ``{column}`` placeholders as it is to run on these rows."""
        return call

    def check_all_shown(self, argument: str) -> None:
        """Refuse to show a model every column, if some are hidden. ``argument`` names a few."""

    def check_columns(self, names: list[str]) -> None:
        """Refuse names that the columns of a result cannot have together."""

    def handle(self, job: LiveJob) -> Job:
        """Return the handle on a job over these rows."""
        from nbagents._api.job import handle

        return handle(job)

    def filtered(self, kept: pd.DataFrame) -> Any:
        return kept

    def exploded(self, out: pd.DataFrame, column: str) -> Any:
        return out

    def linked(self, out: pd.DataFrame, right: HeldRows | None = None) -> Any:
        """Return the result of a match or a dedupe."""
        return out
