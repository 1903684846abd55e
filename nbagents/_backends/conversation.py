"""From a transcript back to the messages that a model saw."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nbagents._core.events import Event, history
from nbagents._core.model import Message, ToolCall


def conversation(transcript: Sequence[Event]) -> list[Message]:
    messages: list[Message] = []
    events = history(transcript) if transcript else []
    for event, following in zip(events, [*events[1:], None], strict=False):
        data = event.data
        if event.kind == "message":
            messages.append(Message("assistant", data["text"]))
        elif event.kind == "tool_call":
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant", ""))
            call = ToolCall(data["id"], data["name"], data["arguments"])
            messages[-1] = dataclasses.replace(messages[-1], calls=[call]).with_valid_calls()
            # Every call needs its answer, even one that was cut short or is the fork itself.
            answered = following and following.kind == "tool_result"
            output = following.data["output"] if following and answered else "(no result)"
            messages.append(Message("tool", output, call_id=call.id))
        elif event.kind != "tool_result":
            messages.append(Message("user", data["text"], nudge=event.kind != "prompt"))
    return messages
