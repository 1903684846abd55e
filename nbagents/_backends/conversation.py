"""From a model's turns to a transcript, and back to the messages that it saw."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nbagents._core.events import Emitter, Event, history
from nbagents._core.model import Message, ToolCall
from nbagents._core.values import Json

_STOPPED = {
    "cancelled": "(no reply: this turn was cancelled before its work was done)",
    "failed": "(no reply: this turn failed before its work was done)",
}
UNENDED = "(no result: the call had not ended, and may have done a part of its work)"


def record(said: Message, endpoint: str, emit: Emitter) -> list[Json]:
    """Record a turn's words. Return the extra keys for the event of each of its calls."""
    echo: Json = {"echo": {"to": endpoint, "items": [*said.reasoning]}} if said.reasoning else {}
    if said.thinking:
        emit("reasoning", text=said.thinking)
    if said.text:
        emit("message", text=said.text, **echo)
    first = {} if said.text else echo
    return [{"same_turn": True} if position else first for position in range(len(said.calls))]


def conversation(transcript: Sequence[Event], endpoint: str) -> list[Message]:
    """Return the messages so far, for the model at ``endpoint``. They say where a turn stopped."""
    messages: list[Message] = []
    start = 0
    for at, event in enumerate(transcript):
        if event.kind == "closed" and event.data["status"] in _STOPPED:
            messages += _messages(history(transcript[start:at]), endpoint)
            start = at
            if messages and messages[-1].role != "assistant":
                messages.append(Message("assistant", _STOPPED[event.data["status"]]))
    return messages + _messages(history(transcript[start:]), endpoint)


def _messages(events: Sequence[Event], endpoint: str) -> list[Message]:
    messages: list[Message] = []
    turn = 0  # the position of the latest assistant message
    for event, following in zip(events, [*events[1:], None], strict=False):
        data, echo = event.data, event.data.get("echo")
        items = echo["items"] if echo and echo["to"] == endpoint else ()
        if event.kind == "message":
            turn = len(messages)
            messages.append(Message("assistant", data["text"], reasoning=items))
        elif event.kind == "tool_call":
            if not messages or not (data.get("same_turn") or messages[-1].role == "assistant"):
                turn = len(messages)
                messages.append(Message("assistant", "", reasoning=items))
            calls = [*messages[turn].calls, ToolCall(data["id"], data["name"], data["arguments"])]
            messages[turn] = dataclasses.replace(messages[turn], calls=calls).with_valid_calls()
            # Every call needs its answer, even one that was cut short or is the fork itself.
            answered = following and following.kind == "tool_result"
            output = following.data["output"] if following and answered else UNENDED
            messages.append(Message("tool", output, call_id=data["id"]))
        elif event.kind != "tool_result":
            messages.append(Message("user", data["text"], nudge=event.kind != "prompt"))
    return messages
