"""Putting a conversation in the order that strict servers and chat templates insist on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nbagents._core.model import Message

_SAID_NOTHING = Message("assistant", "(no reply)")


def alternating(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield the messages with no empty assistant turn, and one before each later user turn."""
    previous = "assistant"
    for message in messages:
        if message.role == "user" and previous != "assistant":
            yield _SAID_NOTHING
        empty = message.role == "assistant" and not message.calls and not message.text.strip()
        yield _SAID_NOTHING if empty else message
        previous = message.role
