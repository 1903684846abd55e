"""What a small model reads, and the grammar that keeps its answer in shape.

Tools are described in plain text and called as JSON, so they need nothing of a chat template.
"""

from __future__ import annotations

import json
import uuid

from nbagents._core.fields import subschemas
from nbagents._core.model import REPORT_TOOL, Message, Request, ToolCall, ToolSpec
from nbagents._core.values import Json, dumps

# Free whitespace lets a model pad for ever. Keywords that a grammar cannot express are left to
# the validation that follows every answer.
_GUIDANCE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}
_TEXT = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


def question(request: Request) -> Json:
    """Return the messages and the grammar of a request, as ``mistralrs`` names them."""
    system = "\n\n".join(filter(None, [request.system, _guide(request)]))
    messages = [{"role": "system", "content": system}, *_turns(request)]
    if request.tools:
        return {"messages": messages, "grammar_type": "lark", "grammar": _calls(request)}
    if request.schema:
        grammar = _grammar(request.schema)
        return {"messages": messages, "grammar_type": "json_schema", "grammar": grammar}
    return {"messages": messages}


def message(text: str, request: Request) -> Message:
    """Read a whole reply to ``question(request)``."""
    for tool in request.tools:
        if text.startswith(opening := _opening(tool.name)):
            call = ToolCall(f"call_{uuid.uuid4().hex[:12]}", tool.name, text[len(opening) : -1])
            return Message("assistant", "", [call])
    return Message("assistant", json.loads(text)["answer"] if request.tools else text)


def _guide(request: Request) -> str:
    if not request.tools:
        return f"Answer in JSON with this schema: {dumps(request.schema)}" if request.schema else ""
    if _reports(request):
        ending = f"call {REPORT_TOOL} with the answer."
    else:
        ending = 'write {"answer": "..."}.'
    return "\n".join(
        [
            "You have these tools:",
            *map(_described, request.tools),
            "",
            'Call one tool at a time, as {"name": ..., "arguments": {...}}. Never guess what a '
            f"tool can tell you. When you have all you need, {ending}",
        ]
    )


def _described(tool: ToolSpec) -> str:
    return f"- {tool.name}: {tool.description} Arguments: {dumps(tool.parameters)}"


def _reports(request: Request) -> bool:
    return any(tool.name == REPORT_TOOL for tool in request.tools)


def _turns(request: Request) -> list[Json]:
    """Return turns that alternate between user and assistant, as some templates insist."""
    names = {call.id: call.name for said in request.messages for call in said.calls}
    turns: list[Json] = []
    for said in request.messages:
        role, text = said.role, said.text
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


def _calls(request: Request) -> str:
    """Return a grammar of one call. Each schema is a rule of its own, so its ``$ref``s hold."""
    choices = [f'{dumps(_opening(t.name))} tool{i} "}}"' for i, t in enumerate(request.tools)]
    rules = [f"tool{i}: %json {_grammar(t.parameters)}" for i, t in enumerate(request.tools)]
    if not _reports(request):
        choices.append("text")
        rules.append(f"text: %json {_grammar(_TEXT)}")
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
