"""An evaluation as HTML: accuracy against cost, the figures of each run, and its errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbagents._core.values import plain
from nbagents._ui import markup
from nbagents._ui.markup import count, short, text
from nbagents._ui.reports import views

if TYPE_CHECKING:
    import pandas as pd

_BEST, _OTHER = "#2da160", "#3b8eea"
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _LANE = 560, 270, 46, 24, 226, 130  # pixels
_APART = 20  # pixels between two marks that would cover each other
_ERRORS = 10
_HEAD = ("Run", "Accuracy", "95% interval", "F1", "Per 1,000 rows", "p")
_TERMS = (
    "F1 weighs every class alike. A p under 0.05 says that the run is really worse than the best, "
    "by a paired test that allows for the number of runs."
)


def card(
    table: pd.DataFrame,
    best: str | None,
    verdict: str,
    notes: Sequence[str],
    errors: Mapping[str, pd.DataFrame],
) -> str:
    runs = [{"run": name, **row} for name, row in table.to_dict("index").items()]
    runs = [run | {"number": number} for number, run in enumerate(runs, 1)]
    finished = [run for run in runs if run["run"] in errors]
    size = f"{count(len(runs), 'run')} on {count(runs[0]['rows'], 'row')}"
    parts = [views.heading("Evaluation", size), f"<div>{text(verdict)}</div>"]
    parts += [markup.note(note, "warn") for note in notes]
    if finished:
        parts.append(_chart(finished, best))
    figures = markup.table(map(_figures, runs), ["30%", "", "18%", "8%", "", "9%"], _HEAD)
    parts += _scrolling(figures), views.note(_TERMS), markup.label("Instructions and errors")
    parts += [_errors(run, errors[run["run"]]) for run in finished]
    return views.card(*parts)


def _figures(run: Mapping[Any, Any]) -> list[str]:
    name = f"{run['number']}. {short(run['run'])}"
    if math.isnan(run["accuracy"]):
        return [name, "unfinished", "", "", "", ""]
    p_value = run["p_value"]
    return [
        name,
        f"{run['accuracy']:.1%}",
        f"{run['low']:.1%} to {run['high']:.1%}",
        "" if math.isnan(run["f1"]) else f"{run['f1']:.2f}",
        _money(run["cost_per_1000"]),
        "best" if math.isnan(p_value) else "&lt;0.001" if p_value < 0.001 else f"{p_value:.3f}",
    ]


def _errors(run: Mapping[Any, Any], wrong: pd.DataFrame) -> str:
    body = markup.folded(run["instruction"], code=True)
    if len(wrong):
        shown = wrong.head(_ERRORS).dropna(axis=1, how="all")
        rows = [[*map(markup.hoverable, plain(row))] for row in shown.itertuples(name=None)]
        widths = ["8%", "40%", *[""] * (shown.shape[1] - 1)]
        body += _scrolling(markup.table(rows, widths, ["Index", *shown.columns]))
    if len(wrong) > _ERRORS:
        body += views.note(f"errors({run['run']!r}) has all {len(wrong):,}.")
    return markup.details(f"{run['number']}. {run['run']}: {count(len(wrong), 'error')}", body)


def _scrolling(html: str) -> str:
    return f'<div style="overflow-x: auto"><div style="min-width: 600px">{html}</div></div>'


def _money(cost: float) -> str:
    return markup.money(None if math.isnan(cost) else cost)


def _chart(runs: Sequence[Mapping[Any, Any]], best: str | None) -> str:
    """Draw each run as its number. Runs without a price stand apart, off the scale of cost."""
    costs = [run["cost_per_1000"] for run in runs if not math.isnan(run["cost_per_1000"])]
    unknown = len(costs) < len(runs)
    right = _WIDTH - _LANE * unknown if costs else _LEFT
    dearest = max(costs, default=0)
    floor = min(math.floor(min(run["low"] for run in runs) * 5), 4) / 5

    def y(accuracy: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (accuracy - floor) / (1 - floor)

    def x(cost: float) -> float:
        if math.isnan(cost):
            return (right + _WIDTH) / 2
        return _LEFT + 24 + (right - _LEFT - 72) * (cost / dearest if dearest else 0.5)

    parts = [_label(0, 12, "Accuracy", "start")]
    for step in range(5):
        level = floor + (1 - floor) * step / 4
        parts.append(
            _line(_LEFT, y(level), _WIDTH, y(level), 'stroke="currentColor" opacity=".12"')
        )
        parts.append(_label(_LEFT - 6, y(level) + 4, f"{level:.0%}", "end"))
    if costs:
        parts += [
            _label(x(at), _BOTTOM + 22, _money(at)) for at in sorted({0, dearest / 2, dearest})
        ]
        parts.append(_label((_LEFT + right) / 2, _HEIGHT - 4, "Cost of 1,000 rows"))
    if unknown:
        dashed = 'stroke="currentColor" opacity=".4" stroke-dasharray="3"'
        parts += (
            _line(right, _TOP, right, _BOTTOM, dashed),
            _label(x(math.nan), _BOTTOM + 22, "cost unknown"),
        )
    placed: list[tuple[float, float]] = []
    for run in runs:
        across, down = x(run["cost_per_1000"]), y(run["accuracy"])
        colour, mark = _BEST if run["run"] == best else _OTHER, across
        while any(math.dist((mark, down), other) < _APART for other in placed):
            mark += _APART if across < _WIDTH / 2 else -_APART
        placed.append((mark, down))
        stroke = f'stroke="{colour}" stroke-width="2" opacity=".5"'
        parts.insert(0, _line(across, y(run["low"]), across, y(run["high"]), stroke))
        parts.insert(0, _line(across, down, mark, down, stroke))
        parts.append(
            f"<g><title>{short(run['run'])}: {run['accuracy']:.1%}, {_money(run['cost_per_1000'])}"
            f'</title><circle cx="{mark:.0f}" cy="{down:.0f}" r="9" fill="{colour}"/>'
            f'<text x="{mark:.0f}" y="{down + 4:.0f}" text-anchor="middle" fill="#fff" '
            f'font-weight="700">{run["number"]}</text></g>'
        )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" font-size="12" '
        'fill="currentColor" role="img" aria-label="Accuracy against cost" '
        'style="display: block; max-width: 100%; height: auto; margin: 12px 0">'
        f"{''.join(parts)}</svg>"
    )


def _line(x1: float, y1: float, x2: float, y2: float, look: str) -> str:
    return f'<line x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}" {look}/>'


def _label(x: float, y: float, value: str, anchor: str = "middle") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" opacity=".68">{text(value)}</text>'
    )
