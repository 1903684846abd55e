"""From the answers of the finished runs to the table that compares them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbagents._ui.reports.evaluation_view import Columns
from nbagents._verbs.evaluate import scores, uncertainty
from nbagents._verbs.evaluate.answers import Answers, beside
from nbagents._verbs.evaluate.evaluation import Evaluation
from nbagents._verbs.evaluate.runs import Run
from nbagents._verbs.evaluate.scores import Measures, Metric


def ranked(
    runs: Sequence[Run],
    finished: Mapping[str, Answers],
    draws: uncertainty.Draws,
    metric: Metric | None,
    notes: Sequence[str],
) -> Evaluation:
    done, main = list(finished.values()), scores.deciding(runs[0].truths, metric)
    found = (
        scores.measured(done, draws) if metric is None else scores.by_metric(done, draws, metric)
    )
    measures = dict(zip(finished, found, strict=True))
    columns = {name: _columns(name, main) for name in [main, *next(iter(found), ())]}
    sign = 1 if main == scores.ERROR else -1

    def standing(name: str) -> tuple[float, int, float]:
        score, cost = measures[name][main].interval.estimate, finished[name].cost_per_1000
        rounded = float(f"{score:.12g}")  # The order of a sum must not break a tie.
        return sign * rounded, sum(finished[name].failed), math.inf if math.isnan(cost) else cost

    winner = min(finished, key=standing, default=None)
    names = pd.Index([run.name for run in runs], name="run")
    figures = {name: _figures(measures, name, winner or name, columns) for name in finished}
    table = pd.DataFrame([figures.get(name, {}) for name in names], names, dtype=float)
    table = table.reindex(columns=[c for name, own in columns.items() for c in (name, *own)])

    def add(column: str, values: Mapping[str, Any], dtype: Any) -> None:
        table[column] = pd.Series([values.get(name) for name in names], names, dtype=dtype)

    if metric is None and any(truth.field.classes for truth in runs[0].truths):
        add("f1", {name: scores.class_f1(run) for name, run in finished.items()}, float)
    add("cost_per_1000", {name: run.cost_per_1000 for name, run in finished.items()}, float)
    table["p_value"], table["rows"] = table.pop("p_value"), len(draws)
    add("failed", {name: sum(run.failed) for name, run in finished.items()}, "Int64")
    for place, column in enumerate(("instruction", "model")):
        table.insert(place, column, [run.options[column] for run in runs])
    add("options", {run.name: run.options for run in runs}, object)

    errors = {name: _errors(finished[name], main, measures[name], found) for name in finished}
    best = None if winner is None else table.iloc[list(names).index(winner)]
    return Evaluation(table, best, errors, notes, columns)


def _columns(measure: str, main: str) -> Columns:
    """``low`` and ``high`` belong to accuracy, and ``p_value`` to what picks the best run."""
    prefix = f"{measure}_" * (measure != "accuracy")
    return Columns(f"{prefix}low", f"{prefix}high", f"{measure}_" * (measure != main) + "p_value")


def _figures(
    runs: Mapping[str, Measures], name: str, winner: str, columns: Mapping[str, Columns]
) -> dict[str, float]:
    figures: dict[str, float] = {}
    for measure, own in runs[name].items():
        low, high, p_value = columns[measure]
        figures |= dict(zip((measure, low, high), own.interval, strict=True))
        if name != winner:
            figures[p_value] = uncertainty.paired(runs[winner][measure], own, len(runs))
    return figures


def _errors(run: Answers, main: str, own: Measures, every: Sequence[Measures]) -> pd.DataFrame:
    values = own[main].rows
    if "accuracy" in own:
        wrong = np.flatnonzero(own["accuracy"].rows == 0)
    else:  # By a user's metric, a right row scores the most that any row got.
        scored = np.array([other[main].rows for other in every])
        wrong = np.flatnonzero((values < (scored.max() if scored.any() else 1)) | run.failed)
    badness = values if main == scores.ERROR else -values
    worst_first = wrong[np.argsort(-badness[wrong], kind="stable")]
    columns: dict[str, Any] = {} if main == "accuracy" else {main: values}
    return beside(run.shown, columns | {"error": run.errors}).iloc[worst_first]
