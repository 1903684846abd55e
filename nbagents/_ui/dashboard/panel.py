"""The dashboard's parts, put together."""

from __future__ import annotations

import functools
from collections.abc import Callable

from nbagents._ui import markup, style
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import overview
from nbagents._ui.dashboard.picker import Picker
from nbagents._ui.dashboard.requests import Requests
from nbagents._ui.dashboard.results import Results
from nbagents._ui.dashboard.review import Review
from nbagents._ui.dashboard.run_buttons import RunButtons
from nbagents._ui.widgets import Action, Widgets

_CLICKS_WAIT = "Another cell is running, so clicks here wait until it ends. "
_CANCEL_WORKS = "Only Cancel acts at once."
_INTERRUPT = "To stop this job now, press Cancel and then interrupt the kernel."


class Dashboard:
    """The widgets of one job.

    ``perform`` runs what a click asks for, and ``dismiss`` is what the Close button does.
    """

    def __init__(
        self, controls: Controls, perform: Callable[[Action], None], dismiss: Action, hint: str
    ) -> None:
        self._controls = controls
        self.maker = maker = Widgets(perform)
        self.picker = Picker(maker, controls)
        self._requests = Requests(maker, self.picker.open)

        self._title = maker.html(classes="nba-grow")
        self._buttons = RunButtons(maker, controls, dismiss)
        self._progress, self._problem = maker.html(), maker.html()
        self._results = maker.stack()
        self._sheet = maker.html(style.BASE + style.WIDGETS + (hint and markup.note(hint, "idle")))
        self.root = maker.stack(
            maker.line(self._title, self._buttons.widget),
            self._progress,
            self._sheet,
            self._problem,
            self._requests.widget,
            self._results,
            self.picker.widget,
            classes=" ".join(style.ROOT),
        )

    def refresh(self, results: Results, *, at_once: bool, clicks_wait: bool) -> None:
        controls, state = self._controls, self._controls.state
        self._title.value = overview.expiring(state, overview.title(state))
        self._buttons.refresh()
        notes = overview.silence(state) + overview.notes(state) + self._advice(clicks_wait)
        self._progress.value = overview.expiring(state, overview.progress(controls) + notes)
        self._requests.refresh(controls.requests())
        running = controls.running()
        if not (running and self.maker.crowded()):
            self._review.refresh(results, at_once=at_once)
            self._results.children = (self._review.widget,)
        if not (running and self.maker.crowded()):
            self.picker.refresh(at_once=at_once)

    @functools.cached_property
    def _review(self) -> Review:
        return Review(self.maker, self._controls, self.picker.open)

    def _advice(self, clicks_wait: bool) -> str:
        if clicks_wait:
            at_once = self._buttons.cancels_at_once
            return markup.note(_CLICKS_WAIT + (_CANCEL_WORKS if at_once else _INTERRUPT), "idle")
        if self._buttons.restarted and not self._controls.running():
            code = f"{self._controls.source()}.to_frame()"
            return markup.note(f"A frame from before does not change. The new one is {code}", "ok")
        return ""

    def complain(self, problem: str) -> None:
        self._problem.value = problem and markup.note(problem, "bad")

    def close(self, html: str) -> None:
        """A page that was reloaded misses the update of its output, so the root shows it too."""
        self._buttons.close()
        self._sheet.value = html
        with self.root.hold_sync():
            self.root.children = (self._sheet,)
            for name in style.ROOT:
                self.root.remove_class(name)
        self.maker.close(but=(self.root, self._sheet))
