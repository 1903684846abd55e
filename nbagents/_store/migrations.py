"""Bringing the job files of earlier releases up to today's format.

A file is migrated when it is next written to. Until then it is read as it is.

To change the format: raise ``format.VERSION``, add the step from the version before to ``STEPS``,
and add a fixture to ``tests/stores/``. A new field of ``JobInfo`` or ``Status`` needs just a
default.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from nbagents._core.errors import AgentsError
from nbagents._store import format

T = TypeVar("T")


def _from_1(db: duckdb.DuckDBPyConnection) -> None:
    for view in format.VIEWS:
        db.execute(f"DROP VIEW {view}")
    db.execute("ALTER TABLE items ADD COLUMN reused_extra VARCHAR")
    db.execute(format.OPEN_TABLES + format.VIEW_DEFINITIONS)


# Each step takes a file from the format that is its key to the next one.
STEPS: dict[int, Callable[[duckdb.DuckDBPyConnection], None]] = {1: _from_1}


def check_version(version: int, path: Path) -> None:
    if version > format.VERSION:
        raise AgentsError(f"{path} was written by a newer nbagents (format {version}). Upgrade.")


def version_of(db: duckdb.DuckDBPyConnection, path: Path) -> int:
    version: int = db.execute("SELECT version FROM store_format").fetchall()[0][0]
    check_version(version, path)
    return version


def upgrade(db: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Migrate a file that is open for writing. Each step happens whole or not at all."""
    for version in range(version_of(db, path), format.VERSION):
        db.execute("BEGIN")
        STEPS[version](db)
        db.execute("UPDATE store_format SET version = ?", [version + 1])
        db.execute("COMMIT")


def record(kind: type[T], stored: Mapping[str, Any]) -> T:
    """Read a dataclass from its stored fields, less any that a later release has added."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in stored.items() if name in names})
