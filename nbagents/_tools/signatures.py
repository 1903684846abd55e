"""Describe a Python callable to a model, and turn the model's arguments into Python's."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolError
from nbagents._core.fields import subschemas
from nbagents._core.model import ToolSpec
from nbagents._core.values import Json, dumps

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_BIND = "Use JSON types or Pydantic models, and fix other arguments with functools.partial."


def core_of(function: Any) -> Any:
    """Return the function, method or object behind any partials."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def code_of(function: Any) -> Any:
    """Return what holds the code that a call runs."""
    core = inspect.unwrap(core_of(function))
    return core if inspect.isroutine(core) or inspect.isclass(core) else type(core).__call__


def name_of(function: Any) -> str:
    core = core_of(function)
    name = getattr(function, "__name__", None) or getattr(core, "__name__", type(core).__name__)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise AgentsError(
            f"A model cannot call a tool named {name!r}. Define it with def, under a name of "
            "at most 64 ASCII letters, digits and underscores."
        )
    return str(name)


class Signature:
    """A function's parameters, as a tool's.

    ``spec`` is what the model reads.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        import docstring_parser
        import pydantic

        name = name_of(function)
        self._parameters = _open_parameters(function, name)
        doc = docstring_parser.parse(_docstring(function))
        notes = {entry.arg_name: entry.description for entry in doc.params}
        try:
            fields: Json = {
                f"field_{position}": _field(parameter, function, notes.get(parameter.name))
                for position, parameter in enumerate(self._parameters)
            }
            self._model = pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)
            schema = self._model.model_json_schema()
        except (pydantic.PydanticUserError, NameError, TypeError, SyntaxError) as error:
            problem = str(error).split(". ")[0].splitlines()[0]
            raise AgentsError(f"The tool {name} has no JSON form: {problem}. {_BIND}") from None
        for node in subschemas(schema):
            node.pop("title", None)
        description = (doc.description or "").strip()
        if doc.returns and doc.returns.description:
            description += f"\nReturns: {doc.returns.description}"
        self.spec = ToolSpec(name, description.strip(), schema)

    def bind(self, arguments: Json) -> tuple[list[Any], Json]:
        """Return the positional and keyword arguments of a call, or raise ``ToolError``."""
        import pydantic

        try:
            parsed = self._model.model_validate_json(dumps(self._without_filler(arguments)))
        except pydantic.ValidationError as error:
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]]
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}") from None
        pairs = [(p, getattr(parsed, f"field_{i}")) for i, p in enumerate(self._parameters)]
        positional = [value for p, value in pairs if p.kind is p.POSITIONAL_ONLY]
        return positional, {p.name: value for p, value in pairs if p.kind is not p.POSITIONAL_ONLY}

    def _without_filler(self, arguments: Json) -> Json:
        """Models write null for an argument that they mean to leave out."""
        schema = self.spec.parameters
        optional = {
            name
            for name, node in schema["properties"].items()
            if name not in schema.get("required", ())
            and {"type": "null"} not in node.get("anyOf", ())
        }
        return {k: v for k, v in arguments.items() if v is not None or k not in optional}


def _open_parameters(function: Any, name: str) -> list[inspect.Parameter]:
    """Return the parameters that a model fills. What a partial fixes may be a key."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError) as error:
        raise AgentsError(
            f"The tool {name} has no signature ({error}). Wrap it in a def."
        ) from None
    fixed: set[str] = set()
    while isinstance(function, functools.partial):
        fixed.update(function.keywords)
        function = function.func
    return [p for p in parameters if p.kind not in _VARIADIC and p.name not in fixed]


def _docstring(function: Any) -> str:
    own = getattr(function, "__dict__", {}).get("__doc__")
    return inspect.cleandoc(own or code_of(function).__doc__ or core_of(function).__doc__ or "")


def _field(parameter: inspect.Parameter, function: Any, note: str | None) -> Any:
    from pydantic.fields import Field, FieldInfo

    kind: Any = Any
    if parameter.annotation is not parameter.empty:
        # One at a time, since the return type may name what only a type checker imports.
        holder = SimpleNamespace(__annotations__={"kind": parameter.annotation})
        names = getattr(code_of(function), "__globals__", {})
        kind = typing.get_type_hints(holder, names, include_extras=True)["kind"]
    settings: Json = {"alias": parameter.name} | ({"description": note} if note else {})
    default = parameter.default
    if isinstance(default, FieldInfo):
        kind = typing.Annotated[kind, default]
    elif default is not parameter.empty:
        settings["default_factory"] = lambda: default  # Pydantic would copy a plain default.
        if isinstance(default, str | int) or (isinstance(default, float) and abs(default) < 1e308):
            settings["json_schema_extra"] = {"default": default}
    return typing.Annotated[kind, Field(**settings)]
