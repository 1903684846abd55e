"""Between the SDK's conversation items and transcript events, in both directions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from nbagents._backends.conversation import UNENDED
from nbagents._backends.external import storable
from nbagents._core.events import Event, history
from nbagents._core.faults import ToolBroken
from nbagents._core.values import Json, as_text, dumps, plain
from nbagents._core.work import Context
from nbagents._tools import failures

_TOOL_FAILED = "An error occurred while running the tool"  # The SDK gives no other sign.
_NOT_ARGUMENTS = ("id", "call_id", "type", "status", "output", "result", "results", "outputs")


def replay(transcript: Sequence[Event]) -> list[Json]:
    """Return an agent's earlier turns as input items."""
    events = history(transcript)
    outputs = {e.data["id"]: e.data["output"] for e in events if e.kind == "tool_result"}
    items: list[Json] = []
    for _, kind, _, _, data in events:
        if kind == "tool_call":
            call, output = {"call_id": data["id"]}, outputs.get(data["id"], UNENDED)
            named = {"name": data["name"], "arguments": data["arguments"]}
            items.append({"type": "function_call", **call, **named})
            items.append({"type": "function_call_output", **call, "output": output})
        elif kind != "tool_result":
            role = "assistant" if kind == "message" else "user"
            items.append({"role": role, "content": data["text"]})
    return items


class ItemRecorder:
    """The writer of an SDK run's items into the agent's transcript."""

    def __init__(self, context: Context) -> None:
        self._emit = context.emit
        self._open: dict[str, str] = {}  # the tool of each call that has no result yet
        self.denied: set[str] = set()
        self._raised: dict[str, bool] = {}  # for each call whose tool raised: is the tool broken?

    def said(self, items: Iterable[Json], handoffs: Collection[str]) -> None:
        """Record a model's reply. Its handoffs are recorded when they happen."""
        for item in items:
            kind = item.get("type", "")
            if kind in ("message", "reasoning"):
                parts = item.get("content" if kind == "message" else "summary") or ()
                if text := "".join(part.get("text") or part.get("refusal") or "" for part in parts):
                    self._emit(kind, text=storable(text))
            elif kind.endswith("_call") and item.get("name") not in handoffs:
                self._call(item)

    def _call(self, item: Json) -> None:
        call = item.get("call_id") or item.get("id", "")
        name = item.get("name") or item["type"].removesuffix("_call")
        name = f"mcp__{item['server_label']}__{name}" if "server_label" in item else name
        own = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
        arguments = item.get("arguments") if "arguments" in item else dumps(plain(own))
        self._emit("tool_call", id=call, name=name, arguments=storable(as_text(arguments) or "{}"))
        self._open[call] = name
        if "call_id" not in item:  # A hosted tool has already run, on the server.
            output = item.get("output") or item.get("error") or item.get("status")
            self.answered(call, output, failed=item.get("status") == "failed")

    def raised(self, call: str, error: Exception, arguments: str) -> None:
        """Note what an exception means. The SDK keeps its text out of the transcript."""
        judged = failures.of_exception(error, {"arguments": arguments})
        self._raised[call] = isinstance(judged, ToolBroken)

    def answered(self, call: str, output: Any, *, failed: bool = False) -> None:
        if (name := self._open.pop(call, None)) is not None:
            text = _text(plain(output))
            how: dict[str, Any] = {
                "failed": failed or call in self.denied or text.startswith(_TOOL_FAILED)
            }
            if call in self._raised:
                how = {"failed": True, "broken": self._raised.pop(call)}
            self._emit("tool_result", id=call, name=name, output=storable(text), **how)

    def catch_up(self, items: Iterable[Any]) -> None:
        """Record results that no hook announces, such as that of a denied call."""
        for item in items if self._open else ():
            if isinstance(item, dict) and str(item.get("type")).endswith("_output"):
                self.answered(item.get("call_id", ""), item.get("output"))


def _text(output: Any) -> str:
    """An MCP tool returns its text in parts."""
    parts = output if isinstance(output, list) and output else [output]
    if all(isinstance(p, dict) and p.get("type") in ("text", "input_text") for p in parts):
        return "\n".join(as_text(part.get("text")) for part in parts)
    return as_text(output)
