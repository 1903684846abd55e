"""A view's place in a notebook: a summary that is saved, and the widget that covers it.

A saved widget is lost with its kernel, and reads "model not found". So a view takes two outputs,
and a stylesheet in the first shows the widget only while it is connected, and else the summary.
"""

from __future__ import annotations

import uuid
from typing import Any

from IPython.display import display

from nbagents._ui import style

Bundle = dict[str, Any]

NOTHING: Bundle = {"text/plain": ""}
_WIDGET = "application/vnd.jupyter.widget-view+json"
_ONE_OF_TWO = """
.jp-OutputArea-child:has(.nba-saved):has(+ * .nba-live:not(.jupyter-widgets-disconnected)),
.jp-OutputArea-child:has(.nba-saved) + :not(:has(.nba-live:not(.jupyter-widgets-disconnected))),
body:not([data-jp-theme-name]):has(.nba-live-KEY) .nba-saved-KEY { display: none !important }
"""


class Output:
    """The outputs of one view, in every cell that shows it. ``root`` is its widget, or None."""

    def __init__(self, root: Any) -> None:
        self._root, self._key = root, uuid.uuid4().hex
        self.shown: Bundle | None = None
        if root is not None:
            root.add_class("nba-live").add_class(f"nba-live-{self._key}")

    def show(self, summary: Bundle) -> None:
        """Display it in the current cell too."""
        self.shown = summary
        display(self._covered(summary), raw=True, display_id=self._key)
        if self._root is not None:
            view = {"version_major": 2, "version_minor": 0, "model_id": self._root.model_id}
            display({_WIDGET: view, **NOTHING}, raw=True, display_id=f"{self._key}-widget")

    def update(self, summary: Bundle) -> None:
        if self.shown not in (None, summary):
            self.shown = summary
            display(self._covered(summary), raw=True, display_id=self._key, update=True)

    def close(self, summary: Bundle) -> None:
        """Leave the summary alone."""
        root, self._root = self._root, None
        if self.shown is not None:
            display(summary, raw=True, display_id=self._key, update=True)
            if root is not None:
                display(NOTHING, raw=True, display_id=f"{self._key}-widget", update=True)

    def _covered(self, summary: Bundle) -> Bundle:
        if self._root is None:
            return summary
        html = f'<div class="nba-saved nba-saved-{self._key}">{summary.get("text/html", "")}</div>'
        return summary | {"text/html": style.sheet(_ONE_OF_TWO.replace("KEY", self._key)) + html}
