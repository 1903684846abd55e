"""The one writer of exports: where a file may go, and putting it there in one step."""

from __future__ import annotations

import contextlib
import csv
import importlib.util
import json
import os
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError, missing_extra, tell
from nbagents._core.state import JobState
from nbagents._files import export_cells
from nbagents._files import export_formats as formats
from nbagents._files.export_cells import Column
from nbagents._files.export_columns import CODEX_COLUMNS, columns_of
from nbagents._tables.corrections import Corrected
from nbagents._tables.layout import Layout

_EXTRAS = {".xlsx": ("xlsxwriter", "excel"), ".parquet": ("pyarrow", "parquet")}
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")


def check_path(path: Path, input_path: str | None, rows: int = 0) -> None:
    """Refuse a path that an export of ``rows`` rows could not or must not be written to."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES and not os.path.isdir(path):
        raise AgentsError(
            f"Cannot export to {path.name}. End the name in .csv, .tsv, .xlsx, .parquet or .jsonl."
        )
    if suffix in _EXTRAS and importlib.util.find_spec(_EXTRAS[suffix][0]) is None:
        raise missing_extra(_EXTRAS[suffix][1], f"Writing {path.name}")
    _check_size(path, rows, 0)
    try:
        if problem := _obstacle(path, input_path):
            raise AgentsError(f"Cannot write {path}: {problem}. Choose another output path.")
        with _draft(path) as draft:
            draft.touch()
    except (OSError, ValueError) as error:
        raise AgentsError(
            f"Cannot write {path}: {_cause(error)}. Choose another output path."
        ) from None


def check_input(path: Path, rows: Sequence[str]) -> None:
    """Refuse, before a job runs, the rows that its export could not hold. Each is a JSON object."""
    for row, text in enumerate(rows) if path.suffix.lower() == ".xlsx" else ():
        if len(text) > formats.EXCEL_CHARACTERS // 2:
            for name, cell in json.loads(text).items():
                formats.check_fits_excel(name, [cell], row + 1)


def write_table(
    columns: Sequence[tuple[str, Column]],
    path: Path,
    *,
    input_path: str | None = None,
    escape_formulas: bool = True,
    styled: bool = False,
    about: Sequence[tuple[str, Any]] = (),
) -> None:
    """Write named columns in the format that the path names, whole or not at all."""
    check_path(path, input_path)
    if not columns:
        raise AgentsError("The frame has no columns to export.")
    _check_size(path, len(columns[0][1]), len(columns))
    suffix, counts = path.suffix.lower(), Counter(name for name, _ in columns)
    if suffix in (".parquet", ".jsonl") and (repeated := [n for n in counts if counts[n] > 1]):
        raise AgentsError(
            f"A {suffix} file cannot hold two columns named {repeated[0]!r}. Rename or drop one."
        )
    with replacing(path) as draft:
        if suffix == ".parquet":
            return formats.write_parquet(dict(columns), draft)
        cells = [(name, export_cells.of(column)) for name, column in columns]
        if suffix == ".jsonl":
            formats.write_jsonl(cells, draft)
        elif suffix == ".xlsx":
            # Writing a zip file seeks back, which mounts of cloud storage refuse.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                book = Path(scratch, "book.xlsx")
                formats.write_xlsx(cells, book, styled=styled, about=about)
                shutil.copyfile(book, draft)
        else:
            formats.write_csv(cells, draft, escape_formulas, _separator(path))


def write(
    state: JobState,
    corrected: Corrected,
    path: Path,
    escape_formulas: bool,
    given: pd.DataFrame | None = None,
) -> None:
    """Export a job as it stands. ``given`` is its input frame, if that is in memory."""
    try:
        check_path(path, source := state.info.input_csv_path)
        columns = list(columns_of(state, corrected, given, path.suffix.lower()).items())
        write_table(columns, path, input_path=source, escape_formulas=escape_formulas)
    except AgentsError as error:
        raise AgentsError(
            f"{error} The results are kept: "
            f"use job.to_csv(path), or run: nbagents export {state.info.id[:8]} PATH"
        ) from None
    tell_which_rows(state, path)


def tell_which_rows(state: JobState, path: Path) -> None:
    """Say which rows a filter's export holds, since the call itself returns fewer."""
    if Layout.of(state.info).filters:
        rows = f"all {len(state.items):,} rows that the filter was asked about"
        tell(f"{path.name} holds {rows}. Those that it kept have filter_keep true.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft, which takes the file's place in one step if the block ends well."""
    try:
        with _draft(path) as draft:
            yield draft
            with retried(draft.open, "r+b") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):
                shutil.copymode(path, draft)
            retried(draft.replace, path)
    except OSError as error:
        advice = " If a program such as Excel has it open, close it there."
        raise AgentsError(
            f"Cannot write {path}: {_cause(error)}.{advice * isinstance(error, PermissionError)}"
        ) from None


def is_export(path: Path) -> bool:
    """Say if a file has the columns of an export."""
    try:
        return path.is_file() and set(CODEX_COLUMNS) <= set(_headers(path))
    except Exception:  # Whatever cannot be read as its name says is not ours.
        return False


def job_of(path: Path) -> str | None:
    """Return the id of the job that a file is the export of, if it is one."""
    if not is_export(path):
        return None
    with contextlib.suppress(Exception):  # as in ``is_export``
        match path.suffix.lower():
            case ".xlsx":
                first = pd.read_excel(path, nrows=1)
            case ".parquet":
                first = pd.read_parquet(path, columns=["job_id"])
            case ".jsonl":
                first = pd.read_json(path, lines=True, nrows=1)
            case _:
                first = pd.read_csv(path, sep=_separator(path), nrows=1)
        return str(first["job_id"].iloc[0])
    return None


def _headers(path: Path) -> Iterable[str]:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return list(pd.read_excel(path, nrows=0))  # type: ignore[arg-type]
    if suffix == ".parquet":
        import pyarrow.parquet

        return list(pyarrow.parquet.read_schema(path).names)
    with retried(path.open, encoding="utf-8-sig", newline="") as file:
        if suffix == ".jsonl":
            return list(json.loads(file.readline()))
        return next(csv.reader(file, delimiter=_separator(path)))


def _separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _check_size(path: Path, rows: int, columns: int) -> None:
    too_large = rows >= formats.EXCEL_ROWS or columns > formats.EXCEL_COLUMNS
    if too_large and path.suffix.lower() == ".xlsx":
        raise AgentsError(
            f"An Excel sheet holds {formats.EXCEL_ROWS - 1:,} rows of {formats.EXCEL_COLUMNS:,} "
            "columns, and this table is larger. Export to .csv, .jsonl or .parquet."
        )


def _obstacle(path: Path, input_path: str | None) -> str | None:
    if not path.exists():
        return None if path.parent.is_dir() else f"there is no folder {path.parent}"
    if input_path and os.path.exists(input_path) and path.samefile(input_path):
        return "it is the input file, which is never overwritten"
    if not path.is_file():
        return "it is a folder" if path.is_dir() else "it is no regular file"
    return None if os.access(path, os.W_OK) else "it is read-only"


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".nbagents-{uuid.uuid4().hex}.tmp")
    try:
        yield draft
    finally:
        discard(draft)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
