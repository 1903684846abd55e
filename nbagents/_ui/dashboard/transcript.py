"""An agent's events as HTML."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from nbagents._core.events import NO_ROW, Event
from nbagents._core.state import AgentInfo
from nbagents._core.values import Json, as_text
from nbagents._engine.dependencies import WROTE
from nbagents._ui import markup, thumbnails
from nbagents._ui.controls import Controls

_EVENTS = 300  # shown at once; a longer stretch loses its middle
_INTERACTIONS = {
    "spawn": "spawned",
    "input": "sent input to",
    "waiting": "is waiting for",
    "resume": "resumed",
    "close": "closed",
}
# kind: (title, tone, the key of its text)
_PLAIN = {
    "message": ("said", "busy", "text"),
    "reasoning": ("reasoned", "idle", "text"),
    "retry": ("retried", "warn", "error"),
    "repair": ("was asked to repair its answer", "warn", "text"),
    "mended": ("had its answer mended", "warn", "text"),
    "reminder": ("was reminded", "warn", "text"),
    "notice": ("gave a notice", "warn", "text"),
    "error": ("met an error", "bad", "text"),
    "failed": ("failed", "bad", "error"),
    "requeued": ("stopped, and its row is pending", "idle", "reason"),
    "replayed": ("took a stored reply, which is not paid for again", "idle nba-quiet", ""),
    "resumed": ("resumed", "busy", ""),
    "thread": ("started a thread", "idle", "id"),
}


def heading(agent: AgentInfo, item: str, job: str) -> str:
    usage = f"{agent.input_tokens:,} tokens in, {agent.output_tokens:,} out"
    facts = [markup.short(item, 60), usage, markup.money(agent.cost), markup.text(agent.id)]
    facts.insert(0, agent.fork_of and f"fork of {markup.short(agent.fork_of, 40)}")
    facts.insert(0, job and f"in job {markup.text(job[:8])}")
    return (
        f'<div class="nba-row"><b style="flex: none">'
        f"{markup.text(markup.agent_name(agent.nickname, agent.role))}</b> "
        f"{markup.pill(agent.status)} "
        f'<span class="nba-muted nba-clip">{" · ".join(filter(None, facts))}</span></div>'
    )


def row_of(controls: Controls, agent: AgentInfo) -> str:
    if agent.row == NO_ROW:
        return ""
    pictures = thumbnails.of_row(controls.job, agent.row)
    return _entry("Row", "idle", _pairs(controls.cells(agent.row)) + pictures)


def entries(agent: AgentInfo | None, events: Sequence[Event], began: float) -> str:
    """Without ``agent``, the events are about a row that has none yet."""
    events = [event for event in events if event.kind != "sample"]
    if (extra := len(events) - _EVENTS) > 0:
        gap = _entry(f"{markup.count(extra, 'more event')} in job.transcript(...)", "idle", "")
        first, last = events[:20], events[20 + extra :]
        return entries(agent, first, began) + gap + entries(agent, last, began)
    name = markup.agent_name(agent.nickname, "" if agent.nickname else agent.role) if agent else ""
    parts = []
    for event in events:
        title, tone, body = _describe(event.kind, event.data)
        if event.kind == "forked" and "turns" not in event.data:
            body = _inherited(event.data)
        subject = _subject(event) or name or "The row"
        parts.append(_entry(f"{subject} {title}", tone, body, f"+{event.at - began:,.1f} s"))
    return "".join(parts)


def _subject(event: Event) -> str:
    """Name what acted, if no agent did. A batch is paid for before its row's agent starts."""
    if event.kind == "usage" and "line" in event.data:
        return "A request in a batch"
    return {"batch": "The row", "edited": "A follow-up"}.get(event.kind, "")


def _inherited(fork: Json) -> str:
    """Return the history that a fork began with."""
    events, parts = fork["events"], []
    if (extra := len(events) - _EVENTS) > 0:
        parts.append(
            _entry(f"{markup.count(extra, 'more event')} in job.transcript(...)", "idle", "")
        )
    for kind, data in events[-_EVENTS:]:
        title, tone, body = _describe(kind, data)
        parts.append(_entry(f"{fork['source']} {title}", tone, body))
    return markup.details("History before the fork", "".join(parts), opened=True)


