"""Requests for approval, asked at a prompt."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

from nbagents._core.errors import AgentsError
from nbagents._engine.approvals import Approval
from nbagents._ui import kernel, markup
from nbagents._ui.forms import FormField, form_answer, form_fields

_CHOICES = "[y] approve, [a] approve {} for the whole job, [n] deny: "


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
    choice = _read(_CHOICES.format(request.covers)).lower()
    if choice in ("n", "no"):
        return request.deny(_read("Reason (optional): "))
    if choice not in ("y", "yes", "a"):
        raise AgentsError("Type y, a or n.")
    values = {field: _fill_in(field) for field in form_fields(request.schema)}
    request.approve(form_answer(values) if request.schema else None, for_job=choice == "a")


def _fill_in(field: FormField) -> Any:
    """Ask for one field until its value fits. Enter alone takes the default that is shown."""
    # Where titles are numbers themselves, a number beside them could mean two things.
    listed = field.kind != "boolean" and not any(title.isdigit() for title in field.choices)
    numbers = {str(at): title for at, title in enumerate(field.choices, 1)} if listed else {}
    about = [field.description, *(f"  {number}. {title}" for number, title in numbers.items())]
    if any(about):
        _say("\n".join([field.title, *filter(None, about)]))
    offer = "a number" if numbers else "/".join(field.choices) or field.hint
    if field.multiple:
        offer = f"{'numbers' if numbers else offer} with commas between, or - for none"
    if field.default is not None:
        default = ", ".join(field.initial) if field.multiple else field.initial
        offer += f"; Enter for {default or 'none'}"
    while True:
        text = _read(f"{field.label} [{offer}]: ")
        parts = [numbers.get(part, part) for part in map(str.strip, text.split(",")) if part]
        entered = ([] if text == "-" else parts) if field.multiple else numbers.get(text, text)
        try:
            return field.read(entered if text else field.initial)
        except AgentsError as error:
            _say(str(error))


def _say(text: str, end: str = "\n") -> None:
    print(markup.visible(text), end=end, file=sys.stderr, flush=True)


def _read(question: str) -> str:
    if kernel.current():
        return input(markup.visible(question)).strip()
    _say(question, end="")  # input() would write it to standard output, which may be a pipe.
    return input().strip()
