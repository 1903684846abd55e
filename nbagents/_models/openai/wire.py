"""What Chat Completions and Responses have in common."""

from __future__ import annotations

from dataclasses import dataclass

from nbagents._core.model import REPORT_TOOL, Request, ToolSpec
from nbagents._core.values import Json, dumps
from nbagents._models.strict import for_server

TRUNCATED = "truncated: the reply hit the output limit. Raise the model's max_tokens."
FILTERED = "content_filter: the provider's filter withheld the reply."


@dataclass(frozen=True)
class Shape:
    """A schema as it goes on the wire. ``reminder`` is for servers that hide it from the model."""

    source: Json
    schema: Json
    strict: bool
    reminder: str


_shapes: dict[int, Shape] = {}


def shape(schema: Json) -> Shape:
    """Convert a schema once, not once a row. A shape keeps its source, and so its id, alive."""
    if id(schema) not in _shapes:
        if len(_shapes) > 256:
            _shapes.clear()
        sent, strict = for_server(schema)
        reminder = f"\n\nAnswer with one JSON object that fits this schema:\n{dumps(sent)}"
        _shapes[id(schema)] = Shape(schema, sent, strict, reminder)
    return _shapes[id(schema)]


def system_text(request: Request, hosted: bool) -> str:
    if hosted or request.schema is None:
        return request.system
    return request.system + shape(request.schema).reminder


def answer_format(schema: Json) -> Json:
    form = shape(schema)
    return {"name": "answer", "schema": form.schema, "strict": form.strict}


def function(tool: ToolSpec) -> Json:
    parameters, strict = tool.parameters, False
    if tool.name == REPORT_TOOL:  # Strict mode would pass null for other tools' defaults.
        parameters, strict = shape(parameters).schema, shape(parameters).strict
    described = {"name": tool.name, "description": tool.description}
    return {**described, "parameters": parameters, "strict": strict}


def arguments_text(arguments: object) -> str:
    """Some servers send a call's arguments as an object, or leave them out."""
    return arguments if isinstance(arguments, str) else dumps(arguments or {})
