"""The tally of a match or a dedupe: each row's links as text, counted as matched or not."""

from __future__ import annotations

import json
from collections.abc import Sequence

from nbagents._core.confidence import rating
from nbagents._core.field_classes import Group
from nbagents._core.fields import Field
from nbagents._core.values import Json
from nbagents._jobs.links import prompt
from nbagents._jobs.links.job import LinkJob
from nbagents._jobs.links.targets import Target
from nbagents._tables.corrections import TOPIC
from nbagents._ui.dashboard.tally import Row, Tally

LINK, NO_MATCH = "link", "no match"
_CHART, _CLASSES = "Rows", ("matched", "unmatched")


class LinkTally(Tally):
    """Its one field holds the linked records in the place of their numbers."""

    job: LinkJob

    def __init__(self, job: LinkJob) -> None:
        super().__init__(job)
        self.charted, self.fields = [Field(_CHART, "string", choices=_CLASSES)], [LINK]
        self.searched = (prompt.RECORD,)

    def row(self, row: int) -> Row:
        """A row without candidates was not asked about, and has no match."""
        found = super().row(row)
        return found._replace(status="completed") if found.status == "skipped" else found

    def cells(self, rows: Sequence[int]) -> dict[int, Json]:
        found = {}
        for row in rows:
            held = json.loads(self.state.items.rows[row])
            found[row] = {name: held[name] for name in prompt.columns_read(held)}
        return found

    def answer(self, row: int) -> Json:
        picked = self.job.picked(row)
        return {} if picked is None else {LINK: _text(picked)}

    def earlier(self, row: int) -> None:
        return None

    def rating(self, row: int, field: str, suffix: str) -> float | None:
        if row in self.corrections:
            return None
        return rating(suffix, field, self._extra(row), super().answer(row).get(field), {})

    def classes(self, values: Json) -> tuple[Group, ...]:
        return ((_CHART, _CLASSES[values[LINK] == NO_MATCH]),) if values else ()

    def _answer_classes(self, row: int) -> tuple[Group, ...]:
        return self.classes(self.answer(row))

    def _read_corrections(self) -> tuple[int, dict[int, Json]]:
        rows = [*self.job.link_corrections().by_row]
        linked = {row: links for row in rows if (links := self.job.linked(row)) is not None}
        size = self.job.environment.store.notes_size(TOPIC)
        return size, {row: {LINK: _text(links)} for row, links in linked.items()}


def _text(targets: Sequence[Target]) -> str:
    return "\n".join(prompt.plainly(target.text) for target in targets) or NO_MATCH
