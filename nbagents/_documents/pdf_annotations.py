"""What lies over a page: the entries of a form, comments, marks and stamps."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pypdfium2 import raw

from nbagents._documents import pdf_graphics
from nbagents._documents.pdf_characters import Characters
from nbagents._documents.pdf_graphics import Box

_UNSHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_SILENT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
_COMMENTS = (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_CARET, raw.FPDF_ANNOT_FILEATTACHMENT)
_STAMPS = (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK)
_MARKS = {
    raw.FPDF_ANNOT_HIGHLIGHT: "Highlighted",
    raw.FPDF_ANNOT_UNDERLINE: "Underlined",
    raw.FPDF_ANNOT_SQUIGGLY: "Underlined",
    raw.FPDF_ANNOT_STRIKEOUT: "Struck out",
}
_GAP = "an annotation that is not text"


@dataclass
class Annotations:
    """``entries`` belong at their place on the page, and ``notes`` after its text."""

    entries: list[tuple[str, Box]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gap: str = ""


def read(document: Any, number: int, page: Any, textpage: Any, covered: bool) -> Annotations:
    """Read a page's annotations. This changes the open document, so draw no page of it later.

    If some text is ``covered``, marked passages are not repeated, since they may hold it.
    """
    found = Annotations()
    drawn: list[tuple[int, str, Box]] = []  # those whose appearance is read: kind, value and place
    for annotation in _shown(page):
        kind, box = raw.FPDFAnnot_GetSubtype(annotation), _box(annotation)
        said = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if kind == raw.FPDF_ANNOT_WIDGET and (ticked := _ticked(document, annotation)) is not None:
            found.entries.append(("[x]" if ticked else "[ ]", box))
        elif kind == raw.FPDF_ANNOT_WIDGET:
            drawn.append((kind, _value(document, annotation), box))
            continue
        elif kind == raw.FPDF_ANNOT_FREETEXT and said:
            found.entries.append((said, box))
        elif kind in (*_STAMPS, raw.FPDF_ANNOT_FREETEXT):
            drawn.append((kind, said or _stamp_name(annotation), box))
            continue
        elif kind not in _SILENT:
            if kind in _MARKS and not covered:
                marked = " ".join(_within(textpage, part) for part in _marked(annotation))
                found.notes.append(f"[{_MARKS[kind]}: {marked}]")
            elif kind not in _COMMENTS:
                found.gap = _GAP
            found.notes += [f"[Comment: {said}]"] * bool(said)
        raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
    if drawn:
        _read_appearances(document, number, page, drawn, found)
    return found


def areas(page: Any) -> list[Box]:
    """Return the places of the annotations that may hide the page's own text."""
    harmless = (*_SILENT, *_COMMENTS, raw.FPDF_ANNOT_WIDGET)
    return [_box(one) for one in _shown(page) if raw.FPDFAnnot_GetSubtype(one) not in harmless]


def _shown(page: Any) -> Iterator[Any]:
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        if annotation := raw.FPDFPage_GetAnnot(page, number):
            try:
                if raw.FPDFAnnot_GetFlags(annotation) & _UNSHOWN:
                    raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
                else:
                    yield annotation
            finally:
                raw.FPDFPage_CloseAnnot(annotation)


def _read_appearances(
    document: Any, number: int, page: Any, drawn: list[tuple[int, str, Box]], found: Annotations
) -> None:
    """PDFium gives an appearance's text only once it is flattened, as the page's last object."""
    bounds = page.get_bbox()
    flattened = raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS
    with contextlib.closing(document[number]) as flat:
        objects = list(flat.get_objects(max_depth=1))
        if flattened and objects and objects[-1].type == raw.FPDF_PAGEOBJ_FORM:
            found.gap = found.gap or pdf_graphics.gap(
                pdf_graphics.objects_of(flat, objects.pop()), bounds
            )
        for own in objects:
            raw.FPDFPageObj_SetIsActive(own, False)
        textpage = flat.get_textpage()
        garbled = Characters(textpage).garbled
        for kind, value, box in drawn:
            shown = _within(textpage, box)
            if garbled and shown and not value:
                found.gap = _GAP
            if not (text := _both("" if garbled else shown, value)):
                continue
            if kind in _STAMPS:
                found.notes.append(f"[Stamp: {text}]")
            else:
                found.entries.append((text, box))


def _both(shown: str, value: str) -> str:
    """A field may show its value formatted, cut short or not at all."""
    if "".join(shown.split()) in "".join(value.split()):
        return value
    return f"{shown} [{value}]" if value not in shown else shown


def _within(textpage: Any, box: Box) -> str:
    return " ".join(textpage.get_text_bounded(*box).replace("\x02", "-").split())


def _box(annotation: Any) -> Box:
    raw.FPDFAnnot_GetRect(annotation, rect := raw.FS_RECTF())
    (left, right), (bottom, top) = sorted((rect.left, rect.right)), sorted((rect.bottom, rect.top))
    return left, bottom, right, top


def _marked(annotation: Any) -> Iterator[Box]:
    """Yield the middle of each marked line, since its edges touch the neighbouring letters."""
    count, quad = raw.FPDFAnnot_CountAttachmentPoints(annotation), raw.FS_QUADPOINTSF()
    for number in range(count):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, number, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        edge = (max(ys) - min(ys)) / 5
        yield min(xs) + 0.5, min(ys) + edge, max(xs) - 0.5, max(ys) - edge
    if not count:
        yield _box(annotation)


def _stamp_name(annotation: Any) -> str:
    """A stamp with no appearance of its own is one that viewers know by its name."""
    if raw.FPDFAnnot_HasKey(annotation, b"AP"):
        return ""
    return _string(raw.FPDFAnnot_GetStringValue, annotation, b"Name")


def _ticked(document: Any, widget: Any) -> bool | None:
    """Return the state of a check box or a radio button, and None for another field."""
    form, state = document.formenv, _string(raw.FPDFAnnot_GetStringValue, widget, b"AS")
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget) if form else -1
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return (state or _value(document, widget)) not in ("", "Off")
    return state != "Off" if state and kind < 0 else None


def _value(document: Any, widget: Any) -> str:
    if not (form := document.formenv):
        return _string(raw.FPDFAnnot_GetStringValue, widget, b"V")
    if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    chosen = [
        _string(raw.FPDFAnnot_GetOptionLabel, form, widget, option)
        for option in range(raw.FPDFAnnot_GetOptionCount(form, widget))
        if raw.FPDFAnnot_IsOptionSelected(form, widget, option)
    ]
    value = ", ".join(chosen) or _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if raw.FPDFAnnot_GetFormFieldType(form, widget) == raw.FPDF_FORMFIELD_LISTBOX:
        return f"chosen: {value or 'none'}"  # It shows the other options too.
    return value


def _string(function: Callable[..., int], *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", "replace").split())
