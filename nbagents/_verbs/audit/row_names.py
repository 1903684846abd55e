"""Finding the row that a label is for, after its index has been through a file."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import plain
from nbagents._tables.matching import comparable

Pairs = list[tuple[Any, Any]]

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_LOCAL_DATE = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)( \d\d?:\d\d(?::\d\d)?)?")


class RowNames:
    """The names of a frame's rows: the values of a unique index, and a job's item ids."""

    def __init__(self, index: pd.Index[Any], item_ids: Sequence[str]) -> None:
        self._index, self._item_ids = index, item_ids

    def rows(self, keys: Sequence[Any], sample: Sequence[int]) -> list[int]:
        """Return each key's row, or say why one has none."""
        keys = self._with_dates_read(keys, set(sample))
        found = [self._find(key) for key in keys]
        for key, rows in zip(keys, found, strict=True):
            if len(rows) > 1:
                raise AgentsError(
                    f"{key!r} could name more than one row, so no label was recorded. Give the "
                    "index exactly as audit.sample has it. In read_csv, dtype=str keeps zeros."
                )
            if not rows:
                levels = list(range(self._index.nlevels))
                raise AgentsError(
                    f"The frame has no row {key!r}. Index the labels as audit.sample is, with "
                    f"values such as {self._index[list(sample[:1])].tolist()[0]!r}. Read a saved "
                    f"sample with index_col={levels if levels[1:] else 0}."
                )
        return [rows.pop() for rows in found]

    def _find(self, key: Any) -> set[int]:
        if key in self._exact:
            return {self._exact[key]}
        named = {self._by_id[key]} if key in self._by_id else set()
        return named | set(self._loose.get(_loose(key), ()))

    def _with_dates_read(self, keys: Sequence[Any], sample: set[int]) -> Sequence[Any]:
        """A spreadsheet may put the day or the month first. Take the reading that fits."""
        parts = (part for key in keys if key not in self._exact for part in _parts(key))
        if not any(isinstance(part, str) and _LOCAL_DATE.fullmatch(part) for part in parts):
            return keys
        readings = {tuple(_dated(key, first) for key in keys) for first in (True, False)}
        fitting = [reading for reading in readings if all(map(self._find, reading))]
        fitting = [r for r in fitting if all(self._find(key) & sample for key in r)] or fitting
        if len(fitting) > 1:
            raise AgentsError(
                f"Dates such as {keys[0]!r} could have the day or the month first, so no label "
                "was recorded. Convert the index with pd.to_datetime(..., dayfirst=...)."
            )
        return fitting[0] if fitting else keys

    @functools.cached_property
    def _exact(self) -> Mapping[Any, int]:
        return {key: row for row, key in enumerate(self._index)}

    @functools.cached_property
    def _by_id(self) -> Mapping[Any, int]:
        return {key: row for row, key in enumerate(self._item_ids)}

    @functools.cached_property
    def _loose(self) -> Mapping[tuple[Any, ...], list[int]]:
        found: dict[tuple[Any, ...], list[int]] = {}
        for row, key in enumerate(self._index):
            # A workbook holds a period as its first moment.
            started = tuple(p.start_time if isinstance(p, pd.Period) else p for p in _parts(key))
            for spelling in {_loose(key), _loose(started)}:
                found.setdefault(spelling, []).append(row)
        return found


def pairs_of(labels: Any, index: pd.Index[Any], column: str) -> Pairs:
    """Return (key, label) pairs from a Series, a dict, or a saved sample with a label column."""
    if isinstance(labels, pd.DataFrame):
        headers = {str(name).strip().casefold(): name for name in labels.columns}
        name = headers.get("label", headers.get(column.casefold()))
        if name is None:
            raise AgentsError('The frame has no column "label". Pass the column of labels itself.')
        unnamed = [f"Unnamed: {at}" if n is None else n for at, n in enumerate(index.names)]
        if set(unnamed) <= set(labels.columns):
            labels = labels.copy()
            labels[unnamed[:-1]] = labels[unnamed[:-1]].ffill()  # A workbook merges these cells.
            labels = labels.set_index(unnamed)
        labels = labels[name]
    if not isinstance(labels, pd.Series | Mapping):
        raise AgentsError(
            "record takes a Series with the index of audit.sample, not a "
            f"{type(labels).__name__}. Use pd.Series(labels, index=audit.sample.index)."
        )
    return list(labels.items())


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _loose(key: Any) -> tuple[Any, ...]:
    texts = (comparable(plain(part)).strip() for part in _parts(key))
    return tuple(Decimal(text) if _NUMBER.fullmatch(text) else text for text in texts)


def _dated(key: Any, day_first: bool) -> Any:
    if isinstance(key, tuple):
        return tuple(_dated(part, day_first) for part in key)
    if isinstance(key, str) and (date := _LOCAL_DATE.fullmatch(key)):
        day, month = (date[1], date[2]) if day_first else (date[2], date[1])
        year = date[3] if len(date[3]) == 4 else f"20{date[3]}"
        with contextlib.suppress(ValueError):
            return pd.Timestamp(f"{year}-{month:0>2}-{day:0>2}{date[4] or ''}")
    return key
