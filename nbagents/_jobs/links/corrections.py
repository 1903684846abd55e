"""A person's word on what a row is linked to, under one question.

Its note names the rows that the person ``chose`` and those that they ``refused``, in its sealed
part. It holds for any table that has the chosen rows or, if there are none, a refused one.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs.links import prompt
from nbagents._jobs.links.targets import Target, Targets
from nbagents._jobs.sealed_notes import SealedNotes
from nbagents._tables import matching, row_identity
from nbagents._tables.corrections import TOPIC
from nbagents._tables.layout import Layout
from nbagents._tables.row_batches import Rows
from nbagents._tables.row_identity import EDITED, UNSURE, RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store

UNSEEN = Target("(a row that is no candidate)")
GONE = "the row that its correction names is gone or has changed. Correct it again."
_LINK = "link"


@dataclass(frozen=True)
class Correction:
    """``chosen`` is None if those rows are gone. The refused ones stay refused all the same."""

    chosen: Sequence[Target] | None
    refused: Sequence[Target]


@dataclass
class Found:
    """The corrections of a job's rows, and the notes that would end with each."""

    by_row: dict[int, Correction] = field(default_factory=dict)
    notes: dict[int, list[Json]] = field(default_factory=dict)
    # Notes whose named rows are all gone. They may be for another table, so they stay.
    elsewhere: dict[int, list[Json]] = field(default_factory=dict)
    unplaced: list[Json] = field(default_factory=list)

    @functools.cached_property
    def naming(self) -> dict[Target, dict[int, Correction]]:
        """The corrections that chose or refused each target, by row."""
        found: dict[Target, dict[int, Correction]] = {}
        for row, correction in self.by_row.items():
            for target in (*(correction.chosen or ()), *correction.refused):
                found.setdefault(target, {})[row] = correction
        return found


def is_dedupe(state: JobState) -> bool:
    return state.info.name.startswith("dedupe ")


class LinkNotes:
    """The notes on the rows of one job, whichever candidates it gave them."""

    def __init__(self, state: JobState, store: Store, targets: Targets) -> None:
        self._state, self._targets = state, targets
        self.sealed = SealedNotes(store, TOPIC, Rows(state.info.headers, self._identities))
        asked = [is_dedupe(state), prompt.question_of(state.info)]
        self._about = {"field": _LINK, "kind": _LINK, "instruction": digest(dumps(asked))}
        self._about["prefix"] = prompt.PREFIX

    def read(self) -> Found:
        def wanted(line: Json) -> bool:
            return self._about.items() <= line.items()

        found = Found()
        self.sealed.follow_growth(wanted)
        for note in self.sealed.read(wanted):
            row = self.sealed.rows.finder(()).find(note["at"])
            if row in (UNSURE, EDITED):
                found.unplaced.append(note)
            elif row >= 0 and (correction := self._correction(note["at"])):
                if correction.chosen is None and not correction.refused:
                    found.by_row.setdefault(row, correction)
                    found.elsewhere.setdefault(row, []).append(note)
                else:
                    found.by_row[row] = correction
                    found.notes.setdefault(row, []).append(note)
        return found

    def write(self, given: Mapping[int, Correction | None], found: Found) -> None:
        """Store corrections by row. None withdraws one."""
        notes, ended = [], []
        for row, correction in given.items():
            before, at = found.notes.get(row, []), self._describe(row)
            item = row_identity.mark_of(self._state.items.source_ids[row] or "")
            if correction:
                note = self.note(row, correction)
                if len(before) == 1 and before[0]["at"]["chose"] == note["at"]["chose"]:
                    continue  # A notebook that is run again changes no file.
                notes.append(note)
            ended += before or ([] if correction else found.elsewhere.get(row, []))
            ended += [
                old
                for old in found.unplaced
                if old["at"]["text"] == at["text"] or old["at"].get("id") == item
            ]
        self.sealed.write(notes, {note["note"] for note in ended})

    def note(self, row: int, correction: Correction) -> Json:
        at, name = self._describe(row), self._targets.name
        at["chose"] = [*map(name, correction.chosen or ())]
        at["refused"] = [*map(name, correction.refused)]
        return {**self._about, "value": len(at["chose"]), "by": at["by"], "at": at}

    def _correction(self, at: Json) -> Correction | None:
        find = self._targets.find
        chosen, refused = [*map(find, at["chose"])], [*filter(None, map(find, at["refused"]))]
        if not chosen:
            return Correction([], refused) if refused or not at["refused"] else None
        if not self._targets.is_whole:
            return Correction([target or UNSEEN for target in chosen], refused)
        return Correction([*filter(None, chosen)] or None, refused)

    def _describe(self, row: int) -> Json:
        by = [*prompt.columns_read(json.loads(self._state.items.rows[row])), *self._in_question]
        return self.sealed.rows.describe([row], [*dict.fromkeys(by)])[row]

    @functools.cached_property
    def _in_question(self) -> list[str]:
        seen = Layout.of(self._state.info).template.seen
        return [name for name in seen if name not in (prompt.RECORD, prompt.CANDIDATES)]

    def _identities(self) -> RowIdentities:
        """Know the rows by the user's columns alone, since ours change with the call's options."""
        state, columns = self._state, matching.of_job(self._state)
        written = {*row_identity.written_by(state.info), prompt.RECORD}
        if not has_own_ids(state):
            columns.pop(matching.SOURCE_ID, None)
        del columns[prompt.ITEM], columns[prompt.CANDIDATES]
        files = row_identity.files_of(state)
        return RowIdentities(columns, self._in_question, written, matching.SOURCE_ID, files)


def has_own_ids(state: JobState) -> bool:
    """Say if its call had an ``id_column``."""
    pairs = zip(state.items.rows, state.items.source_ids, strict=True)
    return any(json.loads(row)[prompt.ITEM] != source for row, source in pairs)
