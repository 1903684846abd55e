"""A call whose rows come from a file."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from nbagents._core.decoding import NAME_THE_ENCODING
from nbagents._core.errors import AgentsError, tell, warn
from nbagents._core.state import JobState
from nbagents._core.template import Template, find_column
from nbagents._jobs.call import Call
from nbagents._tables import cells, merge, ownership

_TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|totaal|suma|razem|итого|всего|合計|合计):?",
    re.IGNORECASE,
)


def load(
    csv_path: str | os.PathLike[str],
    call: Call,
    encoding: str | None = None,
    header: object = "infer",
    sheet: object = None,
) -> tuple[pd.DataFrame, Call]:
    """Read a call's file, and return its rows with the call that runs them."""
    from nbagents._files.read import read

    if not isinstance(csv_path, str | os.PathLike):
        raise AgentsError(
            f"csv_path must be a path, not a {type(csv_path).__name__}. For a DataFrame, use "
            "df.agents.map(..., output_csv_path=...)."
        )
    path = Path(os.path.expanduser(csv_path)).absolute()
    for argument in "columns", "attachments":  # They are read twice, and may be iterators.
        if pd.api.types.is_list_like(given := getattr(call, argument)):
            call = dataclasses.replace(call, **{argument: list(given)})  # type: ignore[arg-type]
    uses = functools.partial(_uses, call)
    if has_types(path):
        stated = {"encoding": encoding, "sheet": sheet, "header": str(header) != "infer" or None}
        if extra := [name for name, value in stated.items() if value is not None]:
            raise AgentsError(f"{path.name} is no CSV file or workbook, so leave out {extra[0]}=.")
        frame = with_types(path)
        _find_columns(call, list(frame.columns))
        return frame, dataclasses.replace(call, input_csv_path=str(path))
    frame, hidden = read(
        path, fits(call), encoding, header, sheet, uses=uses, remedy=NAME_THE_ENCODING
    )
    names = list(frame.columns)
    try:
        _find_columns(call, names)
    except AgentsError as error:
        hint = f"If {path.name} has no header, name its columns, as in header=['id','text']."
        raise AgentsError(f"{error} {hint}" if "no column" in str(error) else error) from None
    sent = Template.parse(call.instruction, names, loose=True).slots
    if call.columns is None and not (sent or call.attachments):  # The whole row is sent.
        if hidden:
            unsent = {*hidden, *ownership.bookkeeping(names)}
            unsent.update(ownership.result_columns(frame, (), lambda *_: None))
            call = dataclasses.replace(call, columns=[n for n in names if n not in unsent])
            if not call.columns:
                raise AgentsError(f"Every column of {path.name} is hidden. Name those to send.")
        sent = tuple(names)
    sent += tuple(_find_columns(dataclasses.replace(call, id_column=None), names))
    # A total with nothing to ask about is skipped, as any empty row is.
    if call.on_missing != "ask" and len(frame) > 1 and "".join(frame.iloc[-1][list(sent)]).strip():
        frame = _without_total(frame, path.name)
    return frame, dataclasses.replace(call, input_csv_path=str(path))


def has_types(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq", ".jsonl", ".ndjson")


def with_types(path: Path) -> pd.DataFrame:
    """Read one Parquet or JSON Lines file."""
    from nbagents._sources import kinds

    if not os.path.isfile(path):  # A pattern could lead to the export, or out of the workspace.
        problem = "is not a file" if os.path.exists(path) else "does not exist"
        raise AgentsError(f"{path} {problem}. Give the path of one file.")
    return kinds.opened(path).frame()


def typed_input(state: JobState) -> pd.DataFrame | None:
    """Return a stored job's rows from its file, if that has the types and still has those rows."""
    info = state.info
    if not (info.input_csv_path and has_types(path := Path(info.input_csv_path))):
        return None
    try:
        frame, seen = with_types(path)[info.headers], Template.of(info.layout["template"]).seen
        read = {name: cells.values(frame[name], seen=name in seen) for name in info.headers}
    except (AgentsError, KeyError):
        return None
    return frame if read == merge.input_values(state) else None


def fits(call: Call) -> Callable[[list[str]], bool] | None:
    """Return the test for a header with the columns that a call names, if it names any."""
    return None if _has_columns(call, []) else functools.partial(_has_columns, call)


def header_of(text: str) -> object:
    """Read ``header=`` as the command line and a model give it: ``0,1``, ``none``, ``id,text``."""
    parts = [part.strip(" '\"") for part in text.strip().strip("[]").split(",")]
    if all(part.removeprefix("-").isdecimal() for part in parts):
        return [int(part) for part in parts]
    return {"none": None, "infer": "infer"}.get(text.strip().lower(), parts)


def _without_total(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """Leave out a last row that is headed "Total", if its figures prove that it is one."""
    label, *figures = [(name, c.strip()) for name, c in frame.iloc[-1].items() if c.strip()]
    figures = [(name, cell) for name, cell in figures if cell != label[1]]  # It may be merged.
    if not _TOTAL.fullmatch(label[1]) or any(re.search(r"[^\W\d]{4}", c) for _, c in figures):
        return frame
    rest = frame.iloc[:-1]
    if any(_sums(cell, rest[name].tolist()) for name, cell in figures):
        tell(f"The last row of {source} is the total of the others, and is left out.")
        return rest
    if figures:
        warn(
            f"The last row of {source} is headed {label[1]!r}, but is not the sum of the others, "
            "so it runs as a row."
        )
    return frame


def _sums(total: str, cells: list[str]) -> bool:
    for point in ".,":
        figures = (re.sub(rf"[^\d{point}-]", "", c).replace(",", ".") for c in (total, *cells))
        with contextlib.suppress(ValueError):
            stated, *parts = (float(figure or 0) for figure in figures)
            if stated and math.isclose(stated, math.fsum(parts), rel_tol=1e-4):
                return True
    return False


def _find_columns(call: Call, header: list[str]) -> set[str]:
    """Return the columns that a call names, or raise an error about one that is missing."""
    header = list(dict.fromkeys(header))
    found = set(Template.parse(call.instruction, header, loose=True).slots)
    for argument in "id_column", "columns", "attachments":
        given = getattr(call, argument)
        for name in given if isinstance(given, list) else [] if given is None else [given]:
            found.add(find_column(str(name), header, f"{argument} {str(name)!r}", loose=True))
    return found


def _has_columns(call: Call, header: list[str]) -> bool:
    try:
        _find_columns(call, header)
    except AgentsError:
        return False
    return True


def _uses(call: Call, name: str, header: list[str]) -> bool:
    return _has_columns(call, header) and name in map(str.strip, _find_columns(call, header))
