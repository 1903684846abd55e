"""Rewriting a JSON Schema for servers that refuse all but its plainest keywords.

What is left out here still reaches the model in words, and is still checked on its answer.
"""

from __future__ import annotations

import contextlib
from typing import Any

from nbagents._core.fields import resolve, subschemas
from nbagents._core.values import Json, dumps
from nbagents._models import strict

_MOST_NODES = 2000  # References that are written out can multiply without end.
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def plain(schema: Json) -> Json:
    """Return a schema with no reference, union, bound or pattern."""
    guide = strict.as_guide(schema)
    return strict.as_guide({"type": "object", **_Loosener(guide).plain(guide, ("#",))})


def loosened(schema: Json) -> tuple[Json, bool]:
    """Return the plain schema in its strict form, and whether it has one."""
    sent, enforced = strict.for_server(plain(schema))
    for node in list(subschemas(sent)):
        if members := node.pop("anyOf", None):  # an optional field, which strict mode made nullable
            node.update(_nullable(members[0]))
    return sent, enforced


def outline(schema: Json) -> Json:
    """Return only the names and types of the top-level fields."""
    whole, fields = plain(schema), {}
    for name, field in whole.get("properties", {}).items():
        kinds = [kind for kind in strict.types(field) if kind != "null"]
        fields[name] = {"type": kinds[0]} if kinds else {}
    form = {"type": "object", "properties": fields, "required": whole.get("required", [])}
    return strict.as_guide(form)


class _Loosener:
    """One rewriting of a schema, with the count of the nodes that it may still write."""

    def __init__(self, root: Json) -> None:
        self._root, self._left = root, _MOST_NODES

    def plain(self, node: Any, inside: tuple[str, ...]) -> Json:
        self._left -= 1
        if not isinstance(node, dict) or self._left < 0:
            return {}
        parts = [self.plain(part, inside) for part in node.get("allOf", ())]
        if (reference := node.get("$ref")) and reference not in inside:
            with contextlib.suppress(LookupError):  # A tool's schema may refer to another file.
                parts.append(self.plain(resolve(reference, self._root), (*inside, reference)))
        if members := node.get("anyOf") or node.get("oneOf"):
            parts.append(_either([self.plain(member, inside) for member in members]))
        own = {key: node[key] for key in ("type", "description", "enum", "required") if key in node}
        if "const" in node:
            own["enum"] = [node["const"]]
        if "enum" in own and "type" not in own:
            kinds = {_TYPE_OF.get(type(choice)) for choice in own["enum"]}
            own |= {"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}
        if "properties" in node:
            own["properties"] = {k: self.plain(v, inside) for k, v in node["properties"].items()}
        if "items" in node:
            own["items"] = self.plain(node["items"], inside)
        if node.get("additionalProperties") or node.get("patternProperties"):
            own["additionalProperties"] = True
        return _all([own, *parts])


def _all(parts: list[Json]) -> Json:
    joined: Json = {}
    for part in parts:
        for key, value in part.items():
            if key == "properties":
                joined[key] = value | joined.get(key, {})
            elif key == "required":
                joined[key] = list(dict.fromkeys([*joined.get(key, ()), *value]))
            elif key == "description" and joined.get(key, value) != value:
                joined[key] += f" {value}"
            else:
                joined.setdefault(key, value)
    return joined


def _either(members: list[Json]) -> Json:
    """Return one plain schema that allows whatever any of the members does."""
    forms = [member for member in members if member.get("type") != "null"] or members
    either = forms[0]
    if len(forms) > 1:
        same = len({dumps(form.get("type")) for form in forms}) == 1 and "type" in either
        listed = all("enum" in form for form in forms)
        either = {"type": either["type"]} if same else {}
        either |= {"enum": [c for form in forms for c in form["enum"]]} if listed else {}
    return _nullable(either) if len(forms) < len(members) else either


def _nullable(node: Json) -> Json:
    node = dict(node)
    if "type" in node and "null" not in strict.types(node):
        node["type"] = [*strict.types(node), "null"]
    if "enum" in node and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node
