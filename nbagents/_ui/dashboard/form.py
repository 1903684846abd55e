"""The form on a request's card."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._ui import markup
from nbagents._ui.forms import FormField, form_answer, form_fields
from nbagents._ui.widgets import Widgets


class Form:
    """An input for each field of a schema, filled in with its default."""

    def __init__(self, maker: Widgets, schema: Json | None) -> None:
        self._entries = [_Entry(maker, field) for field in form_fields(schema)]
        self.rows = [entry.widget for entry in self._entries]

    def answer(self) -> Json:
        """Return what is entered. If a field is wrong, say so beside it, and raise."""
        values, wrong = {}, []
        for entry in self._entries:
            try:
                values[entry.field] = entry.field.read(entry.entered())
                entry.complain("")
            except AgentsError as error:
                entry.complain(str(error))
                wrong.append(entry.field.title)
        if wrong:
            raise AgentsError(f"Nothing was sent. Check {', '.join(wrong)}.")
        return form_answer(values)


class _Entry:
    """One field's title, description, input and error."""

    def __init__(self, maker: Widgets, field: FormField) -> None:
        self.field = field
        self._inputs = _inputs(maker, field)
        self._problem = maker.html(classes="nba-error")
        about = f'<pre class="nba-text">{markup.text(field.description)}</pre>'
        about = f'<div class="nba-muted">{about}</div>' if field.description else ""
        heading = maker.html(f"<b>{markup.text(field.label)}</b>{about}")
        self.widget = maker.stack(heading, *self._inputs, self._problem, classes="nba-entry")

    def entered(self) -> str | list[str]:
        if self.field.multiple:
            boxes = zip(self.field.choices, self._inputs, strict=True)
            return [title for title, box in boxes if box.value]
        return str(self._inputs[0].value)

    def complain(self, problem: str) -> None:
        self._problem.value = markup.text(problem)
        (self.widget.add_class if problem else self.widget.remove_class)("nba-wrong")


def _inputs(maker: Widgets, field: FormField) -> list[Any]:
    initial = field.initial
    if field.multiple:
        # Before version 8, ipywidgets reads a description as HTML.
        shown = str if hasattr(widgets.Checkbox, "description_allow_html") else markup.text
        return [
            maker.make(widgets.Checkbox, description=shown(t), value=t in initial, indent=False)
            for t in field.choices
        ]
    if field.choices:
        titles = [*[""] * (not initial), *field.choices]
        return [maker.make(widgets.Dropdown, options=titles, value=initial)]
    box = maker.field(field.hint, widgets.Textarea if "\n" in initial else widgets.Text)
    box.value = initial
    return [box]
