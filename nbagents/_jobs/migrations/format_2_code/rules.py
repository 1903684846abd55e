"""The code in a Pydantic model: which of it can check a stored result, and which cannot.

The store has results, not the answers that they were made from. A validator that only checks can
run on a result again. One that changes values cannot, nor can a check of what it changes, so their
code is part of the task's identity.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from nbagents._core import loaded_code as loaded
from nbagents._jobs.migrations.format_2_code import effects
from nbagents._jobs.migrations.format_2_code.state import variables

_NO_SCHEMAS = ("metadata", "default", "expected", "members", "config", "json_schema_input_schema")
# These have the same outcome for each part, whatever becomes of the other parts.
_SEPARABLE = {"model", "model-fields", "model-field", "typed-dict", "typed-dict-field", "list"}
_SEPARABLE |= {"dict", "tuple", "nullable", "default", "definitions"}
_DECLARED = set(typing.get_args(core_schema.ErrorType)) - {"value_error", "assertion_error"}


class Rules:
    """The user's code in a model. ``fixed`` is the part that cannot run on results."""

    def __init__(self, model: Any) -> None:
        self._model, self._schema = model, model.__pydantic_core_schema__
        self._shared = {node["ref"]: node for node in self._schema.get("definitions", ())}
        self.fixed: list[Any] = []
        self.checks = False
        self._pruned = self._prune(self._schema.get("schema") if self._shared else self._schema)

    def allow(self, result: str, cells: Mapping[str, Any], *, every_rule: bool) -> bool:
        """Say if no check refuses a result. With ``every_rule``, the fixed code gets a say too."""
        validators = [self._validator, *[self._model.__pydantic_validator__] * every_rule]
        for validator in validators:
            try:
                validator.validate_json(result, strict=False, context=cells, by_name=True)
            except ValidationError as error:
                # Types and bounds are in the JSON Schema, which the stored answer has passed.
                if any(problem["type"] not in _DECLARED for problem in error.errors()):
                    return False
            except Exception:
                return validator is not self._validator  # Fixed code expects answers.
        return True

    @functools.cached_property
    def _validator(self) -> SchemaValidator:
        shared = core_schema.definitions_schema(self._pruned, list(self._shared.values()))
        return SchemaValidator(shared if self._shared else self._pruned)

    def _prune(self, node: Any, within: tuple[str, ...] = (), name: str = "") -> Any:
        """Return a schema in which every part that alters a value accepts anything."""
        if isinstance(node, list):
            return [self._prune(item, within) for item in node]
        if not _is_schema(node):
            return node
        below = list(self._below(node, name, set()))
        code = [found for inner, _ in below for found in _code(inner)]
        if not any(_alters(*pair) for pair in below):
            self.checks |= bool(code)
            return node
        kind = node["type"]
        if kind == "definition-ref" and not _code(node) and node["schema_ref"] not in within:
            return self._prune(self._shared[node["schema_ref"]], (*within, node["schema_ref"]))
        if kind in _SEPARABLE and not _code(node) and not _alters(node, name):
            copy = {
                key: self._prune(v, within) for key, v in node.items() if key.endswith("schema")
            }
            if "fields" in node:
                copy["fields"] = {k: self._prune(v, within, k) for k, v in node["fields"].items()}
            if kind == "model":  # Pydantic would use the whole validator of the real class.
                copy |= {"cls": type("Part", (), {}), "post_init": None}
            return {k: v for k, v in (node | copy).items() if k != "ref" and v is not None}
        self.fixed += [function for function, _ in code]
        anything = core_schema.with_default_schema(core_schema.any_schema(), default=None)
        return {"type": kind, "schema": anything} if kind.endswith("-field") else anything

    def _below(self, node: Any, name: str, seen: set[int]) -> Iterator[tuple[Any, str]]:
        """Yield a schema and all in it, each with its name if it is a field."""
        if not isinstance(node, dict | list | tuple) or id(node) in seen:
            return
        seen.add(id(node))
        parts = list(node.items()) if isinstance(node, dict) else [("", item) for item in node]
        if isinstance(node, dict) and _is_schema(node):
            yield node, name
            parts = [(key, part) for key, part in parts if key not in _NO_SCHEMAS]
            parts = [
                (k, part) for k, part in parts if k not in ("computed_fields", "serialization")
            ]
            parts.append(("", self._shared.get(node.get("schema_ref"))))
        for key, part in parts:
            yield from self._below(part, key, seen)


def _is_schema(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("type"), str)


def _alters(node: Any, name: str) -> bool:
    """Say if what one schema writes may differ from what it read."""
    if node["type"].endswith("-field"):
        written = node.get("serialization_alias", name)
        return node.get("serialization_exclude") or written not in (
            name,
            node.get("validation_alias"),
        )
    return not all(only_checks for _, only_checks in _code(node))


def _code(node: Any) -> list[tuple[Any, bool]]:
    """Return the user's functions in one schema, and for each whether it only checks."""
    found = []
    if node["type"].startswith("function-"):
        function = node["function"]["function"]
        found.append((function, node["type"] == "function-after" and _only_checks(function)))
    if serializer := node.get("serialization", {}).get("function"):
        found.append((serializer, False))
    if node.get("custom_init"):
        found.append((node["cls"].__init__, False))
    if node.get("post_init") and "cls" in node:
        name = "model_post_init" if node["type"] == "model" else "__post_init__"
        hook = inspect.unwrap(getattr(node["cls"], name))
        found.append((hook, _only_checks(hook, returns=False)))
    return [(own, checks) for function, checks in found for own in _users_part(function)]


def _users_part(function: Any) -> list[Any]:
    """Return a function, or what it holds of the user's if it is Pydantic's own."""
    core = function.func if isinstance(function, functools.partial) else function
    if not (getattr(core, "__module__", None) or "").startswith(("pydantic.", "pydantic_core")):
        return [function]
    if not isinstance(core, FunctionType):
        return []
    held = [value for _, owner, value in variables(core) if owner is not core.__globals__]
    held = [vars(v).get("func") if type(v).__module__ == "annotated_types" else v for v in held]
    return [
        v for v in held if isinstance(v, MethodType) or loaded.is_users(v) if inspect.isroutine(v)
    ]


def _only_checks(function: Any, returns: bool = True) -> bool:
    position = 0
    while isinstance(function, functools.partial):
        position, function = position + len(function.args), function.func
    if isinstance(function, MethodType):
        position, function = position + 1, function.__func__
    if not isinstance(function, FunctionType) or function.__code__.co_argcount <= position:
        return False
    code = function.__code__
    name = code.co_varnames[position]
    return effects.leaves_alone(code, name) and (not returns or effects.returns_only(code, name))
