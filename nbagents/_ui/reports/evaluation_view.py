"""An evaluation as HTML: a chart of each measure, the figures of each run, and its errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from nbagents._core.values import plain
from nbagents._ui import markup
from nbagents._ui.markup import count, short, text
from nbagents._ui.reports import charts, views

if TYPE_CHECKING:
    import pandas as pd

_ERRORS = 10
_TITLES = {
    "accuracy": "Accuracy",
    "mae": "Mean absolute error",
    "spearman": "Rank correlation",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "score": "Score",
}
_TERMS = (
    "The bars are 95% intervals. A p under 0.05 says that the run is really worse than the best, "
    "by a paired test that allows for the number of runs."
)


class Columns(NamedTuple):
    """The names of the columns that go with a measure's own."""

    low: str
    high: str
    p_value: str


def card(
    table: pd.DataFrame,
    measures: Mapping[str, Columns],
    verdict: str,
    notes: Sequence[str],
    errors: Mapping[str, pd.DataFrame],
) -> str:
    """The first of the ``measures`` is the one that picks the best run."""
    runs = [{"run": name, **row} for name, row in table.to_dict("index").items()]
    runs = [run | {"label": f"{number}. {run['run']}"} for number, run in enumerate(runs, 1)]
    finished = [run for run in runs if run["run"] in errors]
    size = f"{count(len(runs), 'run')} on {count(runs[0]['rows'], 'row')}"
    parts = [views.heading("Evaluation", size), f"<div>{text(verdict)}</div>"]
    parts += [markup.note(note, "warn") for note in notes]
    main, *others = measures
    if finished:
        parts += markup.label(_title(main)), _chart(finished, main, measures[main])
    shown = [main, "f1"] if "f1" in table and "f1" not in measures else [main]
    head = ["Run", *map(_title, shown), "Failed", "Per 1,000 rows", "p"]
    widths = ["", "22%", *["9%"] * len(shown), "17%", "9%"]
    figures = markup.table((_figures(run, shown) for run in runs), widths, head)
    parts += _scrolling(figures), views.note(_TERMS)
    for name in others:
        parts += markup.label(_title(name)), _chart(finished, name, measures[name])
    parts.append(markup.label("Instructions and errors"))
    parts += [_errors(run, errors[run["run"]]) for run in finished]
    return views.card(*parts)


def _title(measure: str) -> str:
    field, _, name = measure.rpartition("_")
    return f"{_TITLES[name]} of {field}" if field else _TITLES[name]


def _chart(runs: Sequence[Mapping[Any, Any]], measure: str, columns: Columns) -> str:
    rows = [(run["label"], run[measure], run[columns.low], run[columns.high]) for run in runs]
    return charts.ranges(_title(measure), rows)


def _figures(run: Mapping[Any, Any], measures: Sequence[str]) -> list[str]:
    if math.isnan(run[measures[0]]):
        return [short(run["label"]), "unfinished", *[""] * (len(measures) + 2)]
    cost, p_value = run["cost_per_1000"], run["p_value"]
    return [
        short(run["label"]),
        *(_figure(run[name], name) for name in measures),
        f"{run['failed']:,}",
        markup.money(None if math.isnan(cost) else cost),
        "best" if math.isnan(p_value) else "&lt;0.001" if p_value < 0.001 else f"{p_value:.3f}",
    ]


def _figure(value: float, measure: str) -> str:
    form = ".1%" if measure == "accuracy" else ",.0f" if abs(value) >= 100 else ".3g"
    return "" if math.isnan(value) else format(value, form)


def _errors(run: Mapping[Any, Any], wrong: pd.DataFrame) -> str:
    body = markup.folded(run["instruction"], code=True) + markup.folded(str(run["options"]))
    if len(wrong):
        shown = wrong.head(_ERRORS).dropna(axis=1, how="all")
        rows = [[*map(markup.hoverable, plain(row))] for row in shown.itertuples(name=None)]
        widths = ["8%", "40%", *[""] * (shown.shape[1] - 1)]
        body += _scrolling(markup.table(rows, widths, ["Index", *shown.columns]))
    if len(wrong) > _ERRORS:
        body += views.note(f"errors({run['run']!r}) has all {len(wrong):,}.")
    return markup.details(f"{run['label']}: {count(len(wrong), 'error')}", body)


def _scrolling(html: str) -> str:
    return f'<div style="overflow-x: auto"><div style="min-width: 600px">{html}</div></div>'
