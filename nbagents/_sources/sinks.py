"""Where a stream of results goes. An output appears whole or not at all."""

from __future__ import annotations

import base64
import contextlib
import os
import shutil
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nbagents._core import busy_files
from nbagents._core.errors import AgentsError
from nbagents._core.values import digest
from nbagents._sources import lineage
from nbagents._sources.frames import attrs_of, metadata_of, nullable_dtype, with_attrs
from nbagents._sources.pandas_frames import DaskFrame
from nbagents._sources.relations import Relation, duckdb_errors, quoted, selection
from nbagents._sources.source import Source
from nbagents._sources.spool import Spool


class Sink(ABC):
    """An output. After ``finish`` or ``discard`` it can be written again, from its first row.

    Write one table at least, if only an empty one: the first gives the columns.
    """

    folder: Path | None = None  # for temporary files, if the output is in a folder

    def __init__(self, source: Source) -> None:
        self.attrs: dict[Any, Any] = {}  # They go on top of those of the first table.
        self._source = source
        self._schema: pa.Schema | None = None

    @abstractmethod
    def describe(self) -> str:
        """Name the output for the user."""

    def check(self, schema: pa.Schema) -> None:  # noqa: B027 - Most outputs hold any column.
        """Refuse columns that the output cannot hold."""

    def write(self, table: pa.Table) -> None:
        if self._schema is None:
            self.check(table.schema)
            self._begin(table.schema)
            self._schema = table.schema
        if not table.schema.equals(self._schema):
            raise AgentsError(
                f"The columns for {self.describe()} changed from one part to the next. Run the "
                "call again."
            )
        if len(table):
            self._add(table)

    def finish(self) -> Any:
        """Put the output in its place, and return its path, its name or the table itself."""
        try:
            if self._schema is None:
                self.write(self._source.schema.empty_table())
            attrs = attrs_of(self._schema) | self.attrs
            return self._end(with_attrs(self._schema.empty_table(), attrs))  # type: ignore[union-attr]
        finally:
            self.discard()

    def discard(self) -> None:
        """Drop what was written, and leave an earlier output as it is."""
        self._schema = None
        self._drop()

    def _begin(self, schema: pa.Schema) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _add(self, table: pa.Table) -> None: ...

    @abstractmethod
    def _end(self, empty: pa.Table) -> Any: ...

    @abstractmethod
    def _drop(self) -> None: ...


def sink(into: Any, source: Source, client: Any = None) -> Sink:
    """Return the output that ``into`` names, or refuse it. ``client`` is a Dask client."""
    if into is None:
        client = client or _default_client()
        on_cluster = isinstance(source, DaskFrame) and client
        return _Cluster(source, client) if on_cluster else _Memory(source)
    found: Sink
    match into:
        case str() | os.PathLike():
            found = _ParquetFile(source, Path(into).expanduser().absolute())
        case (duckdb.DuckDBPyConnection() as connection, str() as name):
            found = _DuckDBTable(source, connection, name)
        case _:
            raise AgentsError(
                f"into={into!r:.60} is not understood. Give the path of a Parquet file, or "
                '(duckdb_connection, "name").'
            )
    found.check(source.schema)
    return found


def _default_client() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()


def _own_source(output: str) -> AgentsError:
    return AgentsError(
        f"{output} is part of the source, or would be once it is written. Give into= another place."
    )


class _Memory(Sink):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._parts: list[Any] = []

    def describe(self) -> str:
        return "the result"

    def _add(self, table: pa.Table) -> None:
        self._parts.append(table)

    def _end(self, empty: pa.Table) -> Any:
        whole = pa.concat_tables(self._parts or [empty])
        return self._source.native(whole.replace_schema_metadata(empty.schema.metadata), None)

    def _drop(self) -> None:
        self._parts = []


class _Cluster(_Memory):
    """The partitions of a Dask DataFrame, each of which goes to a worker when it is written."""

    _source: DaskFrame

    def __init__(self, source: Source, client: Any) -> None:
        super().__init__(source)
        self._client, self._rows = client, 0

    def _add(self, table: pa.Table) -> None:
        part = self._source.partition(table, self._rows)
        self._parts += self._client.scatter([part], hash=False)
        self._rows += len(table)

    def _end(self, empty: pa.Table) -> Any:
        if not self._parts:
            return super()._end(empty)
        return self._source.of_partitions(self._parts, self._source.partition(empty))

    def _drop(self) -> None:
        self._parts, self._rows = [], 0


