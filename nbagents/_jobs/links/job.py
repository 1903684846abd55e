"""A job in which a model picks among numbered candidates, and a person names any row."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from nbagents._core.errors import AgentsError, suggest
from nbagents._core.values import Json
from nbagents._jobs.links import prompt
from nbagents._jobs.links.corrections import Correction, Found, LinkNotes, has_own_ids, is_dedupe
from nbagents._jobs.links.targets import Target, Targets
from nbagents._jobs.live_job import LiveJob, no_item
from nbagents._tables import corrections, given_values, matching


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
        return [*map(self.targets.with_text, self._texts(row))]

    def picked(self, row: int) -> list[Target] | None:
        """Return the model's own links, or None if it has given no answer that can be used."""
        if (result := self.state.results[row]) is None:
            return None
        numbers, texts = prompt.numbers_in(json.loads(result).get(prompt.FIELD)), self._texts(row)
        if max(numbers, default=0) > len(texts):
            return None
        return [self.targets.with_text(texts[number - 1]) for number in dict.fromkeys(numbers)]

    def linked(self, row: int) -> Sequence[Target] | None:
        """Return a row's links with its correction on top."""
        correction = self.link_corrections().by_row.get(row)
        if correction and correction.chosen is not None:
            return correction.chosen
        picked = self.picked(row)
        refused = {target.text for target in correction.refused} if correction else set()
        return picked and [target for target in picked if target.text not in refused]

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
        given = {row: self.correction(row, said) if said else None for row, said in values.items()}
        LinkNotes(self.state, self.environment.store, self.targets).write(
            given, self.link_corrections()
        )

    def correction(self, row: int, fields: Mapping[str, Any]) -> Correction:
        names = self.link_name, prompt.FIELD, prompt.PREFIX + prompt.FIELD
        for name in fields.keys() - {*names}:
            raise AgentsError(f"The job has no field {name!r}. {suggest(name, names[:2])}")
        if len(fields) > 1:
            raise AgentsError(f"Give {self.link_name}= or pick=, and not both.")
        [(name, value)] = fields.items()
        chosen = self._labelled(value) if name == self.link_name else self._numbered(row, value)
        # In one table other rows may link to this one, so all that were offered are refused.
        shown = self.candidates(row) if is_dedupe(self.state) else self.picked(row) or ()
        texts = {target.text for target in chosen}
        return Correction(chosen, [target for target in shown if target.text not in texts])

    def row_of(self, item_id: object) -> int:
        """Without an ``id_column``, a row's index label names it too."""
        items = self.state.items
        if (isinstance(item_id, str) and item_id in items.ids) or has_own_ids(self.state):
            return super().row_of(item_id)
        labels = matching.of_job(self.state)[matching.INDEX]
        rows = [row for row, label in enumerate(labels) if label == matching.comparable(item_id)]
        if len(rows) != 1:
            raise no_item(item_id)
        return rows[0]

    def _labelled(self, value: Any) -> list[Target]:
        values = (
            [] if value is None else value if self.many and isinstance(value, list) else [value]
        )
        with_label = self.targets.with_label
        return [*dict.fromkeys(v if isinstance(v, Target) else with_label(v) for v in values)]

    def _numbered(self, row: int, value: Any) -> list[Target]:
        info, offered = self.state.info, self.candidates(row)
        pick = given_values.read(corrections.field_of(info, prompt.FIELD), value)
        corrections.check(info, prompt.FIELD, pick)
        if (highest := max(numbers := prompt.numbers_in(pick), default=0)) > len(offered):
            item = self.state.items.ids[row]
            raise AgentsError(f"{item!r} has no candidate {highest}: it has {len(offered)}.")
        return [offered[number - 1] for number in dict.fromkeys(numbers)]

    def _texts(self, row: int) -> list[str]:
        return prompt.candidates_in(json.loads(self.state.items.rows[row]))
