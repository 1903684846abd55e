"""The same rows as every kind of source."""

import datetime as dt
import functools
import itertools
from decimal import Decimal

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

FRAMES = ["arrow", "polars", "lazy", "duckdb", "dask"]
TYPED = [*FRAMES, "parquet"]
TEXT = ["jsonl", "csv", "xlsx"]

_numbers = itertools.count()


@functools.cache
def _connection():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return connection.execute("SET TimeZone = 'UTC'")


def awkward():
    """Return three rows whose values a careless conversion changes, in pandas and in Arrow."""
    utc = [pd.Timestamp("2024-03-31 01:30:00.000001", tz="UTC"), None, pd.Timestamp(0, tz="UTC")]
    columns = {
        "body": (["refund é", "late " + "x" * 200_000, None], object, pa.string()),
        "big": ([2**62 + 1, None, -1], "Int64", pa.int64()),
        "flag": ([True, None, False], "boolean", pa.bool_()),
        "small": ([0.1, None, 2.0], "float32", pa.float32()),
        "price": ([Decimal("1.10"), None, Decimal("-0.05")], object, pa.decimal128(10, 2)),
        "day": ([dt.date(1, 1, 1), None, dt.date(2024, 2, 29)], object, pa.date32()),
        "at": (utc, "datetime64[us, UTC]", pa.timestamp("us", "UTC")),
        "took": (
            [dt.timedelta(days=1, seconds=5), None, dt.timedelta(0)],
            "m8[us]",
            pa.duration("us"),
        ),
        "raw": (["é".encode(), None, b""], object, pa.binary()),
        "kind": (["b", None, "a"], "category", pa.dictionary(pa.int32(), pa.string())),
        "ids": ([[2**62 + 1, None], None, []], object, pa.list_(pa.int64())),
        "vector": ([np.float32([0.1, 0.2]), None, np.float32([])], object, pa.list_(pa.float32())),
        "buyer": (
            [{"n": 1, "cut": np.float32(0.1)}, None, {"n": None, "cut": None}],
            object,
            pa.struct({"n": pa.int64(), "cut": pa.float32()}),
        ),
        "tags": ([{"a": 1}, None, {"b": 2}], object, pa.map_(pa.string(), pa.int64())),
    }
    frame = pd.DataFrame({n: pd.Series(cells, dtype=t) for n, (cells, t, _) in columns.items()})
    return frame, pa.table({n: pa.array(cells, t) for n, (cells, _, t) in columns.items()})


def as_kind(kind, table, frame=None):
    """Return an Arrow table as a source. ``frame`` has the same rows in pandas."""
    frame = table.to_pandas() if frame is None else frame
    name = f"rows{next(_numbers)}"
    match kind:
        case "pandas":
            return frame
        case "arrow":
            return table
        case "polars":
            return pl.from_arrow(table)
        case "lazy":
            return pl.from_arrow(table).lazy()
        case "duckdb":
            _connection().from_arrow(table).create(name)
            return _connection().table(name)
        case "dask":
            with dask.config.set({"dataframe.convert-string": False}):
                return dd.from_pandas(frame, npartitions=2)
        case "parquet":
            pq.write_table(table[:1], f"{name}-1.parquet")
            pq.write_table(table[1:], f"{name}-2.parquet")
            return f"{name}-*.parquet"
        case "jsonl":
            frame.to_json(f"{name}.jsonl", orient="records", lines=True)
        case "csv":
            frame.to_csv(f"{name}.csv", index=False)
        case "xlsx":
            frame.to_excel(f"{name}.xlsx", index=False)
    return f"{name}.{kind}"


def columns_of(result):
    """Return any kind of result as lists of Python's values, by column."""
    if isinstance(result, dd.DataFrame):
        result = result.compute()
    if isinstance(result, pd.DataFrame):
        return {n: c.astype(object).where(c.notna(), None).tolist() for n, c in result.items()}
    if isinstance(result, pl.LazyFrame):
        result = result.collect()
    if isinstance(result, pl.DataFrame):
        return result.to_dict(as_series=False)
    return (result if isinstance(result, pa.Table) else result.to_arrow_table()).to_pydict()
