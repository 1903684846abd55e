"""An export for a colleague: the input, then the answers under the names of the frame."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.state import JobState
from nbagents._core.values import as_text
from nbagents._files import export
from nbagents._files import export_formats as formats
from nbagents._files.export_columns import Columns
from nbagents._tables import cells
from nbagents._tables.corrections import FILTER_PREFIX
from nbagents._tables.layout import CORRECTED, free_name

_EXCEL_YEARS = range(1901, 10_000)


def write(
    state: JobState,
    frame: pd.DataFrame,
    about: Sequence[Sequence[Any]],
    path: Path,
) -> list[str]:
    """Write a job's frame in the format that the path names, and return notices."""
    export.check_path(path, state.info.input_csv_path, len(frame))
    suffix = path.suffix.lower()
    frame = _arranged(state, frame)
    columns: Columns = {name: cells.values(column) for name, column in _named(frame).items()}
    if suffix not in (".parquet", ".jsonl"):
        columns = {name: list(map(_readable, values)) for name, values in columns.items()}
    try:
        with export.replacing(path) as draft:
            if suffix == ".xlsx":
                columns |= _times(frame)
                notices = formats.write_xlsx(columns, draft, styled=True, about=about)
            elif suffix == ".parquet":
                notices = formats.write_parquet(columns, draft, _named(frame))
            elif suffix == ".jsonl":
                notices = formats.write_jsonl(columns, draft)
            else:
                notices = formats.write_csv(columns, draft, True, export.separator(path))
    except OSError as error:
        raise AgentsError(
            f"Cannot write {path}: {error.strerror}. If a program such as Excel has it open, "
            "close it there."
        ) from None
    export.tell_which_rows(state, path)
    return notices


def _named(frame: pd.DataFrame) -> dict[str, Any]:
    return dict(zip(cells.headers(frame), (column for _, column in frame.items()), strict=True))


def _arranged(state: JobState, frame: pd.DataFrame) -> pd.DataFrame:
    """Keep of the bookkeeping only what says something, and end with the id to correct a row by."""
    prefix = state.info.layout["prefix"]
    frame = frame.set_axis(cells.headers(frame), axis=1)
    dropped = [
        name
        for name in cells.headers(frame)
        if name.endswith("result_json") and name != "result_json"
    ]
    dropped = [n for n in dropped if f"{n.removesuffix('json')}status" in frame] + ["result_json"]
    if frame[f"{prefix}result_error"].isna().all():
        dropped.append(f"{prefix}result_error")
    if (frame[f"{prefix}result_status"] == "completed").all():
        dropped.append(f"{prefix}result_status")
    frame = frame.drop(columns=dropped, errors="ignore")
    if prefix + CORRECTED in frame:
        marks = cells.values(frame[prefix + CORRECTED])
        frame[prefix + CORRECTED] = [mark and "; ".join(json.loads(mark)) for mark in marks]
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return frame.assign(**{free_name("item_id", "", cells.headers(frame)): state.items.ids})


def _readable(cell: Any) -> Any:
    flat = isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)
    return ("; ".join(map(as_text, cell)) or "none") if flat else cell


def _times(frame: pd.DataFrame) -> Columns:
    """Return the columns that a workbook can hold as dates: it knows no zone, and no old year."""
    return {
        name: [None if pd.isna(time) else time.to_pydatetime(warn=False) for time in column]
        for name, column in _named(frame).items()
        if pd.api.types.is_datetime64_dtype(column)
        if column.dropna().dt.year.isin(_EXCEL_YEARS).all()
    }


def about(state: JobState, cost: float | None) -> list[tuple[str, Any]]:
    """Return the lines that say how the answers came about."""
    info, progress = state.info, state.progress
    lines: list[tuple[str, Any]] = [("Job", state.name), ("Instruction", info.instruction)]
    if system := state.recipe.get("system"):
        lines.append(("System text and examples", system))
    lines += [
        ("Model", info.model),
        ("Started (UTC)", f"{dt.datetime.fromtimestamp(info.created_at, dt.UTC):%Y-%m-%d %H:%M}"),
        ("Rows", progress.total),
        ("Rows with an answer", progress.completed - len(info.skipped)),
        ("Cost of the answers", "unknown" if cost is None else f"${cost:,.4f}"),
        ("Job id", info.id),
    ]
    if info.layout["prefix"] == FILTER_PREFIX:
        lines.append(("Which rows", "All that were asked about. filter_keep marks the kept ones."))
    for field in info.fields:
        if classes := field.choices or field.members:
            many = "Any number to a row" if field.members else "One to a row"
            lines += [("", ""), (f"Codebook of {info.layout['fields'][field.name]}", many)]
            lines += [(as_text(name), field.descriptions.get(name, "")) for name in classes]
    return lines
