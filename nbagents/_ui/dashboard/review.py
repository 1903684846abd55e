"""The results in a live dashboard."""

from __future__ import annotations

import time
from collections.abc import Callable

from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.results import Results
from nbagents._ui.widgets import Widgets

_SECONDS = 0.9


class Review:
    def __init__(
        self, maker: Widgets, controls: Controls, open_agent: Callable[[str], None]
    ) -> None:
        self.widget, self._drawn_at = maker.html(), 0.0

    def refresh(self, results: Results, *, at_once: bool) -> None:
        if at_once or time.monotonic() - self._drawn_at > _SECONDS:
            self.widget.value, self._drawn_at = results.html(), time.monotonic()
