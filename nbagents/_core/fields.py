"""Reading a JSON Schema: its fields, and the part of it that describes each value."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nbagents._core.values import Json

QUOTE, SOURCED = MARKS = "x-quote", "x-sourced"  # These are stored, but not sent.
STRICT, BY_NAME = "x-strict", "x-by-name"  # These two are never sent or stored.


@dataclass(frozen=True)
class Field:
    """A top-level field.

    ``kind`` is choice, boolean, integer, number, string, date, date-time or other. A list of
    choices is of the kind other, and has ``members``.
    """

    name: str
    kind: str
    choices: tuple[Any, ...] = ()
    members: tuple[Any, ...] = ()  # the choices that a list is made of
    nullable: bool = field(default=False, compare=False)
    descriptions: Mapping[Any, str] = field(default_factory=dict, compare=False)  # of a codebook

    @property
    def classes(self) -> tuple[Any, ...]:
        """What a choice, a boolean or a list of choices is made of."""
        return self.members or self.choices or ((True, False) if self.kind == "boolean" else ())

    @property
    def ordered(self) -> bool:
        """Whether it is a scale: a choice among numbers."""
        return is_scale(self.choices)

    @property
    def shown_classes(self) -> tuple[Any, ...]:
        """Its classes as people see them: a scale goes from low to high."""
        return tuple(sorted(self.choices)) if self.ordered else self.classes

    @property
    def numeric(self) -> bool:
        """Whether it is a scale or a plain number."""
        return self.ordered or self.kind in ("integer", "number")


def is_scale(choices: Iterable[Any]) -> bool:
    """Say if there are choices, and all of them are numbers."""
    kinds = set(map(type, choices))
    return bool(kinds) and kinds <= {int, float}


def fields_of(schema: Json | None) -> tuple[Field, ...]:
    properties: Json = {}
    for option in options(schema, schema or {}):
        properties |= option.get("properties", {})
    return tuple(field_of(name, node, schema or {}) for name, node in properties.items())


def result_fields(asked: Json | None, written: Json | None) -> tuple[Field, ...]:
    """Return the fields of a result, given the schemas of the answer and of the result.

    A serializer that returns ``str`` mostly writes the same choice or date, so that kind is kept.
    """
    if written is None:
        return fields_of(asked)
    before = {found.name: found for found in fields_of(asked)}
    return tuple(
        before.get(found.name, found) if found.kind == "string" else found
        for found in fields_of(written)
    )


def _item_schema(schema: Json, path: Sequence[str]) -> Json:
    """Return the schema of one item of a list field. ``path`` leads through lists of records."""
    nodes: list[Any] = [schema]
    for name in path:
        lists = [f.get("properties", {}).get(name) for n in nodes for f in options(n, schema)]
        nodes = [form.get("items") for node in lists for form in options(node, schema)]
    return {"anyOf": nodes}


def item_fields(schema: Json, path: Sequence[str]) -> tuple[Field, tuple[Field, ...]]:
    """Return a list's item as a field of its own, and the fields that it has as a record."""
    item = _item_schema(schema, path)
    nodes: dict[str, list[Any]] = {}
    for form in options(item, schema):
        for name, node in form.get("properties", {}).items():
            nodes.setdefault(name, []).append(node)
    inner = tuple(field_of(name, {"anyOf": found}, schema) for name, found in nodes.items())
    return field_of(path[-1], item, schema), inner


def describe_classes(descriptions: Mapping[Any, str], *, multiple: bool) -> str:
    """Return a field's description, from which ``Field.descriptions`` is read back."""
    one = "point of the scale" if is_scale(descriptions) else "class"
    lead = "Every class that applies, or none." if multiple else f"The one {one} that fits best."
    return "\n".join([lead, *(f"- {name}: {text}" for name, text in descriptions.items() if text)])


