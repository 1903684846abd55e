"""Noticing that a server read only part of a prompt, as Ollama does past its context size.

Only the count of tokens shows that, and some servers count oddly. So a low count is tested: the
prompt is sent again with more text in it. If the count stays the same, the server did not read it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from nbagents._core.model import Message, Request
from nbagents._core.values import dumps

SMALLEST_CONTEXT = 500  # tokens: a lower count is odd, since no server cuts a prompt to that
LOW = 0.8  # of the estimate. A server that cuts keeps half of its context, or all of it.
_BYTES_A_TOKEN = 4.3
_SLACK = 2  # tokens by which the counts of two cut prompts may differ

Count = Callable[[Request], Awaitable[int | None]]
"""Asks for hardly any reply, and returns the input tokens, or None if the request is refused."""


class Reading(NamedTuple):
    """The input tokens of one request."""

    counted: int
    estimated: float


class CutPrompts:
    """What one run has learned about how a server counts."""

    def __init__(self) -> None:
        self._low = LOW
        self._constant = False  # It gives one count for any prompt.
        self._tested: dict[int, tuple[float, bool]] = {}  # by count: its estimate, and the verdict
        self._testing = asyncio.Lock()

    async def is_cut(
        self, request: Request, now: Reading, before: Reading | None, count: Count
    ) -> bool:
        """``before`` is of the conversation's last turn: a server may drop its first messages."""
        share = now.counted / max(1, now.estimated)
        if before and (growth := now.estimated - before.estimated) > SMALLEST_CONTEXT / 5:
            share = min(share, max(0, now.counted - before.counted) / growth)
        if not self._suspects(now, share):
            return False
        async with self._testing:
            if not self._suspects(now, share):
                return False
            if known := self._tested.get(now.counted):
                size, cut = known
                if now.estimated >= size if cut else now.estimated <= 1.05 * size:
                    return cut
            cut = await self._test(request, now, count)
            self._tested[now.counted] = now.estimated, cut
            if not cut:
                self._low = min(self._low, LOW * share)
            return cut

    def _suspects(self, now: Reading, share: float) -> bool:
        set_by_hand = now.counted > 1000 and (now.counted + 1) % 500 < 2
        round_number = is_context_size(now.counted) or set_by_hand
        full = round_number and now.estimated > now.counted / 2
        return not self._constant and (share < self._low or full)

    async def _test(self, request: Request, now: Reading, count: Count) -> bool:
        first, *later = request.messages
        padding = " and" * int(max(now.counted, now.estimated) / 3)  # to pass any rounding
        longer = replace(request, messages=[replace(first, text=first.text + padding), *later])
        if (counted := await count(longer)) is None or abs(counted - now.counted) > _SLACK:
            return False
        if not any(cut for _, cut in self._tested.values()):
            shortest = replace(request, system="Reply.", messages=[Message("user", "Hello.")])
            self._constant = await count(shortest) == now.counted
        return not self._constant


def is_context_size(tokens: int) -> bool:
    """Say if a count is what a cut leaves of a usual context: a power of two, or very nearly."""
    return tokens > SMALLEST_CONTEXT and any((tokens + d).bit_count() == 1 for d in range(-5, 3))


def estimate(request: Request) -> float:
    texts = [request.system, dumps(request.schema), *(dumps(t.parameters) for t in request.tools)]
    for message in request.messages:
        texts += [message.text, *(call.arguments for call in message.calls)]
        texts += [part.text for part in message.parts if part.kind == "text"]
    return sum(map(tokens_in, texts))


def tokens_in(text: str) -> float:
    return len(text.encode("utf-8", "replace")) / _BYTES_A_TOKEN
