"""A job in which a model picks among numbered candidates, and a person names any row."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.values import Json
from nbagents._jobs.links import prompt
from nbagents._jobs.links.corrections import Correction, Found, LinkNotes, has_own_ids, is_dedupe
from nbagents._jobs.links.targets import Target, Targets
from nbagents._jobs.live_job import LiveJob, no_item
from nbagents._tables import cells, corrections, given_values, matching


class LinkJob(LiveJob):
    """Its call gives it the ``table`` that it links to. Without, it knows only the candidates."""

    table: Targets | None = None
    _found: tuple[list[Json], Targets, Found] | None = None

    @property
    def targets(self) -> Targets:
        return self.table or self._offered

    @functools.cached_property
    def _offered(self) -> Targets:
        rows = self.state.items.rows
        return Targets(text for row in rows for text in prompt.candidates_in(json.loads(row)))

    @property
    def many(self) -> bool:
        return prompt.takes_many(self.state.info)

    @property
    def link_name(self) -> str:
        """The argument of ``correct`` that takes index labels."""
        return "duplicates" if is_dedupe(self.state) else "match_index"

    def candidates(self, row: int) -> list[Target]:
        return self._with_twins(row, self._texts(row))

    def picked(self, row: int) -> list[Target] | None:
        """Return the model's own links, or None if it has given no answer that can be used."""
        if (result := self.state.results[row]) is None:
            return None
        numbers, texts = prompt.numbers_in(json.loads(result).get(prompt.FIELD)), self._texts(row)
        if max(numbers, default=0) > len(texts):
            return None
        return self._with_twins(row, [texts[number - 1] for number in dict.fromkeys(numbers)])

    def linked(self, row: int) -> Sequence[Target] | None:
        """Return a row's links with the corrections on top, or None if they are unknown.

        In one table, a link has two ends, and a correction of either changes it.
        """
        correction, links = self.link_corrections().by_row.get(row), self.picked(row)
        if correction and correction.chosen is not None:
            links = [*correction.chosen]
        elif correction and {*(links or ())} & {*correction.refused}:
            return None
        if not is_dedupe(self.state) or links is None:
            return links
        own = self._record(row)
        for other, theirs in self.link_corrections().naming.get(own, {}).items():
            if (target := self._record(other)) == own or theirs.chosen is None:
                continue
            if own in theirs.chosen:
                links = [*dict.fromkeys([*links, target])]
            elif own in theirs.refused and not (theirs.chosen and correction):
                links = [link for link in links if link != target]
        return links

    def corrected_rows(self) -> list[int]:
        """Return the rows whose links a correction has changed, or has confirmed."""
        by_row, named = (found := self.link_corrections()).by_row, found.naming
        rows = range(len(self.state.items)) if named and is_dedupe(self.state) else ()
        others = (r for r in rows if self._record(r) in named and self.linked(r) != self.picked(r))
        return [*{*by_row, *others}]

    def link_corrections(self) -> Found:
        store, targets = self.environment.store, self.targets
        if self._found is None or self._found[:2] != (store.notes(corrections.TOPIC), targets):
            unplaced = []
            if any(line.get("field") == prompt.FIELD for line in store.notes(corrections.TOPIC)):
                from nbagents._jobs.migrations import picks

                unplaced = picks.convert(self, lambda state: LinkJob(state, self.environment, None))
            found = LinkNotes(self.state, store, targets).read()
            found.unplaced += unplaced
            self._found = store.notes(corrections.TOPIC), targets, found
        return self._found[2]

    def corrected(self) -> corrections.Corrected:
        """Give the corrections as picks. A row that is no candidate has no number."""
        found = self.link_corrections()
        applied = corrections.Applied(unplaced=found.unplaced)
        for row, correction in found.by_row.items():
            if correction.chosen is not None:
                chosen = {target.text for target in correction.chosen}
                numbers = [str(n) for n, text in enumerate(self._texts(row), 1) if text in chosen]
                one = [*numbers, None if chosen else prompt.NONE][0]
                applied.by_row[row] = {prompt.FIELD: numbers if self.many else one}
        return corrections.Corrected(applied, {})

    def correct(self, values: Mapping[int, Mapping[str, Any]]) -> None:
        given = {
            row: self.correction(row, said, self.linked(row) or ()) if said else None
            for row, said in values.items()
        }
        LinkNotes(self.state, self.environment.store, self.targets).write(
            given, self.link_corrections()
        )

    def correction(
        self, row: int, fields: Mapping[str, Any], linked: Sequence[Target] = ()
    ) -> Correction:
        names = self.link_name, prompt.FIELD, prompt.PREFIX + prompt.FIELD
        for name in fields.keys() - {*names}:
            raise AgentsError(f"The job has no field {name!r}. {suggest(name, names[:2])}")
        if len(fields) > 1:
            raise AgentsError(f"Give {self.link_name}= or pick=, and not both.")
        [(name, value)] = fields.items()
        chosen = self._labelled(value) if name == self.link_name else self._numbered(row, value)
        # In one table other rows may link to this one, so all that were offered are refused.
        shown = self.picked(row) or []
        if is_dedupe(self.state):
            shown = [*dict.fromkeys([*self.candidates(row), *linked])]
        texts = {target.text for target in chosen}
        return Correction(chosen, [target for target in shown if target.text not in texts])

    def row_of(self, item_id: object, frame: pd.DataFrame | None = None) -> int:
        """Without an ``id_column``, a row's index label names it too."""
        items, label = self.state.items, matching.comparable(item_id)
        if (isinstance(item_id, str) and item_id in items.ids) or self.has_ids:
            return super().row_of(item_id)
        if not (rows := [row for row, own in enumerate(self._labels) if own == label]):
            raise no_item(item_id)
        if len(rows) > 1:
            raise AgentsError(
                f"{len(rows):,} rows have the index label {item_id!r:.80}. Name the row by its id "
                "in job.items(), or run the call with an id_column."
            )
        if frame is not None:
            _check_not_renumbered(frame, label, json.loads(items.rows[rows[0]]))
        return rows[0]

    @functools.cached_property
    def has_ids(self) -> bool:
        return has_own_ids(self.state)

    @functools.cached_property
    def _labels(self) -> Sequence[str]:
        return matching.of_job(self.state)[matching.INDEX]

    def _labelled(self, value: Any) -> list[Target]:
        if isinstance(value, list) and not (self.many or self.targets.has_label(value)):
            raise AgentsError(f"{value!r:.80} names no one row. A list of rows needs many=True.")
        listed = value if self.many and isinstance(value, list) else [value] * (value is not None)
        named = self._own if is_dedupe(self.state) else self.targets.with_label
        return [*dict.fromkeys(v if isinstance(v, Target) else named(v) for v in listed)]

    def _own(self, item_id: object) -> Target:
        return self._record(self.row_of(item_id))

    def _record(self, row: int) -> Target:
        return self.targets.with_text(json.loads(self.state.items.rows[row])[prompt.RECORD])

    def _with_twins(self, row: int, texts: Sequence[str]) -> list[Target]:
        """In one table, the rows that read exactly alike come first: they need no question."""
        own = [self._record(row)] if is_dedupe(self.state) else []
        return [
            *(twins for twins in own if len(twins.rows) > 1),
            *map(self.targets.with_text, texts),
        ]

    def _numbered(self, row: int, value: Any) -> list[Target]:
        info, offered = self.state.info, self._texts(row)
        pick = given_values.read(corrections.field_of(info, prompt.FIELD), value)
        corrections.check(info, prompt.FIELD, pick)
        if (highest := max(numbers := prompt.numbers_in(pick), default=0)) > len(offered):
            item = self.state.items.ids[row]
            raise AgentsError(f"{item!r} has no candidate {highest}: it has {len(offered)}.")
        return self._with_twins(row, [offered[number - 1] for number in dict.fromkeys(numbers)])

    def _texts(self, row: int) -> list[str]:
        return prompt.candidates_in(json.loads(self.state.items.rows[row]))


def _check_not_renumbered(frame: pd.DataFrame, label: str, row: Json) -> None:
    named = frame.set_axis(cells.headers(frame), axis=1)
    read = [name for name in prompt.columns_read(row) if name in named]
    theirs, ours = matching.of_frame(named, read), [matching.comparable(row[n]) for n in read]
    for at, own in enumerate(theirs[matching.INDEX]):
        if own == label and [theirs[name][at] for name in read] != ours:
            raise AgentsError(
                f"The frame's row {label} is not the row that had this label in the call, so "
                "nothing was corrected. Use the frame as the call returned it, or an id_column."
            )
