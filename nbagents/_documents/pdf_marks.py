"""Plain shapes that change what a page's text says: they cover it, strike it out or choose."""

from __future__ import annotations

import contextlib
import ctypes
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pypdfium2 import raw

from nbagents._documents import pdf_annotations, pdf_graphics
from nbagents._documents.pdf_characters import Characters
from nbagents._documents.pdf_graphics import SHADES, Box
from nbagents._documents.reading_order import Line, Word

COVERED, STRUCK, CHOSEN = "text that is covered", "text that is struck out", "a drawn choice"
_RULE, _BUTTON = 2.5, 24  # points: the thickest rule, and the largest radio button or check box
_DOT = 0.7  # of a button's width. A larger shape in it is the inside of its border.
_PALE = 200  # of 255
_PIXELS = 1600  # along a page, to see if a letter shows


class Mark(NamedTuple):
    """A plain shape, or the box of a run of text."""

    box: Box
    turn: int  # in the order of drawing
    fill: tuple[int, ...] = ()  # red, green and blue, if it is filled
    oval: bool = False


class Marks:
    """The shapes on one page."""

    def __init__(self, page: Any, objects: Sequence[Any]) -> None:
        self._page, self._objects = page, objects
        self._shapes = [m for turn, one in enumerate(self._objects) for m in _marks(one, turn)]
        self._areas = [mark for mark in self._shapes if mark.fill and min(_size(mark)) > _RULE]
        over = pdf_annotations.areas(page)
        self._areas += [Mark(box, len(self._objects), (255, 255, 255)) for box in over]

    def covered(self, textpage: Any) -> set[int]:
        """Return the numbers of all characters in the areas that hide a letter.

        What is written over such an area goes too: PDFium drops those of its letters that repeat
        the ones below, and gives 25 for 250 over 100.
        """
        areas, texts = self._overlapping()
        if not areas:
            return set()
        boxes = np.array([textpage.get_charbox(at) for at in range(textpage.count_chars())])
        addresses = {_address(text.raw) for text in texts}
        letters = [
            at
            for at in range(len(boxes))
            if _address(raw.FPDFText_GetTextObject(textpage, at)) in addresses
            and textpage.get_text_range(at, 1).isalnum()
        ]
        if not letters:
            return set()
        hidden = boxes[letters][list(self._are_hidden(boxes[letters], texts))]
        hiding = (area for area in areas if _inside(hidden, area.box).any())
        return {int(at) for area in hiding for at in np.flatnonzero(_inside(boxes, area.box))}

    def gap(self, characters: Characters, lines: Sequence[Line]) -> str:
        """Name what the shapes say about the words, or return ""."""
        words = [word[1:] for line in lines for word in line if any(map(str.isalnum, word.text))]
        boxes = np.array(words).reshape(-1, 4)
        for mark in self._shapes:
            shape = characters.placed("", mark.box)
            if mark.oval and not _is_solid(mark) and _inside(boxes, shape[1:]).any():
                return CHOSEN
            if len(struck := boxes[_struck(boxes, shape)]):
                # The background of a heading may hide the rule that it stands on.
                later = (characters.placed("", a.box) for a in self._areas if a.turn > mark.turn)
                if not any(_inside(struck, area[1:]).all() for area in later):
                    return STRUCK
        return CHOSEN if _has_chosen_button(self._shapes) else ""

    def _overlapping(self) -> tuple[list[Mark], list[Any]]:
        """Return the areas that lie over text or have its colour, and that text's objects."""
        turns = [n for n, one in enumerate(self._objects) if one.type == raw.FPDF_PAGEOBJ_TEXT]
        if not (turns and self._areas):
            return [], []
        order, texts = np.array(turns), [self._objects[turn] for turn in turns]
        left, bottom, right, top = np.array([pdf_graphics.bounds(text) for text in texts]).T
        colours = np.array([pdf_graphics.fill_colour(text) for text in texts])
        areas, doubted = [], np.zeros(len(texts), dtype=bool)
        for area in self._areas:
            x0, y0, x1, y1 = area.box
            hides = (order < area.turn) | (abs(colours - area.fill).max(axis=1) <= SHADES)
            hides &= (left < x1) & (right > x0) & (bottom < y1) & (top > y0)
            areas += [area] * bool(hides.any())
            doubted |= hides
        return areas, [texts[at] for at in np.flatnonzero(doubted)]

    def _are_hidden(self, letters: Any, texts: Sequence[Any]) -> Iterator[bool]:
        """An area may be clipped or transparent, so draw the page without the text and with it."""
        scale, pictures = _PIXELS / max(1, *self._page.get_size()), []
        for active in (False, True):
            for text in texts:
                raw.FPDFPageObj_SetIsActive(text, active)
            with contextlib.closing(self._page.render(scale=scale, may_draw_forms=False)) as drawn:
                pictures.append(drawn.to_numpy().astype(np.int16))
                place = drawn.get_posconv(self._page).to_bitmap
        ink = abs(pictures[0] - pictures[1]) > SHADES
        for left, bottom, right, top in letters:
            corners = np.array([place(left, bottom), place(right, top)]).clip(0)
            (x0, y0), (x1, y1) = np.sort(corners, axis=0)
            yield bool((part := ink[y0:y1, x0:x1]).size and not part.any())


