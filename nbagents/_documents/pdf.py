"""A PDF's text, its pages as images, and some of its pages as a PDF of their own."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from nbagents._core import forks, limits, media
from nbagents._core.faults import RowFault
from nbagents._core.model import Part
from nbagents._documents import images

PAGE_BREAK = "\f"  # between the pages in a part's text
_PASSWORD, _SECURITY = 4, 5  # PDFium's error codes
_FINEST = 200 / 72  # pixels to a point
_SCANNED = 0.3  # A page with more of its area in pictures says more than its text does.
_STAMP = 40  # characters
_lock = threading.RLock()  # PDFium takes one thread at a time, whatever the document.


@contextlib.contextmanager
def _opened(data: bytes, name: str) -> Iterator[Any]:
    import pypdfium2

    with forks.held_off(), _lock:
        try:
            with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
                document.init_forms()
                yield document
        except pypdfium2.PdfiumError as error:
            if error.err_code in (_PASSWORD, _SECURITY):
                raise RowFault(f"encrypted attachment: {name} needs a password.") from None
            raise RowFault(f"damaged attachment: {name} cannot be read as a PDF.") from None


def read(data: bytes, name: str, most: int = limits.PAGES) -> Part:
    """Check a PDF, and return it with its text."""
    with _opened(data, name) as document:
        if (count := len(document)) > most:
            advice = " Pass split= to read it in parts." * (most < count <= limits.SPLIT_PAGES)
            raise RowFault(
                f"too many pages: {name} has {count:,}, past the limit of {most:,}.{advice}"
            )
        text = PAGE_BREAK.join(map(_text, _pages(document)))
    return Part("pdf", name, data, media.PDF, text, pages=count)


def _pages(document: Any) -> Iterator[Any]:
    for number in range(len(document)):
        with contextlib.closing(document[number]) as page:
            yield page


def _text(page: Any) -> str:
    text: str = page.get_textpage().get_text_range()
    # PDFium marks a hyphen at the end of a line with a code that is no character.
    return text.replace("\r\n", "\n").replace("\ufffe", "-").replace(PAGE_BREAK, "\n").strip()


def as_text_and_images(part: Part, pixels: int) -> list[Part]:
    """Return a PDF for a server that takes none: each page's text, or its image if it is a scan.

    A page that is mostly pictures, or has a form to fill in, gives both.
    """
    found, texts = [], part.text.split(PAGE_BREAK)
    with _opened(part.data, part.name) as document:
        has_form = bool(document.get_formtype())
        for number, (page, text) in enumerate(zip(_pages(document), texts, strict=True), 1):
            if text:
                found.append(Part("text", part.name, text=f"[Page {number}]\n{text}"))
            if has_form or _pictured(page) > _SCANNED or not (text or _is_blank(page)):
                found.append(_drawn(page, part.name, pixels))
    return found or [Part("text", part.name, text="[A PDF with only blank pages]")]


def scanned_pages(part: Part) -> list[int]:
    """Return the pages, counted from 1, that are pictures with no more text than a stamp has."""
    texts = part.text.split(PAGE_BREAK)
    with _opened(part.data, part.name) as document:
        return [
            number
            for number, (page, text) in enumerate(zip(_pages(document), texts, strict=True), 1)
            if (len(text) < _STAMP and _pictured(page) > _SCANNED) or not (text or _is_blank(page))
        ]


def _is_blank(page: Any) -> bool:
    return next(page.get_objects(), None) is None


def _pictured(page: Any) -> float:
    """Return the share of a page's area that its images cover."""
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    boxes = (image.get_bounds() for image in page.get_objects([FPDF_PAGEOBJ_IMAGE]))
    area: float = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return area / max(1.0, float(math.prod(page.get_size())))


def _drawn(page: Any, name: str, pixels: int) -> Part:
    scale = min(_FINEST, math.sqrt(pixels / max(1, math.prod(page.get_size()))))
    with contextlib.closing(page.render(scale=scale)) as bitmap:
        return images.encoded(bitmap.to_pil(), name, pixels)


def first_page(data: bytes, name: str, pixels: int) -> Part:
    with _opened(data, name) as document:
        return _drawn(document[0], name, pixels)


def some_pages(part: Part, pages: Sequence[int]) -> Part:
    """Return these pages, counted from 0, as a PDF of their own."""
    import pypdfium2

    texts, buffer = part.text.split(PAGE_BREAK), io.BytesIO()
    with (
        _opened(part.data, part.name) as whole,
        contextlib.closing(pypdfium2.PdfDocument.new()) as new,
    ):
        new.import_pages(whole, list(pages))
        new.save(buffer)
    text = PAGE_BREAK.join(texts[page] for page in pages)
    return dataclasses.replace(part, data=buffer.getvalue(), text=text, pages=len(pages))
