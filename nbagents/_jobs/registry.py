"""The jobs that this process knows. Frames carry only ids, since pandas copies their ``attrs``.

A live job holds all its rows, tools and models, so it lasts only while a handle or a frame uses it,
and is then read again from the store. No store can give a tool back, so its call is remembered too.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import pkgutil
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nbagents._core import forks
from nbagents._core.errors import AgentsError
from nbagents._core.records import Answer, Items
from nbagents._core.state import JobState
from nbagents._core.values import Json
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.links import prompt
from nbagents._jobs.live_job import INTERRUPTED, LiveJob
from nbagents._jobs.weak_records import WeakCall, WeakEnvironment
from nbagents._store import lookups

_EXIT_SECONDS = 5
_OF_LINKS = "nbagents._jobs.links.job:LinkJob"
_STREAMED = "nbagents._jobs.streaming.job:StreamedJob"  # It needs Arrow, and starts jobs itself.


@dataclass
class _Entry:
    """What this process remembers of one job."""

    job: Callable[[], LiveJob | None]
    environment: WeakEnvironment
    layout: Json  # It tells which frames may hold the job's answers.
    call: WeakCall | None = None
    unfinished: Call | None = None  # kept whole while rows are pending, so that they can resume
    identities: tuple[str, ...] = ()  # those of the call


class Met(NamedTuple):
    """A job that this process has run or opened."""

    id: str
    environment: Environment
    layout: Json


_entries: dict[Path, _Entry] = {}  # by the job's file: a copied store has the same ids
_latest: list[LiveJob] = []  # The next cell is likely to want the last job to start.


def add(state: JobState, environment: Environment) -> LiveJob:
    """Return the live job of a state that has just been made, or read from the store."""
    path = environment.store.file(state.info.id).path
    known = _entries.get(path)
    call = known and (known.unfinished or (known.call and known.call.get()))
    job = _kind(state)(state, environment, call or None)
    entry = _Entry(weakref.ref(job), WeakEnvironment(environment), state.info.layout)
    _entries.setdefault(path, entry)
    _entries[path].job = weakref.ref(job)
    return job


def _kind(state: JobState) -> type[LiveJob]:
    of_links = prompt.question_of(state.info) is not None
    name = _STREAMED if state.info.stream else _OF_LINKS if of_links else None
    return pkgutil.resolve_name(name) if name else LiveJob


def started(job: LiveJob) -> None:
    """Remember the terms that a job has just been given."""
    _stop_at_exit()
    call, state = job.plan().call, weakref.ref(job.state)
    environment, layout = WeakEnvironment(job.environment), job.state.info.layout
    entry = _Entry(weakref.ref(job), environment, layout, WeakCall(call), call)
    entry.identities = job.plan().identities
    _entries[job.file.path], _latest[:] = entry, [job]

    def release(_: object) -> None:
        if (ended := state()) and not ended.progress.pending:
            entry.unfinished = None

    job.ended.add_done_callback(release)


def keep(job: LiveJob) -> None:
    """Hold a job for the next cell, in place of the later ones that it has started."""
    _latest[:] = [job]


def whole_id(environment: Environment, prefix: str) -> str:
    """Return the id of the one job in the environment's store that starts with ``prefix``."""
    store, start = environment.store, str(prefix)
    found = [known for known in store.ids() if prefix and known.startswith(start)]
    if len(found) != 1:
        problem = f"{len(found)} jobs start with" if found else "No job has the id"
        removed = prefix and not found and store.ask(lookups.was_removed, start)
        gone = " It was deleted or pruned." if removed else ""
        raise AgentsError(f"{problem} {prefix!r} in {store.folder}.{gone} See jobs() for the ids.")
    return found[0]


def open_job(environment: Environment, prefix: str) -> LiveJob:
    """Return the job of the environment's store whose id starts with ``prefix``."""
    return _open(environment, whole_id(environment, prefix))


def open_known(
    environment: Environment, job_id: str, items: Items, reused: Mapping[int, Answer]
) -> LiveJob:
    """Return a job without reading the rows and reused answers that the caller has."""
    return _open(environment, job_id, (items, reused))


def _open(
    environment: Environment, job_id: str, known: tuple[Items, Mapping[int, Answer]] | None = None
) -> LiveJob:
    file = environment.store.file(job_id)
    with file.lock:
        if (entry := _entries.get(file.path)) and (job := entry.job()):
            file.refresh(job.state)
            return job
        state = file.load_known(*known) if known else file.load()
        return add(state, entry.environment.get() if entry else environment)


def environment_of(job_id: str, otherwise: Environment) -> Environment:
    """Return where this process met the job that a frame names, or else ``otherwise``."""
    known = (entry for path, entry in reversed(_entries.copy().items()) if path.stem == job_id)
    entry = next(known, None)
    return entry.environment.get() if entry else otherwise


def met(wanted: Callable[[Json], bool]) -> list[Met]:
    """Return the jobs of this process whose layout is wanted, the latest first."""
    entries = reversed(_entries.copy().items())
    return [
        Met(path.stem, e.environment.get(), e.layout) for path, e in entries if wanted(e.layout)
    ]


def find(job_id: str, otherwise: Environment) -> LiveJob:
    return open_job(environment_of(job_id, otherwise), job_id)


def call_with(identity: str) -> Call | None:
    """Return the latest call of this process that has the same role, model, tools and schema."""
    for entry in reversed(_entries.copy().values()):
        if identity in entry.identities and entry.call and (call := entry.call.get()):
            return call
    return None


def alive() -> list[LiveJob]:
    return [job for entry in list(_entries.values()) if (job := entry.job())]


def reload(environment: Environment, job_id: str) -> None:
    """Have a job that this process holds follow its file, which has been written anew."""
    file = environment.store.file(job_id)
    if (entry := _entries.get(file.path)) and (job := entry.job()):
        vars(job.state).update(vars(file.load()))
        job.input = None


def delete(environment: Environment, job_id: str) -> None:
    forget(environment, [job_id, *environment.store.delete(job_id)])


def forget(environment: Environment, job_ids: Iterable[str]) -> None:
    for job_id in job_ids:
        path = environment.store.file(job_id).path
        if entry := _entries.get(path):  # Its frames can then still name the store that it left.
            entry.job, entry.call, entry.unfinished = lambda: None, None, None
        _latest[:] = [job for job in _latest if job.file.path != path]


@forks.in_child
def _leave_to_parent() -> None:
    for job in alive():
        job.leave_to_parent()


@functools.cache
def _stop_at_exit() -> None:
    @atexit.register
    def stop() -> None:
        """End commands and servers that jobs started, and leave the jobs resumable."""
        for job in alive():
            with contextlib.suppress(Exception):
                job.stop(INTERRUPTED)
                job.ended.result(_EXIT_SECONDS)
