"""Parquet, JSON Lines, CSV and Excel files as one table."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nbagents._core.errors import AgentsError
from nbagents._files.read import read_in_parts
from nbagents._files.read_header import Fits
from nbagents._sources import patterns
from nbagents._sources.column_types import array_of, checked, field_for, joined, type_of
from nbagents._sources.frames import ATTRS
from nbagents._sources.source import MOST_BYTES, Source
from nbagents._sources.spool import Spool, SpooledSource

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_PARQUET_ROWS, _PROBED_ROWS, _READ_BYTES = 4_000, 16, 1_000_000


class _Files(Source):
    def __init__(self, given: Sequence[str], paths: Sequence[Path]) -> None:
        self._given, self._paths = given, paths

    @property
    def paths(self) -> Sequence[str]:
        return self._given

    def reads_file(self, path: Path) -> bool:
        return any(patterns.covers(pattern, path) for pattern in self._given)


class ParquetFiles(_Files):
    """Parquet files, which are read where they are."""

    def __init__(self, given: Sequence[str], paths: Sequence[Path]) -> None:
        super().__init__(given, paths)
        self._rows = self._weight = 0
        self._stamps = {path: _stamp(path) for path in paths}
        schemas = {}
        for path in paths:
            with _parquet(path) as file:
                schema, about = checked(file.schema_arrow), file.metadata
                self._rows += about.num_rows
                self._weight += sum(
                    about.row_group(at).total_byte_size for at in range(about.num_row_groups)
                )
            attrs = {key: text for key, text in (schema.metadata or {}).items() if key == ATTRS}
            named = [field for field in schema if not _UNNAMED_INDEX.fullmatch(field.name)]
            schemas[path] = pa.schema(named, attrs)
        self._schema = _common(schemas)

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def parts(self) -> Iterator[pa.Table]:
        for path in self._paths:
            with _parquet(path) as file:
                if _stamp(path) != self._stamps[path]:
                    raise AgentsError(f"{path} changed while it was read. Run the call again.")
                for group in range(file.num_row_groups):
                    for batch in file.iter_batches(_step(file, group), [group], use_threads=False):
                        yield pa.Table.from_batches([batch])

    def size(self) -> tuple[int | None, int | None]:
        # A file holds a repeated value once, so a usual one of its first rows is weighed too.
        first = next(self.parts(), self._schema.empty_table())[:_PROBED_ROWS]
        weights = [_own_bytes(first[row : row + 1]) for row in range(len(first))]
        return self._rows, max(self._weight, self._rows * statistics.median_low(weights or [0]))


def _own_bytes(rows: pa.Table | pa.RecordBatch) -> int:
    """A dictionary is shared with other rows."""
    return sum(c.nbytes for c in rows.columns if not pa.types.is_dictionary(c.type))


def _stamp(path: Path) -> tuple[int, int]:
    with _reading(path, "Parquet"):
        found = path.stat()
    return found.st_size, found.st_mtime_ns


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[pq.ParquetFile]:
    # Without these options, a row group's bytes are all read at once.
    with (
        _reading(path, "Parquet"),
        pq.ParquetFile(path, buffer_size=_READ_BYTES, pre_buffer=False) as file,
    ):
        yield file


def _step(file: pq.ParquetFile, group: int) -> int:
    """Return how many rows to read at a time."""
    about = file.metadata.row_group(group)
    first = next(file.iter_batches(_PROBED_ROWS, [group], use_threads=False), None)
    if not first:
        return 1
    weight = max(1, _own_bytes(first) // len(first), about.total_byte_size // about.num_rows)
    return int(max(1, min(_PARQUET_ROWS, MOST_BYTES // 2 // weight)))


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise AgentsError(
            f"Cannot read {path} as {kind}: {cause}. Write the file again, or leave it out."
        ) from None


class _ParsedFiles(SpooledSource, _Files):
    """Files that are parsed once, so that a fault on the last line is found before any request."""

    _schema: pa.Schema

    def __init__(self, given: Sequence[str], paths: Sequence[Path], spool: Spool) -> None:
        super().__init__(given, paths)
        self._parsed = spool

    @property
    def _spool(self) -> Spool:
        return self._parsed

    @property
    def schema(self) -> pa.Schema:
        return self._schema


class Sheets(_ParsedFiles):
    """CSV files and workbooks, whose cells are text."""

    def __init__(
        self, given: Sequence[str], paths: Sequence[Path], spool: Spool, fits: Fits
    ) -> None:
        super().__init__(given, paths, spool)
        self._hidden: list[str] = []
        schemas = {}
        for path in paths:
            with _reading(path, "a table"), _without_options():
                for columns, hidden in read_in_parts(path, fits):
                    arrays = {name: pa.array(cells, pa.string()) for name, cells in columns.items()}
                    self._spool.add(part := pa.table(arrays))
                    schemas[path] = part.schema
                    self._hidden += hidden
        self._schema = checked(_common(schemas))

    @property
    def hidden(self) -> list[str]:
        return self._hidden


@contextlib.contextmanager
def _without_options() -> Iterator[None]:
    try:
        yield
    except AgentsError as error:
        if not re.search(r"\b(header|sheet)=", str(error)):
            raise
        raise AgentsError(
            f"{error} table() takes no such option: read the file with pandas and pass the frame, "
            "or use spawn_agents_on_csv."
        ) from None


class JsonLines(_ParsedFiles):
    """Files with a JSON object on each line. Every line counts towards a column's type."""

    def __init__(self, given: Sequence[str], paths: Sequence[Path], spool: Spool) -> None:
        super().__init__(given, paths, spool)
        found = {path: kinds for path in paths if (kinds := _types_in(path))}
        if not found:
            raise AgentsError(f"{paths[0]} is empty. It needs a JSON object on each line.")
        # Lists and objects may differ from file to file, as they may from line to line.
        _common({path: pa.schema(_scalars(kinds)) for path, kinds in found.items()}, True)
        join = functools.partial(joined, one_number=True)
        self._schema = pa.schema(
            field_for(name, functools.reduce(join, (kinds[name] for kinds in found.values())))
            for name in next(iter(found.values()))
        )
        for rows in (rows for path in found for rows in _objects(path)):
            arrays = [array_of([row.get(f.name) for row in rows], f) for f in self._schema]
            self._spool.add(pa.Table.from_arrays(arrays, schema=self._schema))