class _ParquetFile(Sink):
    def __init__(self, source: Source, path: Path) -> None:
        super().__init__(source)
        if path.suffix.lower() != ".parquet":
            raise AgentsError(
                f"Cannot stream to {path.name}. End the name in .parquet or, for another format, "
                "leave out into= and use export."
            )
        self._path, self._writer = path, None
        with self._errors():
            self._real = path.resolve()  # A link stays a link.
            self.folder, self._mark = self._real.parent, f".nbagents-{digest(self._real.name)[:12]}"
            self._draft = self._new_draft()
            if self._real.exists() and not (self._real.is_file() and os.access(path, os.W_OK)):
                raise OSError("it is read-only" if self._real.is_file() else "it is not a file")
            self._draft.touch()
            busy_files.discard(self._draft)
        if source.reads_file(path):
            raise _own_source(str(path))

    def describe(self) -> str:
        return str(self._path)

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            try:
                pq.write_table(pa.schema([field]).empty_table(), pa.BufferOutputStream())
            except pa.ArrowException:
                raise AgentsError(
                    f"Parquet has no type for the column {field.name!r}, which is {field.type}. "
                    "Cast it to text in the source, or leave it out."
                ) from None

    def _new_draft(self) -> Path:
        return self._real.with_name(f"{self._mark}-{uuid.uuid4().hex[:12]}.tmp")

    def _begin(self, schema: pa.Schema) -> None:
        with self._errors():
            for left in self._real.parent.glob(f"{self._mark}-*.tmp"):
                busy_files.discard(left)
            self._draft = self._new_draft()
            self._gapped: dict[str, pd.Series[Any]] = {}
            self._writer = pq.ParquetWriter(self._draft, schema)

    def _add(self, table: pa.Table) -> None:
        for field, column in zip(table.schema, table.columns, strict=True):
            if column.null_count and (dtype := nullable_dtype(field.type)) is not None:
                self._gapped[field.name] = pd.Series(dtype=dtype)
        with self._errors():
            self._writer.write_table(table)  # type: ignore[attr-defined]

    def _end(self, empty: pa.Table) -> Any:
        writer: Any = self._writer
        notes = metadata_of(attrs_of(empty.schema))
        if self._gapped:  # Or pandas reads whole numbers with a gap as floats.
            gapped = pd.DataFrame(self._gapped)
            notes |= pa.Schema.from_pandas(gapped, preserve_index=False).metadata
        # Arrow reads a file's metadata from its own copy of the schema.
        stored = base64.b64encode(empty.schema.with_metadata(notes).serialize())
        with self._errors():
            writer.add_key_value_metadata(notes | {b"ARROW:schema": stored})
            writer.close()
            if not self._draft.exists():
                raise OSError("another run has begun to write it")
            with busy_files.retried(self._draft.open, "r+b") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):
                shutil.copymode(self._real, self._draft)
            busy_files.retried(self._draft.replace, self._real)
        return self._path

    def _drop(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with contextlib.suppress(OSError, pa.ArrowException):
                writer.close()
        busy_files.discard(self._draft)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or error
            raise AgentsError(
                f"Cannot write {self._path}: {cause}. Mend that, or give into= another path."
            ) from None


class _DuckDBTable(Sink):
    """A table. Its rows are put aside until the end, so that the transaction is short."""

    def __init__(self, source: Source, connection: duckdb.DuckDBPyConnection, name: str) -> None:
        super().__init__(source)
        self._given, self._spool = name, Spool()
        with self._errors():
            self._name = _full_name(connection, name)
            self._cursor = connection.cursor()  # Another thread writes, while the user has theirs.
            if isinstance(source, Relation) and lineage.reads_table(
                source.relation, self._cursor, self._name
            ):
                raise _own_source(self.describe().capitalize())
            query = "SELECT path FROM duckdb_databases() WHERE database_name = ?"
            ((file,),) = self._cursor.execute(query, [self._name.database]).fetchall()
        if file and os.access(folder := Path(file).absolute().parent, os.W_OK):
            self.folder = folder

    def describe(self) -> str:
        return f"the table {self._given}"

    def check(self, schema: pa.Schema) -> None:
        self._replace(schema, iter(()), "ROLLBACK")

    def _begin(self, schema: pa.Schema) -> None:
        self._spool = Spool(self.folder)

    def _add(self, table: pa.Table) -> None:
        self._spool.add(table)

    def _end(self, empty: pa.Table) -> Any:
        self._replace(empty.schema, iter(self._spool), "COMMIT")
        return self._given

    def _drop(self) -> None:
        self._spool.close()

    def _replace(self, schema: pa.Schema, parts: Iterator[pa.Table], ending: str) -> None:
        cursor, name = self._cursor, ".".join(map(quoted, self._name))
        rows = f"SELECT {selection(schema, self._source)} FROM nbagents_rows"
        batches = (batch for part in parts for batch in part.to_batches())
        with self._errors():
            cursor.execute("BEGIN")
            try:
                # One statement writes to disk as it goes. Many inserts would stay in memory.
                cursor.register("nbagents_rows", pa.RecordBatchReader.from_batches(schema, batches))
                cursor.execute(f"CREATE OR REPLACE TABLE {name} AS {rows}")
                cursor.unregister("nbagents_rows")
                cursor.execute(ending)
            except BaseException:
                with contextlib.suppress(duckdb.Error):
                    cursor.execute("ROLLBACK")
                raise

    def _errors(self) -> contextlib.AbstractContextManager[None]:
        return duckdb_errors(f"write {self.describe()}")


def _full_name(connection: duckdb.DuckDBPyConnection, name: str) -> lineage.Name:
    """A cursor does not share the connection's ``USE``, so the name is completed here."""
    *outer, table = parts = lineage.parts_of(name)
    if len(parts) > 3 or not all(parts):
        raise AgentsError(f'{name!r} is not a table\'s name. Give "name" or "schema.name".')
    ((database, schema),) = connection.execute(
        "SELECT current_database(), current_schema()"
    ).fetchall()
    homes = [(database, outer[0]), (outer[0], "main")] if len(outer) == 1 else [outer]
    known = connection.execute("SELECT database_name, schema_name FROM duckdb_schemas()").fetchall()
    spelled = {(d.lower(), s.lower()): (d, s) for d, s in known if d not in ("temp", "system")}
    for home in homes:
        if found := spelled.get(tuple(map(str.lower, home or (database, schema)))):  # type: ignore[arg-type]
            return lineage.Name(found[0], found[1], table)
    raise AgentsError(f"The database has no schema {'.'.join(outer)!r} to write to. Create it.")
