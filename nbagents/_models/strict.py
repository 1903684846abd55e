"""Rewriting a JSON Schema for servers that enforce one, within OpenAI's rules."""

from __future__ import annotations

import copy
import re
from typing import Any

from nbagents._core.fields import MARKS, resolve, subschemas
from nbagents._core.values import Json, dumps

_UNSUPPORTED = {
    *("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "prefixItems"),
    *("patternProperties", "propertyNames", "unevaluatedProperties", "contains", "definitions"),
}
# The answer is checked against these here, so the server need not know them.
_DROPPED = (
    *("$schema", "$id", "$comment", "default", "examples", "discriminator", "uniqueItems"),
    *("minLength", "maxLength", "minProperties", "maxProperties"),
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NO_GRAMMAR = re.compile(r"\(\?<?[=!]|\\[1-9]")  # lookaround and back-references
_MAX_PROPERTIES, _MAX_CHOICES, _MAX_LEVELS, _MAX_CHARACTERS = 5000, 1000, 10, 120_000
_LONG_ENUM, _MAX_ENUM_CHARACTERS = 250, 15_000


def for_server(schema: Json) -> tuple[Json, bool]:
    """Return the schema to send, and whether the server can enforce it strictly.

    A strict schema has every field required and no others. Forcing that on a free-form dict would
    allow only ``{}``, so such a schema is sent as a guide.
    """
    if any(map(_has_no_grammar, subschemas(schema))):
        return as_guide(schema), False
    schema = as_guide(schema)
    nodes = list(subschemas(schema))
    fits = schema.get("type") == "object" and "anyOf" not in schema and all(map(_fits, nodes))
    if not fits or not _small(nodes) or _levels(schema, schema, {}) > _MAX_LEVELS:
        return schema, False
    for node in nodes:
        _tighten(node)
    return schema, True


def as_guide(schema: Json) -> Json:
    """Return a copy without what is refused even where nothing is enforced."""
    schema = copy.deepcopy(schema)
    for node in list(subschemas(schema)):
        for mark in MARKS:
            node.pop(mark, None)
        if isinstance(node.get("items"), list):  # a tuple, as older drafts write it
            node["prefixItems"] = node.pop("items")
        if "array" in types(node) and not isinstance(node.get("items"), dict):
            members = list({dumps(m): m for m in node.get("prefixItems", ())}.values())
            node["items"] = copy.deepcopy({"anyOf": members}) if members else {}
        if _has_no_grammar(node):
            rule = f"It must match the regular expression {node.pop('pattern')}"
            node["description"] = f"{node.get('description', '')} {rule}".lstrip()
    return schema


def _has_no_grammar(node: Json) -> bool:
    return isinstance(node.get("pattern"), str) and bool(_NO_GRAMMAR.search(node["pattern"]))


def types(node: Json) -> list[Any]:
    kind = node.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _fits(node: Json) -> bool:
    if node.keys() & _UNSUPPORTED or not node.keys() & {"type", "anyOf", "$ref", "enum"}:
        return False
    if any('"' in word or "\n" in word for word in _words(node)):
        return False
    if "$ref" in node and node.keys() & {"anyOf", "properties", "items", "enum"}:
        return False
    if "object" in types(node):
        properties = node.get("properties", {})
        closed = bool(properties) and not node.get("additionalProperties")
        typed = all(isinstance(field, dict) for field in properties.values())
        return closed and typed and set(node.get("required", ())) <= set(properties)
    return True


def _words(node: Json) -> list[str]:
    """Return the names and the choices that a node spells out."""
    named = [*node.get("properties", ()), *node.get("$defs", ())]
    return [w for w in (*named, *node.get("enum", ()), node.get("const")) if isinstance(w, str)]


def _small(nodes: list[Json]) -> bool:
    sizes = [(len(node.get("enum", ())), sum(map(len, _words(node)))) for node in nodes]
    return (
        sum(len(node.get("properties", ())) for node in nodes) <= _MAX_PROPERTIES
        and sum(choices for choices, _ in sizes) <= _MAX_CHOICES
        and sum(characters for _, characters in sizes) <= _MAX_CHARACTERS
        and all(choices <= _LONG_ENUM or size <= _MAX_ENUM_CHARACTERS for choices, size in sizes)
    )


def _levels(node: object, root: Json, known: dict[str, int]) -> int:
    if not isinstance(node, dict):
        return 0
    if reference := node.get("$ref"):
        if reference not in known:
            known[reference] = 0  # A schema may contain itself, and that adds no level.
            known[reference] = _levels(resolve(reference, root), root, known)
        return known[reference]
    inner = [*node.get("properties", {}).values(), node.get("items"), *node.get("anyOf", ())]
    return ("properties" in node) + max(_levels(part, root, known) for part in inner)


def _tighten(node: Json) -> None:
    for key in list(node):
        if key in _DROPPED or ("$ref" in node and key not in ("$ref", "description")):
            del node[key]
    if "$ref" in node and "description" in node:  # Nothing may stand beside a reference.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    if node.get("format") not in _FORMATS:
        node.pop("format", None)
    if properties := node.get("properties"):
        for name, field in properties.items():
            if name not in node.get("required", ()) and not _takes_null(field):
                properties[name] = {"anyOf": [field, {"type": "null"}]}
        node.update(required=list(properties), additionalProperties=False)


def _takes_null(field: object) -> bool:
    if not isinstance(field, dict):
        return True
    return "null" in types(field) or any(map(_takes_null, field.get("anyOf", ())))
