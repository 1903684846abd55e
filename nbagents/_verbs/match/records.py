"""A table's rows as records: the text to search by, and the text that the model reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.template import find_column
from nbagents._core.values import empty_cell
from nbagents._jobs.links import prompt
from nbagents._tables import attachments, cells, matching, ownership

NO_RECORD = -1
_LINE = 100  # characters. Names, titles and addresses fit on a line, and prose does not.


@dataclass(frozen=True)
class Records:
    """The distinct rows of a table, sorted by their content so that its order does not matter.

    A row with an empty key or block has no record.
    """

    frame: pd.DataFrame  # with its columns named by text
    keys: list[str]  # the columns to search by
    columns: list[str]  # those that the model reads
    texts: list[str]
    shown: list[str]
    blocks: list[str]
    rows: list[list[int]]  # of each record
    of_row: list[int]
    short: list[str] | None  # the texts without their long columns, if they have any

    @classmethod
    def of(
        cls, frame: pd.DataFrame, side: str, on: Any, block: Any, more: Sequence[str], unread: Any
    ) -> Records:
        """``more`` are columns to show besides ``on``, where this table has them.

        ``unread`` may name columns of vectors or files, which are no text to search by.
        """
        names = cells.headers(frame)
        frame = frame.set_axis(names, axis=1)
        blocking = _found(block, names, f"in block= (the {side} table)")
        keys = _found(on, names, f"in the {side} table")
        if on is None:
            left_out = {*blocking, *listed(unread), *ownership.bookkeeping(names)}
            keys = [name for name in names if name not in left_out and _is_text(frame[name])]
        if not keys and len(frame):
            raise AgentsError(f"The {side} table has no text to search by. Name columns with on=.")
        columns = list(dict.fromkeys([*keys, *(name for name in more if name in names)]))
        for name in columns:
            if attachments.holds_media(name, frame[name]):
                raise AgentsError(
                    f"{name!r} holds images or PDFs. Use map to get their text first."
                )
        values = {name: cells.values(frame[name]) for name in columns}
        blocks_of = [cells.values(_comparable(frame[name])) for name in blocking]
        found: dict[tuple[str, str, str], list[int]] = {}
        parts: dict[tuple[str, str, str], list[str]] = {}
        for row in range(len(frame)):
            said = {name: matching.one_line([values[name][row]]) for name in columns}
            text = " ".join(said[name] for name in keys if said[name])
            within = [matching.comparable(column[row]).strip() for column in blocks_of]
            if all(within) and not all(empty_cell(values[name][row]) for name in keys):
                found.setdefault(key := (text, prompt.record(said), "\0".join(within)), []).append(
                    row
                )
                parts[key] = [said[name] for name in keys]
        ordered, of_row = sorted(found), [NO_RECORD] * len(frame)
        for record, key in enumerate(ordered):
            for row in found[key]:
                of_row[row] = record
        texts, shown_texts, blocks = ([key[at] for key in ordered] for at in range(3))
        rows, short = [found[key] for key in ordered], _short([parts[key] for key in ordered])
        return cls(frame, keys, columns, texts, shown_texts, blocks, rows, of_row, short)


def listed(given: Any) -> list[str]:
    names = () if given is None else given if pd.api.types.is_list_like(given) else [given]
    return list(map(str, names))


def _short(records: Sequence[Sequence[str]]) -> list[str] | None:
    """Return each record's text without the long columns, or None if no column stands out.

    A column's length is the mean of its filled cells, and at least a line. The long ones are those
    above the steepest step in length. A record that has nothing else keeps them.
    """
    lengths = [
        max(_LINE, sum(map(len, column)) / max(1, sum(map(bool, column))))
        for column in zip(*records, strict=True)
    ]
    if not (steps := list(pairwise(sorted(set(lengths))))):
        return None
    longest, _ = max(steps, key=lambda step: step[1] / step[0])
    kept = [length <= longest for length in lengths]
    return [
        " ".join(filter(None, compress(record, kept))) or " ".join(filter(None, record))
        for record in records
    ]


def _comparable(column: pd.Series[Any]) -> pd.Series[Any]:
    """Values that pandas calls equal are one block: an instant in any zone, or True and 1."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return pd.Series(pd.DatetimeIndex(column).tz_convert("UTC"))
    return column.astype("Int64") if pd.api.types.is_bool_dtype(column) else column


def _found(given: Any, names: list[str], where: str) -> list[str]:
    return [find_column(name, names, f"{name!r} {where}") for name in listed(given)]


def _is_text(column: pd.Series[Any]) -> bool:
    return any(isinstance(cell, str) for cell in column.dropna().iloc[:100])
