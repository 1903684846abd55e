"""The jobs that this process knows. Frames carry only ids, since pandas copies their ``attrs``."""

from __future__ import annotations

import atexit
import contextlib
import functools
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbagents._job import Job
    from nbagents._plan import Plan
    from nbagents._workspace import Workspace

# A job holds all its rows, so it lives only while something uses it, and is then read again from
# the store. Its plan is small and may hold functions, which no store can give back.
jobs: weakref.WeakValueDictionary[Path, Job] = weakref.WeakValueDictionary()
plans: dict[str, Plan] = {}
workspaces: dict[str, Workspace] = {}
_latest: list[Job] = []


def add(job: Job) -> None:
    jobs[job._driver.file.path] = job
    workspaces[job.id] = job._workspace


def started(job: Job, plan: Plan) -> None:
    _stop_at_exit()
    plans[job.id], _latest[:] = plan, [job]


def forget(job: Job) -> None:
    jobs.pop(job._driver.file.path, None)
    plans.pop(job.id, None)
    workspaces.pop(job.id, None)
    _latest[:] = [other for other in _latest if other is not job]


def workspace_of(job_id: str, otherwise: Workspace) -> Workspace:
    return workspaces.get(job_id, otherwise)


@functools.cache
def _stop_at_exit() -> None:
    @atexit.register
    def stop() -> None:
        """End commands and servers that jobs started, and leave the jobs resumable."""
        for job in list(jobs.values()):
            with contextlib.suppress(Exception):
                job._interrupt(timeout=5)
