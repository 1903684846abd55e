"""Small pieces of HTML. Every argument called ``value`` is escaped; ``html`` is not."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from nbagents._core.secrets import redact
from nbagents._core.state import Usage
from nbagents._core.values import as_text, encodable
from nbagents._ui import style

TONES = {
    "running": "busy",
    "completed": "ok",
    "reused": "reused",
    "failed": "bad",
    "waiting": "warn",
    "paused": "warn",
    "cancelled": "idle",
    "pending": "idle",
    "batch sent": "busy",
}
_FOLD_CHARACTERS, _FOLD_LINES, _LONGEST = 500, 8, 20_000
# Control codes and direction overrides could make a command read as another.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A user name or a backslash before the host could make an address read as another site's.
_ADDRESS = re.compile(r"(https?://([^\s/?#@\\]+)(?:[/?#]\S*)?)( \(unchecked\))?", re.IGNORECASE)
_DIFF_TONES = {"+": "ok", "-": "bad", "@": "busy"}


def visible(value: Any) -> str:
    """Return a value as text that is safe to print, with no key in it."""
    raw = redact(encodable(as_text(value))).replace("\r\n", "\n")
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], raw)


def text(value: Any) -> str:
    return escape(visible(value))


def one_line(value: Any, limit: int = 160) -> str:
    """Return plain text, not HTML."""
    line = " ".join(visible(value)[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def short(value: Any, limit: int = 160) -> str:
    return escape(one_line(value, limit))


def hoverable(value: Any, shown: str | None = None) -> str:
    """Return the start of a value, or ``shown``, with more of it under the pointer."""
    return f'<span title="{short(value, 500)}">{short(shown or value)}</span>'


def source(value: Any, *, whole: bool) -> str:
    """Return where a value was read. A web address is a link."""
    if not (found := _ADDRESS.fullmatch(visible(value))):
        return text(value) if whole else hoverable(value)
    address, host, remark = (escape(part) for part in found.groups(""))
    return (
        f'<a href="{address}" title="{address}" target="_blank" rel="noopener noreferrer">'
        f"{address if whole else host}</a>{remark}"
    )


def folded(value: Any, *, code: bool = False) -> str:
    """Return a block of text. Past a few lines, the rest opens on a click."""
    whole = visible(value)
    block = f'<pre class="nba-text{" nba-code" * code}">{{}}</pre>'.format
    start = "\n".join(whole[:_FOLD_CHARACTERS].split("\n")[:_FOLD_LINES])
    rest = whole[len(start) :]
    if not rest.strip():
        return block(escape(start)) if start.strip() else ""
    shown = rest[:_LONGEST]
    if len(rest) > _LONGEST:
        shown += f"\n… {len(rest) - _LONGEST:,} more are in job.transcript(...)"
    return block(escape(start)) + details(count(len(rest), "more character"), block(escape(shown)))


def in_full(value: Any, *, diff: bool = False) -> str:
    """Return what a person is asked to approve. It scrolls, and nothing is left out."""
    lines = shown.removesuffix("\n").split("\n") if (shown := text(value)) else []
    if diff:
        lines = [
            f'<span class="nba-{_DIFF_TONES[line[0]]}">{line}</span>'
            if line[:1] in _DIFF_TONES
            else line
            for line in lines
        ]
    return '<pre class="nba-text nba-code">{}</pre>'.format("\n".join(lines)) if lines else ""


def details(value: Any, html: str, *, opened: bool = False) -> str:
    return f"<details{' open' * opened}><summary>{text(value)}</summary>{html}</details>"


def label(value: Any) -> str:
    return f'<div class="nba-label">{short(value)}</div>'


def note(value: Any, tone: str) -> str:
    return f'<div class="nba-note nba-{tone}">{folded(value)}</div>'


def pill(status: str) -> str:
    return f'<span class="nba-pill nba-{TONES.get(status, "idle")}">{text(status)}</span>'


def dot(status: str) -> str:
    return f'<span class="nba-dot nba-{TONES.get(status, "idle")}"></span>'


def bar(shares: Iterable[tuple[str, float]]) -> str:
    """Return a bar of (tone, fraction) parts."""
    parts = "".join(
        f'<span class="nba-{tone}" style="width: {share:.2%}; min-width: 2px"></span>'
        for tone, share in shares
        if share
    )
    return f'<div class="nba-bar">{parts}</div>'


def table(rows: Iterable[Sequence[str]], widths: Sequence[str], head: Sequence[str] = ()) -> str:
    """Lay out cells that are HTML already. A table without a ``head`` is set as a chart."""
    columns = "".join(f'<col style="width: {width}">' for width in widths)
    titles = "".join(f"<th>{short(name, 60)}</th>" for name in head)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return (
        f'<table class="nba-table{" nba-chart" * (not head)}"><colgroup>{columns}</colgroup>'
        f"{titles and f'<thead><tr>{titles}</tr></thead>'}<tbody>{body}</tbody></table>"
    )


def card(html: str) -> str:
    return f'<div class="{" ".join(style.ROOT)}">{style.BASE}{html}</div>'


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def spending(usage: Usage) -> str:
    """Return the reported cost, and apart from it what is only reserved."""
    return money(usage.cost) + (f" + {money(usage.reserved)} reserved" if usage.reserved else "")


def money(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    if 0 < cost < 0.0001:
        return "under $0.0001"
    return f"${cost:,.{2 if cost >= 1 or round(cost, 10) == round(cost, 2) else 4}f}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(1, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def agent_name(nickname: str | None, role: str | None) -> str:
    """Return plain text: ``Ash [reviewer]``, else ``Ash``, ``[reviewer]`` or ``Agent``."""
    nickname, role = one_line(nickname or "", 40), one_line(role or "", 40)
    return f"{nickname} {role and f'[{role}]'}".strip() or "Agent"
