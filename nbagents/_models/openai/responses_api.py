"""Requests and replies in the form of the Responses API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nbagents._core.faults import RowFault
from nbagents._core.model import Message, Part, Reply, Request, Tokens, ToolCall
from nbagents._core.values import Json, is_json
from nbagents._models.content import pieces
from nbagents._models.openai import formats, logprobs, wire
from nbagents._models.thinking import split_thinking
from nbagents._models.turns import alternating

PATH = "/responses"

_KEPT = (None, "reasoning", "function_call")  # the types that go back; a message has none


def body(request: Request, form: formats.Format, shown: bool) -> Json:
    sent: Json = {
        "instructions": formats.system_text(request, form, shown),
        "input": [item for message in alternating(request.messages) for item in _items(message)],
        "store": False,
    }
    if request.tools:  # On this API a tool is strict unless it says otherwise.
        functions = [formats.function(tool, form) for tool in request.tools]
        sent["tools"] = [{"type": "function", "strict": False, **one} for one in functions]
    if answer := formats.answer_format(request.schema, form):
        sent["text"] = {"format": answer}
        if answer["type"] == "json_object":  # It needs the word in the input, not the instructions.
            sent["input"].insert(0, {"role": "system", "content": "Answer in JSON."})
    if request.effort:
        sent["reasoning"] = {"effort": request.effort}
    if request.logprobs:
        sent |= {"include": [logprobs.INCLUDE], "top_logprobs": request.logprobs}
    return sent


def _items(message: Message) -> Iterator[Json]:
    """Yield a turn's items. ``Message.reasoning`` holds their order, where that matters."""
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
        return
    if message.parts:
        first, *rest = pieces(message)
        yield {"role": "user", "content": [_piece(p) for p in (first, *rest)] if rest else first}
        return
    calls = {
        c.id: {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
        for c in message.calls
    }
    kept = [item for item in message.reasoning if item.get("type") in _KEPT]
    if not kept and (message.text.strip() or not calls):
        yield {"role": message.role, "content": message.text}
    for item in kept:
        if item.get("type") != "function_call":
            yield item
        elif item["call_id"] in calls:  # A fork in the middle of a turn has only its first calls.
            yield item | calls.pop(item["call_id"])
    yield from calls.values()


def _piece(piece: str | Part) -> Json:
    """A part stands for its data URL, which ``payload`` writes."""
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    if piece.kind == "pdf":
        return {"type": "input_file", "filename": piece.name, "file_data": piece}
    url = piece.text if piece.kind == "url" else piece
    return {"type": "input_image", "image_url": url, "detail": wire.DETAIL}


def error(received: Json) -> Any:
    return received.get("error")


def tokens(received: Json) -> Tokens | None:
    return wire.tokens(received.get("usage"), "input", "output")


def reply(received: Json) -> Reply:
    reason = (received.get("incomplete_details") or {}).get("reason")
    fault, cause = wire.ending(reason)
    if not fault:
        fault, cause = wire.ending(received.get("status"))
    output = (received.get("output") or []) if fault else received["output"]
    for item in output:
        if not fault and item["type"] != "reasoning" and item.get("status") == "incomplete":
            fault, cause = wire.ending("incomplete")
        for part in _parts(item) if item["type"] == "message" else ():
            if part["type"] == "refusal":
                fault, cause = f"refusal: {part['refusal']}", RowFault
    parts = [part for item in output if item["type"] == "message" for part in _parts(item)]
    written = [token for part in parts for token in logprobs.tokens(part.get("logprobs"))]
    return Reply(_said(output), fault=fault, cause=cause, logprobs=written)


def citations(output: list[Json]) -> list[Json]:
    parts = [part for item in output if item["type"] == "message" for part in _parts(item)]
    notes = [note for part in parts for note in part.get("annotations") or ()]
    return [note for note in notes if note.get("type") == "url_citation"]


def _parts(item: Json) -> list[Json]:
    content = item.get("content") or []
    return [{"type": "output_text", "text": content}] if isinstance(content, str) else content


def _said(output: list[Json]) -> Message:
    calls: list[ToolCall] = []
    answers: list[str] = []
    thoughts, back = [], []
    marked = any(item.get("phase") == "final_answer" for item in output)
    for item in output:
        if item["type"] == "reasoning":
            thoughts.append(wire.text_of(item))
            # The server stores nothing, so reasoning can go back only if it came with its content.
            back += [item] if item.get("encrypted_content") or item.get("content") else []
        elif item["type"] == "function_call":
            calls.append(wire.tool_call(item.get("call_id"), item, calls))
            back.append({"type": "function_call", "call_id": calls[-1].id, **_marks(item)})
        elif item["type"] == "message":
            parts = _parts(item)
            words = "".join(p["text"] for p in parts if p["type"] in ("output_text", "text"))
            inline, text = split_thinking(words)
            apart = [p for p in parts if p["type"].startswith(("thinking", "reasoning"))]
            thoughts.append(wire.text_of([apart, inline]))
            final = item.get("phase") == "final_answer" if marked else not _comments(item)
            (answers if final else thoughts).append(text)
            back += [{"role": "assistant", "content": text, **_marks(item)}] if text.strip() else []
    needed = any(item.get("type") == "reasoning" or _marks(item) for item in back)
    return Message(
        "assistant",
        _answer(answers),
        calls,
        reasoning=back if needed else (),
        thinking=wire.text_of(thoughts),
    )


def _answer(messages: list[str]) -> str:
    """Join them, unless the model broke off a JSON object and wrote it again from its first key."""
    if len(messages) > 1 and (last := messages[-1].strip()).startswith("{"):
        key, before = last.partition(":")[0], "".join(messages[:-1]).strip()
        broken = not (is_json(before) or is_json("".join(messages)))
        if before.startswith(key) and broken and is_json(last):
            return last
    return "".join(messages)


def _comments(item: Json) -> bool:
    return item.get("phase") not in (None, "", "final_answer")


def _marks(item: Json) -> Json:
    return {key: item[key] for key in ("phase", "extra_content") if item.get(key)}
