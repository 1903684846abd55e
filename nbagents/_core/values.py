"""Exact JSON values, their text, and digests of them."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import hashlib
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from nbagents._core import media

Json = dict[str, Any]

_VISIBLE = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]")

_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_encode = _JSON.encode
# ``encode`` builds this for every value, which takes longer than encoding a small one.
_chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _JSON.default, json.encoder.encode_basestring, None, ":", ",", False, False, False
)


def dumps(value: object) -> str:
    """Return compact JSON that UTF-8 can hold."""
    text = "".join(_chunks(value, 0))
    return text if text.isascii() else encodable(text)


def objects_of(columns: Mapping[str, Sequence[Any]], size: int) -> list[str]:
    """Return ``dumps`` of each row of some columns, in a fraction of the time."""
    form = "{" + ",".join(_encode(name).replace("%", "%%") + ":%s" for name in columns) + "}"
    encoded = [map(_encoder_for(cells), cells) for cells in columns.values()]
    texts = [form % row for row in zip(*encoded, strict=True)] if columns else [form] * size
    return texts if all(map(str.isascii, texts)) else list(map(encodable, texts))


def _encoder_for(cells: Sequence[Any]) -> Callable[[Any], str]:
    kinds = set(map(type, cells))
    return json.encoder.encode_basestring if kinds == {str} else str if kinds == {int} else _encode


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def encodable(text: str) -> str:
    """Replace lone surrogates, which no file or socket takes."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def plain(value: Any, room: int = sys.maxsize) -> Any:
    """Return a value in JSON's types with nothing rounded. Missing values become None.

    Raises ``RecursionError`` if it has values more than ``room`` levels inside it.
    """
    if room < 0:
        raise RecursionError
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, enum.Enum):
        return plain(value.value, room)
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {as_text(plain(key)): plain(item, room - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, room - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted([plain(item, room - 1) for item in value], key=dumps)
    if media.is_media(value):
        return media.mark(media.digest_of(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    inner = str(value) if isinstance(value, type) else _unpacked(value)
    return inner if isinstance(inner, str) else plain(inner, room)


def _unpacked(value: Any) -> Any:
    if type(value).__module__ == "numpy":
        if value.ndim:
            return list(value)
        if value.dtype.kind in "mM":  # item() would give nanoseconds as a bare integer
            return None if str(value) == "NaT" else str(value)
        # A float32 prints as 0.1 but widens to 0.10000000149.
        return float(str(value)) if value.dtype.kind == "f" else value.item()
    if hasattr(value, "model_dump"):
        try:
            return value.model_dump(mode="json")
        except ValueError as error:
            if type(error) is ValueError:  # a circle: Pydantic's other faults have classes
                raise RecursionError from error
            raise
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    if hasattr(value, "to_dict"):  # str() of a frame or series leaves rows out
        return value.to_dict("records") if hasattr(value, "columns") else value.to_dict()
    return str(value)


def as_text(value: Any) -> str:
    """Return a plain value as it fills a placeholder."""
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def records_in(value: Any) -> Iterator[Json]:
    """Yield each object of a JSON value, the outer ones first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from records_in(item)


def blank(value: Any) -> bool:
    """Say if a plain value is missing, or only white space."""
    return value is None or (isinstance(value, str) and not value.strip())


def empty_cell(cell: Any) -> bool:
    """Say if a plain cell has nothing for a model to read: no visible text, and no items."""
    if isinstance(cell, str):
        return not _VISIBLE.search(cell)
    return cell is None or (isinstance(cell, list | tuple | dict) and not cell)


def loads_in_batches(texts: Sequence[str]) -> Iterator[list[Any]]:
    """Parse many JSON texts. A batch is small enough to be freed before the collector wakes."""
    for start in range(0, len(texts), 100):
        yield json.loads(f"[{','.join(texts[start : start + 100])}]")


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=16).hexdigest()


def digests(texts: Iterable[str]) -> list[str]:
    """Return ``digest`` of each text, without a call for each."""
    new = hashlib.blake2b
    return [new(text.encode("utf-8", "replace"), digest_size=16).hexdigest() for text in texts]


def file_digest(path: Path) -> str:
    """Return a digest of a file's bytes, or of the names in a folder, or "" if it is neither."""
    try:
        if path.is_dir():
            return digest("\n".join(sorted(p.name for p in path.iterdir() if p.name[0] != ".")))
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except (OSError, ValueError):
        return ""


def source_of(function: Any) -> str:
    """Return text that changes when a function's code does, and not between processes."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        code = getattr(inspect.unwrap(function), "__code__", None)
        return _code_text(code) if code else getattr(function, "__qualname__", "")


def _code_text(code: CodeType) -> str:
    constants = [_code_text(c) if isinstance(c, CodeType) else plain(c) for c in code.co_consts]
    return dumps([code.co_code.hex(), code.co_names, constants])
