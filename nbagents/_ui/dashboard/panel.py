"""The dashboard's parts, put together."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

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
_BETWEEN_STEPS = "The call is at work between two steps, so clicks here wait. "
_CANCEL_WORKS = "Only Cancel acts at once."
_INTERRUPT = "To stop this job now, press Cancel and then interrupt the kernel."
_NO_ROWS = "This process has not read the rows. To review them, run the call again."


class _Body:
    """The widgets about one job's requests, rows and agents."""

    def __init__(self, maker: Widgets, controls: Controls) -> None:
        self._maker, self.controls = maker, controls
        self.picker = Picker(maker, controls)
        self.requests = Requests(maker, self.picker.open)
        self.results = maker.stack()

    @functools.cached_property
    def without_rows(self) -> Any:
        return self._maker.html()

    @functools.cached_property
    def review(self) -> Review:
        return Review(self._maker, self.controls, self.picker.open)


class Dashboard:
    """The widgets of one job, or of the steps of one call.

    ``perform`` runs what a click asks for, and ``dismiss`` is what the Close button does.
    """

    def __init__(
        self, controls: Controls, perform: Callable[[Action], None], dismiss: Action, hint: str
    ) -> None:
        self.maker = maker = Widgets(perform)
        self._bodies: dict[str, _Body] = {}  # by job
        self._title = maker.html(classes="nba-grow")
        self._buttons = RunButtons(maker, controls, dismiss)
        self._progress, self._problem = maker.html(), maker.html()
        self._sheet = maker.html(style.BASE + style.WIDGETS + (hint and markup.note(hint, "idle")))
        top = maker.line(self._title, self._buttons.widget)
        self._head = (top, self._progress, self._sheet, self._problem)
        self.root = maker.stack(classes=" ".join(style.ROOT))
        self.move_to(controls)

    def move_to(self, controls: Controls) -> None:
        """Show a job. The widgets of the one before stay open, so a late click still acts on it."""
        if controls.job.id not in self._bodies:
            self._bodies[controls.job.id] = _Body(self.maker, controls)
        self._controls, self._body = controls, self._bodies[controls.job.id]
        self.picker = self._body.picker
        requests = (body.requests.widget for body in self._bodies.values())
        self.root.children = (*self._head, *requests, self._body.results, self.picker.widget)

    def keepsake(self) -> str:
        return "".join(body.picker.keepsake() for body in self._bodies.values())

    def refresh(self, results: Results, *, at_once: bool, clicks_wait: bool) -> None:
        controls, state, body = self._controls, self._controls.state, self._body
        self._title.value = overview.expiring(state, overview.title(state))
        self._buttons.refresh(controls)
        notes = overview.silence(state) + overview.notes(state) + self._advice(clicks_wait)
        self._progress.value = overview.expiring(state, overview.progress(controls) + notes)
        for each in self._bodies.values():  # A follow-up may outlast its step, and ask.
            each.requests.refresh(each.controls.requests())
        running = controls.running()
        if not (running and self.maker.crowded()):
            body.review.refresh(results, at_once=at_once)
            shown = body.review.widget
            if controls.streamed and not results.tally.size and state.progress.total:
                shown = body.without_rows
                shown.value = results.html() + markup.note(_NO_ROWS, "idle")
            body.results.children = (shown,)
        if not (running and self.maker.crowded()):
            self.picker.refresh(at_once=at_once)

    def _advice(self, clicks_wait: bool) -> str:
        if clicks_wait:
            at_once = self._buttons.cancels_at_once
            why = _BETWEEN_STEPS if self._controls.in_call() else _CLICKS_WAIT
            return markup.note(why + (_CANCEL_WORKS if at_once else _INTERRUPT), "idle")
        if self._buttons.restarted and not self._controls.running():
            if into := self._controls.into:
                text = f"A table that you read before does not change. The new one is in {into}"
                return "" if self._controls.can_resume() else markup.note(text, "ok")
            code = self._controls.result_source()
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
