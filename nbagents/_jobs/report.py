"""How a job went, in words and as data."""

from __future__ import annotations

from collections.abc import Mapping

from nbagents._core.records import FORMAT, default_name
from nbagents._core.state import JobState
from nbagents._core.values import Json
from nbagents._jobs.live_job import LiveJob
from nbagents._tables.corrections import Applied


def summary(state: JobState) -> Json:
    progress, names = state.progress, ("item_id", "source_id", "last_error")
    failures = [dict(zip(names, failure, strict=True)) for failure in state.failures]
    return {
        "job_id": state.info.id,
        "status": state.status,
        "output_csv_path": state.info.output_csv_path,
        "total_items": progress.total,
        "completed_items": progress.completed,
        "failed_items": progress.failed,
        "job_error": state.error,
        "failed_item_errors": failures or None,
        "reused_items": progress.reused,
        "pending_items": progress.pending + progress.running,
        "name": state.name,
        "model": state.info.model,
        "cost": state.usage.cost,
        "reserved": state.usage.reserved,
        "skipped_items": progress.skipped,
    }


def final_summary(job: LiveJob) -> Json:
    """Return the summary of a job that has ended, with the fault that stopped it or its export."""
    reason = job.ended.result()
    return summary(job.state) | ({"job_error": reason.error} if reason and reason.fatal else {})


def headline(state: JobState) -> str:
    progress = state.progress
    named = "" if state.name == default_name(state.info.instruction) else f" {state.name!r}"
    skipped = f"{progress.skipped:,} skipped, " * bool(progress.skipped)
    return (
        f"<Job {state.info.id[:8]}{named} {state.status}: {progress.completed:,} of "
        f"{progress.total:,} rows done, {progress.reused:,} reused, {skipped}"
        f"{progress.failed:,} failed, {state.info.model}>"
    )


def warning(state: JobState, placed: Mapping[str, str], applied: Applied) -> str:
    """Return all that a user must be told when a job ends, or nothing."""
    # The user gets the verb's columns, and not those of a job that it has composed.
    progress, prefix = state.progress, "" if state.info.composed else state.info.layout["prefix"]
    parts, reuses = [], state.goes_on
    if progress.pending:
        parts.append(
            f"Job {state.info.id[:8]} is {state.status} with {progress.pending:,} of "
            f"{progress.total:,} rows pending: {(state.error or '').rstrip('.')}. "
            f"To go on, {'run the same call again or ' * reuses}use job.resume()."
        )
    if progress.failed:
        listed = ", ".join(f"{cause} ({count:,})" for cause, count in state.causes.most_common(3))
        again = f"{'the same call or ' * reuses}job.retry() runs them again"
        if sum(map(len, state.info.blocked.values())) == progress.failed:
            again = "run the earlier call again, then this one"
        parts.append(
            f"{progress.failed:,} of {progress.total:,} rows failed: {listed}. See "
            f"{prefix}result_error; {again}."
        )
    if old := sum(not state.results[row] for row in dict(state.outdated)):
        parts.append(f"{old:,} of those rows still show their earlier answer.")
    parts += [
        f"Your column {prefix + field!r} is kept, and the results go to {column!r}."
        for field, column in placed.items()
        if column != prefix + field
    ]
    if state.info.format < FORMAT:
        from nbagents._jobs.migrations.calls import on_unread_files

        parts += on_unread_files(state)
    return " ".join(parts + on_corrections(applied, prefix) + state.notices)


def on_corrections(applied: Applied, prefix: str) -> list[str]:
    said = {
        f"rows keep corrections that were made under another instruction: see {prefix}"
        "result_corrected. job.correct(item_id) with no fields withdraws one.": applied.carried,
        "corrections no longer fit their field, and are not applied. Correct those rows again, or "
        "restore the class.": applied.unfit,
        "corrections are not applied: their row's text or file has changed, or it cannot be told "
        "apart from rows with the same text. Correct those rows again, with an id_column, or "
        "withdraw them with job.correct(item_id).": len(applied.unplaced),
    }
    return [f"{count:,} {text}" for text, count in said.items() if count]
