"""Rewriting a JSON Schema for servers that enforce one."""

from __future__ import annotations

import copy

from nbagents._core.fields import QUOTE, subschemas
from nbagents._core.values import Json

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
_MAX_CHOICES = 1000
_MAX_LEVELS = 10


def for_server(schema: Json) -> tuple[Json, bool]:
    """Return the schema to send, and whether the server can enforce it strictly.

    A strict schema has every field required and no others. Forcing that on a free-form dict would
    allow only ``{}``, so such a schema is sent as it is, as a guide.
    """
    schema = copy.deepcopy(schema)
    nodes = list(subschemas(schema))
    for node in nodes:
        node.pop(QUOTE, None)
    fits = schema.get("type") == "object" and "anyOf" not in schema and all(map(_fits, nodes))
    choices = sum(len(node.get("enum", ())) for node in nodes)
    if not fits or choices > _MAX_CHOICES or _levels(schema) > _MAX_LEVELS:
        return schema, False
    for node in nodes:
        _tighten(node)
    return schema, True


def _fits(node: Json) -> bool:
    if node.keys() & _UNSUPPORTED or not node.keys() & {"type", "anyOf", "$ref", "enum"}:
        return False
    if "object" in node.get("type", ""):
        properties = node.get("properties", {})
        closed = bool(properties) and not node.get("additionalProperties")
        return closed and set(node.get("required", ())) <= set(properties)
    return "array" not in node.get("type", "") or bool(node.get("items"))


def _levels(node: object) -> int:
    if not isinstance(node, dict):
        return 0
    inner = [*node.get("properties", {}).values(), node.get("items"), *node.get("anyOf", ())]
    return ("properties" in node) + max(map(_levels, inner))


def _tighten(node: Json) -> None:
    for key in list(node):
        if key in _DROPPED or ("$ref" in node and key != "$ref"):
            del node[key]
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
    return "null" in field.get("type", "") or any(map(_takes_null, field.get("anyOf", ())))
