"""A ``Sourced`` field: an object in a model's answer, and three plain fields in the result.

The answer ``{"city": {"value": "Oslo", "source": ..., "quote": ...}}`` has the result
``{"city": "Oslo", "city_source": ..., "city_quote": ...}``, also inside a record. A list of such
objects gives three lists. So columns, exports and the store need to know nothing of it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbagents._core.errors import AgentsError
from nbagents._core.fields import SOURCED, described, options, subschemas, types_of
from nbagents._core.values import Json

_SUFFIXES = {"value": "", "source": "_source", "quote": "_quote"}
_SOURCE_OF = "x-source-of"  # in a result's schema: the field whose source this is
_NOT_FOUND = ("", "null", "none", "n/a", "unknown", "not found")
_NULL = {"type": "null"}


class Claim(NamedTuple):
    """A value that a model says it has read. ``given`` is its object in the answer."""

    field: str
    given: Json
    scalars: list[Any]  # of the value, less the choices, which a quote need not spell


def companions(result_schema: Json | None) -> dict[str, tuple[str, str]]:
    """Return the names of the source and the quote of each top-level ``Sourced`` field."""
    forms = options(result_schema, result_schema or {})
    nodes = [node for form in forms for node in form.get("properties", {}).values()]
    names = [node[_SOURCE_OF] for node in nodes if isinstance(node, dict) and _SOURCE_OF in node]
    return {name: (name + _SUFFIXES["source"], name + _SUFFIXES["quote"]) for name in names}


def flat_schema(schema: Json) -> Json | None:
    """Return the schema of the results, or None if no field is sourced."""
    if not any(node.get(SOURCED) for node in subschemas(schema)):
        return None
    flat = copy.deepcopy(schema)
    for record in [node for node in subschemas(flat) if "properties" in node]:
        fields: Json = {}
        for name, node in record["properties"].items():
            if not _is_sourced([node], schema):
                fields[name] = node
                continue
            for part, suffix in _SUFFIXES.items():
                if suffix and name + suffix in record["properties"]:
                    raise AgentsError(
                        f"The Sourced field {name!r} adds {name + suffix!r}, which is another "
                        "field of output_schema. Rename one of them."
                    )
                mark = {_SOURCE_OF: name} if part == "source" else {}
                fields[name + suffix] = _part_schema(node, part, schema) | mark
        record["properties"] = fields
    definitions = flat.pop("$defs", {})
    if others := {name: node for name, node in definitions.items() if not node.get(SOURCED)}:
        flat["$defs"] = others
    gone = {f"#/$defs/{name}" for name in definitions.keys() - others.keys()}
    if any(node.get(SOURCED) or node.get("$ref") in gone for node in subschemas(flat)):
        raise AgentsError(
            "Sourced must be the type of a field, or of a list's entries, and cannot hold another "
            'Sourced. Write {"employees": Sourced[int]}.'
        )
    return flat


def flattened(value: Any, nodes: list[Any], root: Json) -> Any:
    """Return a valid answer, or a part of one, in the form of a result."""
    forms = _forms(nodes, root)
    if isinstance(value, list):
        return [flattened(item, [form.get("items") for form in forms], root) for item in value]
    if not isinstance(value, dict):
        return value
    flat: Json = {}
    for name, item in value.items():
        if _is_sourced(inner := _members(forms, name), root):
            flat |= {name + suffix: _part(item, part) for part, suffix in _SUFFIXES.items()}
        else:
            flat[name] = flattened(item, inner, root)
    return flat


def as_answered(value: Any, nodes: list[Any], root: Json) -> Any:
    """Return plain values in the form that a model must give, with gaps for source and quote."""
    forms = _forms(nodes, root)
    if value is not None and any(form.get(SOURCED) for form in forms):
        return {"source": "<where you read it>", "quote": "<its exact words>", "value": value}
    if isinstance(value, list):
        return [as_answered(item, [form.get("items") for form in forms], root) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: as_answered(item, _members(forms, name), root) for name, item in value.items()}


def settle_not_found(answer: Json, root: Json) -> None:
    """Give "not found" the one form that its field takes, however the model has written it."""
    for record, name, forms in list(_fields(answer, root)):
        own = _forms(_members(forms, name), root)
        if any(form.get(SOURCED) for form in own) and _is_not_found(record[name], own, root):
            nullable = any("null" in types_of(form) for form in own)
            record[name] = None if nullable else dict.fromkeys(_SUFFIXES)


def _is_not_found(given: Any, forms: list[Json], root: Json) -> bool:
    """A word such as "unknown" is a value only if it is a choice, or the quote has it."""
    value, quote = given, ""
    if isinstance(given, dict):
        value, quote = given.get("value", given), str(given.get("quote") or "").casefold()
    if not isinstance(value, str) or (word := value.strip().casefold()) not in _NOT_FOUND:
        return value is None
    chosen = any(value in form.get("enum", ()) for form in _forms(_members(forms, "value"), root))
    return not (chosen or (word and word in quote and word != quote))


def claims(answer: Json, root: Json) -> Iterator[Claim]:
    for record, name, forms in _fields(answer, root):
        inner = _members(forms, name)
        for given, own in described(record[name], inner, root) if _is_sourced(inner, root) else ():
            if not (isinstance(given, dict) and any(form.get(SOURCED) for form in own)):
                continue
            parts = described(given["value"], _members(own, "value"), root)
            free = [v for v, kinds in parts if not any(k.keys() & {"enum", "const"} for k in kinds)]
            yield Claim(name, given, [v for v in free if not isinstance(v, list | dict)])


def _fields(answer: Json, root: Json) -> Iterator[tuple[Json, str, list[Json]]]:
    for value, forms in described(answer, [root], root):
        yield from ((value, name, forms) for name in (value if isinstance(value, dict) else ()))


def _forms(nodes: list[Any], root: Json) -> list[Json]:
    return [form for node in nodes for form in options(node, root)]


def _members(forms: list[Json], name: str) -> list[Any]:
    return [form.get("properties", {}).get(name) for form in forms]


def _is_sourced(nodes: list[Any], root: Json, *, in_list: bool = False) -> bool:
    forms = [form for form in _forms(nodes, root) if types_of(form) != {"null"}]
    if len(forms) != 1:
        return False
    listed = not in_list and _is_sourced([forms[0].get("items")], root, in_list=True)
    return listed or bool(forms[0].get(SOURCED))


def _part_schema(node: Json, part: str, root: Json) -> Json:
    [form] = [form for form in options(node, root) if types_of(form) != {"null"}]
    if form.get(SOURCED):
        own: Json = copy.deepcopy(form["properties"][part])
        return own if part == "value" else {"anyOf": [{"type": "string"}, _NULL]}
    return {"anyOf": [{"type": "array", "items": _part_schema(form["items"], part, root)}, _NULL]}


def _part(given: Any, part: str) -> Any:
    if isinstance(given, list):
        return [_part(item, part) for item in given]
    return None if given is None or given["value"] is None else given[part]