def field_of(name: str, node: Any, root: Json) -> Field:
    found, every = _typed_field(name, node, root), list(options(node, root))
    forms = [form for form in every if types_of(form) != {"null"}]
    if len(forms) == 1 and forms[0].get(SOURCED):
        return field_of(name, forms[0]["properties"]["value"], root)
    members: tuple[Any, ...] = ()
    if len(forms) == 1 and "array" in types_of(forms[0]):
        members = _typed_field(name, forms[0].get("items"), root).choices
    said = [form.get("description") for form in (node, *forms) if isinstance(form, dict)]
    lines = [line for text in said if text for line in text.split("\n") if line.startswith("- ")]
    descriptions = {
        choice: line.removeprefix(f"- {choice}: ")
        for choice in (found.choices or members if lines else ())
        for line in reversed(lines)
        if line.startswith(f"- {choice}: ")
    }
    nullable = any("null" in types_of(form) or None in form.get("enum", ()) for form in every)
    return replace(found, members=members, nullable=nullable, descriptions=descriptions)


def _typed_field(name: str, node: Any, root: Json) -> Field:
    forms = [form for form in options(node, root) if types_of(form) != {"null"}]
    listed = [form.get("enum", [form.get("const")]) for form in forms]
    choices = [choice for values in listed for choice in values if choice is not None]
    kinds = {kind for form in forms for kind in types_of(form)} - {"null"}
    if choices and all(isinstance(choice, bool) for choice in choices):
        return Field(name, "boolean")
    scalar = not any(isinstance(choice, list | dict) for choice in choices)
    if choices and scalar and all("enum" in form or "const" in form for form in forms):
        return Field(name, "choice", tuple(dict.fromkeys(choices)))
    if kinds == {"integer", "number"}:
        return Field(name, "number")
    if kinds == {"string"} and len(forms) == 1 and forms[0].get("format") in ("date", "date-time"):
        return Field(name, forms[0]["format"])
    simple = len(kinds) == 1 and not kinds & {"array", "object"}
    return Field(name, kinds.pop() if simple else "other")


def types_of(node: Json) -> set[str]:
    kind = node.get("type", [])
    return {kind} if isinstance(kind, str) else set(kind)


def resolve(reference: str, root: Json) -> Any:
    """Follow a local ``$ref``. Raises LookupError for any other."""
    if reference != "#" and not reference.startswith("#/"):
        raise LookupError(reference)
    node: Any = root
    for step in reference.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node[int(key)] if isinstance(node, list) and key.isdigit() else dict(node)[key]
    return node


def options(node: Any, root: Json, followed: frozenset[str] = frozenset()) -> Iterator[Json]:
    """Yield the plain schemas that ``node`` stands for, through references and unions."""
    if not isinstance(node, dict):
        return
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in node.get(key, ())]
    if "$ref" in node and node["$ref"] not in followed:
        parts.append(resolve(node["$ref"], root))
        followed |= {node["$ref"]}
    if not parts or node.keys() & {"properties", "items", "enum", QUOTE}:
        yield node
    for part in parts:
        yield from options(part, root, followed)


def described(value: Any, nodes: list[Any], root: Json) -> Iterator[tuple[Any, list[Json]]]:
    """Yield ``value`` and each value inside it, with the schemas that may describe it."""
    forms = [form for node in nodes for form in options(node, root)]
    yield value, forms
    if isinstance(value, dict):
        for key, item in value.items():
            inner = [f.get("properties", {}).get(key, f.get("additionalProperties")) for f in forms]
            yield from described(item, inner, root)
    elif isinstance(value, list):
        for item in value:
            yield from described(item, [form.get("items") for form in forms], root)


def subschemas(node: Any) -> Iterator[Json]:
    """Yield ``node`` and every schema written inside it."""
    if isinstance(node, list):
        for item in node:
            yield from subschemas(item)
    elif isinstance(node, dict):
        yield node
        for key, child in list(node.items()):
            if key in ("properties", "patternProperties", "$defs", "definitions"):
                yield from subschemas(list(child.values()))
            elif key not in ("enum", "const", "default", "examples"):
                yield from subschemas(child)


def nested(schema: Json, place: str) -> tuple[Json, Json]:
    """Return a schema as it must be at ``place`` in another one, and what that root must have."""
    inner = copy.deepcopy(schema)
    for node in subschemas(inner):  # References start at the root, which is now further up.
        if "$ref" in node and not node["$ref"].startswith("#/$defs/"):
            node["$ref"] = place + node["$ref"][1:]
    for key in ("$schema", "$id"):
        inner.pop(key, None)
    return inner, {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
