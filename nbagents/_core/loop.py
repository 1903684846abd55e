"""The one event loop, on a background thread, that runs every job."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from nbagents._core import forks
from nbagents._core.errors import AgentsError

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: a fork inherits no thread

if sys.platform == "win32":

    class _WindowsLoop(asyncio.ProactorEventLoop):
        """The loop for Windows, whatever the policy.

        ipykernel's policy makes loops that start no commands and hold at most 512 connections.
        """

        def __init__(self) -> None:
            super().__init__()
            # Before Python 3.13 the usual clock ticks every 15.6 ms, and timers ring that early.
            self._clock_resolution = time.get_clock_info("perf_counter").resolution

        def time(self) -> float:
            return time.perf_counter()

    _new_loop = _WindowsLoop
else:
    _new_loop = asyncio.new_event_loop


@forks.in_child
def _unlock() -> None:
    global _lock
    _lock = threading.Lock()


def background() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = _new_loop()
            threading.Thread(target=loop.run_forever, name="nbagents", daemon=True).start()
        return _loops[os.getpid()]


def start(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, background())


def running() -> asyncio.AbstractEventLoop | None:
    """Return the loop that is running in this thread, if one is."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def refuse_to_block() -> None:
    if running() is background():
        raise AgentsError(
            "A blocking nbagents call inside an async tool would stop every job. "
            "Make the tool a plain function, or use `await df.agents.submit(...)`."
        )


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    """Python 3.11's ``wait_for`` can swallow a cancel, so this does without it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run blocking code on a thread of its own.

    A pool would cap how many rows can call a slow tool at once, and a call that never returns
    would keep the interpreter from exiting.
    """
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    context = contextvars.copy_context()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function, *args, **kwargs))
            except Exception as error:
                stuck = isinstance(error, StopIteration)  # which no asyncio future takes
                future.set_exception(RuntimeError(repr(error)) if stuck else error)
            except BaseException as error:  # SystemExit would end the loop, and every job with it.
                future.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=work, name="nbagents-call", daemon=True).start()
    return await asyncio.wrap_future(future)


@contextlib.contextmanager
def interrupt_held() -> Iterator[None]:
    """Raise an interrupt after the block, not inside it. A second one goes through."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    held: list[Any] = []

    def hold(number: int, frame: Any) -> None:
        held.append(frame)
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        usual(signal.SIGINT, held[0])


@contextlib.contextmanager
def interrupt_kept() -> Iterator[None]:
    """Let an interrupt leave the block as itself, whatever native code has made of it."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    raised: list[BaseException] = []

    def note(number: int, frame: Any) -> None:
        try:
            usual(number, frame)
        except BaseException as interrupt:
            raised.append(interrupt)
            raise

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if raised:
            raise raised[0] from None
