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
        self._drawn: list[tuple[str, int, bool]] = []
        self.widget = maker.html()

    def refresh(self) -> None:
        jobs = self._controls.led()
        now = [(job.state.info.id, job.state.version, job.running()) for job in jobs]
        if now != self._drawn:
            self._drawn, cards = now, "".join(map(_card, reversed(jobs)))
            self.widget.value = markup.label("Jobs started in this conversation") + cards


def _card(job: Controls) -> str:
    if job.running():
        return markup.card(overview.title(job.state) + overview.progress(job))
    return overview.summary(job)
