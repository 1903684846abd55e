"""What a user sees and can do while a job runs."""

from __future__ import annotations

import concurrent.futures
import html
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from nbagents import _caller_loop
from nbagents._core import loop
from nbagents._core.errors import StillRunning

if TYPE_CHECKING:
    from nbagents._job import Job
    from nbagents._plan import Plan
    from nbagents._workspace import Workspace

_lines: weakref.WeakKeyDictionary[Job, threading.Thread] = weakref.WeakKeyDictionary()


def can_ask(workspace: Workspace) -> bool:
    """Say if a person can answer a request for approval during a blocking call."""
    return False


def check_blocking(plan: Plan) -> None:
    """Refuse, before any spending, a blocking call that could not end."""
    loop.refuse_to_block()
    if plan.setup.profile.caller_loop and (caller := loop.running()):
        _caller_loop.spinner(caller)


def started(job: Job) -> None:
    """Show a run that has just begun."""
    if job._workspace._progress:
        from nbagents._ui.line import follow

        _lines[job] = follow(job._state, job._driver.ended)


def wait(job: Job, until: concurrent.futures.Future[Any], timeout: float | None = None) -> None:
    """Block until a run or a follow-up has ended."""
    deadline = None if timeout is None else time.monotonic() + timeout
    spin = None
    if not until.done():
        loop.refuse_to_block()
        if job._plan().setup.profile.caller_loop and (caller := loop.running()):
            spin = _caller_loop.spinner(caller)
    while not concurrent.futures.wait([until], 0 if spin else 0.05).done:
        if deadline is not None and time.monotonic() > deadline:
            raise StillRunning(
                f"Job {job.id[:8]} is still running. job.to_frame() has its rows so far."
            )
        if spin:
            spin()
    if not job._running and job in _lines:
        _lines.pop(job).join()


def show(job: Job) -> None:
    print(repr(job))


def summary_html(job: Job) -> str:
    return f"<code>{html.escape(repr(job))}</code>"
