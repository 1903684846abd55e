"""Keeping a forked child away from what its parent has open.

A child gets the parent's connections and locks but none of its threads. It must not use them, and
must not close them either: closing a database writes to it.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

_PATIENCE_SECONDS = 10


def in_child(action: Callable[[], None]) -> Callable[[], None]:
    """Have this done first thing in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
    return action


def abandon(inherited: object) -> None:
    """Keep an object from ever being finalised, even when the process exits."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class _Users:
    """The threads that are inside a native library, whose own locks a fork would copy held."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.threads: list[int] = []

    def before_fork(self) -> None:
        self.changed.acquire()
        me = {threading.get_ident()}
        self.changed.wait_for(lambda: set(self.threads) <= me, _PATIENCE_SECONDS)

    def after_fork(self) -> None:
        self.changed.release()


_users = _Users()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_users.before_fork, after_in_parent=_users.after_fork, after_in_child=_users.reset
    )


@contextlib.contextmanager
def held_off() -> Iterator[None]:
    """Make a fork by another thread wait until this block has ended."""
    changed, threads = _users.changed, _users.threads
    with changed:
        threads.append(threading.get_ident())
    try:
        yield
    finally:
        with changed:
            threads.remove(threading.get_ident())
            changed.notify_all()
