"""From a row's references to the parts that a model is sent, or the reason why they cannot be."""

from __future__ import annotations

import asyncio
import concurrent.futures
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nbagents._core import decoding, forks, limits, media
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.faults import RowFault
from nbagents._core.model import Part
from nbagents._core.values import Json
from nbagents._documents import images, pdf

T = TypeVar("T")
Held = Callable[[Json], Any]  # gives the bytes or the image of a reference that has no path

_DECODERS = 2  # A decoded photo takes tens of megabytes, so few are decoded at once.
_MEDIA_SUFFIXES = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".tif", ".tiff", ".bmp")


def require_packages() -> None:
    if not all(map(importlib.util.find_spec, ("PIL", "pypdfium2"))):
        raise missing_extra("documents", "Reading images and PDFs")


@functools.cache
def _decoders() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(_DECODERS, "nbagents-documents")


forks.in_child(_decoders.cache_clear)


async def decoded(function: Callable[..., T], /, *args: Any) -> T:
    """Run a function that decodes images or PDFs, off the event loop."""
    return await asyncio.get_running_loop().run_in_executor(_decoders(), function, *args)


async def load_all(
    references: Sequence[Json], held: Held, pixels: int, *, split: bool
) -> list[Part]:
    parts: list[Part] = []
    most = limits.SPLIT_PAGES if split else limits.PAGES
    most_bytes = limits.SPLIT_BYTES if split else limits.ATTACHMENT_BYTES
    for number, reference in enumerate(references, 1):
        loaded = await decoded(_load, reference, held, pixels, most)
        parts += [dataclasses.replace(part, number=number) for part in loaded]
        if sum(part.pages for part in parts) > most:
            raise RowFault(f"too many pages: the row has more than {most:,} pages and images.")
        if sum(len(part.data) for part in parts) > most_bytes:
            raise RowFault(f"oversized attachment: together the row's pass {most_bytes:,} bytes.")
    return parts


def _load(reference: Json, held: Held, pixels: int, most: int) -> list[Part]:
    name = reference["name"]
    if url := reference.get("url"):
        if url.partition("?")[0].lower().endswith(".pdf"):
            raise RowFault(f"unreadable attachment: {name} is a PDF's URL. Download it first.")
        parts = [Part("url", name, text=url)]
    elif not isinstance(source := content(reference, held), bytes):
        parts = list(images.frames(source, name, pixels, most))
    elif is_pdf(source):
        parts = [pdf.read(source, name, most)]
    elif media.mime_of(source):
        parts = list(images.frames(source, name, pixels, most))
    else:
        parts = [as_text(source, name)]
    return [dataclasses.replace(part, column=reference["column"]) for part in parts]


def is_pdf(data: bytes) -> bool:
    return b"%PDF-" in data[:1024] and media.mime_of(data) in (None, media.PDF)


def content(reference: Json, held: Held) -> Any:
    """Return an attachment's bytes or image, which must be the one that the call saw."""
    name = reference["name"]
    source = _read(Path(reference["path"]), name) if "path" in reference else held(reference)
    if isinstance(source, bytes) and len(source) > limits.ATTACHMENT_BYTES:
        raise RowFault(f"oversized attachment: {name} passes {limits.ATTACHMENT_BYTES:,} bytes.")
    if "path" in reference and media.digest_of(source) != reference["digest"]:
        raise RowFault(f"changed attachment: {name} is not as it was. Run the call again.")
    return source


def _read(path: Path, name: str) -> bytes:
    try:
        if not path.is_file():
            what = "is a folder or a device" if path.exists() else "does not exist"
            raise RowFault(f"missing attachment: {name} {what}.")
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, limits.ATTACHMENT_BYTES) + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise RowFault(f"unreadable attachment: {name}: {cause}.") from None


def as_text(data: bytes, name: str) -> Part:
    if not data.strip() or name.lower().endswith(_MEDIA_SUFFIXES):
        what = "is not what its name says" if data.strip() else "is empty"
        raise RowFault(f"damaged attachment: {name} {what}.")
    try:
        text = decoding.text_of(data, name)
    except AgentsError:
        raise RowFault(f"unreadable attachment: {name} is no image, PDF or text.") from None
    if len(text) > limits.CELL_CHARACTERS:
        raise RowFault(
            f"oversized attachment: {name} passes {limits.CELL_CHARACTERS:,} characters."
        )
    return Part("text", name, text=text)
