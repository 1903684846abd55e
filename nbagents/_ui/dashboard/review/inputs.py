"""The inputs for a value of any shape: one for each plain value, also inside records and lists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import ipywidgets as widgets

from nbagents._core.fields import Field, field_of, options, types_of
from nbagents._core.sourced import companions
from nbagents._core.values import Json, as_text
from nbagents._tables import given_values
from nbagents._ui import markup
from nbagents._ui.dashboard.class_names import shortened
from nbagents._ui.widgets import Action, Widgets

_NAME, _LINE, _ENTRIES = 40, 60, 20
_TYPES = {dict: "object", list: "array", bool: "boolean", int: "number", float: "number"}


def description(text: str) -> str:
    """Before version 8, ipywidgets reads a description as HTML."""
    return text if hasattr(widgets.Text, "description_allow_html") else markup.text(text)


class Input(Protocol):
    """The widgets of one value. What the user has not edited is read back exactly as shown."""

    widget: Any

    def read(self) -> Any: ...

    def show(self, value: Any) -> None: ...


@dataclass(frozen=True)
class Inputs:
    """Makes inputs from parts of the schema ``root``. Each edit in them calls ``edited``."""

    maker: Widgets
    root: Json
    edited: Action

    def of(self, name: str, node: Any, value: Any, *, required: bool = True) -> Input:
        if not node or node is True:  # No schema declares it.
            node = {"type": _TYPES.get(type(value), "string")}
        field = field_of(name, node, self.root)
        forms = [form for form in options(node, self.root) if types_of(form) != {"null"}]
        kinds = {kind for form in forms for kind in types_of(form)} - {"null"}
        if kinds == {"array"} and not field.members and isinstance(value, list | None):
            return _List(self, name, forms[0].get("items"), value)
        if kinds != {"object"} or not isinstance(value, dict | None):
            return _Plain(self, field, value)
        form = max(forms, key=lambda one: len(one.get("properties", {}).keys() & (value or {})))
        if not form.get("properties"):
            return _Pairs(self, name, form.get("additionalProperties"), value)
        if field.nullable or not required:
            return _Optional(self, name, form | {"type": "object"}, value)
        return _Record(self, name, form, value)

    def group(self, name: str, *children: Any, classes: str) -> Any:
        title = [self.maker.html(markup.label(name))] if name else []
        return self.maker.stack(*title, *children, classes=classes)


class _Plain:
    """A text, a number or a choice."""

    def __init__(self, inputs: Inputs, field: Field, value: Any) -> None:
        self._field, self._value = field, value
        name, choices = markup.one_line(field.name, 60), field.shown_classes
        short = shortened(map(as_text, choices), _NAME)
        named = [(short[as_text(choice)], choice) for choice in choices]
        traits: Json = {"value": self._entered(value)}
        if field.members:
            kind, name = widgets.SelectMultiple, f"{name} (Ctrl or ⌘ picks several)"
            traits |= {"options": named, "rows": min(len(named), 6)}
        elif choices:
            kind, traits["options"] = (
                widgets.Dropdown,
                named + [("(missing)", None)] * field.nullable,
            )
        else:
            long = len(traits["value"]) > _LINE or "\n" in traits["value"]
            kind, traits["continuous_update"] = widgets.Textarea if long else widgets.Text, False
        name = description(name)
        self.widget = inputs.maker.make(kind, "nba-input", description=name, **traits)
        inputs.maker.watch(self.widget, "value", inputs.edited)

    def _entered(self, value: Any) -> Any:
        choices = self._field.shown_classes
        if self._field.members:
            return tuple(c for c in choices if isinstance(value, list) and c in value)
        return (value if value in choices else None) if choices else markup.visible(value)

    def show(self, value: Any) -> None:
        self._value, self.widget.value = value, self._entered(value)

    def read(self) -> Any:
        field, entered = self._field, self.widget.value
        if entered == self._entered(self._value):
            return self._value
        if field.classes:
            return list(entered) if field.members else entered
        is_text = field.kind == "string" and not field.nullable
        return given_values.read(field, entered) if entered.strip() or is_text else None


class _Record:
    """An input for each field. The sources and quotes of ``Sourced`` fields have none."""

    def __init__(self, inputs: Inputs, name: str, form: Json, value: Json | None) -> None:
        self._value, required = value, form.get("required", ())
        beside = {name for pair in companions(form).values() for name in pair}
        self._blank = {
            key: _blank(node, inputs.root)
            for key, node in form["properties"].items()
            if key in required
        }
        self._parts = {
            key: inputs.of(key, node, (value or {}).get(key), required=key in required)
            for key, node in form["properties"].items()
            if key not in beside
        }
        shown = (part.widget for part in self._parts.values())
        self.widget = inputs.group(name, *shown, classes="nba-record")

    def show(self, value: Json | None) -> None:
        self._value = value
        for key, part in self._parts.items():
            part.show((value or {}).get(key))

    def read(self) -> Json | None:
        old, now = self._value or {}, {key: part.read() for key, part in self._parts.items()}
        changes = {key: value for key, value in now.items() if value != old.get(key)}
        return self._blank | old | changes if changes else self._value


def _blank(node: Any, root: Json) -> Any:
    """Return the value of a new record's field that is left empty."""
    kinds = {kind for form in options(node, root) for kind in types_of(form)}
    return [] if kinds == {"array"} else "" if kinds == {"string"} else None


