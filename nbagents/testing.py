"""A scripted model, for testing your own code without a server or a key."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbagents._core import loop, row_orders
from nbagents._core.errors import AgentsError
from nbagents._core.faults import RowFault
from nbagents._core.model import (
    FREE,
    REPORT_TOOL,
    Endpoint,
    Message,
    Model,
    Reply,
    Request,
    Tokens,
    ToolCall,
)
from nbagents._core.values import Json, as_text, dumps, plain, source_of

__all__ = ["ScriptedModel", "Turn", "call"]


@dataclass(frozen=True)
class Turn:
    """What a script is asked.

    Attributes
    ----------
    prompt
        The task: a row's filled instruction, or a follow-up's message.
    rows
        The prompts of the rows in the request. With ``rows_per_request=`` there are several, and
        the script returns a list with a reply for each. None leaves a row's entry out. For
        ``rank``, it returns these prompts from best to worst.
    number
        How many replies this agent has already given in the conversation.
    tool_results
        The output of each tool call so far.
    tools
        The names of the tools on offer.
    instructions, messages
        The system text, and the conversation as (role, text) pairs.

    Examples
    --------
    >>> ScriptedModel(lambda turn: {"urgent": "today" in turn.prompt})
    """

    prompt: str
    number: int
    tool_results: list[str]
    tools: list[str]
    instructions: str
    messages: list[tuple[str, str]]
    rows: list[str] = field(default_factory=list)


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Return a reply that calls a tool. A script may return a list of them.

    Examples
    --------
    >>> ScriptedModel([call("lookup", city="Oslo"), {"country": "Norway"}])
    """
    return ToolCall("", tool, dumps(plain(arguments)))


class ScriptedModel(Model):
    """A model that answers from a script. ``turns`` lists all that it was asked.

    Parameters
    ----------
    script
        A function (sync or async) from a ``Turn`` to a reply; a list of replies, which each agent
        goes through from the start; or one reply. A reply is text, a dict (the row's result), a
        ``call(...)``, or an exception, which fails the row.
    name
        Rows are reused between models of the same name and script.

    Examples
    --------
    >>> model = ScriptedModel(lambda turn: {"urgent": "today" in turn.prompt})
    >>> out = df.agents.map("{body}", output_schema={"urgent": bool}, model=model)
    >>> len(model.turns) == len(df)
    """

    remote = False

    def __init__(
        self, script: Callable[[Turn], Any] | Sequence[Any] | Json | str, *, name: str = "scripted"
    ) -> None:
        if isinstance(script, list | tuple) and not script:
            raise AgentsError("A script needs at least one reply.")
        self.name, self._script = name, script
        self.turns: list[Turn] = []

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(f"scripted {self.name}", self.name, FREE)

    def identity(self) -> Json:
        script = source_of(self._script) if callable(self._script) else repr(self._script)
        return {"model": self.name, "script": script}

    async def reply(self, request: Request) -> Reply:
        self.turns.append(turn := _turn(request))
        script: Any = self._script
        if inspect.iscoroutinefunction(script):
            said = await script(turn)
        elif callable(script):
            said = await loop.in_thread(script, turn)
        else:
            replies = script if isinstance(script, list | tuple) else [script]
            said = replies[min(turn.number, len(replies) - 1)]
            said = [said] * len(request.rows) if request.rows else said
        message = _message(_entries(said, request, turn) if isinstance(said, list) else said, turn)
        size = sum(len(text) for _, text in turn.messages) + len(request.system)
        return Reply(message, Tokens(size // 4 + 1, len(message.text) // 4 + 1))


def _turn(request: Request) -> Turn:
    messages = request.messages
    prompt = next(m.text for m in reversed(messages) if m.role == "user" and not m.nudge)
    return Turn(
        prompt=prompt,
        rows=[*request.rows.values()] or row_orders.prompts(prompt) or [prompt],
        number=sum(message.role == "assistant" for message in messages),
        tool_results=[message.text for message in messages if message.role == "tool"],
        tools=[tool.name for tool in request.tools],
        instructions=request.system,
        messages=[(message.role, message.text) for message in messages],
    )


def _entries(said: list[Any], request: Request, turn: Turn) -> Any:
    """Return the reply that gives each row its item of a list. An exception refuses them all."""
    if row_orders.prompts(turn.prompt) and all(isinstance(one, str) for one in said):
        return _order(said, turn.rows)
    if not request.rows:
        return said[0] if len(said) == 1 else said
    pairs = zip(request.rows, said, strict=False)
    entries = [{"id": name, "answer": one} for name, one in pairs if one is not None]
    return next((one for one in said if isinstance(one, Exception)), {"rows": entries})


def _order(said: list[str], rows: list[str]) -> Json:
    """Rows with different attachments may have one prompt, and then keep their order."""
    left = dict(zip(row_orders.LETTERS, rows, strict=False))
    letters = []
    for prompt in said:
        letters.append(next((letter for letter, row in left.items() if row == prompt), prompt))
        left.pop(letters[-1], None)
    return {row_orders.FIELD: letters}


def _message(said: Any, turn: Turn) -> Message:
    if isinstance(said, Exception):
        raise RowFault(f"{type(said).__name__}: {said}")
    if (
        isinstance(plain(said), dict)
        and not isinstance(said, ToolCall)
        and REPORT_TOOL in turn.tools
    ):
        said = call(REPORT_TOOL, result=said)
    calls = said if isinstance(said, list) else [said]
    if calls and all(isinstance(one, ToolCall) for one in calls):
        named = [ToolCall(f"call_{uuid.uuid4().hex[:8]}", c.name, c.arguments) for c in calls]
        return Message("assistant", "", named)
    return Message("assistant", as_text(plain(said)))
