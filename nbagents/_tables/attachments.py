"""The attachments in a frame's cells, as the references that a stored row holds."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core import limits, media
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json, blank, digest, encodable
from nbagents._tables import cells

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
_URL = re.compile(r"https?://", re.IGNORECASE)
_INLINE = re.compile(r"data:[^,]*;base64,")
_PLAIN = {str, int, float, bool, type(None)}


def holds_media(name: str, column: pd.Series[Any]) -> bool:
    """Say if a column that a model reads has images or PDFs. Refuses what has no text form."""
    found = False
    if column.dtype.kind != "O" or set(map(type, column.tolist())) <= _PLAIN:
        return False
    for row, cell in enumerate(column):
        for value in cells.leaves(cell):
            if media.is_media(value):
                found = True
            elif type(value) not in _PLAIN and _lacks_text(value):
                raise AgentsError(
                    f"Row {row + 1} of {name!r} holds a {type(value).__name__} object that has no "
                    "text for a model to read. Turn it into text, an image or a PDF's bytes, or "
                    "leave the column out."
                )
    return found


def _lacks_text(value: Any) -> bool:
    if isinstance(value, bytes | bytearray):
        return isinstance(value, bytearray) or b"\0" in value
    text = cells.plain_or_marked(value)
    unprinted = isinstance(value, io.IOBase) or type(value).__module__.startswith("matplotlib.")
    return unprinted or (isinstance(text, str) and bool(_ADDRESS.search(text)) and text != value)


def sources(cell: Any, *, named: bool) -> Iterator[Any]:
    """Yield a cell's attachments. Only in a ``named`` column is text a path or a URL."""
    if isinstance(cell, dict) and named and cell.keys() == {"bytes", "path"}:  # Hugging Face's form
        cell = cell["bytes"] or cell["path"]
    for value in cells.leaves(cell):
        if named and isinstance(value, str) and (inline := _INLINE.match(value)):
            with contextlib.suppress(ValueError):
                value = base64.b64decode(value[inline.end() :])
        if named and isinstance(value, bytearray | io.BytesIO):
            value = bytes(value) if isinstance(value, bytearray) else value.getvalue()
        if media.is_media(value) or (
            named and (isinstance(value, bytes) or not blank(cells.plain_or_marked(value)))
        ):
            yield value


def references(name: str, cell: Any, *, named: bool, beside: Path | None) -> list[Json]:
    """Describe a cell's attachments. A path that is not here is looked for ``beside`` a file."""
    return [
        {"column": name, **_reference(name, source, beside)}
        for source in sources(cell, named=named)
    ]


def _reference(column: str, source: Any, beside: Path | None) -> Json:
    if media.is_image(source):
        source = media.unread_file(source) or source
    if isinstance(source, bytes) or media.is_image(source):
        return {"name": f"the cell in {column!r}", "digest": media.digest_of(source)}
    if isinstance(source, str) and _URL.match(url := source.strip()):
        return {"name": url, "digest": digest(url), "url": url}
    if not isinstance(source, str | os.PathLike):
        raise AgentsError(
            f"attachments= takes paths, bytes, PIL images and image URLs, and {column!r} holds a "
            f"{type(source).__name__}. For an array, use PIL.Image.fromarray."
        )
    name = os.fsdecode(source)
    given = [name, name.strip()]
    paths = [Path(at, os.path.expanduser(n)).absolute() for at in ("", beside or "") for n in given]
    path = next(filter(os.path.exists, paths), paths[0])
    found = digest(f"unread {path}")  # Its row fails when it starts, with the cause.
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= limits.ATTACHMENT_BYTES:
            found = media.digest_of(path)
    return {"name": encodable(name[-200:]), "digest": found, "path": encodable(str(path))}


def in_frame(frame: pd.DataFrame, row: int, reference: Json) -> Any:
    """Return the bytes or the image that a reference stands for, or None if the frame lacks it."""
    cell = frame.iloc[row, cells.headers(frame).index(reference["column"])]
    for source in sources(cell, named=True):
        held = isinstance(source, bytes) or media.is_image(source)
        if held and media.digest_of(source) == reference["digest"]:
            return source
    return None
