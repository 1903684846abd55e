"""A request in pydantic-ai's terms."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from nbagents._core.fields import MARKS, subschemas
from nbagents._core.model import Message, Request
from nbagents._core.values import Json
from nbagents._models import content
from nbagents._models.strict import for_server

if TYPE_CHECKING:
    from pydantic_ai import messages, models

_EMPTY = "(empty)"  # These APIs refuse a message without text.
_ANSWER_TOOL = "answer"


def history(
    request: Request, system: str, endpoint: str, opening: int
) -> list[messages.ModelMessage]:
    """Return the conversation, with a cache mark after ``opening`` characters, if that is any."""
    from pydantic_ai import messages

    turns: list[messages.ModelMessage] = []
    asked: list[messages.ModelRequestPart] = []
    names: dict[str, str] = {}
    for number, said in enumerate(request.messages):
        if opening and not number:
            marked: list[messages.UserContent] = [said.text[:opening], messages.CachePoint()]
            marked += [own] if (own := said.text[opening:]) else []
            asked.append(messages.UserPromptPart(marked))
        elif said.role == "user":
            asked.append(messages.UserPromptPart(_content(said)))
        elif said.role == "tool":
            asked.append(messages.ToolReturnPart(names[said.call_id], said.text, said.call_id))
        elif said.text.strip() or said.calls:
            names |= {call.id: call.name for call in said.calls}
            turns += [messages.ModelRequest(asked)] if asked else []
            turns.append(response_of(said, endpoint))
            asked = []
    return [*turns, messages.ModelRequest(asked, instructions=system)]


def response_of(said: Message, endpoint: str) -> messages.ModelResponse:
    """Return an assistant turn: as it came, signatures and all, if this model wrote it."""
    from pydantic_ai import messages

    for kept in said.reasoning:
        if kept.get("endpoint") == endpoint:
            [response] = messages.ModelMessagesTypeAdapter.validate_python([kept["response"]])
            assert isinstance(response, messages.ModelResponse)
            return response
    text = [messages.TextPart(said.text)] if said.text.strip() else []
    calls = [messages.ToolCallPart(call.name, call.arguments, call.id) for call in said.calls]
    return messages.ModelResponse([*text, *calls])


def _content(said: Message) -> str | list[messages.UserContent]:
    from pydantic_ai import messages

    if not said.parts:
        return said.text if said.text.strip() else _EMPTY
    found: list[messages.UserContent] = []
    for piece in content.pieces(said):
        if isinstance(piece, str):
            found.append(piece)
        elif piece.kind == "url":
            found.append(messages.ImageUrl(piece.text))
        else:
            found.append(messages.BinaryContent(piece.data, media_type=piece.mime))
    return found[0] if len(found) == 1 and isinstance(found[0], str) else found


def for_model(schema: Json) -> Json:
    """Return a copy without our own keywords."""
    schema = copy.deepcopy(schema)
    for node in list(subschemas(schema)):
        for mark in MARKS:
            node.pop(mark, None)
    return schema


def parameters(request: Request, form: str) -> models.ModelRequestParameters:
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.tools import ToolDefinition

    if request.schema and form == "native":
        wanted = OutputObjectDefinition(for_server(request.schema)[0], _ANSWER_TOOL, strict=True)
        return ModelRequestParameters(output_mode="native", output_object=wanted)
    if request.schema and form == "tool":
        answer = ToolDefinition(
            name=_ANSWER_TOOL,
            description="Give your answer.",
            parameters_json_schema=for_model(request.schema),
            strict=False,
            kind="output",
        )
        return ModelRequestParameters(
            output_mode="tool", output_tools=[answer], allow_text_output=False
        )
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=for_model(tool.parameters),
            strict=False,
        )
        for tool in request.tools
    ]
    return ModelRequestParameters(function_tools=tools)
