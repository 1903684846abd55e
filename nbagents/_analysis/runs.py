"""Running a job whose outcome the caller puts in its own words."""

from __future__ import annotations

from nbagents import _launch
from nbagents._core.errors import JobError
from nbagents._job import Job


def quietly(draft: _launch.Draft) -> Job:
    """Block until the job ends. Raise what would hit every row, but give no warning."""
    job = _launch.finish(draft)
    if (halt := job._driver.ended.result()) and halt.fatal:
        raise JobError(f"Job {job.id[:8]} stopped. {halt.error}", job)
    return job