class _List:
    """Entries that can be removed and added. One that is added and left empty does not count."""

    most = float("inf")

    def __init__(self, inputs: Inputs, name: str, node: Any, value: Any) -> None:
        self._inputs, self._name, self._node = inputs, name, node
        self._entries: dict[Any, tuple[Input, bool]] = {}  # by their boxes; whether each is new
        self._box = inputs.maker.stack(classes="nba-entries")
        self._add = inputs.maker.button(f"Add to {markup.one_line(name, _NAME)}", self._added)
        self._more = inputs.maker.button("", self._unfold)
        self._foot = inputs.maker.line()
        self.widget = inputs.group(name, self._box, self._foot, classes="nba-listed")
        self.show(value)

    def show(self, value: Any) -> None:
        for box in self._entries:
            self._inputs.maker.discard(box)
        self._value, self._entries, self._folded = value, {}, self._split(value)
        self._unfold()

    def read(self) -> Any:
        read = ((entry.read(), new) for entry, new in self._entries.values())
        values = [value for value, new in read if not (new and value is None)] + self._folded
        return self._value if values == self._split(self._value) else self._joined(values)

    def _split(self, value: Any) -> list[Any]:
        return list(value or ())

    def _joined(self, values: list[Any]) -> Any:
        return values

    def _unfold(self) -> None:
        """Each input costs a message, so a long list gets them a few entries at a time."""
        for value in self._folded[:_ENTRIES]:
            self._append(value, new=False)
        del self._folded[:_ENTRIES]
        self._draw()

    def _added(self) -> None:
        if len(self._entries) < self.most:
            self._append(None, new=True)
            self._draw()

    def _append(self, value: Any, *, new: bool) -> None:
        def remove() -> None:
            if self._entries.pop(box, None):
                self._draw()
                maker.discard(box)
                self._inputs.edited()

        maker, entry = self._inputs.maker, self._inputs.of("", self._node, value)
        box = maker.line(entry.widget, maker.button("Remove", remove), classes="nba-one-entry")
        self._entries[box] = entry, new

    def _draw(self) -> None:
        self._box.children = tuple(self._entries)
        self._more.description = f"Show more ({len(self._folded):,} left)"
        room = len(self._entries) < self.most
        self._foot.children = [self._more] if self._folded else [self._add] * room


class _Optional(_List):
    """A record that may be missing."""

    most = 1

    def _split(self, value: Any) -> list[Any]:
        return [] if value is None else [value]

    def _joined(self, values: list[Any]) -> Any:
        return values[0] if values else None


class _Pairs(_List):
    """An object whose names are free."""

    def __init__(self, inputs: Inputs, name: str, node: Any, value: Any) -> None:
        fields = {"name": {"type": "string"}, "value": node}
        pair = {"type": "object", "properties": fields, "required": [*fields]}
        super().__init__(inputs, name, pair, value)

    def _split(self, value: Any) -> list[Any]:
        return [{"name": name, "value": item} for name, item in (value or {}).items()]

    def _joined(self, values: list[Any]) -> Any:
        return {pair["name"]: pair["value"] for pair in values}
