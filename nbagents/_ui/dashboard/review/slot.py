"""A place on the page whose widgets are replaced, and never given another meaning."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from nbagents._ui.widgets import Widgets

_KEPT = 12


class Slot:
    """A box of ``fixed`` widgets and one that changes.

    A replaced widget stays open for a while, so that a click which waited behind a busy kernel
    still does what the page showed when it was made.
    """

    def __init__(self, maker: Widgets, *fixed: Any, classes: str) -> None:
        self._maker, self._fixed, self._made = maker, fixed, deque[Any]()
        self.widget = maker.stack(*fixed, classes=classes)

    def put(self, widget: Any) -> None:
        self.widget.children = (*self._fixed, widget)
        self._made.append(widget)
        if len(self._made) > _KEPT:
            self._maker.discard(self._made.popleft())


class Lines(Slot):
    """Lines of HTML under clear buttons. All the buttons are one widget, so one message."""

    def __init__(self, maker: Widgets, classes: str) -> None:
        self.html, self._buttons = maker.html(), None
        super().__init__(maker, self.html, classes=f"nba-lines {classes}")

    def offer(
        self, names: Sequence[str], chosen: Callable[[int], None], hints: Sequence[str] = ()
    ) -> None:
        """Lay a button over each line. No two ``names`` may be alike."""
        buttons = self._maker.make(
            widgets.ToggleButtons, "nba-new", options=names, value=None, tooltips=hints
        )

        def clicked() -> None:
            if buttons.index is not None:
                chosen(buttons.index)

        self._maker.watch(buttons, "index", clicked)
        self._buttons = buttons
        self.put(buttons)

    def release(self, *, unless: int | None) -> None:
        """A button that is down sends nothing, so only that of the chosen line may stay down."""
        if self._buttons is not None and self._buttons.index != unless:
            with self._maker.quietly():
                self._buttons.index = None
