"""From the lines of ``codex exec --json`` to transcript events, an answer or a fault."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from nbagents._backends.external import storable
from nbagents._core.faults import (
    Fault,
    JobFault,
    Overflow,
    PassingFault,
    Pause,
    Rejected,
    RowFault,
    Unreachable,
)
from nbagents._core.model import Tokens
from nbagents._core.secrets import redact
from nbagents._core.values import Json, as_text, dumps
from nbagents._models.http_faults import classify

_TOOLS = {
    "command_execution": "shell",
    "file_change": "apply_patch",
    "mcp_tool_call": "mcp__{server}__{tool}",
    "web_search": "web_search",
    "todo_list": "update_plan",
    "collab_tool_call": "{tool}",
}
_NOT_ARGUMENTS = ("id", "type", "status", "tool", "aggregated_output", "exit_code", "agents_states")
_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_STATUS = re.compile(r"status:? (\d{3})\b")
_NO_QUOTA = re.compile(r"usage limit|quota exceeded|out of credits", re.IGNORECASE)
_NO_SERVER = re.compile(r"error sending request|connection failed", re.IGNORECASE)
_PASSING = re.compile(r"stream disconnected|high demand|at capacity|timed out", re.IGNORECASE)


def parse(line: bytes, hide: Callable[[str], str] = redact) -> Json:
    """Return the event on one line, with no key in it and nothing that JSON cannot store."""
    text = hide(line.decode(errors="replace"))
    with contextlib.suppress(ValueError, RecursionError):
        event = json.loads(dumps(json.loads(text)))
        if isinstance(event, dict) and isinstance(event.get("type"), str):
            return event
    raise _garbage(text)


def _garbage(text: str) -> RowFault:
    shown = repr(text.strip()[:200])
    return RowFault(f"unreadable output: Codex wrote {shown}, which is no event.", billed=True)


class Turn:
    """What one run of Codex has said so far. ``label`` keeps its call ids apart from others'."""

    def __init__(self, emit: Callable[..., None], label: str) -> None:
        self._emit, self._label = emit, label
        self._calls: set[str] = set()
        self.thread: str | None = None
        self.answer = ""
        self.total: Tokens | None = None  # of the whole thread, with its earlier turns
        self.failure: str | None = None
        self.completed = False
        self.worked = False  # The model has said or done something, which must not be repeated.

    @property
    def ended(self) -> bool:
        return self.completed or self.failure is not None

    def read(self, event: Json) -> bool:
        """Take in an event, and say if it is of a known kind."""
        try:
            return self._read(event["type"], event)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise _garbage(dumps(event)) from None

    def _read(self, kind: str, event: Json) -> bool:
        if kind in ("item.started", "item.updated", "item.completed"):
            return self._item(event["item"], done=kind == "item.completed")
        if kind == "thread.started":
            self.thread = as_text(event["thread_id"])
        elif kind == "error":
            self._emit("error", text=_text(event["message"]))
        elif kind == "turn.failed":
            self.failure = _text(event["error"]["message"])
        elif kind == "turn.completed":
            self.completed = True
            if usage := event.get("usage"):
                self.total = Tokens(*(int(usage.get(name) or 0) for name in _USAGE))
        else:
            return kind == "turn.started"
        return True

    def _item(self, item: Json, *, done: bool) -> bool:
        kind = item["type"]
        self.worked |= kind != "error"
        if kind in _TOOLS:
            self._tool(item, done)
        elif kind not in ("agent_message", "reasoning", "error"):
            return False
        elif done and kind == "agent_message":
            self.answer = as_text(item["text"])
            self._emit("message", text=self.answer)
        elif done:
            self._emit(kind, text=_text(item["message" if kind == "error" else "text"]))
        return True

    def _tool(self, item: Json, done: bool) -> None:
        call = {"id": f"{self._label}-{item['id']}", "name": _TOOLS[item["type"]].format_map(item)}
        # A web search has no query until it is over.
        if call["id"] not in self._calls and (done or item["type"] != "web_search"):
            self._calls.add(call["id"])
            own = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
            self._emit("tool_call", **call, arguments=dumps(item.get("arguments", own) or {}))
        if done:
            failed = item.get("status") in ("failed", "declined")
            self._emit("tool_result", **call, output=_text(_output(item)), failed=failed)

    def fault(self, code: int | None, stderr: str) -> Fault | None:
        """Return what went wrong. An ``error`` event alone may be a warning or a retry."""
        if self.failure is not None:
            fault = _blame(self.failure)
        elif self.completed and not code:
            return None
        else:
            said = f"Codex exited with code {code} and no answer. {stderr}".strip()
            # Without a thread it never started, which is likely to be so for every row.
            kind = RowFault if self.thread or not code else Rejected
            fault = (PassingFault if "database is locked" in stderr else kind)(f"crash: {said}")
        if self.worked and isinstance(fault, PassingFault) and not isinstance(fault, Unreachable):
            fault = RowFault(f"{fault} It had begun its work, so it was not run again.")
        fault.billed = self.worked
        return fault


def _text(value: Any) -> str:
    return storable(as_text(value))


def _output(item: Json) -> Any:
    if item["type"] == "command_execution":
        code = item.get("exit_code")
        head = "It did not run" if code is None else f"Exit code {code}"
        return f"{head}\n{item.get('aggregated_output') or ''}"
    if item.get("error"):
        return item["error"]["message"]
    if result := item.get("result"):
        parts = [part.get("text", f"[{part.get('type')}]") for part in result.get("content") or ()]
        return "\n".join(parts) or result.get("structured_content")
    return item.get("agents_states") or item.get("items") or item.get("status") or "completed"


def _blame(message: str) -> Fault:
    """Codex gives only text: the body of a 400, a sentence with the status, or its own words."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return classify(400, json.loads(message)["error"])
    said = f"Codex says: {message[:600].rstrip('. ')}."
    status = int(found[1]) if (found := _STATUS.search(message)) else None
    if _NO_QUOTA.search(message):
        return Pause(f"quota exhausted: {said} Resume when there is more.")
    if status in (401, 403):
        return JobFault(f"key refused: {said} Run `codex login`, or set CODEX_API_KEY.")
    if status:
        return classify(status, message)
    if "context window" in message:
        return Overflow(f"context overflow: {said}")
    if _NO_SERVER.search(message):
        return Unreachable(f"server unreachable: {said}")
    return (PassingFault if _PASSING.search(message) else Rejected)(f"turn failed: {said}")
