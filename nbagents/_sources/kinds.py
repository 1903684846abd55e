"""Which kind of table a source is."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING, Any

import narwhals.dependencies as kinds
import pandas as pd

from nbagents._core.errors import AgentsError, missing_extra
from nbagents._sources import patterns

if TYPE_CHECKING:
    from nbagents._files.read_header import Fits
    from nbagents._sources.source import Source

_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "JSON Lines"),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx", ".xlsm"), "CSV or Excel"),
}


def opened(source: Any, fits: Fits = None, *, on_disk: bool = True) -> Source:
    """Return a table to read. ``fits`` knows the header of a sheet by the columns of the call."""
    check(source)
    found = _frame(source) or _files(paths_in(source), fits, on_disk)
    found.on_disk = on_disk
    return found


def _frame(source: Any) -> Source | None:
    from nbagents._sources import arrow_frames, pandas_frames, relations

    if isinstance(source, pd.DataFrame):
        return pandas_frames.PandasFrame(source)
    if kinds.is_dask_dataframe(source):
        return pandas_frames.DaskFrame(source)
    if kinds.is_polars_dataframe(source):
        return arrow_frames.PolarsFrame(source)
    if kinds.is_polars_lazyframe(source):
        return arrow_frames.PolarsQuery(source)
    if kinds.is_pyarrow_table(source):
        return arrow_frames.ArrowTable(source)
    if kinds.is_duckdb_relation(source):
        return relations.Relation(source)
    return None


def check(source: Any) -> None:
    """Refuse what is no table, or cannot be read without an extra."""
    if not (is_frame(source) or paths_in(source)):
        raise AgentsError(
            f"{source!r:.60} is not a table. Give a pandas, Polars or Dask frame, an Arrow table, "
            "a DuckDB relation, or the path of Parquet, JSON Lines, CSV or Excel files."
        )
    if importlib.util.find_spec("pyarrow") is None:
        raise missing_extra("parquet", "Reading this table")


def is_frame(source: Any) -> bool:
    return (
        isinstance(source, pd.DataFrame)
        or kinds.is_dask_dataframe(source)
        or kinds.is_polars_dataframe(source)
        or kinds.is_polars_lazyframe(source)
        or kinds.is_pyarrow_table(source)
        or kinds.is_duckdb_relation(source)
    )


def is_table(given: Any) -> bool:
    """Say if an argument is a frame or names files, where it might be any text by mistake."""
    suffixes = {os.path.splitext(path)[1].lower() for path in paths_in(given)}
    return is_frame(given) or bool(suffixes & _FORMATS.keys())


def paths_in(source: Any) -> list[str]:
    """Return the paths or patterns that a source is made of, if it is."""
    listed = source if isinstance(source, list | tuple) else [source]
    named = all(isinstance(one, str | os.PathLike) for one in listed)
    return list(map(patterns.absolute, listed)) if named else []


def _files(given: list[str], fits: Fits, on_disk: bool) -> Source:
    from nbagents._sources import files
    from nbagents._sources.spool import Spool

    paths = patterns.files_of(given)
    formats = {_FORMATS.get(path.suffix.lower()): path for path in reversed(paths)}
    if None in formats:
        raise AgentsError(
            f"Cannot tell what {formats[None]} holds. Give files whose names end in .parquet, "
            ".jsonl, .csv, .tsv or .xlsx."
        )
    if len(formats) > 1:
        listed = ", and ".join(f"{path} is {kind}" for kind, path in formats.items())
        raise AgentsError(f"{listed}. Give files of one format.")
    if "Parquet" in formats:
        return files.ParquetFiles(given, paths)
    if "JSON Lines" in formats:
        return files.JsonLines(given, paths, Spool(on_disk=on_disk))
    return files.Sheets(given, paths, Spool(on_disk=on_disk), fits)
