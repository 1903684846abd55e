"""A PDF's text, its pages as images, and some of its pages as a PDF of their own."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nbagents._core import forks, limits, media
from nbagents._core.faults import RowFault
from nbagents._core.model import Part
from nbagents._documents import images

if TYPE_CHECKING:
    from nbagents._documents.pdf_page import Page

PAGE_BREAK = "\f"  # between the pages in a part's text
_PASSWORD, _SECURITY = 4, 5  # PDFium's error codes
_FINEST = 200 / 72  # pixels to a point
_LEGIBLE = 120 / 72  # enough for a page that says all in its text
_lock = threading.RLock()  # PDFium takes one thread at a time, whatever the document.


@dataclasses.dataclass(frozen=True, slots=True)
class Pdf(Part):
    """A PDF, with what was found on each of its pages."""

    content: Sequence[Page] = dataclasses.field(default=(), repr=False)
    first: int = 1  # the number of its first page in the file that it was cut from
    scripted: bool = False  # an XFA form, whose pages only ask for another viewer

    def gaps(self) -> dict[int, str]:
        """Return what pages show that their text lacks, by their numbers."""
        return {number: p.gap for number, p in enumerate(self.content, self.first) if p.gap}


@contextlib.contextmanager
def opened(data: bytes, name: str) -> Iterator[Any]:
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


def read(data: bytes, name: str, most: int = limits.PAGES) -> Pdf:
    """Check a PDF, and return it with its text."""
    with opened(data, name) as document:
        # Under the lock: two threads that enter a package by different modules can deadlock.
        from pypdfium2.raw import FORMTYPE_XFA_FULL

        from nbagents._documents import pdf_page

        if (count := len(document)) > most:
            advice = " Pass split= to read it in parts." * (most < count <= limits.SPLIT_PAGES)
            raise RowFault(
                f"too many pages: {name} has {count:,}, past the limit of {most:,}.{advice}"
            )
        content = [pdf_page.inspect(document, number) for number in range(count)]
        scripted = document.get_formtype() == FORMTYPE_XFA_FULL
    text = PAGE_BREAK.join(page.text for page in content)
    return Pdf("pdf", name, data, media.PDF, text, pages=count, content=content, scripted=scripted)


def pages_of(document: Any) -> Iterator[Any]:
    for number in range(len(document)):
        with contextlib.closing(document[number]) as page:
            yield page


def refuse_scripted(part: Pdf) -> None:
    if part.scripted:
        raise RowFault(
            f"unreadable attachment: {part.name} is an XFA form, which only Adobe's programs show. "
            "Print it to a PDF there."
        )


def as_text_and_images(part: Pdf, pixels: int, every_image: bool) -> list[Part]:
    """Return a PDF for a model that takes none: each page's text, and then its image.

    Without ``every_image``, only a page that shows more than its text says has one.
    """
    refuse_scripted(part)
    found = []
    with opened(part.data, part.name) as document:
        for at, page in enumerate(part.content):
            if page.text or page.gap:
                text = f"[Page {part.first + at}]\n{page.text}".strip()
                found.append(Part("text", part.name, text=text))
            if page.gap or (every_image and page.text):
                with contextlib.closing(document[at]) as own:
                    found.append(_drawn(own, part.name, pixels, _FINEST if page.gap else _LEGIBLE))
    return found or [Part("text", part.name, text="[A PDF with only blank pages]")]


def _drawn(page: Any, name: str, pixels: int, finest: float = _FINEST) -> Part:
    scale = min(finest, math.sqrt(pixels / max(1, math.prod(page.get_size()))))
    with contextlib.closing(page.render(scale=scale)) as bitmap:
        return images.encoded(bitmap.to_pil(), name, pixels)


def first_page(data: bytes, name: str, pixels: int) -> Part:
    with opened(data, name) as document:
        return _drawn(document[0], name, pixels)


def some_pages(part: Pdf, start: int, end: int) -> Pdf:
    """Return the pages from ``start`` to before ``end``, counted from 0, as a PDF of their own."""
    import pypdfium2

    buffer = io.BytesIO()
    with opened(part.data, part.name) as whole:
        if whole.get_formtype():  # Pages that are copied to a new file leave their form behind.
            for number in reversed([*range(start), *range(end, len(whole))]):
                whole.del_page(number)
            whole.save(buffer)
        else:
            with contextlib.closing(pypdfium2.PdfDocument.new()) as new:
                new.import_pages(whole, list(range(start, end)))
                new.save(buffer)
    return dataclasses.replace(outline(part, start, end), data=buffer.getvalue())


def outline(part: Pdf, start: int, end: int) -> Pdf:
    """Return all that is known of some pages, without their bytes."""
    content = part.content[start:end]
    text, first = PAGE_BREAK.join(page.text for page in content), part.first + start
    return dataclasses.replace(
        part, data=b"", text=text, pages=len(content), content=content, first=first
    )
