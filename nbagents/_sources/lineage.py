"""The tables and files that a DuckDB relation reads, also through views and macros."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import duckdb

from nbagents._store.database import NO_DOWNLOADS

_NAME = r'"(?:[^"]|"")*"|\w+'
_DOTTED = re.compile(rf"(?:{_NAME})(?:\.(?:{_NAME}))*")
_TEXT = re.compile(r"'((?:[^']|'')*)'|\"((?:[^\"]|\"\")*)\"")
_VIEW = re.compile(r'^CREATE (?:"(?:[^"]|"")*"|[^"])*? AS ')
_CATALOG = """
    count(*), current_database(), current_schema(),
    (SELECT list([database_name, path]) FROM duckdb_databases()),
    (SELECT list([database_name, schema_name, table_name]) FROM duckdb_tables()),
    (SELECT list([database_name, schema_name, view_name, sql]) FROM duckdb_views()
        WHERE NOT internal),
    (SELECT list([function_name, macro_definition]) FROM duckdb_functions() WHERE NOT internal)
"""


class Name(NamedTuple):
    """A table's full name."""

    database: str
    schema: str
    table: str


class _Lineage(NamedTuple):
    queries: list[str]
    tables: set[Name]  # in lower case
    files: dict[str, str | None]  # of each database


def parts_of(name: str) -> list[str]:
    """Split ``schema.table``. A part in double quotes may hold a dot."""
    parts = re.findall(r'(?:^|\.)(?:"((?:[^"]|"")*)"(?=\.|$)|([^.]*))', name)
    return [bare or inner.replace('""', '"') for inner, bare in parts]


def texts(relation: duckdb.DuckDBPyRelation) -> set[str]:
    """Return all that stands in quotes in its queries, which includes each path that it reads."""
    pairs = (pair for query in _lineage(relation).queries for pair in _TEXT.findall(query))
    found = (text.replace("''", "'") or name.replace('""', '"') for text, name in pairs)
    return {text for text in found if re.search(r"[*./\\]", text) and text.strip("*./\\")}


def reads_table(
    relation: duckdb.DuckDBPyRelation, connection: duckdb.DuckDBPyConnection, name: Name
) -> bool:
    """Say if a relation reads a table of ``connection``, which may be another database's."""
    found, wanted = _lineage(relation), Name(*map(str.lower, name))
    query = "SELECT path FROM duckdb_databases() WHERE database_name = ?"
    ((file,),) = connection.execute(query, [name.database]).fetchall()
    if file:
        return any(t[1:] == wanted[1:] and found.files[t.database] == file for t in found.tables)
    if wanted not in found.tables:
        return False
    # All databases in memory have one name. Only the same one sees what is attached to it.
    probe = f"nbagents_{uuid.uuid4().hex}"
    connection.execute(f"ATTACH ':memory:' AS {probe}")
    try:
        return probe in _lineage(relation).files
    finally:
        connection.execute(f"DETACH {probe}")


def _lineage(relation: duckdb.DuckDBPyRelation) -> _Lineage:
    # A relation does not give its connection away, but a subquery runs on it.
    ((_, database, schema, files, tables, views, macros),) = (
        relation.limit(0).aggregate(_CATALOG).fetchall()
    )
    known = {Name(*map(str.lower, row)): None for row in tables or ()} | {
        Name(*map(str.lower, row[:3])): _VIEW.sub("", row[3] or "") for row in views or ()
    }
    here = Name(database.lower(), schema.lower(), "")
    found = _Lineage([], set(), {name.lower(): file for name, file in files})
    waiting = [(relation.sql_query(), here)]
    with duckdb.connect(config=NO_DOWNLOADS) as parser:
        while waiting:
            query, place = waiting.pop()
            found.queries.append(query)
            for parts in _mentioned(parser, query):
                for name in {_resolved(parts, at, known) for at in (place, here)} - found.tables:
                    if name:
                        found.tables.add(name)
                        waiting += [(body, name)] if (body := known[name]) else []
            words = set(re.findall(r"\w+", query.lower()))
            waiting += [
                (body, place) for name, body in macros or () if name.lower() in words and body
            ]
            macros = [macro for macro in macros or () if macro[0].lower() not in words]
    return found


def _mentioned(parser: duckdb.DuckDBPyConnection, query: str) -> list[list[str]]:
    """Return the names of the tables in a query or, if it is no plain SELECT, all its names."""
    ((text,),) = parser.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    if (tree := json.loads(text))["error"]:
        return [parts_of(name.lower()) for name in _DOTTED.findall(query)]
    keys = "catalog_name", "schema_name", "table_name"
    return [[node[key].lower() for key in keys if node.get(key)] for node in _tables(tree)]


def _tables(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and node.get("type") == "BASE_TABLE":
        yield node
    for inner in node.values() if isinstance(node, dict) else node:
        if isinstance(inner, dict | list):
            yield from _tables(inner)


def _resolved(parts: list[str], place: Name, known: dict[Name, Any]) -> Name | None:
    *outer, table = parts
    if len(outer) > 1:
        homes = [(outer[-2], outer[-1])]
    elif outer:
        homes = [(place.database, outer[0]), (outer[0], "main"), ("temp", outer[0])]
    else:
        homes = [("temp", "main"), (place.database, place.schema), (place.database, "main")]
    return next((name for home in homes if (name := Name(*home, table)) in known), None)
