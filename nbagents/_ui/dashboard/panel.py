"""The dashboard's widgets, and what its buttons do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from nbagents._ui import markup, style
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import overview
from nbagents._ui.dashboard.picker import Picker
from nbagents._ui.dashboard.requests import Requests
from nbagents._ui.dashboard.results import Results
from nbagents._ui.dashboard.review import Review
from nbagents._ui.widgets import Action, Widgets


class Dashboard:
    """The widgets of one job.

    ``perform`` runs what a click asks for, and ``dismiss`` is what the Close button does.
    """

    def __init__(
        self, controls: Controls, perform: Callable[[Action], None], dismiss: Action, hint: str
    ) -> None:
        self._controls, self._dismiss = controls, dismiss
        self.maker = maker = Widgets(perform)
        self.picker = Picker(maker, controls)
        self._requests = Requests(maker, self.picker.open)

        self._title = maker.html(classes="nba-grow")
        self._cancel = maker.button("Cancel", controls.cancel)
        self._top = maker.line(self._title)
        self._progress, self._problem = maker.html(), maker.html()
        self._review = Review(maker, controls, self.picker.open)
        self._sheet = maker.html(style.BASE + style.WIDGETS + (hint and markup.note(hint, "idle")))
        self.root = maker.stack(
            self._top,
            self._progress,
            self._sheet,
            self._problem,
            self._requests.widget,
            self._review.widget,
            self.picker.widget,
            classes=" ".join(style.ROOT),
        )

    def refresh(self, results: Results, *, at_once: bool) -> None:
        controls, state = self._controls, self._controls.state
        self._title.value = overview.title(state)
        self._top.children = (self._title, *self._buttons())
        self._progress.value = overview.progress(controls) + overview.notes(state)
        self._requests.refresh(controls.requests())
        self._review.refresh(results, at_once=at_once)
        self.picker.refresh(at_once=at_once)

    def complain(self, problem: str) -> None:
        self._problem.value = problem and markup.note(problem, "bad")

    def close(self, html: str) -> None:
        """A page that was reloaded misses the update of its output, so the root shows it too."""
        self._sheet.value = html
        with self.root.hold_sync():
            self.root.children = (self._sheet,)
            for name in style.ROOT:
                self.root.remove_class(name)
        self.maker.close(but=(self.root, self._sheet))

    # Each widget costs a message to open and one to close, so these wait until they are shown.
    @functools.cached_property
    def _cap(self) -> Any:
        return self.maker.make(widgets.FloatText, "nba-cap", description="New cap, $")

    @functools.cached_property
    def _resume(self) -> Any:
        return self.maker.button("Resume", self._go_on, "nba-primary")

    @functools.cached_property
    def _retry(self) -> Any:
        return self.maker.button("Retry failed", self._controls.retry)

    @functools.cached_property
    def _close(self) -> Any:
        return self.maker.button("Close", self._dismiss)

    def _buttons(self) -> list[Any]:
        state = self._controls.state
        if self._controls.running() or state.live:
            return [self._cancel]
        buttons = [self._resume] * bool(state.progress.pending)
        if buttons and (state.error or "").startswith("max_cost"):
            buttons.insert(0, self._cap)
            if self._cap not in self._top.children:
                self._cap.value = 2 * (state.max_cost or state.spent + state.held)
        return buttons + [self._retry] * bool(state.progress.failed) + [self._close]

    def _go_on(self) -> None:
        self._controls.resume(self._cap.value if self._cap in self._top.children else None)
