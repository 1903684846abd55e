"""A page of rows. A click on a header sorts by it, and a click on a line opens its row."""

from __future__ import annotations

from collections.abc import Callable

from nbagents._core.values import digest
from nbagents._ui import markup, style
from nbagents._ui.dashboard.review.columns import Cell, Columns
from nbagents._ui.dashboard.review.lines import Lines
from nbagents._ui.dashboard.review.listing import Column, Listing, Other
from nbagents._ui.dashboard.review.look import PAGE
from nbagents._ui.widgets import Widgets

_INPUT, _CAUSE = 20, 36  # the least widths, in characters


class Table:
    """Lays out the cells that ``columns`` gives."""

    def __init__(
        self,
        maker: Widgets,
        listing: Listing,
        columns: Columns,
        sort: Callable[[Column], None],
        open_row: Callable[[int], None],
    ) -> None:
        self._listing, self._columns, self._sort, self._open = listing, columns, sort, open_row
        self._html = maker.html()
        self._headers = Lines(maker, "nba-headers")
        self._lines = Lines(maker, "nba-rows", self._html, self._headers.widget)
        self.widget = self._lines.widget
        # What the buttons stand for.
        self._page: list[int] | None = None
        self._sortable: list[Column] = []

    def draw(self, rows: list[int], last_opened: int | None) -> None:
        if self._page is None or rows[: len(self._page)] != self._page:
            page = self._page = list(rows)
            names = [f"Open line {line + 1}" for line in range(PAGE)]
            self._lines.offer(names, lambda at: self._open(page[at]) if at < len(page) else None)
        self._page[:] = rows
        if lines := {row: self._columns.of(row, rows) for row in rows}:
            self._offer_headers(lines[rows[0]])
            self._html.value = self._table(lines, last_opened)
        else:
            none = "matches" if self._listing.tally.has_results else "has a result yet"
            self._html.value = f'<div class="nba-empty">No row {none}.</div>'
        self._lines.release()
        self._headers.release()

    def _offer_headers(self, cells: list[Cell]) -> None:
        if (columns := [cell.column for cell in cells]) != self._sortable:
            self._sortable = columns
            titles = [f"Sort by {markup.one_line(cell.title, 60)}" for cell in cells]
            names = [t + " " * titles[:at].count(t) for at, t in enumerate(titles)]  # none alike
            self._headers.offer(names, lambda at: self._sort(columns[at]), names)

    def _table(self, lines: dict[int, list[Cell]], last_opened: int | None) -> str:
        first = next(iter(lines.values()))
        widths = [cell.width and cell.width + 2 for cell in first]
        if widths[-1] and any(self._listing.tally.row(row).error for row in lines):
            answers = sum(cell.width + 2 for cell in first if not isinstance(cell.column, Other))
            widths[-1] += max(0, _CAUSE - answers)
        columns = "".join(f'<col style="width: {f"{w}ch" if w else "auto"}">' for w in widths)
        body = "".join(
            f"<tr{' class=nba-chosen' * (row == last_opened)}>{self._line(row, cells)}</tr>"
            for row, cells in lines.items()
        )
        # The headers' buttons take the same widths. Each table on the page has its own.
        own = f"nba-widths-{digest(str(widths))[:8]}"
        rules = "".join(
            f".nba-rows:has(.{own}) .nba-headers button:nth-child({at}) {{ --flex: 0 0 {width}ch }}"
            for at, width in enumerate(widths, 1)
            if width
        )
        return (
            f'<div class="{own}" style="min-width: {sum(w or _INPUT for w in widths)}ch; '
            f'font-size: 12px"><table class="nba-table"><colgroup>{columns}</colgroup><thead><tr>'
            f"{''.join(map(self._header, first))}</tr></thead><tbody>{body}</tbody></table></div>"
        ) + style.sheet(rules)

    def _header(self, cell: Cell) -> str:
        column, descends = self._listing.order or (None, False)
        if column != cell.column:
            return f"<th>{markup.short(cell.title, 60)}</th>"
        way, mark = ("descending", "▼") if descends else ("ascending", "▲")
        return f'<th aria-sort="{way}">{mark} {markup.short(cell.title, 60)}</th>'

    def _line(self, row: int, cells: list[Cell]) -> str:
        """A failed row's cause takes the place of its answer, or if it has one, leads its input."""
        tally, html, rest = self._listing.tally, [cell.html for cell in cells], ""
        if error := tally.row(row).error:
            cause = f'<span class="nba-cause">{markup.short(error, 240)}</span>'
            if tally.values(row) or tally.earlier(row):
                html[1] = f"{cause} {html[1]}"
            else:
                html = [cell.html for cell in cells if isinstance(cell.column, Other)]
                rest = f'<td colspan="{len(cells) - len(html)}">{cause}</td>'
        return "".join(f"<td>{cell}</td>" for cell in html) + rest
