"""What the table and an opened row show of a row."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from nbagents._core.field_classes import classes_of, names_in
from nbagents._core.values import Json
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.class_names import shortened
from nbagents._ui.dashboard.review.listing import INPUT, ITEM, Column, Listing, Other
from nbagents._ui.dashboard.tally import Tally, input_line

_FIELDS, _NAME, _SOURCED = 60, 24, 40


class Cell(NamedTuple):
    """One column of one row."""

    title: str
    width: int  # in characters; the input takes what is left over
    html: str
    column: Column  # what a click on its header sorts by


class Columns:
    """What the table shows of each row of a listing."""

    def __init__(self, controls: Controls, listing: Listing) -> None:
        self._listing = listing
        self._fields = {field.name: field for field in controls.state.info.fields}
        self._short = {f.name: shortened(classes_of(f), _NAME) for f in listing.tally.charted}

    def of(self, row: int, page: Sequence[int] = ()) -> list[Cell]:
        """Return the columns of a row. The input of its whole ``page`` is read at once."""
        tally, subset = self._listing.tally, self._listing.subset
        one, values = tally.row(row), tally.values(row)
        item = markup.dot(one.status) + markup.text(shortened_id(one.item))
        given = markup.short(input_line(tally.cells(page or [row])[row]), 240)
        cells = [
            Cell("Item", min(max(len(tally.row(tally.size - 1).item), 6), 16) + 3, item, ITEM),
            Cell("Input", 0, given, INPUT),
        ]
        for title, (name, value) in subset.rows[row].items() if subset else ():
            html = self._value(name, value)
            cells.append(Cell(title, self._width(name, title), html, Other("subset", title)))
        old = json.loads(earlier.result) if (earlier := tally.earlier(row)) else {}
        for at, name in enumerate(self._listing.fields[:_FIELDS] or ["result"]):
            html = self._value(name, values.get(name)) if name in values else ""
            if name in tally.corrections.get(row, ()):
                html = f'<span class="nba-corrected">✎ {html}</span>'
            elif name in old:
                html = f'<span class="nba-muted">old: {self._value(name, old[name])}</span>'
            elif not (at or values):
                html = f'<span class="nba-muted">{one.status}</span>'
            html += tally.sourced.in_a_line(name, values)
            width = _SOURCED if name in tally.sourced else self._width(name, name)
            cells.append(Cell(name, width, html, name))
            for title, (field, suffix) in self._listing.rated.items():
                if field == name:
                    number = tally.rating(row, name, suffix)
                    html = self._value(title, None if number is None else f"{number:.3f}")
                    cells.append(Cell(title, min(len(title) + 2, _NAME), html, title))
        return cells

    def _width(self, name: str, title: str) -> int:
        field, width = self._fields.get(name), 26
        if field and name in self._short:
            width = (max(map(len, self._short[name].values())) + 2) * (2 if field.members else 1)
        elif field and field.kind in ("integer", "number", "date"):
            width = 10
        return max(width, min(len(title) + 2, _NAME))

    def _value(self, name: str, value: Any) -> str:
        if value is None:
            return '<span class="nba-muted">–</span>'
        if short := self._short.get(name):
            value = "; ".join(short.get(n, n) for n in names_in(self._fields[name], value))
        return markup.short(value)


def shortened_id(item: str) -> str:
    """Ids such as paths mostly differ at the end."""
    return markup.one_line(item if len(item) <= 16 else f"…{item[-15:]}")


def answer_html(tally: Tally, row: int) -> str:
    """Return the model's answer. A corrected ``Sourced`` value takes the place of the model's."""
    sourced, values = tally.sourced, tally.values(row)
    if earlier := tally.earlier(row):
        day = dt.datetime.fromtimestamp(earlier.at or 0, dt.UTC).date()
        return in_full(
            {f"Old answer of {day}: {n}": v for n, v in json.loads(earlier.result).items()}
        )
    return "".join(
        markup.label(f"Answer: {name}") + sourced.in_full(name, values)
        if name in sourced
        else in_full({f"Answer: {name}": value})
        for name, value in tally.answer(row).items()
        if name not in sourced.beside
    )


def in_full(values: Json) -> str:
    return "".join(
        f'{markup.label(name)}<pre class="nba-text">{markup.text(value) or "–"}</pre>'
        for name, value in values.items()
    )
