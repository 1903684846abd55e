"""The rows that a verb holds, and the way back from its pandas result to the caller's table."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._core.errors import JobError

if TYPE_CHECKING:
    from nbagents._api.job import Job
    from nbagents._jobs.call import Call
    from nbagents._jobs.environment import Environment
    from nbagents._jobs.live_job import LiveJob
    from nbagents._verbs.audit.audit import Audit
    from nbagents._verbs.pilot.pilot import Pilot


class HeldRows:
    """A pandas frame, whose results need no way back."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def start(self, call: Call, environment: Environment, *, wait: bool) -> Job:
        from nbagents._api import running
        from nbagents._jobs.prepared_call import PreparedCall

        prepared = PreparedCall.of(self.frame, self.asking(call), environment)
        self.check_columns([*prepared.table.frame.columns, *prepared.table.layout.fields.values()])
        return self.handle(running.run(prepared) if wait else running.start(prepared))

    def pilot(self, call: Call, environment: Environment, n: int, seed: int) -> Pilot:
        from nbagents._verbs.pilot.pilot import pilot

        return pilot(self.frame, self.asking(call), environment, n, seed)

    def filter(self, call: Call, environment: Environment, on_failure: str) -> Any:
        from nbagents._verbs.filter import filter_rows

        try:
            kept = filter_rows(self.frame, self.asking(call), environment, on_failure)
        except JobError as error:
            if error.result is not None:
                error.result = self.filtered(error.result)
            raise
        return self.filtered(kept)

    def audit(self, column: Hashable, *options: Any) -> Audit:
        from nbagents._verbs.audit.links import of_links_or_column

        return of_links_or_column(self.frame, column, *options)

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

    def extended(self, out: pd.DataFrame, first: str) -> Any:
        """Return these rows with new columns, from ``first`` on."""
        return out
