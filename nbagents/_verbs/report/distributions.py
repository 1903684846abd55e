"""How a column's answers are spread, in few enough counts for a chart."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nbagents._tables import cells
from nbagents._ui.reports.frame_page import Chart, in_words

_MOST, _BINS, _CLASS = 12, 8, 60  # bars, bars of a histogram, and characters of a class


def chart(title: str, column: pd.Series[Any]) -> Chart | None:
    """Return None for a column that no chart sums up, such as one of free text."""
    if (given := column.dropna()).empty:
        return None
    if given.dtype.kind == "M":
        return Chart(title, _by_period(given), len(given))
    is_number = given.dtype.kind in "iuf" or all(isinstance(one, Decimal) for one in given)
    if is_number:
        numbers = given.to_numpy(float)
        return _of_numbers(title, numbers[np.isfinite(numbers)])
    values = cells.to_compare(given)
    lists = [value if isinstance(value, list) else [value] for value in values]
    if any(isinstance(one, list | dict) for one in itertools.chain.from_iterable(lists)):
        return None
    counts = Counter(
        name for one in lists for name in dict.fromkeys(map(in_words, one or ["none"]))
    )
    if isinstance(given.dtype, pd.CategoricalDtype):
        counts.update(dict.fromkeys(map(in_words, given.cat.categories), 0))
    elif given.dtype.kind != "b" and (
        2 * len(counts) > counts.total() or max(map(len, counts)) > _CLASS
    ):
        return None
    shown = counts.most_common(_MOST)
    notes = ["A row may have several."] * any(len(one) > 1 for one in lists)
    if rest := len(counts) - len(shown):
        others = counts.total() - sum(number for _, number in shown)
        notes.append(f"{rest:,} rarer answers were given {others:,} times.")
    return Chart(title, shown, len(given), " ".join(notes))


def _of_numbers(title: str, numbers: np.ndarray) -> Chart | None:
    if not len(numbers):
        return None
    note = f"Mean {_figure(numbers.mean())}, median {_figure(np.median(numbers))}."
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) <= _MOST:
        bars = [
            (f"{n:{_form(distinct)}.10g}", int(c)) for n, c in zip(distinct, counts, strict=True)
        ]
        return Chart(title, bars, len(numbers), note)
    rough = distinct[-1] / _BINS - distinct[0] / _BINS
    unit = 10.0 ** math.floor(math.log10(rough))
    width = next(unit * step for step in (1, 2, 5, 10) if unit * step >= rough)
    places = Counter(np.floor(np.round(numbers / width, 9)).tolist())
    form = f"{_form(distinct)}.10g"
    bars = [
        (f"{at * width:{form}} to under {(at + 1) * width:{form}}", places[at])
        for at in range(int(min(places)), int(max(places)) + 1)
    ]
    return Chart(title, bars, len(numbers), note)


def _form(distinct: np.ndarray) -> str:
    """Years have no comma."""
    return "," * bool(np.abs(distinct).max() >= 10_000)


def _figure(number: Any) -> str:
    return f"{number:,.0f}" if abs(number) >= 10_000 else f"{number:.4g}"


def _by_period(times: pd.Series[Any]) -> list[tuple[str, int]]:
    """Count by day, month, year, decade or century: the first that gives few bars."""
    days = times.dt.strftime("%Y-%m-%d").value_counts()
    for length, end in (10, ""), (7, ""), (4, ""), (3, "0s"), (2, "00s"):
        counts = days.groupby(days.index.str[:length] + end).sum()
        if len(counts) <= _MOST:
            break
    return [(str(name), int(number)) for name, number in counts.items()]
