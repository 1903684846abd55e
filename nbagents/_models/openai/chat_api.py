"""Requests and replies in the form of Chat Completions."""

from __future__ import annotations

from collections.abc import Mapping

from nbagents._core.model import Message, Reply, Request, Tokens, ToolCall
from nbagents._core.values import Json
from nbagents._models.openai import wire

PATH = "/chat/completions"


def body(request: Request, hosted: bool) -> Json:
    system = {"role": "system", "content": wire.system_text(request, hosted)}
    sent: Json = {"messages": [system, *map(_message, request.messages)]}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": wire.function(t)} for t in request.tools]
    if request.schema is not None:
        form = wire.answer_format(request.schema)
        sent["response_format"] = {"type": "json_schema", "json_schema": form}
    if request.effort:
        sent["reasoning_effort"] = request.effort
    return sent


def _message(message: Message) -> Json:
    sent: Json = {"role": message.role, "content": message.text}
    if message.role == "tool":
        sent["tool_call_id"] = message.call_id
    if message.calls:
        sent["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
    return sent


def reply(received: Json, headers: Mapping[str, str]) -> Reply:
    choice = received["choices"][0]
    message = choice.get("message") or {}
    calls = [
        ToolCall(
            call.get("id") or f"call_{position}",
            call["function"]["name"],
            wire.arguments_text(call["function"].get("arguments")),
        )
        for position, call in enumerate(message.get("tool_calls") or ())
    ]
    text = message.get("content") or ""
    if not isinstance(text, str):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    fault = {"length": wire.TRUNCATED, "content_filter": wire.FILTERED}.get(
        choice.get("finish_reason")
    )
    if message.get("refusal"):
        fault = f"refusal: {message['refusal']}"
    return Reply(Message("assistant", text, calls), _tokens(received.get("usage")), fault, headers)


def _tokens(usage: Json | None) -> Tokens | None:
    if not usage or not usage.get("prompt_tokens"):
        return None
    details = usage.get("prompt_tokens_details") or {}
    return Tokens(
        int(usage["prompt_tokens"]),
        int(usage.get("completion_tokens") or 0),
        int(details.get("cached_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )
