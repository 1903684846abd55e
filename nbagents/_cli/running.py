"""Following a job from a shell: its progress, an interrupt, its summary and its exit code."""

from __future__ import annotations

import concurrent.futures
import json
import sys
import threading

from nbagents import _watch
from nbagents._csv_job import final_summary
from nbagents._job import Job
from nbagents._ui.markup import visible

COMPLETE, ROWS_FAILED, REFUSED, STOPPED, INTERRUPTED = 0, 1, 2, 3, 130


def say(text: str) -> None:
    print(f"nbagents: {visible(text)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def follow(job: Job, progress: str) -> bool:
    """Wait until a run has ended, and say if it did so without an interrupt."""
    # On a thread, since this one may have to ask for approvals.
    lines = threading.Thread(target=_print_progress_lines, args=(job,), daemon=True)
    if progress == "json":
        lines.start()
    try:
        _watch.wait(job, job._driver.ended)
    except KeyboardInterrupt:
        job._interrupt()
        return False
    finally:
        if progress == "json" and not job._running:
            lines.join()
    return True


def _print_progress_lines(job: Job) -> None:
    while job._running:
        _print_progress(job)
        concurrent.futures.wait([job._driver.ended], 1)
    _print_progress(job)


def _print_progress(job: Job) -> None:
    progress = job.progress
    fields = {
        "job_id": job.id,
        "total_items": progress.total,
        "pending_items": progress.pending,
        "running_items": progress.running,
        "completed_items": progress.completed,
        "failed_items": progress.failed,
        "eta_seconds": None if progress.eta is None else round(progress.eta),
    }
    print(f"agent_job_progress:{json.dumps(fields)}", file=sys.stderr, flush=True)


def conclude(job: Job, *, interrupted: bool, resume: str) -> int:
    """Print how a job ended, and return the exit code. ``resume`` is the command that goes on."""
    summary, progress = final_summary(job), job.progress
    for notice in job._state.notices:
        say(f"warning: {notice}")
    if summary["job_error"]:
        say(f"job {job.id[:8]} {job.status}: {summary['job_error']}")
    if progress.pending:
        say(f"{progress.pending:,} of {progress.total:,} rows are pending. To go on: {resume}")
    if progress.failed:
        say(
            f"{progress.failed:,} of {progress.total:,} rows failed: see last_error in the export. "
            f"To run them again: {resume} --retry"
        )
    print_json(summary)
    if interrupted:
        return INTERRUPTED
    if progress.pending or summary["job_error"]:
        return STOPPED if progress.pending or progress.failed < progress.total else ROWS_FAILED
    return ROWS_FAILED if progress.failed else COMPLETE
