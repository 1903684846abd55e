"""Asking a server for logprobs, and reading them."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from nbagents._core.faults import JobFault, Rejected
from nbagents._core.model import Reply, Request, Token
from nbagents._core.values import Json

INCLUDE = "message.output_text.logprobs"
_FEW = 5  # Azure and some others list no more alternatives.


@dataclass
class Allowance:
    """The most alternatives that a model's server has been found to give."""

    most: int | None = None

    async def ask(self, request: Request, send: Callable[[Request], Awaitable[Reply]]) -> Reply:
        """A refusal was of the logprobs, if the same request passes with fewer or none."""
        if not request.logprobs:
            return await send(request)
        count = first = request.logprobs if self.most is None else self.most
        while True:
            try:
                reply = await send(replace(request, logprobs=count))
            except (JobFault, Rejected) as refusal:
                if not count or refusal.billed:
                    raise
                count = fewer(count)
            else:
                if count < first:
                    self.most = count
                return replace(reply, no_logprobs=not count)


def fewer(refused: int) -> int:
    return _FEW if refused > _FEW else 0


def tokens(given: Any) -> list[Token]:
    """Read either API's logprobs. Any that cannot be read cost the confidence, not the answer."""
    try:
        if isinstance(given, dict) and "token_logprobs" in given:  # Together's form
            pairs = zip(given["tokens"], given["token_logprobs"], strict=True)
            given = [{"token": text, "logprob": logprob} for text, logprob in pairs]
        entries = given["content"] if isinstance(given, dict) else given
        return [
            Token(*_pair(entry), [_pair(other) for other in entry.get("top_logprobs") or ()])
            for entry in entries or ()
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        return []


def _pair(entry: Json) -> tuple[bytes, float]:
    listed = entry.get("bytes")
    text = bytes(list(listed)) if listed else entry["token"].encode(errors="replace")
    # JSON has no minus infinity, so llama-server writes null.
    logprob = -math.inf if entry["logprob"] is None else float(entry["logprob"])
    if math.isnan(logprob):
        raise ValueError("not a number")
    return text, logprob
