"""The labelling widget's box for keys, which is never changed while a person types in it.

Two boxes take turns. To empty the box is to show the other, so keys that were on their way are
known by the box that they come from. It is a Textarea because there Enter is part of the text, and
cannot overtake the keys before it.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from nbagents._ui.widgets import Action, Widgets

TOO_SOON_SECONDS = 0.25  # Nobody has read a row by then.
# The next box can take the focus only from this widget, and not from a cell that is being edited.
CSS = """
.nba .nba-keys { flex: none; width: 250px }
.nba .nba-keys.nba-off { display: none }
.nba:is(:focus-within, :hover) .nba-keys.nba-next { display: flex; position: absolute; opacity: 0 }
.nba .widget-textarea.nba-keys textarea { height: 28px; padding: 0 8px; line-height: 26px;
  resize: none; overflow: hidden; white-space: pre }
.nba .nba-keys label { width: auto; color: var(--muted) }
"""


class KeyBox:
    """What is typed for the row on view.

    ``typed`` is called with each line that Enter has ended, and then with the unfinished one.
    ``ignored`` is called for keys that were meant for no row that the person had seen.
    """

    def __init__(
        self, maker: Widgets, typed: Callable[[str], None], ignored: Action, shortcuts: str
    ) -> None:
        self._maker, self._typed, self._ignored = maker, typed, ignored
        self._shortcuts = shortcuts + "\n"
        # ipywidgets 7 cannot move the focus, so it has one box, which is emptied between rows.
        self._boxes = [self._made() for _ in range(1 + hasattr(widgets.Textarea, "focus"))]
        self._receipt = maker.stack()
        self.widget = maker.stack(*self._boxes, self._receipt, classes="nba-buttons")
        self._text, self._waiting = "", list[Action]()
        self._emptied, self._since, self._hasty, self._ran_on = 0, 0.0, False, False

    def empty(self) -> None:
        old, new = self._boxes[0], self._boxes[-1]
        self._boxes.reverse()
        self._text, self._emptied, self._ran_on = "", self._emptied + 1, False
        with self._maker.quietly():
            new.value = ""
        if new is not old:
            new.add_class("nba-next").focus()
            old.add_class("nba-off")
        new.remove_class("nba-off").remove_class("nba-next")
        self._since = time.monotonic()

    def after_typing(self, click: Action) -> None:
        """Carry out a click once all that was typed before it is here.

        The page holds keys back while an earlier one is unanswered, but not a click. It reports
        that it has drawn a widget only after it has sent them.
        """
        if not self._text:
            click()
            return
        self._waiting.append(click)
        if not self._receipt.children:
            asked = self._maker.make(widgets.Box, _view_count=0)
            self._maker.watch(asked, "_view_count", self._on_receipt)
            self._receipt.children = (asked,)

    def _on_receipt(self) -> None:
        asked, self._receipt.children = self._receipt.children, ()
        for widget in asked:
            self._maker.discard(widget)
        clicks, self._waiting = self._waiting, []
        for click in clicks:
            self._maker.perform(click)

    def _made(self) -> Any:
        box = self._maker.make(widgets.Textarea, "nba-keys nba-off", rows=1, description="Keys")
        self._maker.watch(box, "value", functools.partial(self._on_text, box))
        return box

    def _on_text(self, box: Any) -> None:
        if box is not self._boxes[0]:
            self._ignore()
            return
        before, text, emptied = self._text, box.value, self._emptied
        if not before:
            self._hasty = time.monotonic() - self._since < TOO_SOON_SECONDS
        late = len(self._boxes) == 1 and not before and len(text) > 1  # A first key comes alone.
        # The rest of a word that was begun before this row came, or a key that is held down.
        if late or (self._hasty and (self._ran_on or text[:1] in {*self._shortcuts})):
            self.empty()
            self._ignore()
            return
        self._text = text
        for line in _new_lines(before, text):
            if self._emptied == emptied:
                self._typed(line)
            elif line:
                self._ignore()

    def _ignore(self) -> None:
        self._ran_on, self._since = True, time.monotonic()
        self._ignored()


def _new_lines(before: str, text: str) -> list[str]:
    """Return the lines that Enter has newly ended, each with its Enter, and the unfinished one."""
    head, _, tail = text.rpartition("\n")
    earlier = before.split("\n")[:-1]
    entered = text.count("\n") > len(earlier)
    if entered and tail and before.endswith(tail) and not text.startswith(before):
        text = f"{head}{tail}\n"  # Enter was pressed within the line.
    *ended, unfinished = text.split("\n")
    seen = next((at for at in range(len(ended), 0, -1) if ended[:at] == earlier[:at]), 0)
    return [*(line + "\n" for line in ended[seen:]), unfinished]
