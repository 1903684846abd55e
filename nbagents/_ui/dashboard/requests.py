"""Requests for approval, as cards in the dashboard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field, fields_of
from nbagents._core.values import as_text
from nbagents._engine.approvals import Approval
from nbagents._ui import markup
from nbagents._ui.forms import form_answer, form_label
from nbagents._ui.widgets import Widgets

_CARDS = 3


class Requests:
    """The cards of the requests that wait for approval.

    A card belongs to one request for good, so a late click cannot approve another.
    """

    def __init__(self, maker: Widgets, open_agent: Callable[[str], None]) -> None:
        self._maker, self._open_agent = maker, open_agent
        self._cards: dict[Approval, Any] = {}
        self._more = maker.html()
        self.widget = maker.stack(self._more)

    def refresh(self, pending: Sequence[Approval]) -> None:
        old = self._cards
        self._cards = {one: old.pop(one, None) or self._card(one) for one in pending[:_CARDS]}
        self.widget.children = (*self._cards.values(), self._more)
        for card in old.values():
            self._maker.discard(card)
        more = len(pending) - _CARDS
        waiting = f"! {markup.count(more, 'more request')} waiting"
        self._more.value = markup.note(waiting, "warn") if more > 0 else ""

    def _card(self, request: Approval) -> Any:
        maker = self._maker
        asks = request.kind == "question" or bool(request.schema)
        rows, answer = self._form(request)
        reason = maker.field("Reason for denying (optional)")

        def approve(*, for_job: bool) -> None:
            if request.kind == "question" and not answer():
                raise AgentsError("Type an answer first, or deny the question.")
            request.approve(answer(), for_job=for_job)

        verb = "Answer" if asks else "Approve"
        buttons = maker.line(
            maker.button(verb, lambda: approve(for_job=False), "nba-primary"),
            maker.button(f"{verb} for the whole job", lambda: approve(for_job=True)),
            reason,
            maker.button("Deny", lambda: request.deny(reason.value.strip())),
            maker.button("Open agent", lambda: self._open_agent(request.agent_id)),
        )
        about = maker.html(_about(request))
        return maker.stack(about, *rows, buttons, classes="nba-request nba-warn nba-stack")

    def _form(self, request: Approval) -> tuple[list[Any], Callable[[], Any]]:
        """Return the rows that take an answer, and a function that reads it."""
        maker, schema = self._maker, request.schema
        if request.kind == "question":
            text = maker.field("Your answer")
            return [maker.line(text)], lambda: text.value.strip()
        if not schema:
            return [], lambda: None
        inputs = {field: self._input(field) for field in fields_of(schema)}
        rows = [
            maker.line(maker.html(markup.short(form_label(field, schema)), "nba-field"), widget)
            for field, widget in inputs.items()
        ]
        return rows, lambda: form_answer({field: box.value for field, box in inputs.items()})

    def _input(self, field: Field) -> Any:
        if choices := ("yes", "no") if field.kind == "boolean" else field.choices:
            options = list(dict.fromkeys(["", *map(as_text, choices)]))
            return self._maker.make(widgets.Dropdown, "nba-grow", options=options)
        return self._maker.field("JSON" if field.kind == "other" else field.kind)


def _about(request: Approval) -> str:
    name = markup.text(markup.agent_name(request.nickname, request.role))
    return (
        f'<div class="nba-row"><b>! Approval needed in {name}</b> '
        f'<span class="nba-muted nba-clip">{markup.short(request.item_id)}</span></div>'
        f"{markup.folded(request.title)}"
        f"{markup.in_full(request.detail, diff=request.kind == 'patch')}"
    )
