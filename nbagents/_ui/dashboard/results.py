"""Results as they arrive: a chart for each choice, failures by cause, and the latest rows."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from nbagents._core.fields import Field
from nbagents._core.state import COMPLETED, FAILED
from nbagents._core.values import as_text
from nbagents._ui import markup
from nbagents._ui.controls import Controls

_CHARTS, _BARS, _CAUSES, _ROWS, _COLUMNS = 6, 6, 4, 5, 5
_MISSING = "(missing)"


class Results:
    """The running tally of one run's answers and failures.

    Counts each row once, so make a new one for each run: a run may requeue rows.
    """

    def __init__(self, controls: Controls) -> None:
        self._controls, self._state = controls, controls.state
        fields = self._state.info.fields
        charted = [field for field in fields if field.kind in ("choice", "boolean")][:_CHARTS]
        self._charts: dict[Field, Counter[str]] = {field: Counter() for field in charted}
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, int] = {}
        self._counted = bytearray(len(self._state.items))
        self._read = 0

    def html(self) -> str:
        self._catch_up()
        charts = "".join(_chart(field, seen) for field, seen in self._charts.items() if seen)
        charts = charts and f'<div class="nba-charts">{charts}</div>'
        return charts + self._failures() + self._latest()

    def _catch_up(self) -> None:
        state, answers = self._state, Counter[str]()
        fresh = state.finished[self._read :]
        self._read += len(fresh)
        for row in fresh:
            if self._counted[row]:
                continue
            if error := state.errors.get(row):
                self._causes[cause := error.partition(":")[0][:60]] += 1
                self._examples.setdefault(cause, row)
            elif result := state.results[row]:
                answers[result] += 1
            else:
                continue
            self._counted[row] = True
        for result, times in answers.items() if self._charts else ():
            values = json.loads(result)
            for field, seen in self._charts.items():
                seen[_bar_name(values.get(field.name))] += times

    def _failures(self) -> str:
        rows = []
        for cause, times in self._causes.most_common(_CAUSES):
            row = self._examples[cause]
            example = f"{self._state.items.ids[row]}: {self._state.errors.get(row, '')}"
            rows.append(
                [markup.dot("failed") + markup.short(cause), f"{times:,}", _hoverable(example)]
            )
        if (rest := len(self._causes) - _CAUSES) > 0:
            others = sum(times for _, times in self._causes.most_common()[_CAUSES:])
            rows.append([markup.count(rest, "other cause"), f"{others:,}", ""])
        head = ["Failures by cause", "Rows", "For example"]
        return _section(rows, ["30%", "8%", "62%"], head)

    def _latest(self) -> str:
        state = self._state
        recent = dict.fromkeys(reversed(state.finished[-4 * _ROWS :]))
        latest = [row for row in recent if state.statuses[row] in (COMPLETED, FAILED)][:_ROWS]
        answers = {row: json.loads(state.results[row] or "{}") for row in latest}
        names = [field.name for field in state.info.fields]
        names = names or list(dict.fromkeys(key for answer in answers.values() for key in answer))
        names = names[:_COLUMNS] or ["result"]
        rows = [
            [
                markup.dot(self._status(row)) + markup.short(state.items.ids[row]),
                _hoverable(_joined(self._controls.cells(row).values())),
                *self._answer_cells(row, [answers[row].get(name) for name in names]),
            ]
            for row in latest
        ]
        narrow = {field.name for field in self._charts}
        widths = ["12%" if name in narrow else "auto" for name in names]
        return _section(rows, ["9.5em", "auto", *widths], ["Latest rows", "Input", *names])

    def _answer_cells(self, row: int, values: list[Any]) -> list[str]:
        if row in self._state.errors:
            return ['<span class="nba-muted">failed</span>'] + [""] * (len(values) - 1)
        return [_hoverable(value) for value in values]

    def _status(self, row: int) -> str:
        if row in self._state.errors:
            return "failed"
        return "reused" if self._state.reused[row] else "completed"


def _section(rows: list[list[str]], widths: list[str], head: list[str]) -> str:
    return f'<div class="nba-section">{markup.table(rows, widths, head)}</div>' if rows else ""


def _joined(values: Iterable[Any]) -> str:
    return " · ".join(as_text(value)[:400] for value in values if value is not None)


def _hoverable(value: Any) -> str:
    return f'<span title="{markup.short(value, 400)}">{markup.short(value)}</span>'


def _bar_name(value: Any) -> str:
    return _MISSING if value is None else as_text(value)


def _chart(field: Field, seen: Counter[str]) -> str:
    names = [_bar_name(choice) for choice in field.choices or (True, False)]
    names += sorted(seen.keys() - {*names, _MISSING})  # as a serializer wrote them
    names += [_MISSING] * (_MISSING in seen)
    bars = [(name, seen[name]) for name in names]  # in the schema's order, so that none jumps
    if len(bars) > _BARS:
        bars.sort(key=lambda bar: -bar[1])
        rest = bars[_BARS - 1 :]
        bars[_BARS - 1 :] = [(f"{len(rest):,} others", sum(times for _, times in rest))]
    rows = [
        [_hoverable(name), markup.bar([("busy", times / seen.total())]), f"{times:,}"]
        for name, times in bars
    ]
    return f"<div>{markup.label(field.name)}{markup.table(rows, ['32%', '52%', '16%'])}</div>"
