"""The jobs that a conversation's lead has started, on the conversation's dashboard."""

from __future__ import annotations

from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import overview
from nbagents._ui.widgets import Widgets


class LedJobs:
    """The progress of each job while it runs, and then its summary."""

    def __init__(self, maker: Widgets, controls: Controls) -> None:
        self._controls = controls
        self._summaries: dict[object, str] = {}  # by run
        self.widget = maker.html(classes="nba-led")

    def refresh(self) -> None:
        earlier, self._summaries, cards = self._summaries, {}, ""
        for job in reversed(self._controls.led()):
            if job.running():
                top = overview.title(job) + overview.progress(job) + overview.notes(job)
                cards += markup.card(overview.expiring(job.state, top))
            else:
                self._summaries[job.run] = earlier.get(job.run) or overview.summary(job)
                cards += self._summaries[job.run]
        cards = cards or '<span class="nba-muted">None yet.</span>'
        self.widget.value = markup.label("Jobs started in this conversation") + cards
