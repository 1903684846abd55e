"""SQL over the views of many jobs at once."""

from __future__ import annotations

import contextlib
import functools
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from nbagents._core.errors import AgentsError
from nbagents._store import database, format
from nbagents._store.database import Connection
from nbagents._store.job_file import JobFile, Running

# On several threads DuckDB 1.3 (Colab has it) loses rows of a union if a filter empties a part.
_OLD = tuple(map(int, duckdb.__version__.split(".")[:2])) < (1, 5)
_CONFIG = database.NO_DOWNLOADS | ({"threads": 1} if _OLD else {})


def run(query: str, parameters: Any, files: Sequence[JobFile]) -> tuple[Any, list[str]]:
    """Return a DataFrame, and the ids of the jobs that other processes have locked."""
    views = [view for view in format.VIEWS if re.search(rf"\b{view}\b", query, re.IGNORECASE)]
    views, left_out = views or list(format.VIEWS), []
    with contextlib.ExitStack() as stack:
        for file in sorted(files, key=lambda file: file.path):
            stack.enter_context(file.lock)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        db = stack.enter_context(duckdb.connect(config=_CONFIG))
        try:
            if [s.type for s in db.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                raise AgentsError("The store is read-only: give sql() one SELECT statement.")
            db.execute(f"ATTACH ':memory:' AS blank; USE blank; {format.DEFINITION}; USE memory")
            sources = {view: [f"SELECT * FROM blank.{view}"] for view in views}
            for number, file in enumerate(files):
                try:
                    for view, source in _sources(db, file, f"job{number}", views, scratch).items():
                        sources[view].append(f"SELECT * FROM {source}")
                except Running:
                    left_out.append(file.path.stem)
            for view, parts in sources.items():
                db.execute(f"CREATE VIEW {view} AS {_union(parts)}")
            return db.execute(query, parameters).df(), left_out
        except duckdb.Error as error:
            raise AgentsError(f"{error}\nThe views are {', '.join(format.VIEWS)}.") from None


def _union(parts: list[str]) -> str:
    """Pair the parts up, since a chain of a thousand is past DuckDB's limit on depth."""
    half = len(parts) // 2
    return f"({_union(parts[:half])}) UNION ALL ({_union(parts[half:])})" if half else parts[0]


def _sources(
    db: Connection, file: JobFile, alias: str, views: list[str], scratch: Path
) -> dict[str, str]:
    if not file.open_here:
        file.patiently(functools.partial(_attach, db, file.path, alias))
        return {view: f"{alias}.{view}" for view in views}
    copies = {view: _literal(scratch / f"{alias}-{view}.parquet") for view in views}
    with file.reading() as live:
        for view, copy in copies.items():
            live.execute(f"COPY (SELECT * FROM {view}) TO {copy}")
    return {view: f"read_parquet({copy})" for view, copy in copies.items()}


def _attach(db: Connection, path: Path, alias: str) -> None:
    try:
        db.execute(f"ATTACH {_literal(path)} AS {alias} (READ_ONLY)")
    except database.OPEN_ERRORS as error:
        raise database.unopened(path, error) from None


def _literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
