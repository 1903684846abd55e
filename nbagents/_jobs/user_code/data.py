"""Equal stand-ins for equal data, where a pickle would hold too much or differ between runs."""

from __future__ import annotations

import hashlib
import io
import itertools
import os
import pickle
import re
import sqlite3
from collections.abc import Callable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core import secrets
from nbagents._tables.layout import ATTRS_KEY
from nbagents._tables.ownership import bookkeeping

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
FEW = 100  # More entries are data, and are not searched for keys.

# The objects of these modules time or log the work, and shape no answer.
_MACHINERY = {"_thread", "threading", "_asyncio", "asyncio", "concurrent", "multiprocessing"}
_MACHINERY |= {"logging", "loguru", "tqdm"}
_KEY_NAME = re.compile(r"(api.?key|passw(or)?d|authorization)$", re.IGNORECASE)
_MAYBE_KEY_NAME = re.compile(r"(token|secret|(secret|access|subscription).?key)$", re.IGNORECASE)
_KEY_TEXT = re.compile(r"(?=.*\d)[\w.~+/=-]{16,}")
_KEY_INSIDE = re.compile(
    r"^(Bearer) [\w.~+/=-]{16,}$|\bsk-[\w-]{16,}|(?<=://)([^\s/:@]*:)[^\s/@]+(?=@)"
    r"|(?i:(api_?key|password)=)[^\s&;]+"
)


class _Replacing(pickle.Pickler):
    stand_in: Callable[[Any], Any]

    def persistent_id(self, value: Any) -> Any:
        return None if type(value) in SCALARS else self.stand_in(value)


def pickled(value: Any, stand_in: Callable[[Any], Any] | None = None) -> bytes:
    """Digest a value's pickle. ``stand_in`` gives what replaces a part of it, or None."""
    found = hashlib.sha256()
    sink = SimpleNamespace(write=found.update)
    pickler = _Replacing(sink, 5) if stand_in else pickle.Pickler(sink, 5)
    if isinstance(pickler, _Replacing) and stand_in:
        pickler.stand_in = stand_in
    pickler.fast = True  # A memo would show which equal values are one object.
    pickler.dump(value)
    return found.digest()


def without_key(name: Any, value: Any) -> Any:
    """Return the value of a variable or an entry, less any key, so that a new key is no edit."""
    if not isinstance(name, str) or not (value is None or type(value) is str):
        return value
    if _KEY_NAME.search(name) or (
        _MAYBE_KEY_NAME.search(name) and _KEY_TEXT.fullmatch(value or "")
    ):
        return None
    return value and _KEY_INSIDE.sub(r"\1\2\3", secrets.redact(value))


def is_machinery(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    kind = type(value)
    if kind.__name__ == "SecretStr" or kind is itertools.count or value is os.environ:
        return True
    return kind.__module__.partition(".")[0] in _MACHINERY


def added_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that nbagents added to a frame, the earliest first."""
    if (ours := frame.attrs.get(ATTRS_KEY)) is None:
        return []
    names = [name for name in frame.columns if isinstance(name, str)]
    return [
        name for name in (*ours.get("columns", ()), *sorted(bookkeeping(names))) if name in names
    ]


def own_attrs(table: pd.DataFrame | pd.Series[Any]) -> list[tuple[Any, Any]]:
    return [(name, value) for name, value in table.attrs.items() if name != ATTRS_KEY]


def contents(value: Any) -> Any:
    """Return what stands for a container, an array or a database, or None for anything else."""
    kind = type(value)
    if kind is list and len(value) > FEW and set(map(type, value)) <= SCALARS:
        return pickled(value)
    if kind in (dict, MappingProxyType):
        return _entries(value)
    if kind in (np.ndarray, np.memmap):
        if value.dtype.hasobject:
            return value.shape, value.ravel().tolist()
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return str(value.dtype), value.shape, hashlib.sha256(data.data).digest()
    if isinstance(value, np.generic):
        return (np.asarray(value),)
    if isinstance(value, pd.Series):
        return value.name, value.index, column(value), *own_attrs(value)
    if isinstance(value, pd.Index):
        return list(value.names), [column(value.get_level_values(n)) for n in range(value.nlevels)]
    return _database(value) if isinstance(value, sqlite3.Connection) else None


def column(values: pd.Series[Any] | pd.Index[Any]) -> Any:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.dtype.categories, values.dtype.ordered, pd.Categorical(values).codes
    if values.dtype.kind not in "biufmM":  # pandas' hash would take 1 and "1" for the same.
        cells = values.tolist()
        return [None if cell is pd.NA else cell for cell in cells] if values.hasnans else cells
    hashes = pd.util.hash_pandas_object(values, index=False)
    return str(values.dtype), np.asarray(hashes), np.asarray(values.isna())


def _entries(mapping: Mapping[Any, Any]) -> Any:
    entries = dict(mapping)  # A running tool may be adding to it.
    if len(entries) > FEW:
        return "dict", list(entries), list(entries.values())
    return "dict", list(entries), list(itertools.starmap(without_key, entries.items()))


def _database(connection: sqlite3.Connection) -> Any:
    """Return a connection's files with their times, or None if those do not show its rows."""
    listed = sqlite3.Cursor(connection).execute("pragma database_list")
    files = [row[2] for row in listed]
    if connection.in_transaction or not all(files):
        return None
    stats = [os.stat(path) for f in files for path in (f, f"{f}-wal") if os.path.exists(path)]
    return files, [(stat.st_size, stat.st_mtime_ns) for stat in stats if stat.st_size]
