"""What the replies of Chat Completions and Responses have in common."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from nbagents._core.faults import Fault, PassingFault, RowFault, Truncated
from nbagents._core.model import Tokens, ToolCall
from nbagents._core.values import Json, dumps
from nbagents._models.http_faults import classify

DETAIL = "high"  # With "auto", some models set no limit on an image's tokens.
TRUNCATED = "truncated: the reply hit the output limit. Raise the model's max_tokens."
FILTERED = "content_filter: the provider's filter withheld the reply."

_CLEAN = {
    *("", "stop", "completed", "complete", "finished", "end", "end_turn", "eos", "eos_token"),
    *("stop_sequence", "tool_calls", "tool_call", "tool_use", "function_call"),
}
_CUT = re.compile(r"length|max_(\w+_)?tokens|context_window|token_limit")
_WITHHELD = re.compile(
    r"content_filter|safety|recitation|blocklist|prohibited|spii|sensitive|refusal|guardrail"
)
_BROKEN = re.compile(r"error|abort|fail|cancel|time_?out|insufficient|malformed", re.IGNORECASE)
# The status that an error would have had, if it had not come inside a 200.
_STATUSES = {
    429: re.compile(r"rate_limit|resource_exhausted|too_many_requests"),
    401: re.compile(r"invalid_api_key|authentication"),
    400: re.compile(r"invalid|bad_?request|unsupported|policy"),
}


def ending(reason: object) -> tuple[str | None, type[Fault]]:
    """Return the fault of a reply that ended for this reason, and its kind."""
    said = str(reason or "").strip().lower()
    if said in _CLEAN:
        return None, RowFault
    if _WITHHELD.search(said):
        return (FILTERED if said == "content_filter" else f"{FILTERED[:-1]} ({reason})."), RowFault
    if _CUT.search(said):
        return TRUNCATED, Truncated
    return f"unfinished reply: the server ended it with {str(reason)[:100]!r}.", PassingFault


def upstream_ending(reason: object) -> tuple[str | None, type[Fault]]:
    """Read the reason that a router passes on. Any word may be its upstream's for a clean stop."""
    fault, cause = ending(reason)
    clean = cause is PassingFault and not _BROKEN.search(str(reason))
    return (None, RowFault) if clean else (fault, cause)


def inner_fault(error: Any, headers: Mapping[str, str]) -> Fault:
    """Return the fault for an error that came with the status 200."""
    fields = error if isinstance(error, dict) else {}
    codes = [str(fields.get(key)).lower() for key in ("code", "status", "status_code", "type")]
    stated = (int(code) for code in codes if re.fullmatch(r"[45]\d\d", code))
    implied = (status for status, words in _STATUSES.items() if words.search(" ".join(codes)))
    return classify(next(stated, None) or next(implied, 500), error, headers)


def tool_call(given_id: object, function: Json, earlier: Sequence[ToolCall]) -> ToolCall:
    """Read a call. Some servers give it no id of its own, or its arguments as an object."""
    usable = given_id and all(call.id != str(given_id) for call in earlier)
    arguments = function.get("arguments")
    return ToolCall(
        str(given_id) if usable else uuid.uuid4().hex[:9],  # the one length that Mistral takes
        function["name"],
        arguments if isinstance(arguments, str) else dumps(arguments or {}),
    )


def text_of(content: Any) -> str:
    """Return the words in a string, or in parts that are nested as each server likes."""
    if isinstance(content, list):
        return "\n\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return text_of([content.get(key) for key in ("text", "thinking", "summary", "content")])
    return content.strip() if isinstance(content, str) else ""


def tokens(usage: Json | None, read: str, written: str) -> Tokens | None:
    """Read the counts, whose keys start with ``read`` and ``written``."""
    if not usage or not (usage.get(f"{read}_tokens") or usage.get(f"{written}_tokens")):
        return None
    sent, output = int(usage.get(f"{read}_tokens") or 0), int(usage.get(f"{written}_tokens") or 0)
    thought = int((usage.get(f"{written}_tokens_details") or {}).get("reasoning_tokens") or 0)
    # Some servers count thinking only in the total, or beside the output. It is billed as output.
    beside = output + thought if thought > output else output
    details = usage.get(f"{read}_tokens_details") or {}
    return Tokens(
        sent,
        max(beside, int(usage.get("total_tokens") or 0) - sent),
        int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )


def stated_cost(usage: Json | None) -> float | None:
    """Return the dollars that a reply says it cost."""
    cost = (usage or {}).get("cost")
    cost = _dollars(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if usage and cost is not None and usage.get("is_byok"):  # OpenRouter's cost is then its fee.
        cost += _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    return cost


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < math.inf else None
