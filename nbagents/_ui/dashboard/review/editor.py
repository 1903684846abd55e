"""The inputs that correct one row. They never stand for another row."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from nbagents._core.fields import Field
from nbagents._core.values import Json, as_text
from nbagents._ui import markup
from nbagents._ui.dashboard.class_names import shortened
from nbagents._ui.widgets import Widgets

_NAME = 40


class Editor:
    """An input for each field, set to ``values``, and on top of those to an unsaved ``draft``."""

    def __init__(self, maker: Widgets, fields: list[Field], values: Json, draft: Json) -> None:
        self._maker, self._fields, self.values = maker, {f.name: f for f in fields}, values
        self.inputs = {field.name: self._input(field, values.get(field.name)) for field in fields}
        self._saved = self._entered()
        for name, entered in draft.items():
            if name in self.inputs:
                self.inputs[name].value = entered

    def draft(self) -> Json:
        """Return what the user has entered and not saved."""
        return {name: now for name, now in self._entered().items() if now != self._saved[name]}

    def changes(self) -> Json:
        """Return the draft as ``job.correct`` takes it. An emptied field is missing."""
        return {
            name: list(entered) if isinstance(entered, tuple) else self._value(name, entered)
            for name, entered in self.draft().items()
        }

    def mark_saved(self, values: Json) -> None:
        self._saved, self.values = self._entered(), values

    def _value(self, name: str, entered: Any) -> Any:
        field = self._fields[name]
        is_text = field.kind == "string" and not field.nullable
        return None if entered == "" and not (is_text or field.choices) else entered

    def _entered(self) -> Json:
        return {name: widget.value for name, widget in self.inputs.items()}

    def _input(self, field: Field, value: Any) -> Any:
        make, name = self._maker.make, markup.one_line(field.name, 60)
        if not (choices := field.shown_classes):
            kind = widgets.Textarea if field.kind in ("string", "other") else widgets.Text
            text = markup.visible(value)
            return make(kind, description=name, value=text, continuous_update=False)
        short = shortened(map(as_text, choices), _NAME)
        options = [(short[as_text(choice)], choice) for choice in choices]
        if field.members:
            held = tuple(c for c in choices if isinstance(value, list) and c in value)
            rows = min(len(options), 6)
            name += " (Ctrl or ⌘ picks several)"
            return make(
                widgets.SelectMultiple, description=name, options=options, value=held, rows=rows
            )
        options += [("(missing)", None)] * field.nullable
        chosen = value if value in choices else None
        return make(widgets.Dropdown, description=name, options=options, value=chosen)
