"""Bring an MCP server's questions to the user, through the row that caused them."""

from __future__ import annotations

import asyncio
import textwrap
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from nbagents._core.values import plain
from nbagents._core.work import Context, Decision, Permission

_current: ContextVar[_Call | None] = ContextVar("mcp_call", default=None)


class _Call:
    """A tool call in flight. Its timeout and its row's clock stop while a person is asked."""

    def __init__(
        self, context: Context, timeout: asyncio.Timeout, seconds: float, denials: list[str]
    ) -> None:
        self.denials = denials
        self.context, self._timeout, self._seconds = context, timeout, seconds
        self.over = asyncio.get_running_loop().create_future()
        self.asking = False
        self._pauses = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._count(1)
        try:
            with self.context.off_clock():
                yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._pauses += change
        if not (self.over.done() or self._timeout.expired()):
            end = asyncio.get_running_loop().time() + self._seconds
            self._timeout.reschedule(None if self._pauses else end)

    async def ask(self, permission: Permission) -> Decision | None:
        """Return None if the call ends before the answer comes."""
        question = asyncio.ensure_future(self.context.approve(permission))
        self.asking = True
        try:
            await asyncio.wait([question, self.over], return_when=asyncio.FIRST_COMPLETED)
            return question.result() if question.done() else None
        finally:
            self.asking = False
            question.cancel()


class Calls:
    """The calls in flight on one connection."""

    def __init__(self, server: str, seconds: float) -> None:
        self._server, self._seconds = server, seconds
        self._calls: list[_Call] = []

    @asynccontextmanager
    async def one(self, context: Context, denials: list[str]) -> AsyncIterator[None]:
        """Run a call. MCP has no place for the reason of a denial, so ``denials`` takes it."""
        async with asyncio.timeout(self._seconds) as timeout:
            call = _Call(context, timeout, self._seconds, denials)
            self._calls.append(call)
            token = _current.set(call)
            try:
                yield
            finally:
                _current.reset(token)
                self._calls.remove(call)
                call.over.set_result(None)

    async def elicit(self, context: Any, params: Any) -> Any:
        from mcp.types import ElicitResult

        schema, url = getattr(params, "requested_schema", None), getattr(params, "url", "")
        title = textwrap.shorten(f"{self._server} asks: {params.message}", 200, placeholder="…")
        detail = f"{params.message}\n{url}".strip()
        decision = await self._ask(Permission("elicitation", title, detail, schema=schema))
        if decision is None or not decision.approved:
            return ElicitResult(action="decline" if decision else "cancel")
        content = None if schema is None else plain(decision.answer or {})
        return ElicitResult(action="accept", content=content)

    async def _ask(self, permission: Permission) -> Decision | None:
        # An older server on stdio does not say which call a question belongs to. Then it shows
        # on any row that is waiting for the server; the answer still reaches the right call.
        own = _current.get()
        suspects = [own] if own and own in self._calls else list(self._calls)
        with ExitStack() as stack:
            for call in suspects:
                stack.enter_context(call.paused())
            for call in sorted(suspects, key=lambda suspect: suspect.asking):
                if not call.over.done() and (decision := await call.ask(permission)):
                    if decision.reason and not decision.approved:
                        whose = ", which may have come from another call," * (len(suspects) > 1)
                        call.denials.append(
                            f"The server's question{whose} was denied: {decision.reason}"
                        )
                    return decision
        return None
