"""The order of the work. Job files go last: after a crash, they show what is left to do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd

from nbagents._core import phrases
from nbagents._core.errors import AgentsError
from nbagents._core.phrases import Phrase
from nbagents._core.records import JobInfo
from nbagents._core.template import Template
from nbagents._core.values import Json, dumps
from nbagents._jobs import embeddings, exports, job_corrections, launch, registry, removed
from nbagents._jobs.environment import Environment
from nbagents._jobs.forgetting import finding, tasks, texts
from nbagents._store import erasing, lookups, vectors
from nbagents._store.store import Store
from nbagents._tables import cells, ownership
from nbagents._tables.layout import ATTRS_KEY, Layout


@dataclass
class Outcome:
    """The count of each kind of thing that was erased, and what may still hold the rows."""

    erased: dict[str, int] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)


def forget(environment: Environment, frame: pd.DataFrame) -> Outcome:
    store, frame = environment.store, frame.set_axis(cells.headers(frame), axis=1)
    results = {*frame.attrs.get(ATTRS_KEY, {}).get("columns", ()), *ownership.bookkeeping([*frame])}
    columns = {name: cells.to_compare(frame[name]) for name in frame.columns}
    given = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    with launch.held_off():
        run = _Run(store, _idle_jobs(store), frame, given, results if {*frame} - results else set())
        run.find()
        run.erase(environment)
    return run.outcome


def _idle_jobs(store: Store) -> dict[str, JobInfo]:
    store.update(every=True)
    entries = store.ask(lookups.entries, "kind IN ('job', 'new') ORDER BY created_at")
    for entry in entries:
        if entry.writer:
            raise AgentsError(
                f"Job {entry.id[:8]} is running, and may store these rows again. Nothing was "
                "erased. Cancel it or let it end, then call forget again."
            )
    return {entry.id: store.file(entry.id).info() for entry in entries}


class _Run:
    def __init__(
        self,
        store: Store,
        infos: dict[str, JobInfo],
        frame: pd.DataFrame,
        given: list[Json],
        results: Collection[str],
    ) -> None:
        self._store, self._infos, self._frame, self._given = store, infos, frame, given
        self._inputs = [{n: c for n, c in row.items() if n not in results} for row in given]
        self.outcome = Outcome()

    def find(self) -> None:
        """Work out the rows, phrases and keys, and change nothing."""
        store, infos, finder = self._store, self._infos, finding.Finder(self._inputs)
        for job_id in infos:
            finder.search(store.file(job_id))
        self._found = found = finder.found()
        self._states = {job_id: store.file(job_id).load() for job_id in found}
        self._cells = [*self._given, *(f.cells for rows in found.values() for f in rows.values())]
        columns = texts.of_cells([*self._inputs, *self._cells[len(self._given) :]])
        said = [self._states[job].results[row] for job, rows in found.items() for row in rows]
        answered = set[Phrase]().union(*map(texts.of_answer, [*said, dumps(self._given)]))
        theirs = {*columns, *answered}
        shared = texts.in_questions(theirs, infos.values())
        for job_id in (job_id for job_id, info in infos.items() if not info.composed):
            shared |= texts.in_other_rows(theirs, store, job_id, found.get(job_id, ()))
        theirs -= shared
        self._find_keys(theirs, shared)
        composed = [job_id for job_id, info in infos.items() if info.composed]
        of_composed = {
            key
            for job in composed
            for part in erasing.rows_of(store.file(job))
            for *_, key, _ in part
        }
        in_answers = store.ask(texts.in_other_answers, theirs, {*self._keys, *of_composed})
        theirs -= in_answers - columns.keys()
        self._built = texts.built_from(theirs, store, composed, found)
        self._keys += [key for rows in self._built.values() for key in rows.values() if key]
        self._erasure = texts.erasure(theirs, in_answers)
        left = shared | (in_answers - {*self._erasure.of_answers})
        if names := sorted({columns[p] for p in left & columns.keys() if len(p) > 1}):
            self.outcome.unreached.append(
                f"text from {', '.join(map(repr, names))} that other rows, their answers or an "
                "instruction have too"
            )

    def _find_keys(self, theirs: set[Phrase], shared: set[Phrase]) -> None:
        store, wanted = self._store, tasks.Tasks(self._store)
        for job_id, rows in self._found.items():
            template = Layout.of(self._infos[job_id]).template
            wanted.add([template.key(one.cells) for one in rows.values()])

        def is_theirs(template: Template, headers: set[str], row: Json) -> bool:
            if not {*template.seen} <= row.keys() or template.files or not template.seen:
                return False
            seen = dumps([*template.cells(row).values()])
            own = phrases.found(theirs, seen)
            if len(headers & row.keys()) == 1 < len(row):  # It may be another table, as of towns.
                return any(len(phrase) > 1 or texts.is_specific(phrase) for phrase in own)
            return bool(own or not phrases.found(shared, seen))

        for template, headers in tasks.templates(store, self._infos.values()).items():
            keys = [
                template.key(row) if is_theirs(template, headers, row) else ""
                for row in self._cells
            ]
            wanted.add([*filter(None, keys[: len(self._given)])])
            wanted.add([*{*keys} - {""}])
        self._pruned = list(wanted.in_pruned(self._frame))
        wanted.spare_others(self._found, [*self._infos])
        self._keys = wanted.keys()

    def erase(self, environment: Environment) -> None:
        store, erased = self._store, self.outcome.erased
        rows = {job: {*self._found.get(job, ()), *self._built.get(job, ())} for job in self._infos}
        changed = [j for j in rows if rows[j] or erasing.holds(store.file(j), self._erasure)]
        self._name_unreached(changed, rows)
        jobs = [(self._states[job_id], [*found]) for job_id, found in self._found.items()]
        notes = job_corrections.erase_notes(store, self._frame, jobs)
        embedded = embeddings.erase(store, self._cells, self._erasure.anywhere)
        steps = [f"{job_id} {row}" for job_id in changed for row in rows[job_id]]  # without reuse
        for note, found in self._pruned:
            if found:
                tasks.blank_in_remains(store, note["job"], found)
        answers, others = store.change(erasing.from_ledger, self._keys + steps, self._erasure)
        store.discard_leftovers()
        for job_id in changed:
            erasing.from_job(store.file(job_id), rows[job_id], self._erasure)
            registry.reload(environment, job_id)
        for job in registry.alive():
            job.drop_rows()
        store.update(every=True)
        erased["rows"] = sum(map(len, self._found.values()))
        erased["jobs"] = len(changed) + sum(bool(found) for _, found in self._pruned)
        erased["requests that quoted them"] = sum(map(len, self._built.values()))
        erased |= {"answers": answers, "quotations in other answers": others, "vectors": embedded}
        erased |= notes

    def _name_unreached(self, changed: Sequence[str], rows: dict[str, set[int]]) -> None:
        store, unreached = self._store, self.outcome.unreached
        exported = {job_id for ids in exports.exported(store) for job_id in ids}
        touched = [*changed, *(note["job"] for note, found in self._pruned if found)]
        infos = self._infos.values()
        groups = {self._infos[job_id].group for job_id in changed} - {None}
        paths = [i.output_csv_path for i in infos if i.id in changed]
        paths += [i.stream.get("into") for i in infos if i.id in groups]
        unreached += [f"the export {path}" for path in dict.fromkeys(filter(None, paths))]
        unreached += [f"the exports of job {job[:8]}" for job in touched if job in exported]
        for job_id in (job_id for job_id in changed if rows[job_id]):
            state = self._states.get(job_id) or store.file(job_id).load()
            for batch in state.batches.open:
                if not rows[job_id].isdisjoint(batch.rows):
                    unreached.append(
                        f"the open batch {batch.id} of job {job_id[:8]}, whose file is at the "
                        "provider until the job is collected or cancelled"
                    )
        for note, found in self._pruned:
            info = removed.info_in(note)
            if found is None and {*self._inputs[0]} <= {*info.headers}:
                lacking = [n for n in Layout.of(info).template.seen if n not in self._frame]
                unreached.append(
                    f"the answers of the pruned job {info.id[:8]}, unless the frame has {lacking}"
                )
        for entry in store.ask(lookups.entries, "kind = 'damaged'"):
            unreached.append(f"the damaged job {entry.id[:8]}, until you delete it")
        if store.migrated and vectors.exist(store.folder):
            unreached.append("vectors that an earlier release made from several columns")
