"""What a user sees and can do while a job runs."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from nbagents._core import loop
from nbagents._core.errors import AgentsError, StillRunning
from nbagents._engine.approvals import NOBODY
from nbagents._engine.coordinator import StopReason
from nbagents._jobs import follow_ups, report
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import CANCELLED, INTERRUPTED, LiveJob
from nbagents._jobs.plan import Plan
from nbagents._ui import caller_loop, kernel
from nbagents._ui.controls import Controls
from nbagents._ui.notebook import NOTEBOOK
from nbagents._ui.steps import Steps

_TURN_SECONDS = 0.05
_QUICK_SECONDS = 1.0  # Work that ends sooner than this needs no live view.

_lines: weakref.WeakKeyDictionary[LiveJob, threading.Thread] = weakref.WeakKeyDictionary()
_conversing: list[LiveJob] = []  # the jobs for whose replies a cell waits


def can_ask(environment: Environment) -> bool:
    """Say if a person can answer a request for approval during a blocking call."""
    return _has_prompt() or bool(NOTEBOOK.takes_clicks and environment.progress)


def check_blocking(plan: Plan) -> None:
    """Refuse, before any spending, a blocking call that could not end."""
    loop.refuse_to_block()
    if plan.config.profile.caller_loop and (caller := loop.running()):
        caller_loop.spinner(caller)


def started(job: LiveJob, steps: Steps | None = None) -> None:
    """Show a run that has just begun. The next of a call's ``steps`` replaces the one before."""
    try:
        if steps:
            _show_step(job, steps)
        else:
            _show_run(job)
    except BaseException:  # The caller gets no handle, so the job must not spend on unseen.
        stop(job, INTERRUPTED)
        raise


def started_by_lead(job: LiveJob, chat: LiveJob) -> None:
    """Show a job that a lead has begun. If no cell waits, the conversation's dashboard does."""
    if chat in _conversing or not NOTEBOOK.screen_of(chat.state):
        started(job)


def _show_run(job: LiveJob) -> None:
    if (screen := NOTEBOOK.screen_of(job.state)) and screen.show(new_run=True):
        return
    if not job.environment.progress:
        return
    if not kernel.current():
        from nbagents._ui.line import follow

        _lines[job] = follow(Controls(job))
        return
    from nbagents._ui.dashboard.screen import show_summary

    progress = job.state.progress
    if not (progress.pending or progress.running or loop.running() is loop.background()):
        concurrent.futures.wait([job.ended], _QUICK_SECONDS)
    if job.running or kernel.attended():
        NOTEBOOK.new_screen(Controls(job)).show(new_run=True)
    else:
        show_summary(Controls(job))


def _show_step(job: LiveJob, steps: Steps) -> None:
    steps.add(job)
    if steps.cancelled:
        job.stop(CANCELLED)
    controls, screen = Controls(job, steps=steps), NOTEBOOK.screen_of_call(steps)
    if (earlier := NOTEBOOK.screen_of(job.state)) and earlier is not screen:
        earlier.give_way()
    if screen:
        screen.move_to(controls)
    elif job.environment.progress and kernel.current():
        NOTEBOOK.new_screen(controls).show()
    elif job.environment.progress:
        from nbagents._ui.line import follow

        _lines[job] = follow(controls)


def call_ended(steps: Steps, main: LiveJob | None) -> None:
    """Draw the last state of a call, with its ``main`` job on view, or else its latest, folded."""
    steps.ended = True
    if not steps.jobs:
        return
    controls = Controls(main or steps.jobs[-1], steps=steps)
    if screen := NOTEBOOK.screen_of_call(steps):
        screen.move_to(controls)
        if not main and all(job.state.status == "completed" for job in steps.jobs):
            screen.fold()
        screen.settle()
    elif controls.job.environment.progress and not (kernel.current() or controls.running()):
        from nbagents._ui.line import follow

        follow(controls).join()


def wait(job: LiveJob, until: concurrent.futures.Future[Any], timeout: float | None = None) -> None:
    """Block until a run or a follow-up has ended."""
    if not until.done():
        loop.refuse_to_block()
        _block(job, until, timeout)
    if screen := NOTEBOOK.screen_of(job.state):
        screen.settle()
    if not job.running and job in _lines:
        _lines.pop(job).join()


