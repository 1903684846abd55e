"""Finding the strictest format that a server takes for a schema, once for all rows."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import Awaitable, Callable, Hashable

from nbagents._core.faults import FormatRefused, Rejected
from nbagents._core.model import Reply, Request
from nbagents._models.openai import formats
from nbagents._models.openai.formats import Format

Send = Callable[[Request, Format], Awaitable[Reply]]

_HEAD_START_AFTER_REFUSAL = 5.0
_MOST_REMEMBERED = 4096
_FOR_ANSWERS = {
    Format.LOOSENED: "a loosened schema",
    Format.JSON_OBJECT: 'answer_format="json_object"',
    Format.PROMPT: 'answer_format="prompt"',
}


class StepDown:
    """What one server has said to one schema so far.

    The first request in each format gets a head start, in seconds. A refusal comes quickly, so the
    other rows learn of it without being refused themselves.
    """

    def __init__(self, head_start: float) -> None:
        self._form, self._head_start = Format.JSON_SCHEMA, head_start
        self._told = Format.JSON_SCHEMA
        self._tried: asyncio.Event | None = None
        self._cause = ""
        self._proven = False  # The server has taken the schema in some form.
        self.exhausted = False

    async def ask(self, request: Request, send: Send) -> Reply:
        while not self.exhausted:
            if self._tried and not self._tried.is_set():
                await self._tried.wait()
                continue
            form = self._form
            try:
                reply = await (send(request, form) if self._tried else self._try(request, send))
            except FormatRefused as refusal:
                self._refused(form, request, refusal)
                continue
            except Rejected as refusal:
                if self._proven and form == self._form:
                    raise
                form, reply = await self._plainer(form, request, send, refusal)
            self._proven = True
            if form <= self._told:
                return reply
            self._told = form
            return dataclasses.replace(reply, notices=[*reply.notices, self._notice(form, request)])
        raise FormatRefused(self._cause)

    async def _plainer(
        self, refused: Format, request: Request, send: Send, refusal: Rejected
    ) -> tuple[Format, Reply]:
        """A refusal that names no cause was of the format, if the same row passes in another."""
        form = formats.below(refused, request)
        while form is not None:
            with contextlib.suppress(FormatRefused, Rejected):
                reply = await send(request, form)
                self._form, self._cause = max(self._form, form), self._cause or str(refusal)
                return form, reply
            form = formats.below(form, request)
        raise refusal

    async def _try(self, request: Request, send: Send) -> Reply:
        self._tried = tried = asyncio.Event()
        # The head start stands for a round trip, so it passes in real time, off the job's clock.
        wake = asyncio.get_running_loop().call_soon_threadsafe
        timer = threading.Timer(self._head_start, wake, [tried.set])
        timer.daemon = True
        timer.start()
        try:
            return await send(request, self._form)
        finally:
            timer.cancel()
            tried.set()

    def _refused(self, form: Format, request: Request, refusal: FormatRefused) -> None:
        if form != self._form:  # Another row has stepped down already.
            return
        self._cause = self._cause or str(refusal)
        if (lower := formats.below(form, request)) is None:
            self.exhausted = True
            return
        if self._tried:
            self._tried.set()
        self._form, self._tried, self._head_start = lower, None, _HEAD_START_AFTER_REFUSAL

    def _notice(self, form: Format, request: Request) -> str:
        what, way = "the answer's schema", _FOR_ANSWERS[form]
        if request.schema is None:
            what, way = "a tool's schema", "loosened schemas"
        said = self._cause.removeprefix("schema refused: ").partition(" Simplify ")[0].rstrip(".")
        return (
            f"The server refused {what} ({said}), so nbagents asks with {way} instead. "
            "Each answer is still checked against the whole schema."
        )


_known: dict[Hashable, StepDown] = {}


def remembered(key: Hashable, head_start: float) -> StepDown:
    """Return this process's record for a server and schema. One that found no way starts anew."""
    key = (key, asyncio.get_running_loop())  # A forked process cannot wait on its parent's events.
    if key not in _known or _known[key].exhausted:
        if len(_known) >= _MOST_REMEMBERED:
            del _known[next(iter(_known))]
        _known[key] = StepDown(head_start)
    return _known[key]
