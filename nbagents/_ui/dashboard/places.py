"""The lines of a list whose buttons are replaced, though never under the pointer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbagents._ui import style
from nbagents._ui.widgets import Widgets

_STACKED = 16

# The kernel cannot know where the pointer is. So a place keeps its earlier buttons, and shows the
# last. While it is pointed at, a newer one does not arrive, and the one on view does not leave.
SHEET = style.sheet(
    """
.nba .nba-place { display: grid; grid-template-columns: minmax(0, 1fr) }
.nba .nba-place > * { grid-area: 1 / 1 }
.nba .nba-place > :not(:last-child) { visibility: hidden }
.nba .nba-place > :not(:first-child) { animation: nba-arrive 1ms step-end, nba-deaf .4s step-end }
.nba .nba-place@held > :not(:first-child) { animation-play-state: paused, running }
.nba .nba-place@held > :not(:last-child) { transition: visibility 0s 99999s }
@keyframes nba-arrive { from { transform: scale(0) } }
""".replace("@held", ":is(:hover, :has(> :not(:last-child):focus-visible))")
)


class Places:
    """A column of places, each with one button on view."""

    def __init__(self, maker: Widgets, classes: str) -> None:
        self._maker = maker
        self._places: list[Any] = []
        self.widget = maker.stack(classes=classes)

    def show(self, buttons: Sequence[Any], *, asked: bool) -> None:
        """What the user has ``asked`` for shows at once, under the pointer too."""
        for place, button in zip(self._places, buttons, strict=False):
            stacked = place.children
            if asked:
                place.children = (button,)
            elif stacked[-1] is not button:
                # Starting again draws them anew, which leaves a place that is pointed at empty.
                place.children = (*(stacked if len(stacked) < _STACKED else stacked[-1:]), button)
        for button in buttons[len(self._places) :]:
            self._places.append(self._maker.stack(button, classes="nba-place"))
        self.widget.children = self._places[: len(buttons)]

    def held(self) -> set[Any]:
        """Return the buttons that must stay open."""
        return {button for place in self._places for button in place.children}
