"""All that one page of a PDF says as text, and what it shows besides."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from pypdfium2 import raw

from nbagents._documents import columns, pdf_annotations, pdf_graphics, pdf_marks, reading_order
from nbagents._documents.pdf_characters import Characters
from nbagents._documents.reading_order import Line, Word, text_of

_MARGIN = 0.1  # of a page's height, for its header and its footer
_FIRST_LINE = 24  # points at the top of a tall field


class Page(NamedTuple):
    """A page's content."""

    text: str  # in reading order, with a form's entries and the comments
    gap: str  # what the page shows and ``text`` lacks, such as "a picture"
    other_orders: tuple[str, ...]  # the text as drawn and column by column, where these differ
    size: tuple[float, float]  # in points
    annotated: bool  # Some of ``text`` lies over the page.
    shuffled: bool  # As drawn, it misleads: its body is out of turn, or cells or numbers merge.


def inspect(document: Any, number: int) -> Page:
    """Read a page. This changes the open document, so draw no page of it later."""
    with contextlib.closing(document[number]) as page:
        textpage, bounds, size = page.get_textpage(), page.get_bbox(), page.get_size()
        objects = list(pdf_graphics.objects_of(page))
        marks = pdf_marks.Marks(page, objects)
        characters = Characters(textpage, covered := marks.covered(textpage))
        gap = pdf_graphics.gap(objects, bounds)
        drawn, askew = characters.lines(), characters.askew()
        gap = gap or (pdf_marks.COVERED if covered else marks.gap(characters, drawn))
        gap = gap or pdf_graphics.hidden_in_patterns(page, objects)
        over = pdf_annotations.read(document, number, page, textpage, bool(covered))
    entries = [_first_line(characters.placed(*entry)) for entry in over.entries]
    if len(drawn) + len(entries) > reading_order.MOST_LINES:
        ordered, lines = drawn, [*drawn, *([entry] for entry in entries)]
        gap = gap or "text in too many pieces to put in order"
    else:
        ordered = reading_order.ordered(columns.parted(drawn))
        lines = reading_order.with_entries(ordered, entries)
    if characters.garbled:
        gap = "text whose font does not say which letters it draws"
    elif not (lines or askew or gap) and _shows_something(document, number):
        gap = pdf_graphics.DRAWING  # Plain shapes that frame no text are the content.
    text = "\n".join(filter(None, [columns.laid_out(lines), *askew, *over.notes]))
    whole = characters.placed("", bounds)
    orders = (drawn, columns.parted(drawn, only_prose=False))
    merged = characters.ran_together or columns.has_empty_cell(ordered)
    return Page(
        text,
        gap or over.gap,
        tuple(dict.fromkeys(text_of(order) for order in orders if order != lines)),
        size,
        annotated=bool(entries or over.notes),
        shuffled=merged or _body(ordered, whole) != _body(drawn, whole),
    )


def _shows_something(document: Any, number: int) -> bool:
    """A blank page often has a white rectangle, so the page is drawn to tell."""
    with contextlib.closing(document[number]) as page:
        if not raw.FPDFPage_CountObjects(page):
            return False
        scale = 600 / max(1, *page.get_size())
        with contextlib.closing(page.render(scale=scale, grayscale=True)) as bitmap:
            pixels = bitmap.to_numpy()
            return bool(pixels.min() != pixels.max())


def _first_line(entry: Word) -> Word:
    return entry._replace(bottom=max(entry.bottom, entry.top - _FIRST_LINE))


def _body(lines: list[Line], page: Word) -> list[Line]:
    margin = _MARGIN * (page.top - page.bottom)
    return [line for line in lines if page.bottom + margin < line[0].bottom < page.top - margin]
