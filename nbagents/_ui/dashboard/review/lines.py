"""Makes the lines of a chart or a table clickable."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from nbagents._ui.widgets import Widgets

_KEPT = 12


class Lines:
    """Lines or columns of HTML under clear buttons. All the buttons are one widget, so one message.

    Buttons are replaced, and never given another meaning. The old ones stay open for a while, so
    that a click which waited behind a busy kernel still does what the page showed.
    """

    def __init__(self, maker: Widgets, classes: str, *beneath: Any) -> None:
        self._maker, self._beneath, self._made = maker, beneath, deque[Any]()
        self.widget = maker.stack(*beneath, classes=f"nba-lines {classes}")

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
        self.widget.children = (*self._beneath, buttons)
        self._made.append(buttons)
        if len(self._made) > _KEPT:
            self._maker.discard(self._made.popleft())

    def release(self, *, unless: int | None = None) -> None:
        """A button that is down sends nothing, so only that of the chosen line may stay down."""
        if self._made and self._made[-1].index != unless:
            with self._maker.quietly():
                self._made[-1].index = None
