"""The column under audit: what the model said, and what a person may see of its rows."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._api import listings
from nbagents._api.workspace import Workspace, environment_of
from nbagents._core.confidence import SUFFIX
from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field
from nbagents._core.template import find_column
from nbagents._core.values import Json, blank, digest, dumps
from nbagents._documents.loading import Held
from nbagents._jobs import origins, removed, writers
from nbagents._jobs.attachments import held, references
from nbagents._jobs.environment import Environment
from nbagents._jobs.writers import Writer
from nbagents._store import lookups
from nbagents._store.store import Store
from nbagents._tables import attachments, cells, corrections, joined, merge, ownership, written
from nbagents._tables.layout import FILTER_PREFIX, KEEP
from nbagents._ui.reports.audit_page import Run
from nbagents._verbs import result_columns
from nbagents._verbs.audit.classes import Classes, Coding, classes_of

NOTHING_ASKED = "Every row was skipped as empty, so there is no answer to audit."
_RECENT_JOBS = 50


class Census(NamedTuple):
    """All the rows that were asked about, the ``population`` first."""

    rows: pd.DataFrame
    answers: list[Coding | None]
    counts: NDArray[np.int64] | None = None  # of the rows that each stands for, unless that is 1


class Column:
    """A frame's column of answers, with the job that wrote it if that is known.

    ``by`` are the columns that tell its rows apart, ``visible`` those that hold nothing of a
    model's, and ``shown`` those of them that the question is about. ``frame`` and ``name`` are as
    the job knew them, and ``given`` and ``header`` have the suffixes of a merge.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        column: Hashable,
        workspace: Workspace | None,
        home: Environment | None = None,
    ) -> None:
        """``home`` takes the place of the default workspace."""
        self.given = named = frame.set_axis(cells.headers(frame), axis=1)
        self.header = header = find_column(str(column), list(named.columns), f"audit({column!r})")
        if frame.empty:
            raise AgentsError("The frame has no rows to audit.")
        environment = home if home and workspace is None else environment_of(workspace)
        recognised = writers.recognised(named, environment if workspace else None)
        writer = recognised.get(header)
        if not joined.is_forgotten(named, header):
            writer = writers.of(named, header, environment)
        if writer and writer.rival:
            raise _mixed(header, writer, writer.rival)
        self._place(writer, environment, workspace, recognised)

        self._said, self._answered = result_columns.own_answers(named, header, writer)
        field = self._declared(self._said)
        optional = bool(self._answered - self._foreign or (field and field.nullable))
        self.classes = classes_of(named[header], self._said, field, optional=optional)
        self.descriptions = field.descriptions if field else {}

    def _place(
        self,
        writer: Writer | None,
        environment: Environment,
        workspace: Workspace | None,
        answers: Iterable[str] = (),
    ) -> None:
        """Settle the store, and the part that each column plays. ``answers`` are a model's."""
        named, self.writer = self.given, writer
        environment = writer.environment if writer and workspace is None else environment
        self.job = writer.job if writer and not writer.others else None
        self.store, self.progress = environment.store, environment.progress
        self.instruction = writer.info.instruction or None if writer else None

        ours = {*result_columns.model_columns(named), *ownership.bookkeeping(list(named.columns))}
        if writer is None and ours:
            ours |= _written_by_stored_jobs(self.store, set(named.columns))
        ours |= {*answers, *(other + SUFFIX for other in (*ours, self.header))}
        self.name, self.frame = self.header, named
        # Labels go by the names from before a merge, unless some were given under the new ones.
        if writer and writer.spelt and not self._labelled_as_merged:
            self.name = writer.name_of(self.header)
            inputs = {writer.spelt[n]: n for n in writer.info.headers if n in writer.spelt}
            swapped = {new: old for old, new in inputs.items()} | inputs
            self.frame = named.rename(columns=swapped)
            ours = {swapped.get(other, other) for other in ours}
        names = [other for other in self.frame.columns if other != self.header]
        seen = [other for other in writer.layout.template.seen if other in names] if writer else []
        self.visible = [other for other in names if other not in ours]
        self.by = seen or self.visible
        self.shown = self.by if ours.isdisjoint(self.by) else self.visible

    @functools.cached_property
    def _labelled_as_merged(self) -> bool:
        """Whether labels were given on such a frame while its job was not known."""
        assert self.writer is not None
        renamed, inputs = self.writer.name_of(self.header) != self.header, self.writer.info.headers
        notes = (n for n in self.store.notes("labels") if n["column"] == self.header)
        known_by = {tuple(note["by"]) for note in notes if "label" in note}
        ours = [{*by} for by in known_by if {*by} <= {*self.given.columns}]
        return any(renamed or not by <= {*inputs} for by in ours)

    @functools.cached_property
    def originals(self) -> list[int]:
        """For each row, the first of those that a merge has made of one row of the job."""
        if not (self.writer and self.writer.spelt) or self._labelled_as_merged:
            return list(range(len(self.frame)))
        spelt, seen = self.writer.spelt, self.writer.layout.template.seen
        inputs = [spelt[name] for name in self.writer.info.headers if name in spelt]
        texts = written.texts(self.given, [spelt[name] for name in seen])
        rows, firsts = written.texts(self.given, inputs), dict[str, int]()
        kinds = Counter(text for text, _ in set(zip(texts, rows, strict=True)))
        # Rows that were equal in the job itself are no copies.
        return [
            firsts.setdefault(rows[at], at) if 0 < cell.twins <= kinds[texts[at]] else at
            for at, cell in enumerate(self._cells)
        ]

    def within(self, rows: Sequence[int]) -> Column:
        """Return the column of some rows, for their labels."""
        part = copy.copy(self)
        vars(part).update(frame=self.frame.iloc[list(rows)], _cells=[self._cells[r] for r in rows])
        return part

    @functools.cached_property
    def _foreign(self) -> set[int]:
        """The rows that a merge or a concat has added, and that were never asked this question."""
        if not (self.writer and self.writer.spelt):
            return set()
        found = ownership.described(self.given).get(self.header)
        results = found.results if found else [{}] * len(self.frame)
        field, shown = self.writer.field_of(self.header), cells.values(self.given[self.header])
        # A blank row that another question has answered may share its text with one of ours.
        return {
            row
            for row, (cell, result) in enumerate(zip(self._cells, results, strict=True))
            if shown[row] is None and field not in result
            if not cell.status or (result and cell.said is not None)
        }

    @property
    def is_verdict(self) -> bool:
        """Whether it is a filter's, whose name says nothing about the question."""
        return self.writer.layout.filters if self.writer else self.name == FILTER_PREFIX + KEEP

    @functools.cached_property
    def question(self) -> str | None:
        """Without their job, only the verdicts themselves tell one filter from another."""
        if self.writer:
            return str(corrections.digests_of(self.writer.info)["instruction"])
        if self.is_verdict:
            first = cells.values(self.frame[self.by[0]]) if self.by else self._said
            return digest(dumps(sorted(map(dumps, zip(first, self._said, strict=True)))))
        return None

    @property
    def id_column(self) -> str | None:
        name = self.writer.id_column if self.writer else None
        return name if name in self.visible else None

    @functools.cached_property
    def job_rows(self) -> list[int] | None:
        return result_columns.job_rows(self.frame, self.job) if self.job else None

    @functools.cached_property
    def population(self) -> list[int]:
        """The rows that the question was about: all but those that were skipped as empty."""
        if self.writer and self.writer.spelt:
            asked = (row for row, cell in enumerate(self._cells) if cell.status != "skipped")
            return [row for row in asked if row not in self._foreign]
        if self.writer and not self.writer.info.skipped:
            return list(range(len(self.frame)))
        if self._cells and all(cell.status for cell in self._cells):
            return [row for row, cell in enumerate(self._cells) if cell.status != "skipped"]
        name = status_column(list(self.frame.columns), self.name)
        statuses = cells.values(self.frame[name]) if name else [None] * len(self.frame)
        rows = enumerate(zip(statuses, self._said, strict=True))
        return [row for row, (status, said) in rows if status != "skipped" or not blank(said)]

    @functools.cached_property
    def item_ids(self) -> list[str]:
        """The names that ``job.correct`` takes, or none if the job lacks some of the rows."""
        if self.job:
            return [self.job.state.items.ids[row] for row in self.job_rows or ()]
        repeats = not self.frame.index.is_unique  # Otherwise the index names the rows.
        if self.writer is None or self.writer.spelt or not repeats:
            return []
        return self.writer.ids_of(self.frame)

    @functools.cached_property
    def confidences(self) -> list[float | None]:
        """The confidence in the model's own answers, also if corrected since, as in the census."""
        if self.writer and self.job and self.job_rows:
            state, field = self.job.state, self.writer.field_of(self.header)
            if field in state.info.layout.get("confidences", ()):
                return [
                    merge.confidence_of(state, self.job_rows[r], field, {}) for r in self.population
                ]
        spelt = self.writer.spelt if self.writer else {}
        if (name := spelt.get(self.name + SUFFIX, self.header + SUFFIX)) not in self.given:
            return []
        numbers = pd.to_numeric(self.given[name].astype(object), errors="coerce")
        return [
            None if pd.isna(number) else float(number) for number in numbers.iloc[self.population]
        ]

    def answers(self, classes: Classes) -> list[Coding | None]:
        """Return the classes that the model gave each row, or None where it gave no answer."""
        return codings(classes, self._said, self._answered)

    def census(self, classes: Classes, names: Sequence[str] = ()) -> Census:
        """Return the answers that estimates are about, beside these columns of ``given``."""
        answers, rows = self.answers(classes), self.population
        return Census(self.given[list(names)].iloc[rows], [answers[row] for row in rows])

    def every_row(self, classes: Classes, names: Sequence[str]) -> Census:
        """Return a census for columns that may have a different value in each row."""
        return self.census(classes, names)

    @property
    def size(self) -> int:
        return len(self.frame)

    def is_elsewhere(self, key: Any) -> bool:
        """Say if a key names a row of the table that is not in ``frame``."""
        return False

    @property
    def files(self) -> list[str]:
        """A digest of each row's attachments, if its job had any."""
        attached = self.writer and self.writer.layout.template.files
        files = [cell.files for cell in self._cells] if attached else []
        if attached and not self.job and set(attached) <= set(self.frame) and not any(files):
            raise AgentsError(
                f"The job that wrote {self.name!r} was removed, and the store no longer knows "
                "which files it read, so labels cannot be placed. Run the call again."
            )
        return files

    def attached(self, row: int) -> tuple[list[Json], Held]:
        """Return a row's attachments."""
        if self.job and self.job_rows and self.job.template.files and self.job.input is not None:
            at = self.job_rows[row]
            return references(self.job.state, at), held(self.job.input, at)
        found = [
            reference
            for name in self.shown
            for reference in attachments.references(
                name, self.frame[name].iloc[row], named=self._names_files(name), beside=None
            )
        ]
        return found, held(self.frame, row)

    def _names_files(self, name: str) -> bool:
        return self.writer is not None and name in self.writer.layout.template.files

    def run(self) -> Run | None:
        if self.writer and self.writer.spelt and not self.job_rows:
            return _joined_run([self.writer, *self.writer.others])
        if self.job is None:
            return self._pruned_run()
        state = self.job.state
        rows = sorted(set(self.job_rows or range(len(state.items))) - set(state.info.skipped))
        paid = origins.of(self.job, [row for row in rows if state.reused[row]])
        items = listings.items(state, paid).iloc[rows]
        costs = items["original_cost"][items["status"] == "completed"]
        return Run(state.info, state.progress, float(costs.sum()), int(costs.isna().sum()))

    def _pruned_run(self) -> Run | None:
        if not (self.writer and self.instruction and all(cell.known for cell in self._cells)):
            return None
        entry = self.writer.environment.store.ask(lookups.job, self.writer.info.id)
        costs = [cell.cost for cell in self._cells if cell.status == "completed"]
        spent = sum(filter(None, costs))
        return Run(self.writer.info, entry, spent, costs.count(None)) if entry else None

    @functools.cached_property
    def _cells(self) -> list[written.Cell]:
        return self.writer.cells_of(self.given, self.header) if self.writer else []

    def _declared(self, said: list[Any]) -> Field | None:
        if self.writer is None:
            return None
        info, name = self.writer.info, self.writer.field_of(self.header)
        field = next((field for field in info.fields if field.name == name), None)
        return field and merge.fitting(field, said)


