"""Whether a page's pictures and paths may say something, or are only rules, borders and shading."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from ctypes import c_float, c_int, c_uint
from typing import Any, NamedTuple

import numpy as np
import pypdfium2
from pypdfium2 import raw

PICTURE, DRAWING = "a picture", "a drawing or outlined text"
_DEEPEST = 64  # forms within forms, which is more than PDFium draws
_LARGEST_SHADE = 2_500_000  # pixels. A larger image is not decoded to see if it is plain.
SHADES = 12  # of 255, by which neighbouring pixels of a plain image may differ
_PATTERN_GREY = 191  # the colour that PDFium reports for a shape filled with a pattern
_SLACK = 0.3  # points by which a rule may slope
_LETTER = 30  # points. An upright shape that is larger is a frame.
_CELL, _JOINTS = 12, 14  # Dots that meet so often in a square of so many points form a picture.

Box = tuple[float, float, float, float]  # left, bottom, right, top


class _Shape(NamedTuple):
    """A run of connected segments. Those of a curve join its control points."""

    points: list[complex]
    curved: list[bool]  # for the segment that ends at each point


def gap(objects: Iterable[Any], page: Box) -> str:
    """Name what is on the page apart from text and plain shapes, or return ""."""
    dots: set[Box] = set()
    for found in objects:
        if found.type not in (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH):
            continue
        left, bottom, right, top = bounds(found)
        if left > page[2] or right < page[0] or bottom > page[3] or top < page[1]:
            continue
        if found.type == raw.FPDF_PAGEOBJ_IMAGE:
            if not is_shade(found):
                return PICTURE
            continue
        raw.FPDFPath_GetDrawMode(found, filled := c_int(), c_int())
        shapes = list(shapes_of(found))
        if not all(_is_plain(shape, bool(filled)) for shape in shapes):
            return DRAWING
        if filled and any(itertools.starmap(_is_ring, itertools.pairwise(shapes))):
            return DRAWING
        dots.update(box_of(shape) for shape in shapes if filled and _extent(shape) < _CELL)
    return DRAWING if _form_a_picture(dots) else ""


def hidden_in_patterns(page: Any, every: Iterable[Any]) -> str:
    """Name a picture that fills a plain shape as its pattern. This hides the other objects."""
    objects = [found for found in every if found.type != raw.FPDF_PAGEOBJ_FORM]
    others = [found for found in objects if not _may_have_pattern(found)]
    if len(others) == len(objects):
        return ""
    for found in others:
        raw.FPDFPageObj_SetIsActive(found, False)
    scale = 1200 / max(1, *page.get_size())
    drawn = page.render(scale=scale, grayscale=True, draw_annots=False, may_draw_forms=False)
    with contextlib.closing(drawn):
        return PICTURE if drawn.to_numpy().min() < _PATTERN_GREY - SHADES else ""


def _may_have_pattern(found: Any) -> bool:
    if found.type != raw.FPDF_PAGEOBJ_PATH:
        return False
    if set(fill_colour(found)) != {_PATTERN_GREY}:
        return False
    raw.FPDFPath_GetDrawMode(found, filled := c_int(), c_int())
    raw.FPDFPath_SetDrawMode(found, filled, False)  # Its border would pass for ink.
    return bool(filled)


def objects_of(page: Any, form: Any = None) -> Iterator[Any]:
    """Yield the objects of a page or of one form on it, however deep they lie."""
    found: Iterator[Any] = page.get_objects(max_depth=_DEEPEST, form=form)
    return found


def bounds(found: Any) -> Box:
    box: Box = _outer_matrix(found).on_rect(*found.get_bounds())
    return box


def fill_colour(found: Any) -> tuple[int, ...]:
    raw.FPDFPageObj_GetFillColor(found, *(colour := [c_uint() for _ in range(4)]))
    return tuple(channel.value for channel in colour[:3])


def _outer_matrix(found: Any) -> Any:
    matrix = pypdfium2.PdfMatrix()
    while found := found.container:
        matrix = matrix.multiply(found.get_matrix())
    return matrix


def is_shade(image: Any) -> bool:
    """Say if an image is one colour, or a smooth gradient along one side."""
    if math.prod(image.get_px_size()) > _LARGEST_SHADE:
        return False
    try:
        pixels = np.atleast_3d(image.get_bitmap(render=True).to_numpy())  # with its mask
    except (pypdfium2.PdfiumError, ZeroDivisionError):
        return False
    for lines in (pixels, pixels.swapaxes(0, 1)):
        steps = np.diff(lines[0].astype(int), axis=0)
        if (abs(steps) <= SHADES).all() and np.ptp(lines, axis=0).max() <= SHADES:
            return True
    return False


def shapes_of(path: Any) -> Iterator[_Shape]:
    matrix = path.get_matrix().multiply(_outer_matrix(path))
    shape, x, y = _Shape([], []), c_float(), c_float()
    for number in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, number)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        kind = raw.FPDFPathSegment_GetType(segment)
        if kind == raw.FPDF_SEGMENT_MOVETO and shape.points:
            yield shape
            shape = _Shape([], [])
        shape.points.append(complex(*matrix.on_point(x.value, y.value)))
        shape.curved.append(kind == raw.FPDF_SEGMENT_BEZIERTO)
    if shape.points:
        yield shape


def box_of(shape: _Shape) -> Box:
    xs, ys = [point.real for point in shape.points], [point.imag for point in shape.points]
    return min(xs), min(ys), max(xs), max(ys)


def _extent(shape: _Shape) -> float:
    left, bottom, right, top = box_of(shape)
    return max(right - left, top - bottom)


def _is_plain(shape: _Shape, filled: bool) -> bool:
    """Say if a shape is a rule, a frame, a box or a bullet. A letter or a tick is none of these."""
    steps = [after - before for before, after in itertools.pairwise(shape.points)]
    slopes = [min(abs(step.real), abs(step.imag)) > _SLACK for step in steps]
    sloping = sum(abs(step) for step in itertools.compress(steps, slopes))
    bevel = filled and sloping > 0 and len(steps) <= 6  # two sides of a field's border
    if sloping <= 0.1 * sum(map(abs, steps)) and (bevel or _extent(shape) > _LETTER):
        return True
    if not filled and not any(shape.curved):
        return not sloping
    steps = [step for step in (*steps, shape.points[0] - shape.points[-1]) if abs(step) > 0.01]
    turns = (after / before for before, after in itertools.pairwise([*steps, *steps[:1]]))
    # The outline of a convex shape turns once around, and no more.
    return sum(abs(math.atan2(turn.imag, turn.real)) for turn in turns) < 2.1 * math.pi


def _is_ring(one: _Shape, other: _Shape) -> bool:
    """Say if two convex shapes make up a letter such as 0 or D."""
    outer, inner = sorted((one, other), key=_extent, reverse=True)
    (left, bottom, right, top), point = box_of(outer), inner.points[0]
    inside = left < point.real < right and bottom < point.imag < top
    return inside and any(outer.curved) and right - left < 0.9 * (top - bottom) < _LETTER


def _form_a_picture(dots: set[Box]) -> bool:
    """The squares of a drawn bitmap share corners. Those of a dotted rule do not."""
    corners = Counter(
        (round(x, 1), round(y, 1))
        for left, bottom, right, top in dots
        for x, y in itertools.product((left, right), (bottom, top))
    )
    joints = Counter((x // _CELL, y // _CELL) for (x, y), count in corners.items() if count > 1)
    return max(joints.values(), default=0) >= _JOINTS
