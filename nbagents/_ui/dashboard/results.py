"""Results as they arrive: a chart for each choice, failures by cause, and the latest rows."""

from __future__ import annotations

from typing import Any

from nbagents._core.field_classes import classes_of
from nbagents._core.fields import Field
from nbagents._core.values import as_text
from nbagents._jobs.links.job import LinkJob
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.class_names import shortened
from nbagents._ui.dashboard.link_tally import LinkTally
from nbagents._ui.dashboard.tally import CAUSES, Tally, input_line
from nbagents._ui.markup import hoverable

_BARS, _ROWS, _COLUMNS, _NAME = 6, 5, 5, 22


def tally_of(controls: Controls) -> Tally:
    if isinstance(controls.job, LinkJob):
        return LinkTally(controls.job)
    if not controls.streamed:
        return Tally(controls.job)
    from nbagents._ui.dashboard.streamed_tally import StreamedTally  # It needs Arrow.

    return StreamedTally(controls.job)


class Results:
    """One run's results as plain HTML. Make a new one for each run: a run may requeue rows."""

    def __init__(self, controls: Controls, *, may_lag: bool = False) -> None:
        self.tally = tally_of(controls)
        self.tally.may_lag = may_lag
        self._short = {f.name: shortened(classes_of(f), 16) for f in self.tally.charted}

    def html(self) -> str:
        tally = self.tally
        tally.catch_up()
        charts = "".join(_chart(field, tally.counts(field)) for field in tally.charted)
        charts = charts and f'<div class="nba-charts">{charts}</div>'
        lag = tally.lag and markup.note(tally.lag, "idle")
        return lag + charts + self._failures() + self._latest()

    def _failures(self) -> str:
        causes = sorted(self.tally.counts(None).items(), key=lambda cause: -cause[1])
        causes, rows = [cause for cause in causes if cause[1]], []
        for cause, times in causes[:CAUSES]:
            example = self.tally.example(cause)
            rows.append(
                [markup.dot("failed") + markup.short(cause), f"{times:,}", hoverable(example)]
            )
        if rest := causes[CAUSES:]:
            others = sum(times for _, times in rest)
            rows.append([markup.count(len(rest), "other cause"), f"{others:,}", ""])
        head = ["Failures by cause", "Rows", "For example"]
        return _section(rows, ["30%", "8%", "62%"], head)

    def _latest(self) -> str:
        recent = {row: self.tally.row(row) for row in self.tally.latest()}
        latest = [row for row, one in recent.items() if one.result or one.error][:_ROWS]
        cells = self.tally.cells(latest)
        answers = {row: self.tally.values(row) for row in latest}
        names = self.tally.fields
        names = names or list(dict.fromkeys(key for answer in answers.values() for key in answer))
        names = names[:_COLUMNS] or ["result"]
        rows = [
            [
                markup.dot(recent[row].status) + markup.short(recent[row].item),
                hoverable(input_line(cells[row])),
                *self._answer_cells(row, {name: answers[row].get(name) for name in names}),
            ]
            for row in latest
        ]
        narrow = {field.name for field in self.tally.charted if not field.members}
        narrow = {name for name in narrow if name not in self.tally.sourced}
        widths = ["12%" if name in narrow else "auto" for name in names]
        return _section(rows, ["9.5em", "auto", *widths], ["Latest rows", "Input", *names])

    def _answer_cells(self, row: int, values: dict[str, Any]) -> list[str]:
        if self.tally.row(row).error:
            return ['<span class="nba-muted">failed</span>'] + [""] * (len(values) - 1)
        return [
            hoverable(value, self._short.get(name, {}).get(as_text(value)))
            + self.tally.sourced.in_a_line(name, self.tally.values(row))
            for name, value in values.items()
        ]


def _section(rows: list[list[str]], widths: list[str], head: list[str]) -> str:
    return f'<div class="nba-section">{markup.table(rows, widths, head)}</div>' if rows else ""


def _chart(field: Field, counts: dict[str, int]) -> str:
    if not (total := sum(counts.values())):
        return ""
    bars, short = list(counts.items()), shortened(counts, _NAME)
    shown = len(bars) if field.ordered or len(bars) <= _BARS else _BARS - 1
    if shown < len(bars):
        bars.sort(key=lambda bar: -bar[1])
    rows = [
        [hoverable(name, short.get(name)), markup.bar([("busy", times / total)]), f"{times:,}"]
        for name, times in bars
    ]
    widths = ["32%", "52%"] if max(map(len, short.values())) < 12 else ["62%", "22%"]
    html = markup.table(rows[:shown], widths := [*widths, "16%"])
    if rest := rows[shown:]:
        others = f"{len(rest):,} others: {sum(times for _, times in bars[shown:]):,}"
        html += markup.details(others, markup.table(rest, widths))
    return f"<div>{markup.label(field.name)}{html}</div>"
