"""Whose fault an error reply is: a passing one, the row's or the job's."""

from __future__ import annotations

import re
from collections.abc import Mapping

from nbagents._core.faults import (
    Fault,
    FormatRefused,
    JobFault,
    PassingFault,
    Pause,
    RateLimited,
    Rejected,
    RowFault,
)
from nbagents._core.secrets import redact

_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|exceeded your current quota")
_FILTER = re.compile(r"content_filter|content_policy|content management policy|invalid_prompt")
_OVERFLOW = re.compile(
    r"context_length|exceed_context_size|context (length|window|size)|prompt is too long"
    r"|request too large|string_above_max_length"
)
_MODEL = re.compile(r"model_not_found|deploymentnotfound|model .{0,80}(does not exist|not found)")
_SCHEMA = re.compile(r"invalid[_ ](json[_ ])?schema|invalid_function_parameters|response_format")
_SETTING = re.compile(r"(unsupported|unknown)[_ ](parameter|value)|does not support tools")


def classify(status: int, body: object, headers: Mapping[str, str] | None = None) -> Fault:
    """Return the fault for an HTTP status and the error that came with it."""
    headers = headers or {}
    error = body if isinstance(body, dict) else {"message": body or ""}
    said = f"HTTP {status}, {redact(str(error.get('message') or error))[:600].rstrip('. ')}."
    text = " ".join(str(error.get(key) or "") for key in ("code", "type", "message")).lower()
    hint = headers.get("x-should-retry")
    if status == 402 or _QUOTA.search(text):
        return Pause(f"quota exhausted: {said} Add credit, then resume.")
    if _FILTER.search(text):
        return RowFault(f"content_filter: {said}")
    if status == 413 or _OVERFLOW.search(text):
        return RowFault(f"context overflow: {said} Shorten the row, or use a larger model.")
    if status == 429:
        return RateLimited(f"rate limit: {said}", headers=headers)
    if hint == "true" or (hint != "false" and (status >= 500 or status in (408, 409))):
        return PassingFault(f"server error: {said}", headers=headers)
    if status in (401, 403):
        return JobFault(f"key refused: {said} Check OPENAI_API_KEY, or the model's api_key=.")
    if status == 404 or _MODEL.search(text):
        return JobFault(f"model not found: {said} Check the model's name, base_url and api.")
    if _SCHEMA.search(text):
        return FormatRefused(
            f"schema refused: {said} Simplify output_schema, or use another model."
        )
    if _SETTING.search(text):
        return JobFault(f"setting refused: {said} Change the model's parameters.")
    return Rejected(f"request rejected: {said}")