def stop(job: LiveJob, reason: StopReason) -> None:
    """Stop a job, and wait until its run has ended."""
    job.stop(reason)
    if job.running and loop.running() is not loop.background():
        wait(job, job.ended)


def converse(job: LiveJob, agent: str, message: str) -> str:
    """Send a follow-up, and block until its reply."""
    attended = job.approvals.attended
    job.approvals.attended = attended if job.running else can_ask(job.environment)
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, job.approvals, "attended", attended)
        _conversing.append(job)
        stack.callback(_conversing.remove, job)
        reply = follow_ups.send(job, agent, message)
        stack.callback(reply.cancel)
        wait(job, reply)
    if reply.cancelled():
        raise AgentsError(
            f"The message to {agent} was cancelled before its reply. "
            "The conversation so far is kept: send another message to go on."
        )
    return reply.result()


@contextlib.contextmanager
def awaited(job: LiveJob) -> Iterator[None]:
    """Keep the dashboard answering while a cell awaits its job."""
    _deny_if_deserted(job)
    on_main = threading.current_thread() is threading.main_thread()
    with NOTEBOOK.awaiting() if on_main else contextlib.nullcontext():
        yield


def show(job: LiveJob, environment: Callable[[], Environment]) -> None:
    controls = Controls(job, environment)
    if not kernel.current():
        print(f"{report.headline(job.state)}\n{controls.output()}".rstrip())
        return
    from nbagents._ui.dashboard.screen import show_summary

    if not (kernel.attended() or job.running):
        show_summary(controls)
    elif not ((screen := NOTEBOOK.screen_of(job.state)) and screen.show()):
        NOTEBOOK.new_screen(controls).show()


def summary_html(job: LiveJob, environment: Callable[[], Environment]) -> str:
    from nbagents._ui import markup
    from nbagents._ui.dashboard import overview

    if job.running:  # Its numbers would stand still, under a dashboard where they move.
        code = markup.text(f"{Controls(job, environment).source()}.show()")
        return markup.card(f"Job {job.id[:8]} has started. <code>{code}</code> shows how it goes.")
    return overview.summary(Controls(job, environment))


def _block(job: LiveJob, until: concurrent.futures.Future[Any], timeout: float | None) -> None:
    began, spin = time.monotonic(), None
    if job.plan().config.profile.caller_loop and (caller := loop.running()):
        spin = caller_loop.spinner(caller)
    if timeout is None:
        _deny_if_deserted(job)
    # A job's own dashboard may be in an earlier cell, off screen, where a request would be missed.
    elsewhere = until is not job.ended and NOTEBOOK.screen_of(job.state) is not None
    with NOTEBOOK.pumping() as pump, contextlib.ExitStack() as stack:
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
            if elsewhere and NOTEBOOK.takes_clicks and _needs_screen(job, waited):
                elsewhere, here = False, NOTEBOOK.new_screen(Controls(job), passing=True)
                stack.callback(here.close)
                here.show()
            if not (NOTEBOOK.takes_clicks and _on_screen(job, waited)) and timeout is None:
                _prompt(job)


def _on_screen(job: LiveJob, waited: float) -> bool:
    """Say if a dashboard takes the job's requests. A slow follow-up gets one while it lasts."""
    if screen := NOTEBOOK.screen_of(job.state):
        screen.wake()
    elif _needs_screen(job, waited):
        NOTEBOOK.new_screen(Controls(job), passing=not job.running).show()
    return screen is not None or job.environment.progress


def _needs_screen(job: LiveJob, waited: float) -> bool:
    slow = waited > _QUICK_SECONDS
    return bool(job.environment.progress and ((slow and job.state.live) or job.requests))


def _prompt(job: LiveJob) -> None:
    if job.requests and _has_prompt():
        from nbagents._ui.prompt import ask

        loop.start(asyncio.sleep(_TURN_SECONDS)).result()  # A cancel withdraws its requests first.
        if pending := job.requests:
            ask(pending[0], len(pending) - 1)


def _has_prompt() -> bool:
    if threading.current_thread() is not threading.main_thread():
        return False
    if kernel.current():
        return kernel.attended()
    return all(
        stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr)
    )


def _deny_if_deserted(job: LiveJob) -> None:
    """Under nbclient or papermill, a wait for a submitted job is a blocking call like any other."""
    if kernel.current() and not kernel.attended():
        job.approvals.attended = False
        job.approvals.deny_all(NOBODY)