def _marks(found: Any, turn: int) -> Iterator[Mark]:
    if found.type == raw.FPDF_PAGEOBJ_IMAGE and pdf_graphics.is_shade(found):
        yield Mark(pdf_graphics.bounds(found), turn, (0, 0, 0))
    elif found.type == raw.FPDF_PAGEOBJ_PATH:
        raw.FPDFPath_GetDrawMode(found, filled := ctypes.c_int(), ctypes.c_int())
        fill = pdf_graphics.fill_colour(found) if filled else ()
        for shape in pdf_graphics.shapes_of(found):
            oval = sum(shape.curved) >= max(6, len(shape.curved) - 2)
            yield Mark(pdf_graphics.box_of(shape), turn, fill, oval)


def _address(pointer: Any) -> int | None:
    return ctypes.cast(pointer, ctypes.c_void_p).value


def _size(mark: Mark) -> tuple[float, float]:
    left, bottom, right, top = mark.box
    return right - left, top - bottom


def _is_solid(mark: Mark) -> bool:
    return bool(mark.fill) and min(mark.fill) < _PALE


def _inside(boxes: Any, area: Box) -> Any:
    """Say which boxes have their middle in an area."""
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((middles > area[:2]) & (middles < area[2:])).all(axis=1)


def _struck(boxes: Any, rule: Word) -> Any:
    """Say which words a rule runs through. An underline is lower, and a border higher."""
    if rule.top - rule.bottom > _RULE:
        return []
    left, bottom, right, top = boxes.T
    level, height = (rule.bottom + rule.top) / 2 - bottom, top - bottom
    shared = np.minimum(right, rule.right) - np.maximum(left, rule.left)
    along = shared > np.minimum(0.6 * (right - left), 0.9 * height)
    return along & (level > 0.33 * height) & (level < 0.62 * height)


def _has_chosen_button(shapes: Sequence[Mark]) -> bool:
    """Look for a dot in a button, and for a solid button in line with an empty one."""
    around = defaultdict[tuple[int, int], list[Mark]](list)
    in_line = defaultdict[tuple[str, int, int], set[bool]](set)
    for mark in shapes:
        width, height = _size(mark)
        if _RULE < width < _BUTTON and abs(width - height) < 0.15 * width:
            x, y = (round(mark.box[n] + width / 2) for n in (0, 1))
            for near in ((x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)):
                around[near].append(mark)
            for key in (("column", x, round(width)), ("row", y, round(width))):
                in_line[key].add(_is_solid(mark))
    for marks in around.values():
        widest = max(_size(mark)[0] for mark in marks)
        if any(mark.fill and _size(mark)[0] <= _DOT * widest for mark in marks):
            return True
    # An empty button may be a white shape on a dark one of nearly its size.
    mixed = any(len(kinds) > 1 for kinds in in_line.values())
    return mixed and any(all(map(_is_solid, marks)) for marks in around.values())
