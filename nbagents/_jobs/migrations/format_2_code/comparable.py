"""How single values that code holds are compared: plain ones, keys, and objects of libraries."""

from __future__ import annotations

import datetime as dt
import enum
import io
import numbers
import os
import re
import sqlite3
import uuid
from pathlib import PurePath
from typing import Any

from nbagents._core import secrets
from nbagents._core.values import digest, plain

MOST_VALUES = 200_000  # in one held variable; more would slow every call down

_PLAIN = (numbers.Number, dt.date, dt.time, dt.timedelta, dt.tzinfo, PurePath, uuid.UUID, range)
# The objects of these modules time, count or log the work, and shape no answer.
_MACHINERY = re.compile(
    r"(_?thread(ing)?|_?asyncio|_?queue|concurrent|multiprocessing|logging|loguru|itertools|tqdm"
    r"|_?contextvars|typing|typing_extensions|__future__)(\.|$)"
)
_MAYBE_KEY = re.compile(r"(key|auth|authorization|credentials?|pass|passwd|pwd)$", re.IGNORECASE)
_KEY_TEXT = re.compile(r"(?=.*\d)\S{8,}|\S{20,}")
_KEY_INSIDE = re.compile(
    r"\b(Bearer|Basic) [\w.~+/=-]+$|\bsk-[\w-]{8,}|(?<=://)([^\s/:@]*:)[^\s/@]+(?=@)"
    r"|(?i:(api_?key|[?&]key|token|secret|password)=)[^\s&;]+"
)


def is_key(name: Any, value: Any) -> bool:
    """Say if a variable or entry holds a key, or would if one were set."""
    if not isinstance(name, str) or not (value is None or isinstance(value, str)):
        return False
    if secrets.SECRET_NAME.search(name.replace("-", "_")):
        return " " not in (value or "")
    return bool(value and _MAYBE_KEY.search(name) and _KEY_TEXT.fullmatch(value))


def is_machinery(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return isinstance(value, io.StringIO) or value.closed or value.writable()
    kind = type(value)
    return kind is object or kind.__name__ == "SecretStr" or bool(_MACHINERY.match(kind.__module__))


def text_of(value: Any) -> str | None:
    """Return text that is equal for equal values, or None if this is no such value."""
    if isinstance(value, enum.Enum):
        return f"{value.name} {plain(value.value)}"
    if isinstance(value, str):
        return ascii(_KEY_INSIDE.sub(r"\1\2\3", secrets.redact(str(value))))
    if value is None or isinstance(value, _PLAIN):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return digest(value.hex())
    if isinstance(value, re.Pattern):
        return ascii([value.pattern, value.flags])
    return None


def contents_of(value: Any) -> Any:
    """Return the plain values that stand for a library's object, or None if there are none."""
    library = type(value).__module__.partition(".")[0]
    if library in ("pandas", "numpy") and getattr(value, "size", MOST_VALUES + 1) <= MOST_VALUES:
        if hasattr(value, "columns"):
            return [list(value.columns), list(value.index), [list(c) for _, c in value.items()]]
        return [list(getattr(value, "index", ())), value.tolist()]
    if library == "pandas" and type(value).__name__ == "NAType":
        return ["NA"]
    return _database(value) if isinstance(value, sqlite3.Connection) else None


def _database(connection: sqlite3.Connection) -> list[str] | None:
    """Return a connection's files. One in memory has nothing that names it."""
    try:
        cursor = sqlite3.Cursor(connection)
        files = [row[2] for row in cursor.execute("pragma database_list") if row[1] != "temp"]
    except sqlite3.Error:  # It is closed, or belongs to another thread.
        return None
    return [os.fsdecode(file) for file in files] if all(files) else None
