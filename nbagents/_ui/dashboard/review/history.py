"""The transcript of a row. That of a reused row comes from the job that paid for it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nbagents._core.errors import AgentsError
from nbagents._core.events import Event
from nbagents._core.state import AgentInfo
from nbagents._jobs import origins
from nbagents._jobs.live_job import LiveJob
from nbagents._ui import markup
from nbagents._ui.controls import OF_ROW
from nbagents._ui.dashboard import transcript


def html(job: LiveJob, row: int) -> str:
    try:
        shown = _entries(job.file.events(row=row))
        if not job.state.reused[row]:
            return shown or _remark("No agent has worked on this row.")
        if (origin := origins.of(job, [row]).get(row)) is None:
            return shown + _remark("Reused. The job that paid for it is no longer in the store.")
        if (origin.job, origin.row) == (job.id, row):
            return shown
        paid = job.environment.store.file(origin.job).events(row=origin.row)
    except AgentsError as error:  # The job was pruned, or is running in another process.
        return _remark(f"The transcript cannot be read. {error}")
    return shown + _remark(f"Reused from job {origin.job[:8]}.") + _entries(paid)


def _entries(events: Sequence[Event]) -> str:
    agents = {
        e.agent: AgentInfo(e.agent, e.data["nickname"], e.data["role"], None, e.row, False)
        for e in events
        if e.kind == "spawned"
    }
    shown = [e for e in events if e.agent in agents or e.kind in (*OF_ROW, "usage")]
    return "".join(
        transcript.entries(agents.get(agent), list(own), events[0].at)
        for agent, own in itertools.groupby(shown, lambda event: event.agent)
    )


def _remark(text: str) -> str:
    return f'<div class="nba-muted" style="margin-bottom: 8px">{markup.text(text)}</div>'
