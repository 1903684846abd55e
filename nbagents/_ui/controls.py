"""What a view may read of a job, and do to it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from nbagents._core.events import Event
from nbagents._core.fields import Field
from nbagents._core.state import JobState
from nbagents._core.values import Json, as_text

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class Request(Protocol):
    """A request for approval."""

    @property
    def kind(self) -> str: ...

    title: str
    detail: str
    schema: Json | None
    nickname: str
    role: str
    agent_id: str
    item_id: str | None

    def approve(self, answer: Any = None, *, for_job: bool = False) -> None: ...

    def deny(self, reason: str = "") -> None: ...


class Controls(Protocol):
    state: JobState

    def running(self) -> bool: ...

    def requests(self) -> Sequence[Request]: ...

    def cells(self, row: int) -> Json:
        """Return the part of a row that the model sees."""

    def events(self, agent_id: str) -> list[Event]: ...

    def max_cost(self) -> float | None: ...

    def source(self) -> str:
        """Return Python code that gives this job, in a new process too."""

    def cancel(self) -> None: ...

    def resume(self, max_cost: float | None) -> None: ...

    def retry(self) -> None: ...

    def send(self, agent_id: str, message: str) -> concurrent.futures.Future[str]: ...

    def fork(self, agent_id: str) -> str:
        """Return the copy's id."""


def form_answer(typed: Mapping[Field, str]) -> Json:
    """Read what a person typed into a form. The request's own schema then judges it."""
    return {
        field.name: _value(field, text.strip()) for field, text in typed.items() if text.strip()
    }


def _value(field: Field, text: str) -> Any:
    if field.kind == "choice":
        return next((choice for choice in field.choices if as_text(choice) == text), text)
    if field.kind == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    if field.kind in ("integer", "number", "other"):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text


def form_label(field: Field, schema: Json) -> str:
    node = schema.get("properties", {}).get(field.name, {})
    about = f": {node['description']}" if node.get("description") else ""
    optional = "" if field.name in schema.get("required", ()) else " (optional)"
    return f"{node.get('title') or field.name}{optional}{about}"
