"""The Jupyter kernel, and how clicks reach Python while a cell blocks it.

A kernel reads no request until the running cell has ended. So the waiting cell reads them itself:
it handles those for our widgets, and gives the others back to the kernel in order. This needs
private parts of ipykernel 6 or 7; where they are missing, there is no pump.
"""

from __future__ import annotations

import contextlib
import functools
import hmac
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

# A page that is reloaded asks these before it draws any widget.
_HANDSHAKES = ("kernel_info_request", "comm_info_request")
_CONTROL_TARGET = "jupyter.widget.control"


def current() -> Any:
    """Return the kernel that this code runs in, or None."""
    # While another thread imports it, the module is listed but may not have its function yet.
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return getattr(get_ipython and get_ipython(), "kernel", None)


def attended() -> bool:
    """Say if a person is at the other end. nbclient and papermill allow no input."""
    request: dict[str, Any] = getattr(current(), "get_parent", dict)()
    return bool(request.get("content", {}).get("allow_stdin", True))


def runs_cell() -> bool:
    with contextlib.suppress(AttributeError):
        return current().shell.displayhook.exec_result is not None
    return False


@functools.cache
def urgent_clicks() -> dict[str, Callable[[], object]] | None:
    """Return actions by comm id, which run as their message arrives, whatever cell is running.

    They run on the thread where ipykernel 7 receives requests. Without that thread this is None.
    """
    kernel, actions = current(), dict[str, Callable[[], object]]()
    if not getattr(kernel, "shell_channel_thread", None):
        return None
    stream, session = kernel.shell_stream, kernel.session
    if (kernels_own := getattr(stream, "_recv_callback", None)) is None:
        return None

    def receive(frames: list[Any]) -> Any:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            parts = [part.bytes for part in session.feed_identities(frames, copy=False)[1][:5]]
            if actions and hmac.compare_digest(session.sign(parts[1:]), parts[0]):
                content = session.unpack(parts[4])
                if content["data"]["method"] == "custom":
                    actions[content["comm_id"]]()
        return kernels_own(frames)

    stream._recv_callback = receive
    return actions


def request_stream(kernel: Any, subshell: str | None = None) -> Any:
    """Return the stream on which a kernel's loop receives its requests."""
    if channel := getattr(kernel, "shell_channel_thread", None):  # ipykernel 7
        return channel.manager.get_shell_channel_to_subshell_pair(subshell).to_stream
    return kernel.shell_stream


def pump(owns: Callable[[str], bool]) -> Pump | None:
    """Return a pump for the comms that ``owns`` names, if this thread can run one."""
    if threading.current_thread() is threading.main_thread():
        with contextlib.suppress(AttributeError, KeyError):
            return Pump(current(), owns)
    return None


class Pump:
    """A reader of the kernel's requests, for a cell that waits."""

    def __init__(self, kernel: Any, owns: Callable[[str], bool]) -> None:
        self._owns, self._session = owns, kernel.session
        self._stream = self._replies = request_stream(kernel)
        if channel := getattr(kernel, "shell_channel_thread", None):
            self._replies = channel.manager.get_subshell_to_shell_channel_socket(None)
        self._socket, self._kernels_own = self._stream.socket, self._stream._recv_callback
        self._hand_over, self._rearm = self._stream._run_callback, self._stream._rebuild_io_state
        self._handlers, self._publish = kernel.shell_handlers, kernel._publish_status
        self._cell, self._hook = kernel.get_parent("shell"), kernel.shell.displayhook
        self._control: set[str] = set()

    def wait(self, seconds: float) -> None:
        self._socket.poll(seconds * 1000)

    def deliver(self) -> None:
        """Take a waiting request, if there is one. An interrupt in here could lose it."""
        if self._socket.poll(0):
            self._route(self._socket.recv_multipart(copy=False))
        self._rearm()  # Reading behind the stream's back uses up its wake-up signal.

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        """Do the same for a cell that awaits, where the kernel's loop reads the requests."""
        self._stream.on_recv(self._route, copy=False)
        try:
            yield
        finally:
            self._stream.on_recv(self._kernels_own, copy=False)

    def _route(self, frames: list[Any]) -> None:
        try:
            sender, parts = self._session.feed_identities(frames, copy=False)
            # Only a peek: the session accepts each signature once.
            kind = self._session.unpack(parts[1].bytes)["msg_type"]
            ours = self._ours(kind, self._session.unpack(parts[4].bytes))
            message = self._session.deserialize(parts, content=True, copy=False) if ours else None
        except (ValueError, LookupError, TypeError):
            message = None
        if message is None:
            self._hand_over(self._kernels_own, frames)
        else:
            self._handle(sender, message)

    def _ours(self, kind: str, content: dict[str, Any]) -> bool:
        if kind == "comm_open" and content.get("target_name") == _CONTROL_TARGET:
            self._control.add(content["comm_id"])
        if kind in ("comm_open", "comm_msg", "comm_close"):
            return content["comm_id"] in self._control or self._owns(content["comm_id"])
        return kind in _HANDSHAKES

    def _handle(self, sender: Any, message: dict[str, Any]) -> None:
        self._publish("busy", "shell", parent=message)
        try:
            outcome = self._handlers[message["msg_type"]](self._replies, sender, message)
            if hasattr(outcome, "send"):  # a coroutine that never suspends
                with contextlib.suppress(StopIteration):
                    outcome.send(None)
            if self._replies is self._stream:
                import zmq

                self._stream.flush(zmq.POLLOUT)
        finally:
            # "idle" lets the page send its next change; "busy" keeps its indicator true.
            self._publish("idle", "shell", parent=message)
            if self._hook.exec_result is not None:  # A task that awaits can outlive its cell.
                self._publish("busy", "shell", parent=self._cell)
