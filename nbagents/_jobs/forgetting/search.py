"""All that a store holds of some rows. It changes nothing."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pandas as pd

from nbagents._core import phrases
from nbagents._core.phrases import Phrase
from nbagents._core.records import JobInfo
from nbagents._core.template import Template
from nbagents._core.values import Json, dumps
from nbagents._jobs import removed
from nbagents._jobs.forgetting import finding, tasks, texts
from nbagents._store import erasing
from nbagents._store.store import Store
from nbagents._tables import cells, ownership
from nbagents._tables.layout import ATTRS_KEY, Layout


class Search:
    """The stored rows, the ``keys`` of their answers, and the phrases that are ``theirs`` alone.

    ``found`` has the rows themselves and ``built`` the requests that quote them, by job.
    ``shared`` names the columns whose text must stay, since other rows have it too.
    """

    def __init__(self, store: Store, infos: dict[str, JobInfo], frame: pd.DataFrame) -> None:
        self._store, self._infos, self._frame = store, infos, frame
        columns = {name: cells.to_compare(frame[name]) for name in frame.columns}
        given = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        results = {*frame.attrs.get(ATTRS_KEY, {}).get("columns", ())}
        results |= ownership.bookkeeping([*columns])
        self.columns = {*columns} - results or {*columns}
        self._given, self._size = given, len(given)
        self._inputs = [{name: row[name] for name in self.columns} for row in given]
        self._find_rows()
        while answers := self._answers_as_rows():  # A later call may have read only those.
            self._given, self._inputs = self._given + answers, self._inputs + answers
            self._find_rows()
        self.built = texts.built_from(self.theirs, store, self._jobs(composed=True), self.found)
        self.keys += [key for rows in self.built.values() for key in rows.values() if key]
        self._weigh_other_answers()
        left = (
            name
            for phrase, name in self._sources.items()
            if phrase not in self.theirs and phrase[1:]
        )
        self.shared = sorted(self.columns.intersection(left))

    def _jobs(self, *, composed: bool) -> list[str]:
        return [job_id for job_id, info in self._infos.items() if info.composed == composed]

    def _find_rows(self) -> None:
        store, finder = self._store, finding.Finder(self._inputs)
        for job_id in self._infos:
            finder.search(store.file(job_id))
        self.found = finder.found()
        stored = [one.cells for rows in self.found.values() for one in rows.values()]
        self.cells, self._sources = self._given + stored, texts.of_cells(self._inputs + stored)
        every = {*self._sources, *texts.of_answer(dumps(self._given))}
        pruned = (removed.info(store, note["job"]) for note in store.notes(removed.TOPIC))
        self._in_others = texts.in_questions(every, [*self._infos.values(), *filter(None, pruned)])
        for job_id in self._jobs(composed=False):
            erased = self.found.get(job_id, ())
            self._in_others |= texts.in_other_rows(every, store, job_id, erased)
        self.theirs = every - self._in_others
        self._find_keys()

    def _find_keys(self) -> None:
        wanted = tasks.Tasks(self._store)
        for job_id, rows in self.found.items():
            template = Layout.of(self._infos[job_id]).template
            wanted.add([template.key(one.cells) for one in rows.values()])
        for template, headers in tasks.templates(self._store, self._infos.values()).items():
            asked = [self._is_theirs(template, headers, row) for row in self.cells]
            keys = [template.key(r) if ok else "" for r, ok in zip(self.cells, asked, strict=True)]
            wanted.add([*filter(None, keys[: self._size])])
            wanted.add([*{*keys} - {""}])
        self.pruned = list(wanted.in_pruned(self._frame, self.columns))
        wanted.spare_others(self.found, [*self._infos])
        self.keys = wanted.keys()

    def _is_theirs(self, template: Template, headers: set[str], row: Json) -> bool:
        """Say if a job with these columns would have asked about this very row."""
        if not {*template.seen} <= row.keys() or template.files or not template.seen:
            return False
        seen = dumps([*template.cells(row).values()])
        own = phrases.found(self.theirs, seen)
        if len(headers & row.keys()) == 1 < len(row):  # It may be another table, as of towns.
            return any(map(texts.is_distinctive, own))
        return bool(own or not phrases.found(self._in_others, seen))

    def _answers_as_rows(self) -> list[Json]:
        """Return each new text that a model has given for these rows and for no other."""
        store, own = self._store, dict[str, Json]()
        for name, value in self._values(self.keys):
            said = texts.of_answer(text := dumps(value)) or phrases.found(self._sources, text)
            if any(map(texts.is_distinctive, said)) and {name: value} not in self._inputs:
                own[dumps([name, value])] = {name: value}
        holders = store.ask(texts.in_answers, {*texts.of_cells(own.values())}, {*self.keys})
        common = set(map(dumps, self._values([key for key, _, _ in holders])))
        return [row for text, row in own.items() if text not in common]

    def _values(self, keys: Sequence[str]) -> list[tuple[str, Any]]:
        """Return each field and value of the answers to some tasks."""
        results = self._store.ask(erasing.results, keys)
        return [pair for result in results for pair in json.loads(result).items()]

    def _weigh_other_answers(self) -> None:
        """Decide about each answer to another row that has one of the phrases.

        If its row is stored and lacks the phrase, a long one can only have been copied, and is
        erased. Without its row, the answer goes if it seems to be theirs. All else stays as it is.
        """
        holders = self._store.ask(texts.in_answers, self.theirs, {*self.keys})
        stored = self._stored({key for key, _, _ in holders}, self._jobs(composed=False))
        located = self._store.ask(erasing.jobs_with, self.keys)
        times = Counter((job, phrase) for _, job, found in holders for phrase in found)
        staying: set[Phrase] = set()
        for key, job, found in holders:
            rare = [p for p in found if texts.is_distinctive(p) and times[job, p] <= self._size]
            if key in stored:
                staying |= {phrase for phrase in found if not texts.is_specific(phrase)}
            elif rare and job not in located:
                self.keys.append(key)
            else:
                staying |= found
        self.theirs -= staying

    def _stored(self, keys: Collection[str], job_ids: Iterable[str]) -> set[str]:
        files = (self._store.file(job_id) for job_id in (job_ids if keys else ()))
        parts = (part for file in files for part in erasing.rows_of(file))
        return {key for part in parts for _, _, key, _ in part if key in keys}
