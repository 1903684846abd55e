"""A pandas frame, and a Dask DataFrame, which is a series of them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from nbagents._core import media
from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._sources import patterns
from nbagents._sources.column_types import UNFIT, array_of, checked, field_for, joined, type_of
from nbagents._sources.frames import AS_JSON, has_mark, is_text, metadata_of, to_pandas
from nbagents._sources.source import MOST_ROWS, Source, marked
from nbagents._tables import cells


class PandasFrame(Source):
    """A frame, less its index."""

    in_memory = True

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return _schema(self._frame, _slices(self._frame), self._frame.attrs)

    def parts(self) -> Iterator[pa.Table]:
        return (_table(part, self.schema) for part in _slices(self._frame))

    def size(self) -> tuple[int | None, int | None]:
        return len(self._frame), int(self._frame.memory_usage().sum())

    def frame(self) -> pd.DataFrame:
        return self._frame


class DaskFrame(Source):
    """A Dask DataFrame, of which one partition is computed at a time.

    An index with a name is read as a column.
    """

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        name = frame.index.name
        self._index = None if name in frame.columns else name

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return _schema(self._columns(self._frame._meta), self._slices(), {})  # noqa: SLF001

    @property
    def names(self) -> list[str]:
        return cells.headers(self._columns(self._frame._meta))  # noqa: SLF001

    @property
    def attrs(self) -> dict[Any, Any]:
        return {}

    def parts(self) -> Iterator[pa.Table]:
        return (_table(part, self.schema) for part in self._slices())

    def _slices(self) -> Iterator[pd.DataFrame]:
        frames = (partition.compute() for partition in self._frame.to_delayed())
        return (part for frame in frames for part in _slices(self._columns(frame)))

    def _columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if self._index is None else frame.reset_index()

    @functools.cached_property
    def _size(self) -> tuple[int, int]:
        from dask.base import compute

        weights = self._frame.memory_usage(deep=True).sum()
        rows, weight = compute(self._frame.shape[0], weights)
        return int(rows), int(weight)

    def size(self) -> tuple[int | None, int | None]:
        return self._size

    def frame(self) -> pd.DataFrame:
        found: pd.DataFrame = self._frame.compute()
        # Dask declares whole numbers, and computes floats where one is missing.
        whole = [n for n, t in self._frame.dtypes.items() if t.kind in "iu" and found[n].dtype != t]
        return found.astype(dict.fromkeys(whole, "Int64"))

    def native(self, table: pa.Table, info: JobInfo | None) -> Any:
        return self.of_pandas(self.partition(marked(table, info)))

    def partition(self, table: pa.Table, start: int = 0) -> pd.DataFrame:
        """Return a part of a result, in types that do not depend on which rows it has."""
        frame = to_pandas(table, gaps=True)
        if self._index is not None and str(self._index) in frame:
            return frame.set_index(str(self._index))
        return frame.set_axis(pd.RangeIndex(start, start + len(frame)))

    def of_pandas(self, frame: pd.DataFrame) -> Any:
        import dask.dataframe as dd

        with _keeping_objects():
            return dd.from_pandas(frame, npartitions=self._frame.npartitions, sort=False)

    def of_partitions(self, parts: Sequence[Any], empty: pd.DataFrame) -> Any:
        """Return a DataFrame of partitions that are on a cluster."""
        import dask.dataframe as dd

        with _keeping_objects():
            return dd.from_delayed(parts, meta=empty, verify_meta=False)

    def reads_file(self, path: Path) -> bool:
        steps = self._frame.expr.walk()
        given = [step.operand("path") for step in steps if "path" in step._parameters]  # noqa: SLF001
        names = (n for one in given for n in (one if isinstance(one, list | tuple) else [one]))
        return any(patterns.covers(os.fspath(name), path) for name in names)


def _keeping_objects() -> Any:
    """By default, Dask turns lists, records and Decimals into text."""
    import dask

    return dask.config.set({"dataframe.convert-string": False})


def _slices(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    step = MOST_ROWS // 10
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))


def _schema(like: pd.DataFrame, parts: Iterator[pd.DataFrame], attrs: Any) -> pa.Schema:
    """Return the types of a frame's columns. ``parts`` is read only if the values decide one."""
    names = cells.headers(like)
    kinds = [_declared(column) for _, column in like.items()]
    undecided = [at for at, kind in enumerate(kinds) if kind == pa.null()]
    for part in parts if undecided else ():
        for at in undecided:
            values = _values(part.iloc[:, at])
            own = type_of(values, one_number=False)
            if own is None and any(map(media.is_media, cells.leaves(values))):
                raise AgentsError(
                    f"The column {names[at]!r} holds images, which only pandas can keep. Give "
                    "their paths or bytes, or leave out into=."
                )
            kinds[at] = joined(kinds[at], own, one_number=False)
    return checked(pa.schema(map(field_for, names, kinds), metadata_of(attrs)))


def _declared(column: pd.Series[Any]) -> pa.DataType:
    """Return the type that a column's dtype stands for, or null if its values must say."""
    try:
        kind = pa.array(column.iloc[:0]).type
    except UNFIT:
        return pa.null()
    if pa.types.is_dictionary(kind):
        text = is_text(kind.value_type)
        return pa.dictionary(pa.int32(), pa.string(), kind.ordered) if text else pa.null()
    return kind


def _values(column: pd.Series[Any]) -> list[Any]:
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if missing else cell for cell, missing in pairs]


def _table(frame: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    arrays = [
        array_of(_values(column), field)
        if has_mark(field, AS_JSON) or _declared(column) == pa.null()
        else pa.array(column)
        for field, (_, column) in zip(schema, frame.items(), strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema)
