"""A frame's cells as exact JSON values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core import media
from nbagents._core.errors import AgentsError
from nbagents._core.values import plain

DEPTH = 200  # Python reads and writes JSON by recursion, which ends at 1,000 calls.
TOO_DEEP = "[nested too deeply, not stored]"

_LARGEST_UNSEEN = 256
_EXACT = {str, int, bool, type(None)}
_NESTING = (list, tuple, dict)


class MapCell(dict[Any, Any]):
    """A cell of an Arrow map. Written as a struct, it would gain the keys of other rows."""


def headers(frame: pd.DataFrame) -> list[str]:
    if isinstance(frame.columns, pd.MultiIndex):
        raise AgentsError(
            "The columns have several levels. Flatten them first, as with "
            'df.columns = ["_".join(map(str, parts)) for parts in df.columns].'
        )
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AgentsError(f"Duplicate column name {repeated[0]!r}. Rename or drop one of them.")
    return names


def values(column: pd.Series[Any] | pd.Index[Any], *, seen: bool = True) -> list[Any]:
    return as_json(str(column.name), held(column), seen=seen)


def held(column: pd.Series[Any] | pd.Index[Any]) -> list[Any]:
    """Read by column, since a row of mixed types turns large integers into floats."""
    if (dtype := str(column.dtype).lower()).startswith(("float32", "float16")):
        return list(column.to_numpy(dtype=dtype[:7], na_value=np.nan))
    return column.tolist()


def as_json(name: str, cells: list[Any], *, seen: bool, start: int = 0) -> list[Any]:
    """Return a column's cells in JSON's types. ``start`` rows come before them.

    A cell that is nested too deeply is refused if a model sees it, and otherwise marked.
    """
    found = _converted(cells, plain_or_marked if seen else _unseen)
    if seen and found is not cells:
        check_depth(name, found, start)
    return found


def check_depth(name: str, converted: list[Any], start: int) -> None:
    for row, cell in enumerate(converted, start + 1):
        if cell is TOO_DEEP:
            raise AgentsError(
                f"The cell in row {row} of {name!r} contains itself, or is nested more than "
                f"{DEPTH} levels deep. Turn it into text, or leave the column out."
            )


def to_compare(column: pd.Series[Any]) -> list[Any]:
    """As ``values``, but a cell that is nested too deeply has the mark that a job stores."""
    return _converted(held(column), plain_or_marked)


def _converted(cells: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
    kinds = set(map(type, cells))
    if kinds <= _EXACT:
        return cells
    return list(map(plain if kinds <= {*_EXACT, float} else convert, cells))


def plain_or_marked(cell: Any) -> Any:
    try:
        return plain(cell, DEPTH)
    except RecursionError:
        return TOO_DEEP


def _unseen(cell: Any) -> Any:
    """Embeddings and images that the model never sees would be most of the store."""
    if isinstance(cell, np.ndarray | bytes):
        size = cell.size if isinstance(cell, np.ndarray) else len(cell)
        if size > _LARGEST_UNSEEN:
            return f"[{size} values, not stored]"
    if isinstance(cell, list | tuple | dict) and any(map(media.is_media, leaves(cell))):
        return "[attachments, not stored]"
    return "[an image, not stored]" if media.is_image(cell) else plain_or_marked(cell)


def leaves(cell: Any) -> list[Any]:
    """Return a cell, or the values in its lists and dicts. One that is too deep has none."""
    try:
        return list(_leaves([cell], DEPTH))
    except RecursionError:
        return []


def _leaves(items: Iterable[Any], room: int) -> Iterator[Any]:
    if room < 0:
        raise RecursionError
    for item in items:
        listed = isinstance(item, np.ndarray) and item.dtype.kind in "OU" and item.ndim
        if listed or isinstance(item, _NESTING):
            yield from _leaves(item.values() if isinstance(item, dict) else item, room - 1)
        else:
            yield item
