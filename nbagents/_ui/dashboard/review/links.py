"""The results of a match or a dedupe: each row beside its link, and a choice of any other."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import ipywidgets as widgets

from nbagents._core.values import Json
from nbagents._jobs.links import prompt
from nbagents._jobs.links.job import LinkJob
from nbagents._jobs.links.targets import Target
from nbagents._ui import markup
from nbagents._ui.dashboard.link_tally import LINK, NO_MATCH, named
from nbagents._ui.dashboard.review.columns import Cell, Columns
from nbagents._ui.dashboard.review.editor import Editor
from nbagents._ui.dashboard.review.inputs import description
from nbagents._ui.dashboard.review.listing import PLACE, Listing
from nbagents._ui.widgets import Action, Widgets

_FOUND, _LABEL = 10, 5000


class LinkColumns(Columns):
    """The row and its link share the width."""

    def of(self, row: int, page: Sequence[int] = ()) -> list[Cell]:
        tally = self._listing.tally
        item, given, *beside, link = super().of(row, page)
        if isinstance(tally.job, LinkJob) and not tally.job.has_ids:
            item = item._replace(column=PLACE)
        if tally.values(row) == {LINK: NO_MATCH} and row not in tally.corrections:
            link = link._replace(html=f'<span class="nba-muted">{NO_MATCH}</span>')
        cells = [item, given._replace(title="Row"), link._replace(title="Linked to", width=0)]
        for title, (_, end) in self._listing.rated.items():
            number = tally.rating(row, prompt.FIELD, end)
            cells.append(Cell("confidence", 12, "" if number is None else f"{number:.3f}", title))
        return [*cells, *beside]


class LinkEditor(Editor):
    """A choice among a row's candidates, and among the rows that a search finds."""

    def __init__(self, maker: Widgets, listing: Listing, row: int, edited: Action) -> None:
        job = listing.tally.job
        assert isinstance(job, LinkJob)
        self._maker, self._job, self._row, self._edited = maker, job, row, edited
        self.touched = set()
        self._chosen: Sequence[Target] | None = None
        self._linked: Sequence[Target] | None = None
        self._search = maker.field(
            "Find any other row: type, then Enter"
            if job.targets.is_whole
            else "Find another row's candidate. To search all rows, run the call again"
        )
        maker.watch(self._search, "value", self._offer)
        self._choices, self._none_found = maker.stack(classes="nba-links"), maker.html()
        parts = maker.line(self._search), self._none_found, self._choices
        self.widget = maker.stack(*parts, classes="nba-stack")
        self.follow(drop=[job.link_name])

    def changes(self) -> Json:
        if self._chosen is None or self._is_linked(self._chosen):
            return {}
        chosen = [*self._chosen]
        return {self._job.link_name: chosen if self._job.many else next(iter(chosen), None)}

    def described(self, changes: Json) -> str:
        texts = [self._name(target, 60) for target in self._chosen or ()]
        return f"linked to {'; '.join(texts)}" if texts else NO_MATCH

    def problems(self, changes: Json) -> list[str]:
        return []

    def mark_saved(self, changes: Json) -> None:
        self._linked = self._chosen

    def follow(self, drop: Collection[str] = ()) -> None:
        linked, unsaved = self._job.linked(self._row), self.changes()
        same = linked is not None and self._is_linked(linked)
        self._linked = linked
        if drop or not (unsaved or same):
            self._chosen = linked
            self._offer()

    def _is_linked(self, targets: Sequence[Target]) -> bool:
        return self._linked is not None and {*targets} == {*self._linked}

    def _offer(self) -> None:
        """Make new inputs, so that a click on the old ones keeps its meaning."""
        query, job = self._search.value.strip(), self._job
        found = job.targets.search(query, _FOUND) if query else []
        none = markup.note("No row has those words.", "idle")
        self._none_found.value = none if query and not found else ""
        targets = [*dict.fromkeys([*(self._chosen or ()), *found, *job.candidates(self._row)])]
        self._choices.children = self._boxes(targets) if job.many else [self._radios(targets)]

    def _radios(self, targets: list[Target]) -> Any:
        options = [[], *([one] for one in targets)]
        names = ["No match", *map(self._name, targets)]
        at = None if self._chosen is None else options.index([*self._chosen][:1])
        radios = self._maker.make(
            widgets.RadioButtons, options=[(name, n) for n, name in enumerate(names)], value=at
        )
        self._maker.watch(radios, "value", lambda: self._choose(options[radios.value]))
        return radios

    def _boxes(self, targets: list[Target]) -> list[Any]:
        def ticked(box: Any, target: Target) -> None:
            others = [one for one in self._chosen or () if one != target]
            self._choose(others + [target] * box.value)

        boxes = []
        for target in targets:
            name, held = self._name(target), target in (self._chosen or ())
            boxes.append(
                box := self._maker.make(
                    widgets.Checkbox, description=description(name), value=held, indent=False
                )
            )
            self._maker.watch(box, "value", functools.partial(ticked, box, target))
        return boxes

    def _choose(self, targets: list[Target]) -> None:
        self._chosen, self.touched = targets, {self._job.link_name}
        self._edited()

    def _name(self, target: Target, most: int = _LABEL) -> str:
        return markup.one_line(named(self._job, target), most)
