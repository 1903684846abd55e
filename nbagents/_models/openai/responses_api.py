"""Requests and replies in the form of the Responses API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from nbagents._core.model import Message, Reply, Request, Tokens, ToolCall
from nbagents._core.values import Json
from nbagents._models.openai import wire

PATH = "/responses"


def body(request: Request, hosted: bool) -> Json:
    sent: Json = {
        "instructions": wire.system_text(request, hosted),
        "input": [item for message in request.messages for item in _items(message)],
        "store": False,
    }
    if request.tools:
        sent["tools"] = [{"type": "function", **wire.function(tool)} for tool in request.tools]
    if request.schema is not None:
        sent["text"] = {"format": {"type": "json_schema", **wire.answer_format(request.schema)}}
    if request.effort:
        sent["reasoning"] = {"effort": request.effort}
    return sent


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
        return
    yield from message.reasoning
    if message.text or not message.calls:
        yield {"role": message.role, "content": message.text}
    for call in message.calls:
        named = {"type": "function_call", "call_id": call.id, "name": call.name}
        yield {**named, "arguments": call.arguments}


def reply(received: Json, headers: Mapping[str, str]) -> Reply:
    if received.get("error"):
        raise ValueError(received["error"])
    output = received["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    calls = [
        ToolCall(item["call_id"], item["name"], wire.arguments_text(item.get("arguments")))
        for item in output
        if item["type"] == "function_call"
    ]
    # The server stores nothing, so reasoning can go back only if it came with its content.
    reasoning = [i for i in output if i["type"] == "reasoning" and i.get("encrypted_content")]
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    fault = None
    if reason := (received.get("incomplete_details") or {}).get("reason"):
        fault = wire.FILTERED if reason == "content_filter" else wire.TRUNCATED
    if refusals := [part["refusal"] for part in parts if part["type"] == "refusal"]:
        fault = f"refusal: {refusals[0]}"
    message = Message("assistant", text, calls, reasoning=reasoning)
    return Reply(message, _tokens(received.get("usage")), fault, headers)


def _tokens(usage: Json | None) -> Tokens | None:
    if not usage or not usage.get("input_tokens"):
        return None
    details = usage.get("input_tokens_details") or {}
    return Tokens(
        int(usage["input_tokens"]),
        int(usage.get("output_tokens") or 0),
        int(details.get("cached_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )
