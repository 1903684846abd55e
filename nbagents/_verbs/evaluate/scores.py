"""The measures of the finished runs. In each, a row that failed counts as the worst answer."""

from __future__ import annotations

import inspect
import math
import numbers
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import plain
from nbagents._tables.matching import comparable
from nbagents._verbs.evaluate import uncertainty
from nbagents._verbs.evaluate.answers import Answers, Compared
from nbagents._verbs.evaluate.kinds import Items, Number, Unreadable
from nbagents._verbs.evaluate.truth import Truth
from nbagents._verbs.evaluate.uncertainty import Draws, Floats, Measure

Metric = Callable[[Any, Any], Any]
Measures = dict[str, Measure]

ERROR = "mae"  # the one measure of which less is better


def check_metric(metric: Any) -> None:
    try:
        inspect.signature(metric).bind(None, None)
    except TypeError:
        raise AgentsError(
            "metric must be a function of a row's truth and answer that returns a number, such "
            "as lambda truth, answer: truth in answer."
        ) from None
    except ValueError:
        pass  # A function written in C may not say what it takes.


def deciding(truths: Sequence[Truth], metric: Metric | None) -> str:
    """Name the measure that picks the best run."""
    kind = truths[0].kind if len(truths) == 1 else None
    if metric is not None:
        return "score"
    return ERROR if isinstance(kind, Number) else "f1" if isinstance(kind, Items) else "accuracy"


def measured(runs: Sequence[Answers], draws: Draws) -> list[Measures]:
    """Measure the runs together, since the worst answer of any is what a failed row costs."""
    found = []
    for run in runs:
        hits = [_hits(field, run.failed) for field in run.fields]
        measures = {"accuracy": uncertainty.share(np.prod(hits, axis=0), draws)}
        for at, field in enumerate(run.fields):
            own = {"accuracy": uncertainty.share(hits[at], draws)}
            if isinstance(field.kind, Number):
                own |= _of_numbers(field, run.failed, [other.fields[at] for other in runs], draws)
            elif isinstance(field.kind, Items):
                own |= _of_lists(field.kind, field, run.failed, draws)
            prefix = f"{field.kind.field.name}_" * (len(hits) > 1)
            measures |= {prefix + name: measure for name, measure in own.items()}
        found.append(measures)
    return found


def _hits(field: Compared, failed: Sequence[bool]) -> Floats:
    rows = zip(field.known, map(field.kind.answered, field.said), failed, strict=True)
    return np.array([not lost and field.kind.same(a, b) for a, b, lost in rows], float)


def _numbers(values: Iterable[Any]) -> Floats:
    return np.array([None if value is Unreadable else value for value in values], float)


def _of_numbers(
    field: Compared, failed: Sequence[bool], every: Sequence[Compared], draws: Draws
) -> Measures:
    truth, said = _numbers(field.known), _numbers(map(field.kind.answered, field.said))
    stated = ~np.isnan(truth)
    points = [point for other in every for point in other.kind.field.choices]
    span = float(np.ptp([*truth[stated], *points] or [0]))
    gaps = np.abs([_numbers(map(other.kind.answered, other.said)) - truth for other in every])
    worst = max(span, float(np.nan_to_num(gaps).max())) or float(np.abs([*truth[stated], 1]).max())
    errors = np.nan_to_num(np.abs(said - truth), nan=worst)
    errors[~stated & _hits(field, failed).astype(bool)] = 0
    most = worst if field.kind.field.ordered else uncertainty.beyond(errors)[1] or worst
    rho = uncertainty.spearman(
        truth[stated], _worst_order(truth[stated], said[stated]), draws[stated]
    )
    return {ERROR: uncertainty.mean(errors, draws, 0, most), "spearman": rho}


