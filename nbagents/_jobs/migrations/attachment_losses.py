"""Whether the releases up to format 2 kept part of a file from the model.

A file that cannot be read here gave them no answer either, and counts as whole.
"""

from __future__ import annotations

import contextlib
import io
import math
from typing import Any

from nbagents._core import limits, media
from nbagents._core.faults import RowFault
from nbagents._documents import images, loading, pdf

_SCANNED = 0.3  # They drew a page that had more of its area in pictures.
_DISTORTED = 1.1  # A fine fax, at 204 by 196 dots an inch, reads as well unstretched.


def in_attachment(source: Any, *, as_text: bool, split: bool) -> bool:
    """Judge an attachment's bytes or image, as ``loading.content`` returns them. This blocks.

    ``as_text`` says that PDFs were not sent as such, and ``split`` that the row was cut in parts.
    """
    if not (isinstance(source, bytes) and loading.is_pdf(source)):
        return media.is_media(source) and _was_squashed(source)
    with contextlib.suppress(RowFault):
        with pdf.opened(source, "") as document:
            has_form = bool(document.get_formtype())
            cut = split and len(document) > 1  # A part was no longer a form.
            if not as_text and not (has_form and cut):
                return False
            drawn = [(has_form and not cut) or _was_drawn(page) for page in pdf.pages_of(document)]
        read = pdf.read(source, "", limits.SPLIT_PAGES)
        if not as_text:
            return any(page.annotated for page in read.content)
        return read.scripted or any(
            (page.annotated and has_form and cut) or (_says_more(page) and not seen)
            for page, seen in zip(read.content, drawn, strict=True)
        )
    return False


def in_read_file(data: bytes) -> bool:
    """Judge a file that a worker read with ``read_file``, which drew no page. This blocks."""
    with contextlib.suppress(RowFault):
        if loading.is_pdf(data):
            return any(map(_says_more, pdf.read(data, "", limits.SPLIT_PAGES).content))
    return False


def _says_more(page: Any) -> bool:
    """Say if a page shows more than its own text, in the order of drawing."""
    return bool(page.gap or page.annotated or page.shuffled)


def _was_drawn(page: Any) -> bool:
    """Repeat their rule, which measured a picture without the forms around it."""
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    boxes = (image.get_bounds() for image in page.get_objects([FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    if area > _SCANNED * max(1, math.prod(page.get_size())):
        return True
    return any(page.get_objects()) and not page.get_textpage().get_text_range().strip()


def _was_squashed(source: Any) -> bool:
    from PIL import Image, ImageSequence

    def squashed(image: Any) -> bool:
        return bool(math.prod(images.shape(image)) > _DISTORTED * math.prod(image.size))

    if not isinstance(source, bytes):
        return squashed(source)
    with (
        contextlib.suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError),
        Image.open(io.BytesIO(source)) as image,
    ):
        pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        return any(map(squashed, pages))
    return False
