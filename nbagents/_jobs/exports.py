"""What an exported file said, so that a colleague's edits can be told when it comes back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbagents._core.errors import AgentsError
from nbagents._core.values import digest, dumps
from nbagents._jobs import registry, removed
from nbagents._jobs.live_job import LiveJob
from nbagents._store import remains
from nbagents._tables import cells, matching, merge
from nbagents._tables.row_identity import RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store

MARKS = "marks of export "  # before a job's id: the fact that outlives its answers
_TOPIC, _RECENT = "exports", 10


@dataclass(frozen=True)
class Export:
    """A job's answers by row, with digests in place of its input. It is plain JSON."""

    job: str
    ids: list[str]
    headers: list[str]
    prefix: str
    placed: dict[str, str]  # the column of each declared field
    gists: dict[str, list[str | None]]  # of each column that the model saw
    shown: dict[str, list[Any]]  # by field, or by an earlier job's column, with corrections
    said: dict[str, list[Any]]  # and without
    rows: list[Any]  # what ``RowIdentities.masked`` gives

    @classmethod
    def before_retries(cls, job: LiveJob) -> Iterator[Export]:
        """Yield what a job said each time before it asked rows again, the latest first."""
        results = job.state.outcomes()[1]
        for replaced in [*job.state.replaced.values()][::-1][:_RECENT]:
            results = [replaced.get(row, result) for row, result in enumerate(results)]
            yield cls.of(job, results)

    @classmethod
    def of(cls, job: LiveJob, results: list[str | None] | None = None) -> Export:
        state, layout = job.state, job.state.info.layout
        given, said = merge.input_values(state), merge.field_values(state, {}, results)
        shown = merge.field_values(state, job.corrections(), results)
        if layout["owners"]:
            frame = job.frame()[0]
            frame = frame.set_axis(cells.headers(frame), axis=1)
            for name in layout["owners"].keys() - said.keys():
                said[name], shown[name] = given[name], cells.values(frame[name])
        gists = {name: list(map(matching.gist, given[name])) for name in job.template.seen}
        about = (state.info.headers, layout["prefix"], layout["fields"])
        rows = RowIdentities.of_job(state).masked()
        return cls(job.id, state.items.ids, *about, gists, shown, said, rows)

    def marks(self) -> list[str]:
        return [
            mark(item_id, field, value)
            for field, values in self.shown.items()
            for item_id, value in zip(self.ids, values, strict=True)
        ]


def mark(item_id: str, field: str, value: Any) -> str:
    return digest(dumps([item_id, field, matching.comparable(value)]))[:10]


def remember(job: LiveJob) -> None:
    """A file may come back to a later job, whose rows have other ids and other answers."""
    store = job.environment.store
    with contextlib.suppress(AgentsError):  # A store that is read-only takes no corrections.
        if store.notes(_TOPIC)[-1:] != [{"job": job.id}]:
            store.add_notes(_TOPIC, [{"job": job.id}])


def exported(store: Store) -> tuple[list[str], list[str]]:
    """Return the jobs that a file is compared with, the latest first, and those before them."""
    ids = list(dict.fromkeys(note["job"] for note in reversed(store.notes(_TOPIC))))
    return ids[:_RECENT], ids[_RECENT:]


def others(job: LiveJob) -> Iterator[Export | set[str] | None]:
    """Yield the exports of other jobs with its fields.

    None stands for one that is no longer known. Of one that went with its job's answers,
    there are only the marks.
    """
    store, fields = job.environment.store, job.state.info.layout["fields"].keys()
    recent, older = exported(store)

    def may_be_source(job_id: str) -> bool:
        info = removed.info(store, job_id)
        return job_id != job.id and (info is None or info.layout["fields"].keys() == fields)

    for job_id in filter(may_be_source, recent):
        try:
            yield Export.of(other := registry.open_job(job.environment, job_id))
            yield from Export.before_retries(other)
        except AgentsError:
            kept = store.ask(remains.kept, remains.EXPORT + job_id)
            yield Export(**kept) if kept else set(store.fact(MARKS + job_id) or ()) or None
    if any(map(may_be_source, older)):
        yield None
