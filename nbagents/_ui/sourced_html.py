"""A ``Sourced`` value with its quote and its source, as one piece of HTML."""

from __future__ import annotations

from typing import Any

from nbagents._core.records import JobInfo
from nbagents._core.sourced import companions
from nbagents._core.values import Json
from nbagents._tables.sourced_values import owners
from nbagents._ui import markup

_IN_A_LINE = 3


class SourcedFields:
    """Draws a job's ``Sourced`` fields. ``answers`` are all its fields but sources and quotes."""

    def __init__(self, info: JobInfo) -> None:
        self._companions = companions(info.result_schema)
        self.beside = owners(info.result_schema).keys()
        self.answers = [field.name for field in info.fields if field.name not in self.beside]

    def __contains__(self, name: str) -> bool:
        return name in self._companions

    def in_a_line(self, name: str, values: Json) -> str:
        """Return what follows a value in a table. The quote comes last, since it may be cut off."""
        if name not in self:
            return ""
        entries = self._entries(name, values)[:_IN_A_LINE]
        links = dict.fromkeys(
            markup.source(source, whole=False) for _, source, _ in entries if source
        )
        quotes = [markup.hoverable(f"“{quote}”") for _, _, quote in entries if quote]
        parts = " ".join([*links, *quotes])
        return parts and f'<span class="nba-muted nba-source"> {parts}</span>'

    def in_full(self, name: str, values: Json) -> str:
        html = ""
        for value, source, quote in self._entries(name, values):
            html += f'<pre class="nba-text">{markup.text(value) or "–"}</pre>'
            lines = [f"“{markup.text(quote)}”"] if quote else []
            lines += [markup.source(source, whole=True)] if source else []
            if lines:
                html += f'<div class="nba-quoted">{"<br>".join(lines)}</div>'
        return html

    def _entries(self, name: str, values: Json) -> list[tuple[Any, ...]]:
        """A list of ``Sourced`` values has a source and a quote for each."""
        parts: list[Any] = [values.get(key) for key in (name, *self._companions[name])]
        if all(isinstance(part, list) and len(part) == len(parts[0]) > 0 for part in parts):
            return list(zip(*parts, strict=True))
        return [tuple(parts)]
