"""Reading a frame of corrections, as it comes back from a colleague."""

from __future__ import annotations

from collections import Counter
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest, warn
from nbagents._core.values import Json, blank, plain
from nbagents._files.export_columns import CODEX_COLUMNS
from nbagents._jobs import job_corrections
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, corrections, given_values, merge, ownership
from nbagents._tables.matching import comparable


def changes(job: LiveJob, frame: pd.DataFrame) -> dict[int, Json]:
    """Return, by row, the values that differ from those that the job's frame shows."""
    frame = frame.set_axis(cells.headers(frame), axis=1).dropna(how="all")
    state = job.state
    if "item_id" in frame and "item_id" not in state.info.headers:
        frame = frame.set_index("item_id")
    known = job_corrections.correctable(state, job.environment.store)
    placed = state.info.layout["fields"]
    # Where the user's own column has a field's name, the field is in another column.
    theirs = {name for name in placed if placed[name] != name and placed[name] in frame}
    names = [name for name in frame.columns if name in known and name not in theirs]
    passing = {*state.info.headers, *ownership.bookkeeping(list(frame.columns)), *known}
    passing |= {start + name for name in CODEX_COLUMNS for start in ("", "agent_")}
    if strange := [name for name in frame.columns if name not in passing]:
        raise AgentsError(
            f"The job has no field or column {strange[0]!r}, so nothing was corrected. "
            f"{suggest(strange[0], known)}"
        )
    if not names:
        raise AgentsError(f"The frame has no column for a field. {suggest('', known)}")
    rows, now = _rows(job, frame), job.frame()[0]
    now = now.set_axis(cells.headers(now), axis=1)
    found: dict[tuple[int, str], Any] = {}
    emptied: list[int] = []
    own = merge.field_values(state, job.corrections())
    for name in names:
        info, field_name = known[name]
        field = corrections.field_of(info, field_name)
        shown = own[field_name] if info is state.info else cells.values(now[name])
        for row, cell in zip(rows, cells.values(frame[name]), strict=True):
            value = given_values.read(field, cell)
            emptied += [row] * (blank(cell) and not blank(shown[row]) and shown[row] != [])
            if not blank(cell) and found.setdefault((row, name), value) != value:
                raise AgentsError(
                    f"{state.items.ids[row]!r} has two values for {name!r}. Keep one."
                )
        for row in rows:
            if (row, name) in found and _same(found[row, name], shown[row]):
                del found[row, name]
    # In a frame of corrections alone, a blank is a cell that needs none.
    if emptied and any(name in frame for name in state.info.headers):
        warn(
            f"{len(emptied):,} answers, first that of {state.items.ids[emptied[0]]!r}, are blank "
            'in the frame, and stay as they were. To say that no class applies, write "none".'
        )
    by_row: dict[int, Json] = {}
    for (row, name), value in found.items():
        by_row.setdefault(row, {})[name] = value
    return by_row


def _same(given: Any, shown: Any) -> bool:
    """An export puts an apostrophe before a formula, and joins a list with semicolons."""
    texts = [comparable(shown), f"'{comparable(shown)}"]
    texts += ["; ".join(map(comparable, shown))] if isinstance(shown, list) else []
    return bool(given == shown or comparable(given) in texts)


def _rows(job: LiveJob, frame: pd.DataFrame) -> list[int]:
    """An id such as 00186 may have been read as a number."""
    ids = job.state.items.ids
    exact = {item_id: row for row, item_id in enumerate(ids)}
    numbers = {row: str(int(item_id)) for row, item_id in enumerate(ids) if item_id.isdecimal()}
    counts = Counter(numbers.values())
    loose = {text: row for row, text in numbers.items() if counts[text] == 1}
    unnamed = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    rows = []
    for label in plain(frame.index.tolist()):
        row = exact.get(comparable(label), loose.get(comparable(label)))
        if row is None or unnamed:  # Positions could pass for numeric ids.
            raise AgentsError(
                f"The frame's index has {label!r}, which is no item id, so nothing was corrected. "
                f"Index it by ids such as {ids[0]!r}: see job.items()."
            )
        rows.append(row)
    return rows
