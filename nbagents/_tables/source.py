"""Where a job's rows come from."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from nbagents._tables import cells

# A batch is sized by the one before it, so that large cells are not all copied at once.
_FIRST_ROWS, _MOST_ROWS, _MOST_BYTES, _WEIGHED_ROWS = 100, 20_000, 10_000_000, 50


class Batch(NamedTuple):
    """One or more rows, by column.

    The cells are Python's values, such as a Decimal, a date, bytes or a list. A source leaves it to
    ``cells.as_json`` to write them, so that equal rows are the same tasks from every source.
    """

    size: int
    columns: Mapping[str, list[Any]]
    labels: list[Any] | None = None  # of each row, in a source that does not just number them


class Source(Protocol):
    """A table that can be read in order, a part at a time."""

    @property
    def names(self) -> Sequence[str]:
        """The names of its columns, of which no two are equal."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these columns of all rows, from the first."""


@dataclass(frozen=True)
class PandasSource:
    """A DataFrame, whose index gives the labels."""

    frame: pd.DataFrame

    @property
    def names(self) -> Sequence[str]:
        return cells.headers(self.frame)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        whole = dict(zip(self.names, (column for _, column in self.frame.items()), strict=True))
        index, total = self.frame.index, len(self.frame)
        numbered = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(total))
        start, size = 0, _FIRST_ROWS
        while start < total:
            rows = slice(start, end := min(start + size, total))
            read = {name: cells.held(whole[name].iloc[rows]) for name in columns}
            batch = Batch(end - start, read, None if numbered else list(index[rows]))
            yield batch
            start, size = end, _next_size(batch) if end < total else 0


def _next_size(batch: Batch) -> int:
    rows = range(0, batch.size, max(1, batch.size // _WEIGHED_ROWS))
    weighed = (column[row] for column in batch.columns.values() for row in rows)
    parts = (part for cell in weighed for part in cells.leaves(cell))
    weight = sum(p.nbytes if isinstance(p, np.ndarray) else sys.getsizeof(p) for p in parts)
    return max(1, min(_MOST_ROWS, _MOST_BYTES * len(rows) // (weight or 1)))
