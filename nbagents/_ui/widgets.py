"""Makes a dashboard's widgets, knows their comms, and closes them together."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as widgets

from nbagents._ui import markup

Action = Callable[[], object]

_CROWD = 16  # new widgets in a second


class Widgets:
    """The maker and owner of one view's widgets.

    ``perform`` runs each callback. Widgets share a layout and styles: each is a comm too.
    """

    def __init__(self, perform: Callable[[Action], None]) -> None:
        self._perform = perform
        self._layout = widgets.Layout()
        self._styles: dict[type, Any] = {}
        self._made: dict[str, Any] = {}
        self._made_at = deque[float](maxlen=_CROWD)
        self._quiet = 0  # the thread that is changing a watched widget

    def owns(self, comm_id: str) -> bool:
        return comm_id in self._made

    def crowded(self) -> bool:
        """Each widget costs a message. Say if so many are new that other updates should wait."""
        return len(self._made_at) == _CROWD and time.monotonic() - self._made_at[0] < 1

    def perform(self, action: Action) -> None:
        """Run an action as if a click had asked for it."""
        self._perform(action)

    def make(self, kind: Any, classes: str = "", **traits: Any) -> Any:
        if hasattr(kind, "style"):
            style = kind.style.klass
            if style not in self._styles:
                self._styles[style] = style()
            traits["style"] = self._styles[style]
        widget = kind(layout=self._layout, _dom_classes=classes.split(), **traits)
        self._made[widget.model_id] = widget
        self._made_at.append(time.monotonic())
        return widget

    def html(self, value: str = "", classes: str = "") -> Any:
        return self.make(widgets.HTML, classes, value=value)

    def stack(self, *children: Any, classes: str = "") -> Any:
        return self.make(widgets.VBox, classes, children=children)

    def line(self, *children: Any, classes: str = "nba-line") -> Any:
        return self.make(widgets.HBox, classes, children=children)

    def field(self, hint: str, kind: Any = widgets.Text) -> Any:
        # The page holds back keystrokes while one is unanswered, but not a click: a button could
        # read half of the text. Sent once, on leaving the field, it is there before the click.
        hint = markup.one_line(hint)
        return self.make(kind, "nba-grow", placeholder=hint, continuous_update=False)

    def button(self, text: str, action: Action, classes: str = "") -> Any:
        button = self.make(widgets.Button, f"nba-button {classes}", description=text)
        button.on_click(lambda _: self._perform(action))
        return button

    def submit(
        self, text: str, action: Action, classes: str = "", *, at_once: Action | None = None
    ) -> Any:
        """Return a button whose action reads inputs, and so waits for all that they hold.

        The page holds back an input's values while an earlier one is unanswered, but never a
        click, which can thus overtake them. ``at_once`` runs on the click itself.
        """
        round_trip = self._round_trip

        def pressed() -> None:
            if at_once:
                at_once()
            round_trip.then(action)

        return self.button(text, pressed, classes)

    @functools.cached_property
    def _round_trip(self) -> _RoundTrip:
        made = _RoundTrip(self)
        self._made[made.link.model_id] = made.link
        return made

    def watch(self, widget: Any, trait: str, action: Action) -> None:
        """Act on the changes that the user makes to a trait: those not made ``quietly``."""

        def changed(_: object) -> None:
            if self._quiet != threading.get_ident():
                self._perform(action)

        widget.observe(changed, trait)

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        self._quiet = threading.get_ident()
        try:
            yield
        finally:
            self._quiet = 0

    def discard(self, widget: Any) -> None:
        for child in getattr(widget, "children", ()):
            self.discard(child)
        if widget.comm:
            del self._made[widget.model_id]
            widget.close()

    def close(self, *, but: tuple[Any, ...]) -> None:
        """Close every widget that is not kept. Those that are hold no callback."""
        for widget in list(self._made.values()):
            if widget not in but:
                widget.close()
        kept = [getattr(widget, "style", None) for widget in but]
        for style in self._styles.values():
            if style not in kept:
                style.close()
        self._made.clear()


class _RoundTrip:
    """Sends a number that the page sends back, after any value that it was holding back."""

    def __init__(self, maker: Widgets) -> None:
        self._maker, self._waiting = maker, dict[Action, int]()
        self._sent, self._returned = (maker.make(widgets.IntText, value=n) for n in (1, 0))
        self.link = widgets.jsdlink((self._sent, "value"), (self._returned, "value"))
        self._returned.observe(self._arrived, "value")

    def then(self, action: Action) -> None:
        if self._returned.value:
            self._waiting[action] = self._sent.value = self._sent.value + 1
        else:  # The first number has not come back, so this front end has no links.
            action()

    def _arrived(self, _: object) -> None:
        for action, number in list(self._waiting.items()):
            if number <= self._returned.value:
                del self._waiting[action]
                self._maker.perform(action)
