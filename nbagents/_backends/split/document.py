"""What ``split=`` names in one row, as pieces between which it can be cut."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nbagents._backends.split import gaps
from nbagents._core import limits
from nbagents._core.faults import RowFault
from nbagents._core.model import Model, Part
from nbagents._core.template import ATTACHMENTS
from nbagents._core.values import as_text
from nbagents._core.work import Task
from nbagents._documents import pdf


class Piece(NamedTuple):
    """A line, a sentence, a page or an image."""

    source: int
    start: int  # in characters, or in pages
    end: int
    tokens: float
    gap: gaps.Gap  # after it
    pages: int = 0
    size: float = 0  # in bytes
    rest: str = ""  # the words on the next page that end this page's last sentence


class Span(NamedTuple):
    """A part, by the positions of pieces. Each piece is in one part, so nothing is read twice."""

    start: int
    end: int


class Document:
    """The long text or the attachments of one row. Cuts depend on their content alone."""

    def __init__(self, task: Task, column: str, model: Model) -> None:
        self._task, self._column = task, column
        own = [part for part in task.parts if part.column == column]
        self._attached = bool(own)
        self._sources = own or [Part("text", "", text=as_text(task.cells[column]))]
        others = [part for part in task.parts if part.column != column]
        self._pages = limits.PAGES - sum(part.pages for part in others)
        self._bytes = limits.ATTACHMENT_BYTES - sum(len(part.data) for part in others)
        if min(self._pages, self._bytes) < self._attached:
            raise RowFault(
                f"oversized attachment: those outside {column!r} go with every part, and "
                f"pass {limits.PAGES} pages or {limits.ATTACHMENT_BYTES:,} bytes."
            )
        self.pieces: list[Piece] = []
        for number, source in enumerate(self._sources):
            if pieces := list(_pieces(number, source, model)):
                self.pieces += [*pieces[:-1], pieces[-1]._replace(gap=gaps.AFTER_FILE)]

    def next_span(self, start: int, tokens: float) -> Span:
        """Return the part from ``start``: at most ``tokens``, unless one piece is more.

        It ends at the most natural gap of its last third, or earlier if that keeps a passage whole
        which the next part can hold.
        """
        end = full = max(start + 1, self._reach(start, tokens))
        best = self.pieces[full - 1].gap
        for at in range(full - 1, start, -1):
            if (gap := self.pieces[at - 1].gap) > best:
                best, beyond = gap, self.pieces[full : self._reach(at, tokens)]
                if full - at <= (full - start) // 3 or any(piece.gap >= gap for piece in beyond):
                    end = at
        return Span(start, end)

    def _reach(self, start: int, tokens: float) -> int:
        pages, size = self._pages, float(self._bytes)
        for at in range(start, len(self.pieces)):
            piece = self.pieces[at]
            tokens, pages, size = tokens - piece.tokens, pages - piece.pages, size - piece.size
            if min(tokens, pages, size) < 0:
                return at
        return len(self.pieces)

    def tokens(self, span: Span) -> float:
        return sum(piece.tokens for piece in self.pieces[span.start : span.end])

    def rest(self, at: int) -> str:
        """Return the end of a sentence that the cut before this piece divides."""
        return self.pieces[at - 1].rest if at else ""

    def place(self, span: Span) -> str:
        """Say where a part lies, for its user."""
        places = []
        for source, start, end in self._ranges(span):
            unit = {"pdf": "pages", "text": "characters"}.get(source.kind)
            name = source.name or repr(self._column)
            places.append(f"{unit} {start + 1:,} to {end:,} of {name}" if unit else name)
        return " and ".join(places) if len(places) < 3 else f"{places[0]} to {places[-1]}"

    def _ranges(self, span: Span) -> Iterator[tuple[Part, int, int]]:
        for number, group in itertools.groupby(self.pieces[span.start : span.end], lambda p: p[0]):
            pieces = list(group)
            yield self._sources[number], pieces[0].start, pieces[-1].end

    def task(self, span: Span) -> Task:
        """Return the row's task with only this part of the document in it."""
        task, column = self._task, self._column
        own = [_cut(*found) for found in self._ranges(span)]
        if not self._attached:
            return self._with_cell(own[0].text)
        first = next(at for at, part in enumerate(task.parts) if part.column == column)
        after = [part for part in task.parts[first:] if part.column != column]
        return dataclasses.replace(task, parts=[*task.parts[:first], *own, *after])

    def bare_task(self) -> Task:
        """Return the row's task without the document, or any other attachment."""
        task = self._task if self._attached else self._with_cell("[the document]")
        return dataclasses.replace(task, parts=(), attachments=())

    def _with_cell(self, text: str) -> Task:
        task = self._task
        assert task.template is not None
        row = {**task.cells, ATTACHMENTS: task.attachments, self._column: text}
        return dataclasses.replace(task, prompt=task.template.render(row))


def _cut(source: Part, start: int, end: int) -> Part:
    if source.kind == "text":
        return dataclasses.replace(source, text=source.text[start:end])
    if isinstance(source, pdf.Pdf) and end - start < source.pages:
        return pdf.some_pages(source, start, end)
    return source


def _pieces(number: int, source: Part, model: Model) -> Iterator[Piece]:
    if source.kind == "text":
        for start, end, gap in gaps.in_text(source.text):
            text = source.text[start:end]
            yield Piece(number, start, end, len(text.encode("utf-8", "replace")) / 4, gap)
        return
    pages = [source]
    if isinstance(source, pdf.Pdf):
        pages = [pdf.outline(source, at, at + 1) for at in range(source.pages)]
    for at, page in enumerate(pages):
        gap, rest = gaps.between_pages(page.text, pages[at + 1].text if at + 1 < len(pages) else "")
        size = len(source.data) / len(pages)
        yield Piece(number, at, at + 1, model.tokens_of(page), gap, 1, size, rest)
