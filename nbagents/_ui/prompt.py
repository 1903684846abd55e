"""Requests for approval, asked at a prompt."""

from __future__ import annotations

import sys

from tqdm import tqdm

from nbagents._core.errors import AgentsError
from nbagents._core.fields import fields_of
from nbagents._core.values import as_text
from nbagents._engine.approvals import Approval
from nbagents._ui import kernel, markup
from nbagents._ui.forms import form_answer, form_label

_CHOICES = "[y] approve, [a] approve for the whole job, [n] deny: "


def ask(request: Approval, waiting: int) -> None:
    """Ask until the request has an answer. The progress line waits; the other rows do not."""
    with tqdm.external_write_mode(file=sys.stderr):
        _say(_about(request, waiting))
        while True:
            try:
                return _decide(request)
            except AgentsError as error:
                _say(str(error))
            except EOFError:
                return request.deny("the prompt was closed without an answer")


def _about(request: Approval, waiting: int) -> str:
    name = markup.agent_name(request.nickname, request.role)
    item = f" ({request.item_id})" if request.item_id else ""
    more = f", and {waiting:,} more" if waiting else ""
    return f"! Approval needed in {name}{item}{more}\n{request.title}\n{request.detail}".rstrip()


def _decide(request: Approval) -> None:
    if request.kind == "question":
        answer = _read("Your answer (none denies it): ")
        return request.approve(answer) if answer else request.deny()
    choice = _read(_CHOICES).lower()
    if choice in ("n", "no"):
        return request.deny(_read("Reason (optional): "))
    if choice not in ("y", "yes", "a"):
        raise AgentsError("Type y, a or n.")
    typed = {}
    for field in fields_of(request.schema):
        choices = ("yes", "no") if field.kind == "boolean" else field.choices
        offer = "/".join(map(as_text, choices)) or field.kind
        typed[field] = _read(f"{form_label(field, request.schema or {})} [{offer}]: ")
    request.approve(form_answer(typed) if request.schema else None, for_job=choice == "a")


def _say(text: str, end: str = "\n") -> None:
    print(markup.visible(text), end=end, file=sys.stderr, flush=True)


def _read(question: str) -> str:
    if kernel.current():
        return input(markup.visible(question)).strip()
    _say(question, end="")  # input() would write it to standard output, which may be a pipe.
    return input().strip()
