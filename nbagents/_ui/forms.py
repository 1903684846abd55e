"""The fields of a request's form, and reading what a person enters in them."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field, fields_of, options
from nbagents._core.values import Json, as_text
from nbagents._tables.class_names import ClassNames
from nbagents._ui import markup

_HINTS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "date": "a date such as 2030-01-31",
    "date-time": "a time such as 2030-01-31T09:30+01:00",
    "email": "an email address",
    "uri": "an address such as https://example.org",
    "other": "JSON",
}
_LIMITS = {
    "minimum": "enter {} or more",
    "maximum": "enter {} or less",
    "exclusiveMinimum": "enter more than {}",
    "exclusiveMaximum": "enter less than {}",
    "multipleOf": "enter a multiple of {}",
    "minLength": "enter {} or more characters",
    "maxLength": "enter {} characters at most",
    "minItems": "it needs {} or more entries",
    "maxItems": "it takes {} entries at most",
    "uniqueItems": "two entries are the same",
    "enum": "choose one",
}


@dataclass(frozen=True, eq=False)
class FormField:
    """One field. ``choices`` go by their titles, and a ``default`` of None means there is none.

    What is entered is text, or for a ``multiple`` field a list of titles.
    """

    name: str
    title: str
    description: str
    kind: str
    choices: Mapping[str, Any]
    multiple: bool
    required: bool
    default: Any
    schema: Json  # of the whole form

    @property
    def label(self) -> str:
        return self.title + " (optional)" * (not self.required and self.default is None)

    @property
    def hint(self) -> str:
        return _HINTS.get(self.kind, self.kind)

    @property
    def initial(self) -> str | list[str]:
        """The default, as a person would enter it."""
        if self.multiple:
            chosen = self.default if isinstance(self.default, list) else []
            return [title for title, value in self.choices.items() if value in chosen]
        if self.choices:
            return next((t for t, value in self.choices.items() if value == self.default), "")
        return "" if self.default is None else markup.visible(self.default)

    def read(self, entered: str | list[str]) -> Any:
        """Return the field's value, or None to leave it out.

        A field with a default is never left out, since the server would then fill it in unseen.
        """
        entered = entered if entered == self.initial or self.multiple else str(entered).strip()
        if not entered and self.default is None and not self.required:
            return None
        value: Any
        if isinstance(entered, list):
            chosen = [self._choice(title) for title in entered]
            value = [choice for choice in self.choices.values() if choice in chosen]
        elif entered and entered == self.initial:
            value = self.default
        elif not entered and (self.default is None or self.kind != "string"):
            raise self._wrong("choose one" if self.choices else f"enter {self.hint}")
        else:
            value = self._choice(entered) if self.choices else self._parsed(entered)
        self._check(value)
        return value

    def _choice(self, text: str) -> Any:
        values = list(self.choices.values())
        for names in ClassNames(self.choices), ClassNames(values):
            if (at := names.find(text)) is not None:
                return values[at]
        raise self._wrong(f"{text!r} is none of the choices")

    def _parsed(self, text: str) -> Any:
        with contextlib.suppress(ValueError, RecursionError):
            return _parse(self.kind, text)
        raise self._wrong(f"enter {self.hint}, not {text!r}")

    def _check(self, value: Any) -> None:
        import jsonschema

        for error in jsonschema.Draft202012Validator(self.schema).iter_errors({self.name: value}):
            if error.path:
                raise self._wrong(error.message)

    def _wrong(self, problem: str) -> AgentsError:
        return AgentsError(f"{self.title}: {problem}.")


def form_fields(schema: Json | None) -> list[FormField]:
    return [_form_field(field, schema) for field in fields_of(schema)] if schema else []


def problems(schema: Json, values: Json) -> list[str]:
    """Say in plain words what is wrong with the values of some fields, and where."""
    import jsonschema

    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    found = {}
    for error in (cause for one in validator.iter_errors(values) for cause in _causes(one)):
        steps = [f"entry {s + 1}" if isinstance(s, int) else s for s in error.absolute_path]
        found[", ".join(steps)] = _in_words(error)
    return [f"{place}: {problem}." for place, problem in found.items() if place]


def _causes(error: Any) -> list[Any]:
    """Of the forms that a union allows, speak of the first that is not null."""
    inner = [one for one in error.context if one.validator_value != "null"]
    first = [one for one in inner if one.schema_path[0] == inner[0].schema_path[0]]
    return [cause for one in first for cause in _causes(one)] or [error]


def _in_words(error: Any) -> str:
    rule, wanted = error.validator, error.validator_value
    given = "" if error.instance in (None, "") else f", not “{as_text(error.instance)}”"
    if rule in ("type", "format"):
        kinds = [wanted] if isinstance(wanted, str) else wanted
        hint = next((_HINTS[kind] for kind in kinds if kind in _HINTS), None)
        return (
            f"enter {hint}{given}" if hint else "choose one" if "boolean" in kinds else "fill it in"
        )
    if rule == "pattern":
        return f"“{error.instance}” is not written as this field needs"
    return _LIMITS[rule].format(wanted) if rule in _LIMITS else str(error.message)


def form_answer(values: Mapping[FormField, Any]) -> Json:
    return {field.name: value for field, value in values.items() if value is not None}


def _form_field(field: Field, schema: Json) -> FormField:
    node = schema.get("properties", {}).get(field.name)
    node = node if isinstance(node, dict) else {}
    forms = [node, *options(node, schema)]
    formats = [form["format"] for form in forms if form.get("format") in ("email", "uri")]
    return FormField(
        name=field.name,
        title=markup.visible(node.get("title") or field.name),
        description=next((form["description"] for form in forms if form.get("description")), ""),
        kind=formats[0] if formats and field.kind == "string" else field.kind,
        choices=_choices(field, forms, schema),
        multiple=bool(field.members),
        required=field.name in schema.get("required", ()),
        default=node.get("default"),
        schema=schema,
    )


def _choices(field: Field, forms: list[Json], schema: Json) -> dict[str, Any]:
    if field.kind == "boolean":
        return {"yes": True, "no": False}
    titles: dict[str, Any] = {}
    items = [item for form in forms for item in options(form.get("items"), schema)]
    for form in (*forms, *items):
        titles |= zip(map(as_text, form.get("enum", ())), form.get("enumNames", ()), strict=False)
        if "const" in form and form.get("title"):
            titles[as_text(form["const"])] = form["title"]
    values = field.choices or field.members
    names = [" ".join(markup.visible(titles.get(as_text(v), v)).split()) for v in values]
    return {
        name if name and names.count(name) == 1 else f"{name} ({value!r})".strip(): value
        for name, value in zip(names, values, strict=True)
    }


def _parse(kind: str, text: str) -> Any:
    """Return text as a value of a kind, or raise ValueError."""
    if kind == "integer":
        return int(text)
    if kind in ("number", "other"):
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
        if kind == "other" or type(value) in (int, float):
            return value
    elif kind == "date":
        return datetime.date.fromisoformat(text).isoformat()
    elif kind == "date-time":
        if (moment := datetime.datetime.fromisoformat(text)).tzinfo:
            return moment.isoformat()
    elif kind == "email":
        if re.fullmatch(r"[^@\s]+@[^@\s]+", text):
            return text
    elif kind != "uri" or (urlsplit(text).scheme and " " not in text):
        return text
    raise ValueError(text)
