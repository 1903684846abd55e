"""SQL over the views of many jobs at once."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import duckdb

from nbagents._core.errors import AgentsError, Damaged, Running
from nbagents._store import database, format, query_scope
from nbagents._store.database import Connection, literal
from nbagents._store.job_file import JobFile

# On several threads DuckDB 1.3 (Colab has it) loses rows of a union if a filter empties a part.
_OLD = tuple(map(int, duckdb.__version__.split(".")[:2])) < (1, 5)
_CONFIG = database.NO_DOWNLOADS | ({"threads": 1} if _OLD else {})
# Large files are read in place. The others are copied one by one, which takes one file handle.
_LARGE_BYTES, _MOST_IN_PLACE = 4_000_000, 32


def run(
    query: str,
    parameters: Any,
    ids: Sequence[str],
    file_of: Callable[[str], JobFile],
    on_disk: bool,
) -> tuple[Any, list[str], list[str]]:
    """Return a DataFrame, the jobs that other processes have locked, and those that are damaged."""
    with contextlib.ExitStack() as stack:
        scratch = None
        if on_disk:
            made = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            scratch = Path(stack.enter_context(made))
        locks = stack.enter_context(contextlib.ExitStack())
        stack.enter_context(database.in_use())
        spill = {"temp_directory": str(scratch / "spill") if scratch else ""}
        db = stack.enter_context(duckdb.connect(config=_CONFIG | spill))
        stack.callback(db.interrupt)  # After Ctrl-C its threads work on, and closing would wait.
        try:
            if [s.type for s in db.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                raise AgentsError("The store is read-only: give sql() one SELECT statement.")
            scope = query_scope.job_ids(db, query, parameters)
            wanted = {
                job_id: views
                for job_id in ids
                if (views := [v for v, only in scope.items() if only is None or job_id in only])
            }
            sources = _Sources(db, list(scope), scratch, locks)
            sources.add_all({file_of(job_id): views for job_id, views in wanted.items()})
            return _result(db, query, parameters), sources.running, sources.damaged
        except duckdb.Error as error:
            raise AgentsError(f"{error}\nThe views are {', '.join(format.VIEWS)}.") from None


def _result(db: Connection, query: str, parameters: Any) -> Any:
    """Run a query on another thread. Inside DuckDB, this one may never get to see a Ctrl-C."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        result = thread.submit(lambda: db.execute(query, parameters).df())
        try:
            while not concurrent.futures.wait([result], 0.1).done:
                pass
        finally:
            while not concurrent.futures.wait([result], 0.01).done:
                db.interrupt()
        return result.result()


class _Sources:
    """The jobs' views, gathered in one database under the views' own names."""

    def __init__(
        self, db: Connection, views: list[str], scratch: Path | None, locks: contextlib.ExitStack
    ) -> None:
        self.running: list[str] = []
        self.damaged: list[str] = []
        self._db, self._scratch, self._locks = db, scratch, locks
        db.execute(f"ATTACH ':memory:' AS blank; USE blank; {format.DEFINITION}; USE memory")
        db.execute("CREATE SCHEMA copied")
        for view in views:
            db.execute(f"CREATE TABLE copied.{view} AS FROM blank.{view}")
        self._parts = {view: [f"memory.copied.{view}"] for view in views}

    def add_all(self, files: dict[JobFile, list[str]]) -> None:
        stats = {}
        for file in files:
            if self._scratch is None:
                self._add(file, files[file], in_place=False)
            with contextlib.suppress(OSError):  # It has just been deleted.
                stats[file] = file.path.stat()
        oldest_first = sorted(stats, key=lambda file: stats[file].st_mtime)
        large = [file for file in oldest_first if stats[file].st_size > _LARGE_BYTES]
        large = sorted(large, key=lambda file: stats[file].st_size)[-_MOST_IN_PLACE:]
        for file in oldest_first:
            if file not in large:
                with file.lock:
                    self._add(file, files[file], in_place=False)
        for file in sorted(large, key=lambda file: file.path):  # the one order of taking locks
            self._locks.enter_context(file.lock)
            self._add(file, files[file], in_place=True)
        for view, parts in self._parts.items():
            union = " UNION ALL ".join(f"SELECT * FROM {part}" for part in parts)
            self._db.execute(f"CREATE VIEW {view} AS {union}")

    def _add(self, file: JobFile, views: list[str], *, in_place: bool) -> None:
        alias = f'"{file.path.stem}"'
        try:
            file.entry()  # which recovers it after a crash
            sources = self._open(file, alias, views)
            for view, source in sources.items():
                if in_place:
                    self._parts[view].append(source)
                else:
                    self._db.execute(f"INSERT INTO copied.{view} BY NAME SELECT * FROM {source}")
        except Running:
            self.running.append(file.path.stem)
        except (Damaged, duckdb.Error) as error:
            if isinstance(error, duckdb.Error) and not database.is_damage(error):
                raise
            self.damaged.append(file.path.stem)
        finally:
            if not in_place:
                self._db.execute(f"DETACH DATABASE IF EXISTS {alias}")

    def _open(self, file: JobFile, alias: str, views: list[str]) -> dict[str, str]:
        if self._scratch is None:
            with file.reading() as live:
                for view in views:
                    self._db.register(f"read_{view}", live.execute(f"FROM {view}").df())
            return {view: f"read_{view}" for view in views}
        if not file.writer:
            file.patiently(functools.partial(_attach, self._db, file.path, alias))
            return {view: f"{alias}.{view}" for view in views}
        copies = {v: literal(self._scratch / f"{file.path.stem}-{v}.parquet") for v in views}
        with file.reading() as live:
            for view, copy in copies.items():
                live.execute(f"COPY (SELECT * FROM {view}) TO {copy}")
        return {view: f"read_parquet({copy})" for view, copy in copies.items()}


def _attach(db: Connection, path: Path, alias: str) -> None:
    try:
        db.execute(f"ATTACH {literal(path)} AS {alias} (READ_ONLY)")
    except database.OPEN_ERRORS as error:
        raise database.unopened(path, error) from None
