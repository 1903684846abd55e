"""A frame's cells as exact JSON values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core import media
from nbagents._core.errors import AgentsError
from nbagents._core.values import plain

_LARGEST_UNSEEN = 256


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
    return as_json(held(column), seen=seen)


def held(column: pd.Series[Any] | pd.Index[Any]) -> list[Any]:
    """Read by column, since a row of mixed types turns large integers into floats."""
    if (dtype := str(column.dtype).lower()).startswith(("float32", "float16")):
        return list(column.to_numpy(dtype=dtype[:7], na_value=np.nan))
    return column.tolist()


def as_json(cells: list[Any], *, seen: bool) -> list[Any]:
    if set(map(type, cells)) <= {str, int, bool}:
        return cells
    return list(map(plain if seen else _unseen, cells))


def _unseen(cell: Any) -> Any:
    """Embeddings and images that the model never sees would be most of the store."""
    if isinstance(cell, np.ndarray | bytes):
        size = cell.size if isinstance(cell, np.ndarray) else len(cell)
        if size > _LARGEST_UNSEEN:
            return f"[{size} values, not stored]"
    if isinstance(cell, list | tuple | dict) and any(map(media.is_media, leaves(cell))):
        return "[attachments, not stored]"
    return "[an image, not stored]" if media.is_image(cell) else plain(cell)


def leaves(cell: Any) -> Iterator[Any]:
    """Yield a cell, or the values in its lists and dicts."""
    listed = isinstance(cell, np.ndarray) and cell.dtype.kind in "OU" and cell.ndim
    if listed or isinstance(cell, list | tuple | dict):
        for item in cell.values() if isinstance(cell, dict) else cell:
            yield from leaves(item)
    else:
        yield cell