def _scalars(kinds: dict[str, pa.DataType | None]) -> dict[str, pa.DataType]:
    return {n: pa.null() if k is None or pa.types.is_nested(k) else k for n, k in kinds.items()}


def _types_in(path: Path) -> dict[str, pa.DataType | None]:
    kinds: dict[str, pa.DataType | None] = {}
    for rows in _objects(path):
        for name in dict.fromkeys(name for row in rows for name in row):
            own = type_of((row.get(name) for row in rows), one_number=True)
            kinds[name] = joined(kinds.get(name, pa.null()), own, one_number=True)
    return kinds


def _objects(path: Path) -> Iterator[list[dict[str, Any]]]:
    with _reading(path, "JSON Lines"), path.open(encoding="utf-8-sig", newline="\n") as file:
        done = 0
        while lines := file.readlines(_READ_BYTES):
            numbered = enumerate(lines, done + 1)
            yield [_object(line, path, number) for number, line in numbered if not line.isspace()]
            done += len(lines)


def _object(line: str, path: Path, number: int) -> dict[str, Any]:
    try:
        if isinstance(found := json.loads(line), dict):
            return found
    except (ValueError, RecursionError):
        pass
    raise AgentsError(f"{path}, line {number}: this is not a JSON object. Mend or remove the line.")


def _common(schemas: dict[Path, pa.Schema], one_number: bool = False) -> pa.Schema:
    """Return the schema that holds the rows of all files, or name two files that differ."""
    (first, schema), *others = schemas.items()
    fields = {field.name: field for field in schema}
    typed_by = dict.fromkeys(fields, first)
    for path, other in others:
        if odd := [n for n in (*fields, *other.names) if (n in fields) != (n in other.names)]:
            has, lacks = (first, path) if odd[0] in fields else (path, first)
            raise AgentsError(
                f"{has} has the column {odd[0]!r}, and {lacks} does not. Give files with the same "
                "columns, or join them in a DuckDB query and pass that."
            )
        for field in other:
            before = fields[field.name]
            if (kind := joined(before.type, field.type, one_number=one_number)) is None:
                raise AgentsError(
                    f"The column {field.name!r} is {before.type} in {typed_by[field.name]}, and "
                    f"{field.type} in {path}. Give it one type, or cast it in a DuckDB query and "
                    "pass that."
                )
            if pa.types.is_null(before.type):
                typed_by[field.name], before = path, field
            notes = before.metadata if before.metadata == field.metadata else None
            fields[field.name] = pa.field(field.name, kind, metadata=notes)
    alike = all(other.metadata == schema.metadata for _, other in others)
    return pa.schema(fields.values(), schema.metadata if alike else None)
