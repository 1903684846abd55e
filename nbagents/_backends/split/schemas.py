"""The schemas that a part and the settling request answer, made from the user's."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from nbagents._core.faults import InvalidAnswer
from nbagents._core.fields import SOURCED, options, types_of
from nbagents._core.schema import Evidence, Schema
from nbagents._core.values import Json

Path = tuple[str, ...]
_DEEPEST = 4  # levels of objects in which lists are looked for


class Leaf(NamedTuple):
    """A field that is joined or settled as a whole."""

    node: Any
    array: Json | None  # its form, if it is a list
    required: bool
    nullable: bool
    sourced: bool  # It may be "not found", whatever its type.


@functools.lru_cache(maxsize=64)
def leaves(schema: Schema) -> dict[Path, Leaf]:
    """Return the fields by their paths. An object is opened only if it holds a list."""
    return dict(_leaves(schema.json, schema.json, ()))


def _leaves(node: Any, root: Json, path: Path) -> Iterator[tuple[Path, Leaf]]:
    for parent in options(node, root):
        for name, inner in parent.get("properties", {}).items():
            every = list(options(inner, root))
            forms = [form for form in every if types_of(form) != {"null"}]
            only = forms[0] if len(forms) == 1 else {}
            opens = "properties" in only and SOURCED not in only and len(path) < _DEEPEST
            below = dict(_leaves(only, root, (*path, name))) if opens else {}
            if any(leaf.array for leaf in below.values()):
                yield from below.items()
                continue
            array = only if "array" in types_of(only) and "prefixItems" not in only else None
            nullable = any("null" in types_of(form) for form in every)
            required = name in parent.get("required", ())
            yield (*path, name), Leaf(inner, array, required, nullable, SOURCED in only)


def value_at(answer: Any, path: Path) -> Any:
    for name in path:
        answer = answer.get(name) if isinstance(answer, dict) else None
    return answer


def nested(values: Mapping[Path, Any]) -> Json:
    answer: Json = {}
    for path, value in values.items():
        inner = answer
        for name in path[:-1]:
            inner = inner.setdefault(name, {})
        inner[path[-1]] = copy.deepcopy(value)
    return answer


def _object(whole: Schema, paths: Collection[Path], *, partial: bool) -> Json:
    def empty() -> Json:
        return {"type": "object", "properties": {}, "required": [], "additionalProperties": False}

    kept = ("$schema", "$defs", "definitions", "description")
    root = empty() | {key: whole.json[key] for key in kept if key in whole.json}
    for path in paths:
        leaf, parent = leaves(whole)[path], root
        for name in path[:-1]:
            if name not in parent["properties"]:
                parent["properties"][name] = empty()
                parent["required"].append(name)
            parent = parent["properties"][name]
        node = leaf.node
        if partial and leaf.array:
            node = {key: value for key, value in leaf.array.items() if key != "minItems"}
            node |= {key: leaf.node[key] for key in ("description",) if key in leaf.node}
        if partial and bool(leaf.array) == leaf.nullable:
            node = {"anyOf": [node, {"type": "null"}]}
        parent["properties"][path[-1]] = node
        parent["required"] += [path[-1]] * leaf.required
    return root


class PartSchema(Schema):
    """Some fields of a schema, for a reader of one part: each may be null, and each list short."""

    def __init__(self, whole: Schema, paths: Collection[Path]) -> None:
        super().__init__(_object(whole, paths, partial=True) if paths else whole.json)
        self._whole, self._lists = whole, [path for path in paths if leaves(whole)[path].array]

    def validate(self, answer: Any, cells: Mapping[str, Any] | None = None) -> Json:
        result = self.checked(answer, cells)
        self._whole.check_entries(result, self._lists, cells)
        return result


@functools.lru_cache(maxsize=64)
def part_schema(whole: Schema, paths: tuple[Path, ...]) -> PartSchema:
    return PartSchema(whole, paths)


class SettlingSchema(Schema):
    """The fields that are still open. An answer counts if, with the others, it fits the whole."""

    def __init__(self, whole: Schema, paths: Collection[Path], known: Mapping[Path, Any]) -> None:
        super().__init__(_object(whole, paths, partial=False))
        self._whole, self._paths, self._known = whole, paths, known

    def validate(self, answer: Any, cells: Mapping[str, Any] | None = None) -> Json:
        return self.checked(answer, cells)

    def read(
        self,
        answer: str | Json,
        cells: Mapping[str, Any] | None,
        notes: list[str],
        evidence: Evidence | None = None,
    ) -> Json:
        given = super().read(answer, cells, notes)
        values = {**self._known, **{path: value_at(given, path) for path in self._paths}}
        return self._whole.read(assembled(self._whole, values), cells, notes, evidence)


def assembled(whole: Schema, values: Mapping[Path, Any]) -> Json:
    """Return an answer in the schema's order, without the optional fields that have no value."""
    fields = leaves(whole).items()
    return nested({p: values[p] for p, leaf in fields if leaf.required or values[p] is not None})


def problem_with(schema: Schema, answer: Json, cells: Mapping[str, Any]) -> str | None:
    try:
        schema.read(copy.deepcopy(answer), cells, [])
    except InvalidAnswer as problem:
        return str(problem)
    return None
