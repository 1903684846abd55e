"""A call whose rows come from a file."""

from __future__ import annotations

import dataclasses
import functools
import os
from pathlib import Path

import pandas as pd

from nbagents._core.decoding import NAME_THE_ENCODING
from nbagents._core.errors import AgentsError, warn
from nbagents._core.template import Template, find_column
from nbagents._jobs.call import Call

_TOTALS = ("total", "totals", "grand total", "sum")


def load(
    csv_path: str | os.PathLike[str],
    call: Call,
    encoding: str | None = None,
    header: object = "infer",
) -> tuple[pd.DataFrame, Call]:
    """Read a call's file, and return its rows with the call that runs them."""
    from nbagents._files.read import read
    from nbagents._files.read_notices import explained

    if not isinstance(csv_path, str | os.PathLike):
        raise AgentsError(
            f"csv_path must be a path, not a {type(csv_path).__name__}. For a DataFrame, use "
            "df.agents.map(..., output_csv_path=...)."
        )
    path = Path(os.path.expanduser(csv_path)).absolute()
    if call.columns is not None:
        listed = pd.api.types.is_list_like(call.columns)
        call = dataclasses.replace(call, columns=list(call.columns) if listed else [call.columns])
    fits = functools.partial(_has_columns, call)
    uses = functools.partial(_uses, call)
    frame, notices = read(
        path, None if fits([]) else fits, encoding, header, uses=uses, remedy=NAME_THE_ENCODING
    )
    with explained(notices):
        _find_columns(call, list(frame.columns))
    for notice in (*notices, *(_empty_tasks(frame, call) or _total(frame, call))):
        warn(notice)
    return frame, dataclasses.replace(call, input_csv_path=str(path))


def _empty_tasks(frame: pd.DataFrame, call: Call) -> list[str]:
    """A total or a line of units looks like a row, and usually leaves the instruction unfilled."""
    template = Template.parse(call.instruction, list(frame.columns), loose=True)
    slots = list(dict.fromkeys(template.slots))
    empty = frame[slots].eq("").all(axis=1)
    if call.on_missing != "warn" or not slots or not empty.any():
        return []
    return [
        f"Nothing is in {', '.join(map(repr, slots))} in {empty.sum():,} of {len(frame):,} rows, "
        f"first in row {empty.argmax() + 1} below the header. They run like the others, so delete "
        'a total or a line of units from the file, or pass on_missing="skip".'
    ]


def _total(frame: pd.DataFrame, call: Call) -> list[str]:
    """A last row that starts with "Total" and has no other words sums up the rest."""
    cells = [cell.strip() for cell in frame.iloc[-1]] if len(frame) > 1 else []
    label, *rest = [cell for cell in cells if cell] or [""]
    sums = rest and not any(letter.isalpha() for cell in rest for letter in cell)
    if call.on_missing != "warn" or not sums or label.lower().rstrip(":") not in _TOTALS:
        return []
    return [f"The last row, {label!r}, runs like the others. If it is a total, delete it."]


def _find_columns(call: Call, header: list[str]) -> set[str]:
    """Return the columns that a call names, or raise an error about one that is missing."""
    header = list(dict.fromkeys(header))
    found = set(Template.parse(call.instruction, header, loose=True).slots)
    for argument, names in ("id_column", [call.id_column]), ("columns", call.columns or ()):
        given = (str(name) for name in names if name is not None)
        found |= {find_column(name, header, f"{argument} {name!r}", loose=True) for name in given}
    return found


def _has_columns(call: Call, header: list[str]) -> bool:
    try:
        _find_columns(call, header)
    except AgentsError:
        return False
    return True


def _uses(call: Call, name: str, header: list[str]) -> bool:
    return _has_columns(call, header) and name in map(str.strip, _find_columns(call, header))
