"""Requests for approval, as cards in the dashboard."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._engine.approvals import Approval
from nbagents._ui import markup, style
from nbagents._ui.dashboard.form import Form
from nbagents._ui.widgets import Action, Widgets

_CARDS = 3
_DOUBLE_CLICK_SECONDS = 0.5
# An animation starts again only under another name, so a card that moves swaps its class.
_SHEET = style.sheet("""
.nba .nba-moved { animation: nba-moved .6s step-end }
@keyframes nba-moved { from { pointer-events: none; opacity: .6 } }
.nba .nba-request .nba-line, .nba .nba-decided .nba-line { flex-wrap: wrap }
.nba .nba-reason.nba-grow { min-width: 190px }
.nba .nba-decided { position: relative; margin-top: 10px; padding: 10px 12px; border-radius: 6px;
  border: 1px dashed var(--line) }
.nba .nba-decided > * { visibility: hidden }
.nba .nba-decided::after { content: "Decided. Another request waits.";
  position: absolute; inset: 10px 12px; color: var(--muted) }
.nba .nba-entry { gap: 2px; max-width: 640px }
.nba .nba-entry > .jupyter-widgets { width: auto }
.nba .nba-entry > .nba-grow { flex: none }
.nba .nba-entry .widget-checkbox { height: auto; line-height: 22px }
.nba .nba-entry .widget-checkbox label { white-space: normal; color: inherit }
.nba .nba-wrong :is(input[type=text], textarea, select) { border-color: #e5534b }
.nba .nba-error { color: color-mix(in srgb, #e5534b 75%, var(--ink)); font-weight: 500 }
.nba .nba-error:has(.widget-html-content:empty) { display: none }
""")


class Requests:
    """The cards of the requests that wait for approval.

    A card belongs to one request for good, so a late click cannot approve another. It keeps its
    place too: a decided card leaves a gap above the others, which the next request fills.
    """

    def __init__(self, maker: Widgets, open_agent: Callable[[str], None]) -> None:
        self._maker, self._open_agent = maker, open_agent
        self._cards: list[_Card] = []
        self._places: list[Any] = []  # A box draws again every child after one that has changed.
        self._clicked = 0.0  # when a click last decided a request
        self._more = maker.html()
        self.widget = maker.stack(self._more, classes="nba-requests")

    def refresh(self, pending: Sequence[Approval]) -> None:
        if pending and not self._places:
            self._places = [self._maker.stack() for _ in range(_CARDS)]
            self.widget.children = (self._maker.html(_SHEET), *self._places, self._more)
        cards, shown = self._cards, {card.request for card in self._cards}
        waiting = (request for request in pending if request not in shown)
        for at in range(_CARDS):
            if at < len(cards) and cards[at].request in pending:
                continue
            if request := next(waiting, None):
                self._place(at, _Card(self._maker, request, self._decide, self._open_agent))
            elif at < len(cards):
                cards[at].hide()
        while cards and cards[-1].request not in pending:
            self._places[len(cards) - 1].children = ()
            self._maker.discard(cards.pop().widget)
        more = len(pending) - _CARDS
        note = f"! {markup.count(more, 'more request')} waiting"
        self._more.value = markup.note(note, "warn") if more > 0 else ""

    def _place(self, at: int, card: _Card) -> None:
        for below in self._cards[at + 1 :]:  # The new card may have another height.
            below.pause_clicks()
        self._places[at].children = (card.widget,)
        for old in self._cards[at : at + 1]:
            self._maker.discard(old.widget)
        self._cards[at : at + 1] = [card]

    def _decide(self, card: _Card, decide: Action) -> None:
        try:
            if self._clicked < card.drawn and (
                time.monotonic() - self._clicked < _DOUBLE_CLICK_SECONDS
            ):
                raise AgentsError("This request is new, so that click was ignored. Read it first.")
            card.complain("")
            decide()
            self._clicked = time.monotonic()
        except AgentsError as error:
            card.complain(str(error))


class _Card:
    """One request, with its form and its buttons."""

    def __init__(
        self,
        maker: Widgets,
        request: Approval,
        decide: Callable[[_Card, Action], None],
        open_agent: Callable[[str], None],
    ) -> None:
        self.request, self.drawn = request, time.monotonic()
        self._pause = "nba-new"
        self._form = Form(maker, request.schema)
        self._answer = maker.field("Your answer") if request.kind == "question" else None
        self._problem = maker.html(classes="nba-error")
        reason = maker.field("Reason for denying (optional)").add_class("nba-reason")

        def button(text: str, action: Action, classes: str = "") -> Any:
            return maker.submit(text, functools.partial(decide, self, action), classes)

        verb = "Answer" if self._answer or request.schema else "Approve"
        self._buttons = [
            button(verb, lambda: self._approve(for_job=False), "nba-primary"),
            button(f"{verb} for the whole job", lambda: self._approve(for_job=True)),
            button("Deny", lambda: request.deny(reason.value.strip())),
            maker.button("Open agent", lambda: open_agent(request.agent_id)),
        ]
        self.widget = maker.stack(
            maker.html(_about(request)),
            *([maker.line(self._answer)] if self._answer else self._form.rows),
            maker.line(*self._buttons[:2], reason, *self._buttons[2:]),
            self._problem,
            classes=f"nba-request nba-warn nba-stack {self._pause}",
        )

    def complain(self, problem: str) -> None:
        self._problem.value = markup.text(problem)

    def pause_clicks(self) -> None:
        self._pause, old = "nba-moved" if self._pause == "nba-new" else "nba-new", self._pause
        with self.widget.hold_sync():
            self.widget.add_class(self._pause).remove_class(old)

    def hide(self) -> None:
        """Leave a gap of the card's size."""
        with self.widget.hold_sync():
            self.widget.add_class("nba-decided").remove_class("nba-request")
        for button in self._buttons:
            button.disabled = True

    def _approve(self, *, for_job: bool) -> None:
        if self._answer is None:
            answer: Any = self._form.answer() if self.request.schema else None
        elif not (answer := self._answer.value.strip()):
            raise AgentsError("Type an answer first, or deny the question.")
        self.request.approve(answer, for_job=for_job)


def _about(request: Approval) -> str:
    name = markup.text(markup.agent_name(request.nickname, request.role))
    repeated = request.kind == "elicitation" and request.title.endswith(request.detail)
    return (
        f'<div class="nba-row"><b>! Approval needed in {name}</b> '
        f'<span class="nba-muted nba-clip">{markup.short(request.item_id)}</span></div>'
        f"{markup.folded(request.title)}"
        f"{'' if repeated else markup.in_full(request.detail, diff=request.kind == 'patch')}"
        f'<div class="nba-muted">“For the whole job” covers {markup.text(request.covers)}.</div>'
    )
