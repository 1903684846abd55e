"""The result of a verb whose new columns are not those of one job's rows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._api import frame_export
from nbagents._api.job import handle, keep_while_alive
from nbagents._core.errors import AgentsError
from nbagents._files import export
from nbagents._jobs.call import Call
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells
from nbagents._tables.layout import BOOKKEEPING, TIME, free_name
from nbagents._tables.merge import times
from nbagents._tables.ownership import time_column
from nbagents._verbs import history


@dataclass(frozen=True)
class Outcome:
    """What became of one row."""

    status: str
    error: str | None = None
    at: int | None = None  # when the model answered


def check(call: Call, rows: int) -> None:
    """Refuse now what ``with_columns`` could not do."""
    if not isinstance(call.prefix, str):
        raise AgentsError(f'prefix must be text, such as "v2_", not {call.prefix!r}.')
    if call.output_csv_path is not None:
        export.check_path(_absolute(call.output_csv_path), None, rows)


def with_columns(
    frame: pd.DataFrame,
    new: Mapping[str, pd.Series[Any]],
    outcomes: Sequence[Outcome],
    job: LiveJob,
    call: Call,
    read: Iterable[str] = (),
    **remembered: Any,
) -> pd.DataFrame:
    """Return a frame with new columns and each row's status beside it, and export it if asked."""
    names, prefix = cells.headers(frame), call.prefix
    replaced = {*(prefix + name for name in BOOKKEEPING), *new, *time_column(names, prefix)}
    outcome = {f"{prefix}result_status": pd.Series([o.status for o in outcomes], dtype="string")}
    if call.max_age is not None:
        outcome[free_name(TIME, prefix, {*names} - replaced)] = times([o.at for o in outcomes])
    outcome[f"{prefix}result_error"] = pd.Series([o.error for o in outcomes], dtype="string")
    kept = frame.loc[:, [str(name) not in replaced for name in frame.columns]]
    added = pd.DataFrame({**new, **outcome}, pd.RangeIndex(len(frame)))
    out = pd.concat([kept.reset_index(drop=True), added], axis=1).set_axis(frame.index)
    out.columns.name = frame.columns.name
    out.attrs = frame.attrs
    frame_export.mark_as_result(out, job, **remembered)
    pairs = remembered.get("pairs")
    about = {"question": call.instruction, "rows": len(out), "pairs": pairs}
    history.add(out, job.id, pairs["left"] if pairs else [*read], [*new], **about)
    keep_while_alive(out, handle(job))
    if call.output_csv_path is not None:
        frame_export.write(out, _absolute(call.output_csv_path), lambda: job.environment)
    return out


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()
