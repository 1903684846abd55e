"""The widget that asks a person for labels. It is never given the model's answers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._ui import markup, style
from nbagents._ui.reports import views

_MOST_BUTTONS, _LONGEST_CELL = 15, 50_000


def show(
    column: str,
    instruction: str | None,
    rows: Sequence[Mapping[str, Any]],
    classes: Sequence[str],
    given: Sequence[tuple[int, ...] | None],
    store: Callable[[int, tuple[int, ...]], None],
    multiple: bool,
) -> None:
    """``given`` has each row's classes so far, and ``store`` takes a row and its classes."""
    from IPython.display import display

    display(_Labelling(column, instruction, rows, classes, list(given), store, multiple).box)


class _Labelling:
    """The widget that shows a sample's rows one at a time."""

    def __init__(
        self,
        column: str,
        instruction: str | None,
        rows: Sequence[Mapping[str, Any]],
        classes: Sequence[str],
        given: list[tuple[int, ...] | None],
        store: Callable[[int, tuple[int, ...]], None],
        multiple: bool,
    ) -> None:
        import ipywidgets as w

        self._column, self._rows, self._given, self._store = column, rows, given, store
        self._classes = classes
        self._head, self._row, self._said = w.HTML(), w.HTML(), w.HTML()
        self._buttons: list[Any] = []
        self._boxes: list[Any] = []
        if multiple:
            box = {"indent": False, "layout": {"width": "auto"}}
            self._boxes = [w.Checkbox(description=markup.one_line(n, 60), **box) for n in classes]
            done = [_button("Label", self._label_ticked), _button("None", lambda: self._label(()))]
            self._choices = w.HBox([*self._boxes, *done], layout={"flex_flow": "row wrap"})
        elif len(classes) <= _MOST_BUTTONS:
            self._buttons = [
                _button(name, functools.partial(self._label, (at,)))
                for at, name in enumerate(classes)
            ]
            self._choices = w.HBox(self._buttons, layout={"flex_flow": "row wrap"})
        else:
            options = [(markup.one_line(name), (at,)) for at, name in enumerate(classes)]
            menu = w.Dropdown(options=options, value=None)
            self._choices = w.HBox([menu, _button("Label", lambda: self._label(menu.value))])
        self._back = _button("Back", lambda: self._go(self._at - 1))
        self._next = _button("Skip", lambda: self._go(self._at + 1))
        moves = w.HBox([self._back, self._next, self._said])
        asked = markup.details("Instruction", markup.in_full(instruction)) if instruction else ""
        # The choices are above the row, so that they stay under the pointer from row to row.
        stack = w.VBox([self._head, self._choices, self._row, moves, w.HTML(asked)])
        self.box = w.VBox([w.HTML(style.BASE + style.WIDGETS), stack.add_class("nba-stack")])
        for name in style.ROOT:
            self.box.add_class(name)
        for line in (self._choices, moves):
            line.add_class("nba-line")
        self._go(self._unlabelled(0))

    def _unlabelled(self, start: int) -> int:
        waiting = (at for at in range(start, len(self._rows)) if self._given[at] is None)
        return next(waiting, len(self._rows))

    def _label_ticked(self) -> None:
        """With nothing ticked nothing is stored, so a double click cannot label the next row."""
        self._label(tuple(at for at, box in enumerate(self._boxes) if box.value) or None)

    def _names(self, choice: tuple[int, ...]) -> str:
        return "; ".join(self._classes[at] for at in choice) or "none"

    def _label(self, choice: tuple[int, ...] | None) -> None:
        if choice is None or self._at == len(self._rows):  # A click may arrive after the last row.
            return
        try:
            self._store(self._at, choice)
        except AgentsError as error:
            self._said.value = markup.note(f"The label was not stored. {error}", "bad")
            return
        self._given[self._at], said = choice, f"Row {self._at + 1:,}: {self._names(choice)}"
        self._go(self._unlabelled(self._at + 1))
        self._said.value = f'<span class="nba-muted">Stored. {markup.short(said)}</span>'

    def _go(self, at: int) -> None:
        size = len(self._rows)
        self._at = at = max(0, min(at, size))
        current = self._given[at] if at < size else None
        self._head.value = views.audit_heading(self._column, size - self._given.count(None), size)
        self._row.value = self._cells() if at < size else self._end()
        self._said.value = ""
        for choice, button in enumerate(self._buttons):
            button.disabled = at == size
            (button.add_class if (choice,) == current else button.remove_class)("nba-primary")
        for choice, box in enumerate(self._boxes):
            box.value = choice in (current or ())
        self._back.disabled, self._next.disabled = at == 0, at == size
        self._next.description = "Skip" if current is None else "Next"

    def _cells(self) -> str:
        title, current = f"Row {self._at + 1:,}", self._given[self._at]
        title += "" if current is None else f", labelled {self._names(current)}"
        cells = "".join(
            f'<div class="nba-muted">{markup.short(name)}</div><pre class="nba-text" '
            f'style="font-size: 15px; margin-bottom: 8px">'
            f"{limits.cut(markup.text(value), _LONGEST_CELL)}</pre>"
            for name, value in self._rows[self._at].items()
        )
        frame = "min-height: 110px; max-height: 420px; overflow: auto"
        return f'<div style="{frame}">{markup.label(title)}{cells}</div>'

    def _end(self) -> str:
        if skipped := self._given.count(None):
            gap = markup.count(skipped, "row")
            return markup.note(f"{gap} skipped. audit.show() goes back to the first.", "warn")
        return markup.note("Every row is labelled. See audit.accuracy() and audit.shares().", "ok")


def _button(text: str, clicked: Callable[[], None]) -> Any:
    import ipywidgets as w

    button = w.Button(description=markup.one_line(text, 60)).add_class("nba-button")
    button.on_click(lambda _: clicked())
    return button
