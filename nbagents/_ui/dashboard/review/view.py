"""The charts, the table and the opened row, and what their clicks do."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from nbagents._core.field_classes import Group
from nbagents._jobs.links.job import LinkJob
from nbagents._jobs.live_job import LiveJob
from nbagents._ui import markup, reviews
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import row_agents
from nbagents._ui.dashboard.results import Results, tally_of
from nbagents._ui.dashboard.review.chart import Chart
from nbagents._ui.dashboard.review.columns import Columns
from nbagents._ui.dashboard.review.editor import Editor
from nbagents._ui.dashboard.review.links import LinkColumns, LinkEditor
from nbagents._ui.dashboard.review.listing import Column, Listing, Other
from nbagents._ui.dashboard.review.look import PAGE, sheet
from nbagents._ui.dashboard.review.row import OpenRow
from nbagents._ui.dashboard.review.table import Table
from nbagents._ui.widgets import Widgets

_SECONDS = 0.9
_KEPT = 12  # opened rows, so that a click which waited behind a busy kernel finds its own


def _kind_of_listing(controls: Controls) -> type[Listing]:
    if not controls.streamed:
        return Listing
    from nbagents._ui.dashboard.review.streamed_listing import StreamedListing  # It needs Arrow.

    return StreamedListing


class Review:
    """A job's results. An opened row takes the place of the charts and the table."""

    def __init__(
        self,
        maker: Widgets,
        controls: Controls,
        open_agent: Callable[[str, LiveJob], None],
    ) -> None:
        self._maker, self._controls, self._open_agent = maker, controls, open_agent
        self.job, tally = controls.job, tally_of(controls)
        of_links = isinstance(self.job, LinkJob)
        columns, self._editor = (LinkColumns, LinkEditor) if of_links else (Columns, Editor)
        listing = self._listing = _kind_of_listing(controls)(controls, tally)
        self._start, self._drawn_at, self._said = 0, 0.0, ""
        self._rows: dict[int, OpenRow] = {}  # those that were opened, the latest last
        self._opened: OpenRow | None = None

        self._charts = [Chart(maker, field, self._choose) for field in (*tally.charted, None)]
        self._search = maker.make(widgets.Text, "nba-grow", placeholder="Search the rows")
        self._search.continuous_update = not controls.streamed  # A search passes over its table.
        maker.watch(self._search, "value", self._select)
        self._all = maker.button("All rows", self._clear)
        self._table = Table(maker, listing, columns(controls, listing), self._sort, self._open)
        self._count = maker.html(classes="nba-grow nba-tally nba-count")
        self._page = maker.make(widgets.IntText, "nba-page-number", description="Page", value=1)
        maker.watch(self._page, "value", lambda: self._turn(self._page.value - 1))
        self._of_pages = maker.html(classes="nba-tally")
        self._previous = maker.button("Previous page", lambda: self._turn(self._start // PAGE - 1))
        self._next = maker.button("Next page", lambda: self._turn(self._start // PAGE + 1))
        self._pager = maker.line(classes="nba-line nba-pager")
        *fields, failures = (chart.widget for chart in self._charts)
        charts = maker.stack(maker.stack(*fields, classes="nba-more"), failures, classes="nba-side")
        listed = maker.line(self._search, self._all), self._table.widget, self._pager
        self._parts = (
            maker.html(sheet(controls.state.progress.total), "nba-sheet"),
            maker.line(charts, maker.stack(*listed, classes="nba-main"), classes="nba-browse"),
        )
        self.widget = maker.stack(classes="nba-review")
        reviews.OPEN.add(self)

    @property
    def unsaved(self) -> bool:
        """Whether a row, opened or not, has an edit that is not saved."""
        return bool(self._unsaved())

    def refresh(self, results: Results, *, at_once: bool) -> None:
        if self._controls.state.progress.total and (
            at_once or time.monotonic() - self._drawn_at > _SECONDS
        ):
            self._listing.catch_up(results.tally)
            self._draw()

    def follow_corrections(self) -> None:
        def follow() -> None:
            self._listing.catch_up(self._listing.tally)
            self._draw()

        self._maker.perform(follow)

    def narrow_to(self, subset: reviews.Subset) -> None:
        def narrow() -> None:
            self._clear(subset)
            for row in self._listing.page(0, 1):
                self._open(row)

        self._maker.perform(narrow)

    # Each widget costs a message to open and one to close, so these wait until they are shown.
    @functools.cached_property
    def _sort_again(self) -> Any:
        return self._maker.button("Sort again", self._select)

    @functools.cached_property
    def _heading(self) -> Any:
        return self._maker.html(classes="nba-grow")

    @functools.cached_property
    def _message(self) -> Any:
        return self._maker.html()

    @functools.cached_property
    def _reminder(self) -> Any:
        text = self._maker.html(classes="nba-grow")
        return self._maker.line(text, self._maker.button("Open it", self._open_unsaved))

    @functools.cached_property
    def _reader(self) -> Any:
        actions = {
            "Previous row": lambda: self._step(-1),
            "Next row": lambda: self._step(1),
            "Its agent": self._to_agent,
            "Back to the table": self._hide,
        }
        buttons = [self._maker.button(name, action) for name, action in actions.items()]
        top = self._maker.line(self._heading, *buttons, classes="nba-line nba-new")
        return self._maker.stack(top, classes="nba-row-reader")

    def _sort(self, column: Column) -> None:
        """Clicks on a header go from ascending to descending, and back to the order of the rows."""
        order = self._listing.order
        self._listing.order = (
            None if order == (column, True) else (column, order == (column, False))
        )
        self._select()

    def _choose(self, group: Group) -> None:
        self._listing.group = group
        self._select()

    def _clear(self, subset: reviews.Subset | None = None) -> None:
        self._listing.group, self._listing.subset = None, subset
        if (order := self._listing.order) and isinstance(order[0], Other) and order[0].title:
            self._listing.order = None  # That column is gone.
        with self._maker.quietly():
            self._search.value = ""
        self._select()

    def _select(self) -> None:
        self._listing.query = self._search.value
        self._listing.select()
        self._start = 0
        self._draw()

    def _turn(self, page: int) -> None:
        self._start = max(0, min(page, (len(self._listing.rows) - 1) // PAGE)) * PAGE
        self._draw()

    def _place(self) -> int | None:
        """Return where in the listing the opened row is."""
        try:
            return self._listing.rows.index(self._opened.row) if self._opened else None
        except ValueError:
            return None

    def _step(self, step: int) -> None:
        at = self._start if (place := self._place()) is None else place + step
        if 0 <= at < len(self._listing.rows):
            self._start = at - at % PAGE
            self._open(self._listing.page(at, 1)[0])

    def _open(self, row: int) -> None:
        if (opened := self._rows.pop(row, None)) is None:
            editor = self._editor(self._maker, self._listing, row, self._draw)
            opened = OpenRow(self._maker, self._listing, row, editor, self._say)
        self._opened = self._rows[row] = opened
        self._draw()
        for old in list(self._rows.values())[:-_KEPT]:
            if not old.editor.changes():
                self._maker.discard(self._rows.pop(old.row).widget)

    def _unsaved(self) -> list[OpenRow]:
        return [one for one in self._rows.values() if one.editor.changes()]

    def _left_unsaved(self) -> list[OpenRow]:
        return [one for one in self._unsaved() if one is not self._opened]

    def _open_unsaved(self) -> None:
        for one in self._left_unsaved()[:1]:
            self._open(one.row)

    def _hide(self) -> None:
        self._opened = None
        self._draw()

    def _to_agent(self) -> None:
        if opened := self._opened:
            self._open_agent(*row_agents.find(*self._listing.tally.with_agent(opened.row)))

    def _say(self, text: str, tone: str) -> None:
        code = f"<code>{markup.text(self._controls.result_source())}</code>"
        hint = f" Frames that you hold do not change: {code} gives the corrected one."
        if self.job.state.info.composed:
            hint = " Frames that you hold do not change: run the call again for the corrected one."
        if into := self._controls.into:
            when = "this run or the next call" if self._controls.running() else "the next call"
            hint = f" {markup.text(into)} has the change once {when} has written it."
        said = markup.short(text, 300) + hint * (tone == "ok")
        self._said = f'<div class="nba-note nba-{tone}" role="status">{said}</div>'
        self._draw()

    def _draw(self) -> None:
        listing, self._drawn_at = self._listing, time.monotonic()
        if not listing.tally.size:  # A streamed job's rows are in the process that has read them.
            self.widget.children, self._opened, self._start = (), None, 0
            return
        for chart in self._charts:
            chart.draw(listing.tally, listing.group)
        self._table.draw(listing.page(self._start, PAGE), next(reversed(self._rows), None))
        self._draw_pager()
        shown = [*self._parts]
        if self._opened:
            self._draw_opened(self._opened)
            shown.append(self._reader)
        if self._said:
            self._message.value = self._said
            shown.append(self._message)
        if left := self._left_unsaved():
            others = f" Nor are those to {markup.count(len(left) - 1, 'other row')}."
            text = f"Your change to {left[0].item} is not saved.{others * (len(left) > 1)}"
            self._reminder.children[0].value = markup.note(text, "warn")
            shown.append(self._reminder)
        self.widget.children = shown

    def _draw_opened(self, opened: OpenRow) -> None:
        opened.draw()
        place, status = self._place(), self._listing.tally.row(opened.row).status
        where = "" if place is None else f"{place + 1:,} of {len(self._listing.rows):,}"
        unsaved = '<span class="nba-pill nba-warn">not saved</span>'
        pill = unsaved if opened.editor.changes() else markup.pill(status)
        self._heading.value = (
            f'<div class="nba-row"><b class="nba-clip">{markup.text(opened.item)}</b> '
            f'{pill} <span class="nba-muted" style="flex: none">{where}</span></div>'
        )
        self._reader.children = (self._reader.children[0], opened.widget)

    def _draw_pager(self) -> None:
        listing, size = self._listing, len(self._listing.rows)
        last = min(self._start + PAGE, size)
        facts = [f"{self._start + 1:,}–{last:,} of {size:,}" if size else "0 rows"]
        facts += [listing.subset.title] if listing.subset else []
        facts += [f"{listing.group[0] or 'failed'}: {listing.group[1]}"] if listing.group else []
        facts += [listing.tally.lag] if listing.tally.lag else []
        facts += [f"{listing.unsorted:,} new at the end"] if listing.unsorted else []
        self._count.value = f'<div class="nba-clip">{markup.short(" · ".join(facts), 400)}</div>'
        self._all.disabled = not (listing.subset or listing.group or listing.query)
        self._previous.disabled, self._next.disabled = not self._start, last == size
        with self._maker.quietly():
            self._page.value = self._start // PAGE + 1
        self._of_pages.value = f"of {max(1, -(-size // PAGE)):,}"
        again = [self._sort_again] if listing.unsorted else []
        turning = self._page, self._of_pages, self._previous, self._next
        self._pager.children = (self._count, *again, *turning)