def _entry(title: str, tone: str, body: str, when: str = "") -> str:
    head = f"<b>{markup.short(title, 240)}</b> <small>{when}</small>"
    return f'<div class="nba-event nba-{tone}"><div>{head}</div>{body}</div>'


def _describe(kind: str, data: Json) -> tuple[str, str, str]:
    """Return an event's title (plain text), tone and body (HTML)."""
    match kind:
        case _ if kind in _PLAIN:
            title, tone, key = _PLAIN[kind]
            return title, tone, markup.folded(data.get(key))
        case "spawned":
            return "spawned", "idle", markup.folded(data.get("model"))
        case "forked" if "turns" in data:
            return f"went on after turn {data['turns']} of {data['source']}", "idle", ""
        case "forked":
            history = markup.count(len(data["events"]), "event")
            return f"was forked from {data['source']}, with {history}", "idle", ""
        case "prompt":
            system = markup.folded(data.get("instructions"), code=True)
            system = system and markup.details("Instructions", system)
            return "was asked", "idle", markup.folded(data["text"]) + system
        case "tool_call":
            return f"called {data['name']}", "busy", _pairs(data["arguments"])
        case "tool_result":
            title, tone = ("an error", "bad") if data.get("failed") else ("a result", "idle")
            return (
                f"got {title} from {data['name']}",
                tone,
                markup.folded(data["output"], code=True),
            )
        case "usage":
            tokens = f"{data['input_tokens']:,} tokens in and {data['output_tokens']:,} out"
            kept = data.get("reserved")
            cost = f"{markup.money(kept)} reserved" if kept else markup.money(data["cost"])
            return f"used {tokens}, {cost}", "idle nba-quiet", ""
        case "packed":
            return f"was sent as {data['id']} in a pack of {data['rows']} rows", "idle", ""
        case "batch":
            return _back_from_batch(data.get("tried", {}))
        case "edited":
            names = [name.removeprefix(WROTE) for name in data["files"]]
            return (
                f"has changed {markup.count(len(names), 'file')}",
                "idle",
                markup.folded("\n".join(names), code=True),
            )
        case "approval":
            return f"asked: {data['title']}", "warn", markup.folded(data["detail"], code=True)
        case "decision":
            verdict, tone = ("approved", "ok") if data["approved"] else ("denied", "bad")
            why = markup.folded(data.get("reason")) + markup.folded(data.get("answer"))
            return f"was {verdict} by the {data['by']}", tone, why
        case "interaction":
            verb = _INTERACTIONS.get(data["action"], data["action"])
            tone = "warn" if data["action"] == "waiting" else "busy"
            others = ", ".join(data["targets"]) or "nobody"
            return f"{verb} {others}", tone, markup.folded(data.get("text"))
        case "part":
            return data["text"], "ok" if "result" in data else "warn", ""
        case "handoff":
            return f"handed off from {data['source']} to {data['target']}", "busy", ""
        case "completed":
            return "completed", "ok", _pairs(data["result"])
        case "closed":
            tone = "bad" if data.get("error") else markup.TONES.get(data["status"], "idle")
            return f"closed ({data['status']})", tone, markup.folded(data.get("error"))
    return f"sent a {kind} event", "idle", markup.details("Data", markup.folded(data, code=True))


def _back_from_batch(tried: Json) -> tuple[str, str, str]:
    title = "came back from a batch"
    if "error" in tried:
        return f"{title} with an error, to be sent again", "warn", markup.folded(tried["error"])
    if "packs" in tried:
        return f"{title} without an answer from its pack, to be sent again", "warn", ""
    if "cut" in tried:
        cut = f"cut off at {markup.count(tried['cut'], 'token')}"
        return f"{title} {cut}, to be sent again with more room", "warn", ""
    return title, "idle", ""


def _pairs(value: Any) -> str:
    """Show an object, or the JSON of one, as a line for each key."""
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        found = None
    if isinstance(found, dict):
        value = "\n".join(f"{key}: {as_text(item)}" for key, item in found.items())
    return markup.folded(value, code=True)
