"""Which jobs a query can possibly read, from DuckDB's parse of it. In doubt, all of them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from nbagents._core.values import Json
from nbagents._store import format
from nbagents._store.database import Connection


def job_ids(db: Connection, query: str, parameters: Any) -> dict[str, set[str] | None]:
    """Return each view that the query reads, with the jobs that matter in it, or None for all."""
    tree = json.loads(db.execute("SELECT json_serialize_sql(?::VARCHAR)", [query]).fetchall()[0][0])
    nodes = list(_nodes(tree))
    if tree.get("error") or any(n.get("type") in ("TABLE_FUNCTION", "SHOW_REF") for n in nodes):
        named = [view for view in format.VIEWS if view in query.lower()]
        return dict.fromkeys(named or format.VIEWS)
    limits: dict[int, set[str]] = {}
    for node in nodes:
        if node.get("type") == "SELECT_NODE" and not node.get("sample"):
            limits |= _limits(node, parameters)
    scope: dict[str, set[str] | None] = {}
    for table in filter(_view, nodes):
        before, ids = scope.get(_view(table), set()), limits.get(id(table))
        scope[_view(table)] = None if before is None or ids is None else before | ids
    return scope


def _nodes(tree: Any) -> Iterator[Json]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for inner in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(inner)


def _view(node: Json) -> str:
    name = str(node.get("table_name")).lower() if node.get("type") == "BASE_TABLE" else ""
    return name if name in format.VIEWS else ""


def _limits(select: Json, parameters: Any) -> dict[int, set[str]]:
    """Return the jobs that the conditions of one SELECT allow, by the ``id()`` of each table."""
    tables: list[Json] = []
    conditions = _conjuncts(select.get("where_clause"))
    same: list[list[Json]] = []  # groups of tables whose joined rows are of one job
    _read_from(select["from_table"], tables, conditions, same)
    limits: dict[int, set[str]] = {}
    for condition in conditions:
        sides = []
        if condition.get("type") == "COMPARE_EQUAL":
            sides = [condition.get("left", {}), condition.get("right", {})]
        elif condition.get("type") == "COMPARE_IN":
            sides = condition.get("children", [])
        owners = [_owner(side, tables) for side in sides]
        values = [text for side in sides if (text := _text(side, parameters)) is not None]
        pair = condition.get("type") == "COMPARE_EQUAL"
        if pair and owners[0] and owners[1]:
            same.append([owners[0], owners[1]])
        elif len(values) == len(sides) - 1 and (owner := owners[0] or (pair and owners[1])):
            limits[id(owner)] = set(values)
    for group in same * len(same):
        known = next((limits[id(table)] for table in group if id(table) in limits), None)
        limits |= {id(table): known for table in group if known is not None}
    return limits


def _read_from(
    source: Json, tables: list[Json], conditions: list[Json], same: list[list[Json]]
) -> None:
    if _view(source) and not (source.get("sample") or source.get("column_name_alias")):
        tables.append(source)
    inner = source.get("join_type") == "INNER" and source.get("ref_type") in ("REGULAR", "CROSS")
    if inner and not source.get("sample"):
        for side in (source["left"], source["right"]):
            _read_from(side, tables, conditions, same)
        conditions += _conjuncts(source.get("condition"))
        if "job_id" in source.get("using_columns", ()):
            same.append([side for side in (source["left"], source["right"]) if side in tables])


def _conjuncts(condition: Json | None) -> list[Json]:
    if condition and condition.get("type") == "CONJUNCTION_AND":
        return [inner for child in condition["children"] for inner in _conjuncts(child)]
    return [condition] if condition else []


def _owner(column: Json, tables: list[Json]) -> Json | None:
    """Return the table whose job id this expression is, if it is one."""
    *qualifiers, name = [part.lower() for part in column.get("column_names") or [""]]
    for table in tables:
        called = (table.get("alias") or table["table_name"]).lower()
        own = "id" if _view(table) == "agent_jobs" else "job_id"
        if name == own and qualifiers in ([], [called]):
            return table
    return None


def _text(node: Json, parameters: Any) -> str | None:
    value = None
    if node.get("type") == "VALUE_CONSTANT":
        literal = node.get("literal", {})  # DuckDB 2 has this in place of "value".
        text = literal.get("text") if literal.get("kind") == "STRING" else None
        value = node.get("value", {}).get("value", text)
    elif node.get("type") == "VALUE_PARAMETER":
        numbered = parameters if isinstance(parameters, list | tuple) else ()
        given = parameters if isinstance(parameters, Mapping) else dict(enumerate(numbered, 1))
        value = {str(name): item for name, item in given.items()}.get(node.get("identifier", ""))
    return value if isinstance(value, str) else None
