"""What every kind of table can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from nbagents._core.records import JobInfo
from nbagents._sources.frames import attrs_of, to_pandas, with_attrs
from nbagents._tables.layout import ATTRS_KEY, Layout

MOST_ROWS, MOST_BYTES = 20_000, 16_000_000


class Source(ABC):
    """A table as one call sees it. Open it again to see what has changed since."""

    in_memory = False
    on_disk = True  # It may put its rows aside in a temporary file.

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """Its columns, of which no two have one name. The metadata has its attrs."""

    @property
    def names(self) -> list[str]:
        return list(self.schema.names)

    @property
    def attrs(self) -> dict[Any, Any]:
        return attrs_of(self.schema)

    @abstractmethod
    def parts(self) -> Iterator[pa.Table]:
        """Yield all rows in order, in parts of any size whose columns cast to ``schema``."""

    def batches(self) -> Iterator[pa.Table]:
        """Yield all rows in order, within ``MOST_ROWS`` and ``MOST_BYTES`` at a time."""
        schema = self.schema
        return sized(conformed(piece, schema) for part in self.parts() for piece in _cut(part))

    def size(self) -> tuple[int | None, int | None]:
        """Return its rows and its bytes in memory, where they can be known or estimated."""
        return None, None

    def frame(self) -> pd.DataFrame:
        """Load all rows."""
        return to_pandas(self.whole())

    def whole(self) -> pa.Table:
        return pa.concat_tables([*self.batches()] or [self.schema.empty_table()])

    def native(self, table: pa.Table, info: JobInfo | None) -> Any:
        """Return a result as this kind of table. ``info`` is of the job that wrote it."""
        return to_pandas(marked(table, info))

    @property
    def paths(self) -> Sequence[str]:
        """The paths or patterns from which another process can read it, if there are any."""
        return ()

    def check_columns(self, names: list[str]) -> None:  # noqa: B027 - Most kinds take any names.
        """Refuse names that the columns of such a table cannot have together."""

    def reads_file(self, path: Path) -> bool:
        """Say if a file is part of this table, or would be once it is written."""
        return False

    @property
    def sql_types(self) -> Mapping[str, str]:
        """DuckDB's type for each column that came from there."""
        return {}

    @property
    def hidden(self) -> list[str]:
        """The columns that a workbook hides."""
        return []


def marked(table: pa.Table, info: JobInfo | None) -> pa.Table:
    """Return a result with attrs that name its job."""
    attrs = attrs_of(table.schema)
    if info is None or attrs.get(ATTRS_KEY, {}).get("job") == info.id:
        return table
    layout = Layout.of(info)
    own = dict.fromkeys([*layout.fields.values(), *layout.ratings], info.id)
    return with_attrs(table, attrs | {ATTRS_KEY: {"job": info.id, "columns": layout.owners | own}})


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [table.column(field.name) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def sized(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Cut large tables and join small ones."""
    held: list[pa.Table] = []
    rows = weight = 0
    for piece in (piece for table in tables for piece in _cut(table)):
        more = piece.nbytes
        if held and (rows + len(piece) > MOST_ROWS or weight + more > MOST_BYTES):
            yield pa.concat_tables(held)
            held, rows, weight = [], 0, 0
        held.append(piece)
        rows, weight = rows + len(piece), weight + more
    if held:
        yield pa.concat_tables(held)


def _cut(table: pa.Table) -> Iterator[pa.Table]:
    for start in range(0, len(table), MOST_ROWS):
        yield from _halved(table.slice(start, MOST_ROWS))


def _halved(table: pa.Table) -> Iterator[pa.Table]:
    if len(table) > 1 and (weight := table.nbytes) > MOST_BYTES:
        halves = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
        # Slices share a dictionary, which no cut makes smaller.
        if min(half.nbytes for half in halves) < 0.9 * weight:
            for half in halves:
                yield from _halved(half)
            return
    yield table