def codings(classes: Classes, answers: Sequence[Any], null: set[int]) -> list[Coding | None]:
    """Return the classes of each answer. Those at the places in ``null`` say that none applies."""
    keys = [tuple(said) if isinstance(said, list) else said for said in answers]
    distinct = dict(zip(keys, answers, strict=True))
    read = {key: None if blank(said) else classes.read(said) for key, said in distinct.items()}
    return [classes.none if at in null else read[key] for at, key in enumerate(keys)]


def _mixed(column: str, one: Writer, other: Writer) -> AgentsError:
    jobs = f"jobs {one.info.id[:8]} and {other.info.id[:8]}"
    if one.environment.store.folder != other.environment.store.folder:
        cause = f"has answers from two workspaces ({jobs}), each with labels of its own"
    else:
        asked = f"{one.info.instruction!r:.80} and {other.info.instruction!r:.80}"
        differ = "schemas or columns" if one.info.instruction == other.info.instruction else asked
        cause = f"has answers to different questions ({jobs}: {differ}), which one audit would mix"
    return AgentsError(
        f"{column!r} {cause}. Audit each result before you combine them, or run one call on all "
        "the rows: it reuses the answers that fit."
    )


def _joined_run(parts: Sequence[Writer]) -> Run | None:
    """Describe the jobs behind a frame as one, with all that their answers cost."""
    entries = [part.environment.store.ask(lookups.job, part.info.id) for part in parts]
    if not (known := [*filter(None, entries)]) or not parts[0].info.instruction:
        return None
    counts = ("total", "completed", "reused", "failed")
    sums: Json = {name: sum(getattr(entry, name) for entry in known) for name in counts}
    info = dataclasses.replace(
        parts[0].info,
        model=", ".join(dict.fromkeys(part.info.model for part in parts)),
        skipped=[row for part in parts for row in part.info.skipped],
    )
    costs = [origins.cost_of_answers(part.job) if part.job else None for part in parts]
    pairs = zip(entries, costs, strict=True)
    unpriced = sum(entry.completed for entry, cost in pairs if entry and cost is None)
    whole = dataclasses.replace(known[0], **sums)
    return Run(info, whole, sum(filter(None, costs)), unpriced, jobs=len(parts))


def status_column(names: list[str], column: str) -> str | None:
    """Return the column of statuses that goes with one of answers, in a result or an export."""
    prefixes = [n.removesuffix("result_status") for n in names if n.endswith("result_status")]
    if fitting := [prefix for prefix in prefixes if column.startswith(prefix)]:
        return max(fitting, key=len) + "result_status"
    exported = ("agent_status", "status") if "result_json" in names else ()
    return next((name for name in exported if name in names), None)


def _written_by_stored_jobs(store: Store, names: set[str]) -> set[str]:
    """In a file, nothing marks the answers of a chain's earlier calls. Their jobs name them."""
    ids = [status.id for status in store.statuses()[:_RECENT_JOBS]]
    infos = [*filter(None, (removed.info(store, job_id) for job_id in ids))]
    infos += map(removed.info_in, store.notes(removed.TOPIC))
    placed = [(info.headers, info.layout["fields"].values()) for info in infos]
    return {name for given, ours in placed if {*given, *ours} <= names for name in ours}
