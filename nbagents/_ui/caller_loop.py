"""Keep the caller's event loop turning during a blocking call, for the tools that live on it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.loop import interrupt_held, running
from nbagents._ui import kernel

_TURN_SECONDS = 0.04


def spinner(loop: asyncio.AbstractEventLoop) -> Callable[[], None]:
    """Return a function that runs the loop for a moment, from inside one of its own callbacks.

    Raises ``AgentsError`` if that cannot be done safely.
    """
    if not isinstance(loop, asyncio.BaseEventLoop):
        raise _refusal(f"a loop of type {type(loop).__module__}.{type(loop).__name__}")
    return _Spinner(loop).spin


def _refusal(what: str) -> AgentsError:
    return AgentsError(
        f"A tool with caller_loop=True cannot run on {what} while a call blocks it. "
        "Use `job = df.agents.submit(...)`, then `out = await job`."
    )


class _Spinner:
    """The means to run one event loop from inside its own callback."""

    def __init__(self, loop: Any) -> None:
        import nest_asyncio2

        self._loop = loop
        self._requests = _kernel_requests(loop)
        self._filler: set[asyncio.Handle] = set()
        self._owed = 0
        # nest_asyncio2.apply() would change asyncio for the whole process, for good. This patches
        # a subclass, which only this loop has, and only during a turn.
        self._usual = loop.__class__
        loop.__class__ = self._nested = type(self._usual.__name__, (self._usual,), {})
        try:
            nest_asyncio2._patch_loop(loop)
        finally:
            loop.__class__ = self._usual

    def spin(self) -> None:
        if running() is self._loop:  # Otherwise another thread waits, and the loop is free.
            self._turn(self._loop)

    def _turn(self, loop: Any) -> None:
        self._owed = max(self._owed, len(set(loop._ready) - self._filler))
        with interrupt_held(), _unread(self._requests):
            loop.__class__ = self._nested
            try:
                turn = loop.create_future()
                loop.call_later(_TURN_SECONDS, turn.set_result, None)
                loop.run_until_complete(turn)
            finally:
                loop.__class__ = self._usual
                # The loop's outer pass counted its callbacks, and crashes if it finds fewer.
                self._filler = {loop.call_soon(int) for _ in range(self._owed)}


def _kernel_requests(loop: asyncio.AbstractEventLoop) -> Any:
    """Return the stream on which a Jupyter kernel hands requests to this loop, if one does."""
    if (found := kernel.current()) is None:
        return None
    try:
        subshell = found.get_parent("shell").get("header", {}).get("subshell_id")
        stream = kernel.request_stream(found, subshell)
        ours = stream.io_loop.asyncio_loop is loop and stream._recv_callback
    except (AttributeError, KeyError):
        raise _refusal("the loop of this version of ipykernel") from None
    return stream if ours else None


@contextmanager
def _unread(stream: Any) -> Iterator[None]:
    """Leave a kernel's requests on their socket.

    The kernel would take a click on the dashboard, and hold it until the cell had ended.
    """
    if stream is None:
        yield
        return
    callback, copy = stream._recv_callback, stream._recv_copy
    stream.stop_on_recv()
    try:
        yield
    finally:
        stream.on_recv(callback, copy=copy)
