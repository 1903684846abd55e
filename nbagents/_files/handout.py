"""An export for a colleague: the input, then the answers under the names of the frame."""

from __future__ import annotations

import datetime as dt
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core.state import JobState
from nbagents._core.values import as_text, plain
from nbagents._files import export, export_cells
from nbagents._files.export_cells import Column
from nbagents._tables import cells, sourced_values
from nbagents._tables.class_names import ClassNames, is_flat_list
from nbagents._tables.layout import CORRECTED, Layout, free_name


def write(
    state: JobState,
    frame: pd.DataFrame,
    classes: Mapping[str, Sequence[Any]],
    about: Sequence[tuple[str, Any]],
    path: Path,
) -> None:
    """Write a job's frame. ``classes`` has those of each column that holds lists of choices."""
    columns: dict[str, Column] = dict(export_cells.named_columns(_arranged(state, frame)))
    columns[free_name("item_id", "", columns)] = state.items.ids
    if path.suffix.lower() not in (".parquet", ".jsonl"):
        columns = {name: _readable(c, classes.get(name, ())) for name, c in columns.items()}
    source = state.info.input_csv_path
    export.write_table([*columns.items()], path, input_path=source, styled=True, about=about)
    export.tell_which_rows(state, path)


def _arranged(state: JobState, frame: pd.DataFrame) -> pd.DataFrame:
    """Keep of the bookkeeping only what says something."""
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
        beside = sourced_values.owners(state.info.result_schema)
        frame[prefix + CORRECTED] = [
            mark and "; ".join(name for name in json.loads(mark) if name not in beside)
            for mark in marks
        ]
    return frame


def _readable(column: Column, classes: Sequence[Any]) -> list[Any]:
    names = ClassNames(classes)
    written = functools.lru_cache(1000, typed=True)(lambda *items: names.written(items))
    return [written(*plain(c)) if is_flat_list(c) else c for c in export_cells.of(column)]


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
    if Layout.of(info).filters:
        lines.append(("Which rows", "All that were asked about. filter_keep marks the kept ones."))
    for field in info.fields:
        if classes := field.choices or field.members:
            many = "Any number to a row" if field.members else "One to a row"
            lines += [("", ""), (f"Codebook of {info.layout['fields'][field.name]}", many)]
            lines += [(as_text(name), field.descriptions.get(name, "")) for name in classes]
    return lines
