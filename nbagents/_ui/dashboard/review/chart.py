"""A bar for each class of a field, or for each cause of failure. A click shows its rows."""

from __future__ import annotations

from collections.abc import Callable

from nbagents._core.field_classes import Group
from nbagents._core.fields import Field
from nbagents._ui import markup
from nbagents._ui.dashboard.class_names import shortened
from nbagents._ui.dashboard.review.lines import Lines
from nbagents._ui.dashboard.tally import Tally
from nbagents._ui.widgets import Widgets

_NAME = 30


class Chart:
    """The bars of one field. Without a field, those of the failures."""

    def __init__(self, maker: Widgets, field: Field | None, chosen: Callable[[Group], None]):
        self._field, self._name, self._chosen = field, field.name if field else None, chosen
        self._short: dict[str, str] = {}
        self._title, self._bars = maker.html(), maker.html()
        self._lines = Lines(maker, f"nba-bars nba-{'busy' if field else 'bad'}", self._bars)
        self.widget = maker.stack(self._title, self._lines.widget, classes="nba-one-chart")

    def draw(self, tally: Tally, chosen: Group | None) -> None:
        counts = dict.fromkeys(self._short, 0) | tally.counts(self._field)
        names = list(counts)
        if len(names) > len(self._short):
            self._short = shortened(names, _NAME)
            self._lines.offer(
                list(self._short.values()),
                lambda at: self._chosen((self._name, names[at])),
                [markup.one_line(name, 400) for name in names],
            )
        current = names.index(chosen[1]) if chosen and chosen[0] == self._name else None
        most = max(counts.values(), default=0) or 1
        bars = "".join(
            f'<div class="nba-class{" nba-chosen" * (at == current)}" '
            f'style="--share: {times / most:.1%}"><span class="nba-clip">'
            f"{markup.text(self._short[name])}</span> <span>{times:,}</span></div>"
            for at, (name, times) in enumerate(counts.items())
        )
        many = f" · {len(names):,} classes" * (len(names) > 7)
        self._title.value = markup.label(f"{self._name}{many}" if self._field else "Failures")
        self._bars.value = bars
        self._lines.release(unless=current)
