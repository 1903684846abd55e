"""An Arrow table, and the frames of Polars, which hold their columns as Arrow does."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import narwhals as nw
import pyarrow as pa

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._sources import patterns
from nbagents._sources.column_types import checked
from nbagents._sources.source import MOST_ROWS, Source, marked, sized
from nbagents._sources.spool import Spool, SpooledSource
from nbagents._tables.arrow_types import classes_of

_SCANNED = re.compile(r" SCAN \[(.*?)(?:, \.\.\. \d+ other sources?)?\]$", re.MULTILINE)
# A path in a serialized plan, which is MessagePack: its length is in the first byte, or follows it.
_STORED_PATH = re.compile(rb"\xa5inner(?:([\xa0-\xbf])|\xd9(.)|\xda(..))", re.DOTALL)


class ArrowTable(Source):
    in_memory = True

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return checked(self._table.schema)

    def parts(self) -> Iterator[pa.Table]:
        yield self._table

    def size(self) -> tuple[int | None, int | None]:
        return len(self._table), self._table.nbytes

    def native(self, table: pa.Table, info: JobInfo | None) -> Any:
        return marked(table, info)


class PolarsFrame(Source):
    in_memory = True

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    @functools.cached_property
    def schema(self) -> pa.Schema:
        import polars as pl

        with _polars_errors():
            kinds = self._frame.collect_schema()
        for name, kind in kinds.items():
            if kind in (pl.Object, pl.Int128):
                raise AgentsError(f"The column {name!r} is of the type {kind}. Cast it to text.")
        return checked(_arrow(pl.DataFrame(schema=kinds)).schema)

    def parts(self) -> Iterator[pa.Table]:
        return map(_arrow, self._frame.iter_slices(MOST_ROWS))

    def size(self) -> tuple[int | None, int | None]:
        return len(self._frame), int(self._frame.estimated_size())

    def native(self, table: pa.Table, info: JobInfo | None) -> Any:
        import polars as pl

        enums = {f.name: found for f in table.schema if (found := classes_of(f)) is not None}
        frame: Any = pl.from_arrow(table)
        return frame.with_columns(frame[n].cast(pl.String).cast(pl.Enum(enums[n])) for n in enums)


class PolarsQuery(SpooledSource, PolarsFrame):
    """A LazyFrame. It runs once, since another run may give its rows in another order."""

    in_memory = False

    @functools.cached_property
    def _spool(self) -> Spool:
        spool = Spool(on_disk=self.on_disk)
        with _polars_errors():
            for part in sized(map(_arrow, self._frame.collect_batches(chunk_size=MOST_ROWS))):
                spool.add(part)
        return spool

    def native(self, table: pa.Table, info: JobInfo | None) -> Any:
        return super().native(table, info).lazy()

    def reads_file(self, path: Path) -> bool:
        import polars as pl

        with _polars_errors():
            listed = _SCANNED.findall(self._frame.explain(optimized=False))
        names = [name for text in listed for name in (text, *text.split(", "))]
        try:  # The printed plan has a pattern's first file. The stored one has the pattern.
            plan = self._frame.serialize() if names else b""
        except (pl.exceptions.PolarsError, ImportError):  # It calls a function with no pickle.
            return any(patterns.covers(str(Path(name).with_stem("*")), path) for name in names)
        for found in _STORED_PATH.finditer(plan):
            size = found[1][0] - 0xA0 if found[1] else int.from_bytes(found[2] or found[3])
            names.append(plan[found.end() : found.end() + size].decode(errors="replace"))
        return any(patterns.covers(name, path) for name in names)


def _arrow(frame: Any) -> pa.Table:
    return nw.from_native(frame, eager_only=True).to_arrow()


@contextlib.contextmanager
def _polars_errors() -> Iterator[None]:
    import polars as pl

    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise AgentsError(f"Polars cannot run the query. Mend it: {error}") from error
