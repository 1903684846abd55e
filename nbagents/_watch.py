"""What a user sees and can do while a job runs."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nbagents import _caller_loop
from nbagents._core import loop
from nbagents._core.errors import StillRunning
from nbagents._core.work import Decision
from nbagents._engine.approvals import NOBODY
from nbagents._ui import kernel
from nbagents._watch_controls import JobControls

if TYPE_CHECKING:
    from nbagents._job import Job
    from nbagents._plan import Plan
    from nbagents._ui.screen import Screen
    from nbagents._workspace import Workspace

_TURN_SECONDS = 0.05
_QUICK_SECONDS = 1.0  # Work that ends sooner than this needs no live view.
_NO_PUMP = (
    "This kernel takes no clicks while a cell runs. To cancel, interrupt it: finished rows are "
    "kept. With df.agents.submit(...) the cell ends at once, and the controls work."
)

_lines: weakref.WeakKeyDictionary[Job, threading.Thread] = weakref.WeakKeyDictionary()
_pumps: list[kernel.Pump] = []  # those at work, which serve every dashboard
_awaited: list[Job] = []
_interception = contextlib.ExitStack()  # one for all the jobs that are awaited together


def can_ask(workspace: Workspace) -> bool:
    """Say if a person can answer a request for approval during a blocking call."""
    return _has_prompt() or bool(_pumps and workspace._progress)


def check_blocking(plan: Plan) -> None:
    """Refuse, before any spending, a blocking call that could not end."""
    loop.refuse_to_block()
    if plan.setup.profile.caller_loop and (caller := loop.running()):
        _caller_loop.spinner(caller)


def started(job: Job) -> None:
    """Show a run that has just begun."""
    if (screen := _screen(job)) and screen.show(new_run=True):
        return
    if not job._workspace._progress:
        return
    if not kernel.current():
        from nbagents._ui.line import follow

        _lines[job] = follow(job._state, job._driver.ended)
        return
    from nbagents._ui.screen import show_summary

    progress = job.progress
    if not (progress.pending or progress.running or loop.running() is loop.background()):
        concurrent.futures.wait([job._driver.ended], _QUICK_SECONDS)
    if job._running:
        _new_screen(job).show(new_run=True)
    else:
        show_summary(JobControls(job))


def wait(job: Job, until: concurrent.futures.Future[Any], timeout: float | None = None) -> None:
    """Block until a run or a follow-up has ended."""
    if not until.done():
        loop.refuse_to_block()
        _block(job, until, timeout)
    if screen := _screen(job):
        screen.settle()
    if not job._running and job in _lines:
        _lines.pop(job).join()


@contextlib.contextmanager
def awaited(job: Job) -> Iterator[None]:
    """Keep the dashboard answering while a cell awaits its job."""
    _deny_if_deserted(job)
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _awaited and (pump := _interception.enter_context(_pumping())):
        _interception.enter_context(pump.intercepting())
    _awaited.append(job)
    try:
        yield
    finally:
        _awaited.remove(job)
        if not _awaited:
            _interception.close()


def show(job: Job) -> None:
    if not kernel.current():
        print(repr(job))
        return
    from nbagents._ui.screen import show_summary

    if not (kernel.attended() or job._running):
        show_summary(JobControls(job))
    elif not ((screen := _screen(job)) and screen.show()):
        _new_screen(job).show()


def summary_html(job: Job) -> str:
    from nbagents._ui import markup, overview

    if job._running:  # Its numbers would stand still, under a dashboard where they move.
        code = markup.text(f"{JobControls(job).source()}.show()")
        return markup.card(f"Job {job.id[:8]} has started. <code>{code}</code> shows how it goes.")
    return overview.summary(JobControls(job))


def _block(job: Job, until: concurrent.futures.Future[Any], timeout: float | None) -> None:
    began, spin = time.monotonic(), None
    if job._plan().setup.profile.caller_loop and (caller := loop.running()):
        spin = _caller_loop.spinner(caller)
    if timeout is None:
        _deny_if_deserted(job)
    with _pumping() as pump:
        while not until.done():
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise StillRunning(
                    f"Job {job.id[:8]} is still running. job.to_frame() has its rows so far."
                )
            if spin:
                spin()
            if pump:
                pump.wait(0 if spin else _TURN_SECONDS)
                with loop.interrupt_held():
                    pump.deliver()
            else:
                concurrent.futures.wait([until], 0 if spin else _TURN_SECONDS)
            if not (_pumps and _on_screen(job, waited)) and timeout is None:
                _prompt(job)


def _on_screen(job: Job, waited: float) -> bool:
    """Say if a dashboard takes the job's requests. A slow follow-up gets one while it lasts."""
    if screen := _screen(job):
        screen.wake()
    elif (
        job._workspace._progress and job._state.live and (waited > _QUICK_SECONDS or job.approvals)
    ):
        _new_screen(job, passing=not job._running).show()
    return screen is not None or job._workspace._progress


def _prompt(job: Job) -> None:
    if job.approvals and _has_prompt():
        from nbagents._ui.prompt import ask

        loop.start(asyncio.sleep(_TURN_SECONDS)).result()  # A cancel withdraws its requests first.
        if pending := job.approvals:
            ask(pending[0], len(pending) - 1)


def _has_prompt() -> bool:
    if threading.current_thread() is not threading.main_thread():
        return False
    if kernel.current():
        return kernel.attended()
    return all(
        stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr)
    )


def _deny_if_deserted(job: Job) -> None:
    """Under nbclient or papermill, a wait for a submitted job is a blocking call like any other."""
    if kernel.current() and not kernel.attended():
        job._driver.approvals.attended = False
        for request in job.approvals:
            request._settle(Decision(False, NOBODY, by="policy"))


@contextlib.contextmanager
def _pumping() -> Iterator[kernel.Pump | None]:
    pump = _pump()
    _pumps.extend([pump] if pump else [])
    try:
        yield pump
    finally:
        if pump:
            _pumps.remove(pump)


def _pump() -> kernel.Pump | None:
    if not (kernel.current() and kernel.attended()):
        return None
    from nbagents._ui.screen import owns

    return kernel.pump(owns)


def _screen(job: Job) -> Screen | None:
    if not kernel.current():
        return None
    from nbagents._ui.screen import screens

    return next((screen for screen in screens[:] if screen.controls.state is job._state), None)


def _new_screen(job: Job, *, passing: bool = False) -> Screen:
    from nbagents._ui.screen import Screen

    hint = "" if _pumps or _pump() else _NO_PUMP
    return Screen(JobControls(job), clickable=kernel.attended(), hint=hint, passing=passing)
