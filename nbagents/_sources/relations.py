"""A DuckDB relation."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._sources import lineage, patterns
from nbagents._sources.column_types import checked
from nbagents._sources.frames import AS_INTEGERS, AS_JSON, has_mark
from nbagents._sources.source import Source, sized
from nbagents._sources.spool import Spool, SpooledSource
from nbagents._tables.arrow_types import classes_of

_ROWS = 2048
_VIEW = "nbagents_source"  # which ``query`` makes, and old versions leave behind
# Arrow would lose a part of these, or show their bytes.
_AS_TEXT = re.compile(r"TIME WITH TIME ZONE|BIT|UHUGEINT|BIGNUM|VARINT|UUID|JSON")


class Relation(SpooledSource):
    """A query, which runs once and whose rows are put aside.

    Another run may give them in another order. And a connection has one open result, so a tool that
    used it during the job would fail, or cut the rows short.
    """

    def __init__(self, relation: duckdb.DuckDBPyRelation) -> None:
        self.relation = relation
        with duckdb_errors("run the query"):
            self._types = dict(zip(relation.columns, map(str, relation.types), strict=True))
            checked(pa.schema([(name, pa.null()) for name in relation.columns]))
            if texts := {n: "VARCHAR" for n, k in self._types.items() if _AS_TEXT.fullmatch(k)}:
                relation = relation.project(_columns(list(self._types), texts))
            self._read = relation
            self._schema = pa.schema(
                field.with_metadata(AS_INTEGERS) if self._types[field.name] == "HUGEINT" else field
                for field in checked(relation.limit(0).to_arrow_table().schema)
            )

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def sql_types(self) -> Mapping[str, str]:
        return self._types

    @functools.cached_property
    def _spool(self) -> Spool:
        spool = Spool(on_disk=self.on_disk)
        with duckdb_errors("run the query"), _reader(self._read.project("*")) as reader:
            for part in sized(pa.Table.from_batches([batch]) for batch in reader):
                spool.add(part)
        return spool

    def native(self, table: pa.Table, info: JobInfo | None) -> Any:
        columns = selection(table.schema, self)
        nbagents_result = table.replace_schema_metadata(None)  # DuckDB finds it by its name.
        try:  # On the source's connection, the result can be joined to the user's other tables.
            none: Any = self.relation.limit(0)
            found = none.query(_VIEW, f"SELECT {columns} FROM nbagents_result")
            none.query(_VIEW, f"DROP VIEW IF EXISTS {_VIEW}")
            return found.set_alias("result")
        except duckdb.Error:  # That connection is closed, or may not read Python's variables.
            return duckdb.from_arrow(nbagents_result).project(columns)

    def check_columns(self, names: list[str]) -> None:
        _check_names(names)

    def reads_file(self, path: Path) -> bool:
        with duckdb_errors("run the query"):
            return any(patterns.covers(text, path) for text in lineage.texts(self.relation))


def _reader(fresh: duckdb.DuckDBPyRelation) -> pa.RecordBatchReader:
    """Old versions have another name for the method, and give a relation one reader only."""
    name = "to_arrow_reader" if "to_arrow_reader" in dir(fresh) else "fetch_arrow_reader"
    return getattr(fresh, name)(_ROWS)


def selection(schema: pa.Schema, source: Source) -> str:
    """Return the SQL that gives a result's columns their types in DuckDB."""
    _check_names(schema.names)
    kinds = {}
    for field in schema:
        if (classes := classes_of(field)) is not None:
            kinds[field.name] = f"ENUM({', '.join(map(_literal, classes))})"
        elif field.name in source.sql_types and field.type == source.schema.field(field.name).type:
            kinds[field.name] = source.sql_types[field.name]
        elif has_mark(field, AS_JSON):
            kinds[field.name] = "JSON"
        elif pa.types.is_null(field.type):
            kinds[field.name] = "VARCHAR"
    return _columns(schema.names, kinds)


def _check_names(names: list[str]) -> None:
    folded: dict[str, str] = {}
    for name in names:
        if (twin := folded.setdefault(name.lower(), name)) != name:
            raise AgentsError(
                f"DuckDB takes {twin!r} and {name!r} for one column. Rename one of them, or pass a "
                'prefix, such as prefix="new_".'
            )


def _columns(names: list[str], kinds: Mapping[str, str]) -> str:
    return ", ".join(
        f"CAST({quoted(name)} AS {kinds[name]}) AS {quoted(name)}"
        if name in kinds
        else quoted(name)
        for name in names
    )


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextlib.contextmanager
def duckdb_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        raise AgentsError(f"DuckDB cannot {action}. Mend the cause: {error}") from error
