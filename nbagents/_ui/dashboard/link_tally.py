"""The tally of a match or a dedupe: each row's links as text, counted as matched or not."""

from __future__ import annotations

import json
from collections.abc import Sequence

from nbagents._core.confidence import rating
from nbagents._core.field_classes import Group
from nbagents._core.fields import Field
from nbagents._core.values import Json, as_text
from nbagents._jobs.links import prompt
from nbagents._jobs.links.corrections import GONE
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
        """An id that is only the row's text gives way to its index label."""
        found, labels = super().row(row), self.state.items.labels
        if not self.job.has_ids:
            found = found._replace(
                item=f"row {as_text(json.loads(labels[row]) if labels else row)}"
            )
        if self.corrections.get(row) == {}:
            return found._replace(status="failed", error=GONE)
        # A row without candidates was not asked about, and has no match.
        return found._replace(status="completed") if found.status == "skipped" else found

    def values(self, row: int) -> Json:
        return self.corrections.get(row, self.answer(row))

    def cells(self, rows: Sequence[int]) -> dict[int, Json]:
        found = {}
        for row in rows:
            held = json.loads(self.state.items.rows[row])
            found[row] = {name: held[name] for name in prompt.columns_read(held)}
        return found

    def answer(self, row: int) -> Json:
        picked = self.job.picked(row)
        return {} if picked is None else {LINK: self._text(picked)}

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
        """A row whose links are unknown, since its correction has lost its row, has no value."""
        linked = {row: self.job.linked(row) for row in self.job.corrected_rows()}
        size = self.job.environment.store.notes_size(TOPIC)
        return size, {r: {} if to is None else {LINK: self._text(to)} for r, to in linked.items()}

    def _text(self, targets: Sequence[Target]) -> str:
        count = f"{len(targets)} rows:\n" * (len(targets) > 1)
        return count + "\n".join(named(self.job, target) for target in targets) or NO_MATCH


def named(job: LinkJob, target: Target) -> str:
    """Return a linked row's index label, if that is known, and its record."""
    label, text = job.targets.label(target), prompt.plainly(target.text)
    return text if label is None else f"[{as_text(label)}] {text}"
