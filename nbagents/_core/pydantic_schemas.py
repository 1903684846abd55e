"""What a Pydantic model does that the JSON Schema sent to the server does not show."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from nbagents._core.fields import BY_NAME, STRICT, fields_of, subschemas
from nbagents._core.loaded_code import is_users, variables
from nbagents._core.values import Json


class _Marking(GenerateJsonSchema):
    """A writer of JSON Schemas that marks strict parts, and fields that are asked for by name."""

    def generate_inner(self, schema: Any) -> Json:
        written = super().generate_inner(schema)
        if schema.get("strict"):
            written = {**written, STRICT: True}
        # A JSON Schema cannot show an AliasPath, so Pydantic writes the field's own name.
        paths = schema.get("validation_alias")
        if isinstance(paths, list) and not any(type(p) is list and len(p) == 1 for p in paths):
            written = {**written, BY_NAME: True}
        return written

    def model_schema(self, schema: Any) -> Json:
        strict = schema.get("config", {}).get("strict")
        return super().model_schema(schema) | ({STRICT: True} if strict else {})


def marked_schema(model: Any) -> Json:
    """Return the schema of a model's answers, with the marks ``STRICT`` and ``BY_NAME``."""
    schema: Json = model.model_json_schema(schema_generator=_Marking)
    return schema


def result_schema(model: Any, asked: Json) -> Json | None:
    """Return the schema of what a model writes, or None if ``asked`` describes that too."""
    if model.__pydantic_decorators__.model_serializers:
        return {"type": "object"}  # Only the results can tell what such a function writes.
    try:
        written: Json = model.model_json_schema(mode="serialization")
    except PydanticUserError:
        return {"type": "object"}
    for node in subschemas(written):
        node.pop("title", None)
    if _names(written) == _names(asked) and all(
        old == new or old.kind == "other"
        for old, new in zip(fields_of(asked), fields_of(written), strict=True)
    ):
        return None
    return written


def runs_code(node: Any) -> bool:
    """Say if a core schema has a validator, serializer or hook that is not Pydantic's own."""
    if not isinstance(node, dict):
        return isinstance(node, list | tuple) and any(map(runs_code, node))
    if isinstance(node.get("type"), str):  # Otherwise its keys are the names of fields.
        if node.get("post_init") or node.get("custom_init") or _is_foreign(node.get("function")):
            return True
        node = {key: part for key, part in node.items() if key not in ("metadata", "default")}
    return any(map(runs_code, node.values()))


def _is_foreign(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    if not (getattr(function, "__module__", None) or "").startswith("pydantic"):
        return callable(function)
    # Pydantic wraps some functions in its own, as it does that of a ``Predicate``.
    held = [v for _, _, v in variables(function, ())] if inspect.isfunction(function) else []
    held = [getattr(value, "func", value) for value in held]
    return any(inspect.ismethod(v) or (inspect.isfunction(v) and is_users(v)) for v in held)


def _names(schema: Json) -> list[list[str]]:
    return [list(node["properties"]) for node in subschemas(schema) if "properties" in node]