def _worst_order(truth: Floats, said: Floats) -> Floats:
    """Return the order of the answers, with each missing one where it does the most harm."""
    ranks = pd.Series(truth).rank().to_numpy() - (len(truth) + 1) / 2
    places, missing = pd.factorize(said, sort=True)[0], np.isnan(said)
    # For each gap between the answers: how many rows are below it, and their true ranks.
    below = np.append(0, np.bincount(places[~missing]).cumsum())
    passed = np.append(0, np.bincount(places[~missing], ranks[~missing]).cumsum())
    order = places.astype(float)
    for row in np.flatnonzero(missing):
        order[row] = np.argmin(below * ranks[row] - passed) - 0.5 - ranks[row] / len(truth)
    return order


def _of_lists(kind: Items, field: Compared, failed: Sequence[bool], draws: Draws) -> Measures:
    """Take the mean over rows. Over all items together, a failed row would cost no precision."""
    rows = []
    for truth, value, lost in zip(field.known, field.said, failed, strict=True):
        said = kind.answered(value)
        if lost or not (truth and said):
            rows.append([float(not (lost or truth or said))] * 3)
        else:
            found = kind.found(truth, said)
            rows.append([found / len(said), found / len(truth), 2 * found / len(truth + said)])
    columns = zip(("precision", "recall", "f1"), np.array(rows).T, strict=True)
    return {name: uncertainty.mean(values, draws, 0, 1) for name, values in columns}


def class_f1(run: Answers) -> float:
    """Return the mean F1 of the classes that occur, or for a boolean that of True."""
    means = []
    for field in (field for field in run.fields if field.kind.field.classes):
        hits, mentions = Counter[str](), Counter[str]()
        for truth, said in zip(field.known, map(field.kind.answered, field.said), strict=True):
            known, given = _classes(truth), _classes(said)
            hits.update(known & given)
            mentions.update([*known, *given])
        names = {"true"} & mentions.keys() if field.kind.field.kind == "boolean" else mentions
        if names:
            means.append(statistics.fmean(2 * hits[name] / mentions[name] for name in names))
    return statistics.fmean(means) if means else math.nan


def _classes(value: Any) -> set[str]:
    listed = value if isinstance(value, list) else [value]
    return {comparable(item) for item in listed if item is not None and item is not Unreadable}


def by_metric(runs: Sequence[Answers], draws: Draws, metric: Metric) -> list[Measures]:
    scores = np.array(
        [[_score(run, row, metric) for row in range(len(run.errors))] for run in runs]
    )
    known = np.nan_to_num(scores)  # If all are 0, that may be the best, as with a negated error.
    scores = np.nan_to_num(scores, nan=float(known.min(initial=0)) if known.any() else -1)
    if np.isin(scores, (0, 1)).all():
        return [{"score": uncertainty.share(own, draws)} for own in scores]
    found = []
    for own in scores:
        least, most = uncertainty.beyond(own if np.ptp(own) else scores)
        if scores.min() >= 0:
            least, most = 0, 1 if scores.max() <= 1 else most
        found.append({"score": uncertainty.mean(own, draws, least, most)})
    return found


def _score(run: Answers, row: int, metric: Metric) -> float:
    if run.errors[row] is not None:
        return math.nan
    truth = {field.kind.field.name: field.known[row] for field in run.fields}
    answer = {field.kind.field.name: _typed(field, row) for field in run.fields}
    pair = (truth, answer) if len(truth) > 1 else (*truth.values(), *answer.values())
    where = f"for row {plain(run.shown.index[row])!r}"
    hint = "The answers are stored, so mend it and call again."
    try:
        score = metric(*pair)
    except Exception as error:
        raise AgentsError(f"metric raised {error!r:.200} {where}. {hint}") from error
    if not (isinstance(score, numbers.Real | np.bool_ | Decimal) and math.isfinite(score)):
        raise AgentsError(f"metric returned {score!r:.80} {where}, and not a number. {hint}")
    return float(score)


def _typed(field: Compared, row: int) -> Any:
    value = field.said[row]
    is_date = field.kind.field.kind in ("date", "date-time") and value is not None
    return pd.Timestamp(value) if is_date else value
