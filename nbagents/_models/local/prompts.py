"""What a small model reads, and the grammar that keeps its answer in shape.

Tools are described in plain text and called as JSON, so they need nothing of a chat template.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Sequence

from nbagents._core.fields import fields_of, subschemas
from nbagents._core.model import REPORT_TOOL, Message, Request, ToolCall, ToolSpec
from nbagents._core.values import Json, as_text, dumps
from nbagents._models import content

# Free whitespace lets a model pad for ever. Keywords that a grammar cannot express are left to
# the validation that follows every answer.
_GUIDANCE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}
# Stands for plain text, as a small model that has begun to call tools writes nothing else.
_ANSWER = ToolSpec(
    "report_final_answer",
    "Report the final answer.",
    {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)


def question(request: Request) -> Json:
    """Return the messages and the grammar of a request, as ``mistralrs`` names them."""
    task = request.messages[0].text
    tools = [_simplified(t, task) if t.name == REPORT_TOOL else t for t in request.tools]
    if tools and all(tool.name != REPORT_TOOL for tool in tools):
        tools.append(_ANSWER)
    system, turns = request.system, _turns(request)
    grammar: Json = {}
    if tools:
        system += f"\n\n{_toolbox(tools)}"
        turns[-1]["content"] += f"\n\n{_next_step(request, tools)}"
        grammar = {"grammar_type": "lark", "grammar": _calls(tools)}
    elif request.schema:
        # Small models heed this less in the system text, and no cache could hit it after the row.
        turns[0]["content"] = f"{_form(request.schema)}\n\n{turns[0]['content']}"
        grammar = {"grammar_type": "json_schema", "grammar": _grammar(request.schema)}
    if parts := request.messages[0].parts:
        turns[0]["content"] = _with_attachments(Message("user", turns[0]["content"], parts=parts))
    return {"messages": [{"role": "system", "content": system}, *turns], **grammar}


def _with_attachments(said: Message) -> str | list[Json]:
    """Return a turn's content. ``mistralrs`` takes any number of images, but only one text."""
    pieces = content.pieces(said)
    text = "\n\n".join(piece for piece in pieces if isinstance(piece, str))
    urls = [content.url_of(piece) for piece in pieces if not isinstance(piece, str)]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*images, {"type": "text", "text": text}] if images else text


def message(text: str, request: Request) -> Message:
    """Read a whole reply to ``question(request)``."""
    for tool in request.tools:
        if text.startswith(opening := _opening(tool.name)):
            call = ToolCall(f"call_{uuid.uuid4().hex[:12]}", tool.name, text[len(opening) : -1])
            return Message("assistant", "", [call])
    return Message("assistant", json.loads(text)["arguments"]["answer"] if request.tools else text)


def _form(schema: Json) -> str:
    """Describe flat fields in words, which cost fewer tokens than their schema."""
    fields, nodes = fields_of(schema), schema.get("properties", {})
    if not nodes or any(field.kind == "other" for field in fields):
        return f"Answer in JSON with this schema: {dumps(schema)}"
    lines = [schema.get("description", ""), "Answer in JSON with these fields:"]
    for field in fields:
        kind = f"one of {', '.join(map(as_text, field.choices))}" if field.choices else field.kind
        note = nodes.get(field.name, {}).get("description", "")
        lines.append(f"- {field.name}: {kind}{note and '. '}{note}")
    return "\n".join(lines).strip()


def _simplified(report: ToolSpec, task: str) -> ToolSpec:
    """Ask for text if the task names no report: small models fill "any object" with junk."""
    arguments = dict(report.parameters["properties"])
    if arguments["result"] == {"type": "object"} and REPORT_TOOL not in task:
        arguments["result"] = {"type": "string"}
    return ToolSpec(
        report.name, _ANSWER.description, {**report.parameters, "properties": arguments}
    )


def _toolbox(tools: Sequence[ToolSpec]) -> str:
    lines = [f"- {t.name}: {t.description} Arguments: {dumps(t.parameters)}" for t in tools]
    how = 'Call one tool at a time, as {"name": ..., "arguments": {...}}.'
    return "\n".join(["You have these tools:", *lines, how])


def _next_step(request: Request, tools: Sequence[ToolSpec]) -> str:
    names = [tool.name for tool in tools]
    ending = REPORT_TOOL if REPORT_TOOL in names else _ANSWER.name
    others = [name for name in names if name != ending]
    if others and request.messages[-1].role == "user":
        return f"Do not guess. If the task needs it, first call {' or '.join(others)}."
    return f"If you now know the answer, call {ending}."


def _turns(request: Request) -> list[Json]:
    """Return turns that alternate between user and assistant, as some templates insist."""
    names = {call.id: call.name for said in request.messages for call in said.calls}
    turns: list[Json] = []
    for said in request.messages:
        role, text = said.role, said.text
        if names.get(said.call_id) == REPORT_TOOL and not text.startswith("Error"):
            continue  # Shown the receipt for its report, a small model answers follow-ups with it.
        if role == "tool":
            role, text = "user", f"{names.get(said.call_id, 'The tool')} returned: {text}"
        elif said.calls:
            text = "\n".join(f"{_opening(call.name)}{call.arguments}}}" for call in said.calls)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{text}"
        else:
            turns.append({"role": role, "content": text})
    return turns


def _opening(name: str) -> str:
    return f'{{"name": {dumps(name)}, "arguments": '


def _calls(tools: Sequence[ToolSpec]) -> str:
    """Return a grammar of one call. Each schema is a rule of its own, so its ``$ref``s hold."""
    choices = [f'{dumps(_opening(t.name))} tool{i} "}}"' for i, t in enumerate(tools)]
    rules = [f"tool{i}: %json {_grammar(t.parameters)}" for i, t in enumerate(tools)]
    return "\n".join([f"start: {' | '.join(choices)}", *rules])


def _grammar(schema: Json) -> str:
    closed = json.loads(dumps(schema))
    nodes = list(subschemas(closed))
    # A small model invents fields without end if it may. The parts of an allOf must stay open.
    if not any("allOf" in node for node in nodes):
        for node in nodes:
            if "properties" in node and not node.keys() & {"anyOf", "oneOf", "$ref"}:
                node.setdefault("additionalProperties", False)
    return dumps({**closed, "x-guidance": _GUIDANCE})
