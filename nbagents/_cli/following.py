"""Following a job from a shell: its progress, an interrupt, its summary and its exit code."""

from __future__ import annotations

import concurrent.futures
import json
import sys
import threading

from nbagents._jobs import live_job
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.report import final_summary
from nbagents._ui import waiting
from nbagents._ui.markup import visible

COMPLETE, ROWS_FAILED, REFUSED, STOPPED, INTERRUPTED = 0, 1, 2, 3, 130


def say(text: str) -> None:
    print(f"nbagents: {visible(text)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def follow(job: LiveJob, progress: str) -> bool:
    """Wait until a run has ended, and say if it did so without an interrupt."""
    # On a thread, since this one may have to ask for approvals.
    lines = threading.Thread(target=_print_progress_lines, args=(job,), daemon=True)
    if progress == "json":
        lines.start()
    try:
        waiting.wait(job, job.ended)
    except KeyboardInterrupt:
        waiting.stop(job, live_job.INTERRUPTED)
        return False
    finally:
        if progress == "json" and not job.running:
            lines.join()
    return True


def _print_progress_lines(job: LiveJob) -> None:
    while job.running:
        _print_progress(job)
        concurrent.futures.wait([job.ended], 1)
    _print_progress(job)


def _print_progress(job: LiveJob) -> None:
    progress = job.state.progress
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


def conclude(job: LiveJob, *, interrupted: bool, resume: str) -> int:
    """Print how a job ended, and return the exit code. ``resume`` is the command that goes on."""
    summary, progress = final_summary(job), job.state.progress
    for notice in job.state.notices:
        say(f"warning: {notice}")
    if summary["job_error"]:
        say(f"job {job.id[:8]} {job.state.status}: {summary['job_error']}")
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
