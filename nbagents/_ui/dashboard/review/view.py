"""The charts, the table and the opened row, and what their clicks do."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from nbagents._core.errors import AgentsError
from nbagents._core.field_classes import Group, classes_of
from nbagents._core.values import Json
from nbagents._jobs.live_job import LiveJob
from nbagents._ui import markup, reviews
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.class_names import shortened
from nbagents._ui.dashboard.results import Results, tally_of
from nbagents._ui.dashboard.review.chart import Chart
from nbagents._ui.dashboard.review.columns import Columns
from nbagents._ui.dashboard.review.editor import Editor
from nbagents._ui.dashboard.review.listing import Listing
from nbagents._ui.dashboard.review.look import PAGE, sheet
from nbagents._ui.dashboard.review.row import OpenRow
from nbagents._ui.dashboard.review.slot import Lines, Slot
from nbagents._ui.widgets import Widgets

_SECONDS = 0.9
_ROW_ORDER = ("In row order", ())


def _kind_of_listing(controls: Controls) -> type[Listing]:
    if not controls.streamed:
        return Listing
    from nbagents._ui.dashboard.review.streamed_listing import StreamedListing  # It needs Arrow.

    return StreamedListing


class Review:
    """A job's results. Rows that arrive go to the end, so that none moves under the user."""

    def __init__(
        self, maker: Widgets, controls: Controls, open_agent: Callable[[str, LiveJob], None]
    ) -> None:
        self._maker, self._controls, self._open_agent = maker, controls, open_agent
        self.job, tally = controls.job, tally_of(controls)
        self._listing = _kind_of_listing(controls)(controls, tally)
        self._columns = Columns(controls, self._listing)
        self._start, self._drawn_at = 0, 0.0
        self._page: list[int] | None = None  # the rows that the table's buttons stand for
        self._opened: OpenRow | None = None
        self._left: dict[int, Editor] = {}  # A change may reach one after its row was left.

        self._charts = [Chart(maker, field, self._choose) for field in (*tally.charted, None)]
        self._search = maker.make(widgets.Text, "nba-grow", placeholder="Search the rows")
        self._search.continuous_update = not controls.streamed  # A search passes over its table.
        self._order = maker.make(widgets.Dropdown, "nba-order", options=[_ROW_ORDER])
        maker.watch(self._search, "value", self._select)
        maker.watch(self._order, "index", self._select)
        self._all = maker.button("All rows", self._clear)
        self._table = Lines(maker, "nba-rows")
        self._count = maker.html(classes="nba-grow nba-tally nba-count")
        self._pages = [
            maker.button(name, functools.partial(self._turn, step))
            for name, step in (("Previous page", -PAGE), ("Next page", PAGE))
        ]
        self._pager = maker.line(self._count, *self._pages)
        bars = max((len(classes_of(field)) + field.nullable for field in tally.charted), default=0)
        self._parts = (
            maker.html(sheet(bars, controls.state.progress.total), "nba-sheet"),
            maker.line(*(chart.widget for chart in self._charts), classes="nba-review-charts"),
            maker.line(self._search, self._order, self._all),
            self._table.widget,
            self._pager,
        )
        self.widget = maker.stack(classes="nba-stack nba-review")
        reviews.OPEN.add(self)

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
                self._open(row, anew=True)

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
    def _reader(self) -> Slot:
        actions = {
            "Previous row": lambda: self._step(-1),
            "Next row": lambda: self._step(1),
            "Its agent": self._to_agent,
            "Hide": self._hide,
        }
        buttons = [self._maker.button(name, action) for name, action in actions.items()]
        top = self._maker.line(self._heading, *buttons)
        return Slot(self._maker, top, classes="nba-row-reader")

    def _choose(self, group: Group) -> None:
        self._listing.group = group
        self._select()

    def _clear(self, subset: reviews.Subset | None = None) -> None:
        self._listing.group, self._listing.subset = None, subset
        with self._maker.quietly():
            self._search.value = ""
        self._select()

    def _select(self) -> None:
        self._listing.query, self._listing.order = self._search.value, self._order.value or None
        self._listing.select()
        self._start = 0
        self._draw()

    def _turn(self, step: int) -> None:
        if 0 <= self._start + step < len(self._listing.rows):
            self._start += step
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

    def _open(self, row: int, *, anew: bool = False) -> None:
        if anew or not (self._opened and self._opened.row == row):
            self._leave()
            self._read(row, self._left.pop(row).draft() if row in self._left else {})
        self._draw()

    def _read(self, row: int, draft: Json) -> None:
        self._opened = OpenRow(self._maker, self._controls, self._listing, row, draft, self._say)
        self._reader.put(self._opened.widget)

    def _leave(self) -> None:
        if opened := self._opened:
            self._left[opened.row] = opened.editor
            if opened.editor.draft():
                self._say(f"Your change to {opened.item} is not saved. Open it to go on.", "warn")

    def _hide(self) -> None:
        self._leave()
        self._opened = None
        self._draw()

    def _to_agent(self) -> None:
        if opened := self._opened:
            job, row = self._listing.tally.with_agent(opened.row)
            agents = reversed(job.state.agents)
            agent = next((a for a in agents if a.row == row and a.leads_row), None)
            if agent is None:
                raise AgentsError(f"No agent of this job worked on {opened.item}.")
            self._open_agent(agent.id, job)

    def _say(self, text: str, tone: str) -> None:
        code = f"<code>{markup.text(self._controls.result_source())}</code>"
        hint = f" Frames that you hold do not change: {code} gives the corrected one."
        if into := self._controls.into:
            when = "this run or the next call" if self._controls.running() else "the next call"
            hint = f" {markup.text(into)} has the change once {when} has written it."
        said = markup.short(text, 300) + hint * (tone == "ok")
        self._message.value = f'<div class="nba-note nba-{tone}" role="status">{said}</div>'

    def _draw(self) -> None:
        listing, self._drawn_at = self._listing, time.monotonic()
        if not listing.tally.size:  # A streamed job's rows are in the process that has read them.
            self.widget.children, self._opened, self._start = (), None, 0
            return
        for chart in self._charts:
            chart.draw(listing.tally, listing.group)
        self._draw_table()
        self._draw_controls()
        below = [self._message] if "_message" in vars(self) else []
        if opened := self._opened:
            if opened.outdated():
                self._read(opened.row, opened.editor.draft())
            place, status = self._place(), listing.tally.row(opened.row).status
            where = "" if place is None else f"{place + 1:,} of {len(listing.rows):,}"
            self._heading.value = (
                f'<div class="nba-row"><b class="nba-clip">{markup.text(opened.item)}</b> '
                f'{markup.pill(status)} <span class="nba-muted nba-clip">{where}</span></div>'
            )
            below.insert(0, self._reader.widget)
        self.widget.children = (*self._parts, *below)

    def _draw_table(self) -> None:
        rows = self._listing.page(self._start, PAGE)
        if self._page is None or rows[: len(self._page)] != self._page:
            page = self._page = list(rows)
            names = [f"Open line {line + 1}" for line in range(PAGE)]
            self._table.offer(names, lambda at: self._open(page[at]) if at < len(page) else None)
        self._page[:] = rows
        opened = self._opened.row if self._opened else None
        empty = "No row matches." if self._listing.tally.has_results else "No row has a result yet."
        html = (
            self._columns.table(rows, opened) if rows else f'<div class="nba-empty">{empty}</div>'
        )
        self._table.html.value = html
        self._table.release(unless=rows.index(opened) if opened in rows else None)

    def _draw_controls(self) -> None:
        listing, size = self._listing, len(self._listing.rows)
        sortable = [*listing.fields, *listing.rated]
        if len(self._order.options) <= 2 * len(sortable):
            orders = [
                (f"{short}, {way}", (name, way == "descending"))
                for name, short in shortened(sortable, 30).items()
                for way in ("ascending", "descending")
            ]
            with self._maker.quietly(), self._order.hold_sync():
                self._order.options = [_ROW_ORDER, *orders]
                self._order.value = listing.order or ()
        last = min(self._start + PAGE, size)
        facts = [f"{self._start + 1:,}–{last:,} of {size:,}" if size else "0 rows"]
        facts += [listing.subset.title] if listing.subset else []
        facts += [f"{listing.group[0] or 'failed'}: {listing.group[1]}"] if listing.group else []
        facts += [listing.tally.lag] if listing.tally.lag else []
        facts += [f"{listing.unsorted:,} new at the end"] if listing.unsorted else []
        self._count.value = f'<div class="nba-clip">{markup.short(" · ".join(facts), 400)}</div>'
        self._all.disabled = not (listing.subset or listing.group or listing.query)
        self._pages[0].disabled, self._pages[1].disabled = not self._start, last == size
        again = [self._sort_again] if listing.unsorted else []
        self._pager.children = (self._count, *again, *self._pages)
