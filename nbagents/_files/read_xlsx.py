"""Reading a workbook's cells as the text that was typed."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

import pandas as pd

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError, missing_extra, suggest, tell
from nbagents._files.read_clues import Row, is_data
from nbagents._files.read_header import (
    Fits,
    Header,
    Line,
    Stated,
    body,
    find_header,
    frame_of,
    is_empty,
    names_of,
    no_header,
    sample,
)

_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")
_DECORATION = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


class _Merge(NamedTuple):
    """A merged range. Rows and columns count from 0, and both ends belong to it."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass
class _Layout:
    """A sheet's merged cells, and its ranges of hidden columns."""

    merges: list[_Merge] = field(default_factory=list)
    hidden: list[range] = field(default_factory=list)


def read_xlsx(
    path: Path, fits: Fits, stated: Stated | None, wanted: object
) -> tuple[pd.DataFrame, list[bool]]:
    """Return the rows of the one sheet that has the call's columns, and if each is hidden."""
    with _opened(path, formulas=False) as book:
        sheets = _sheets(book.worksheets, wanted, path.name)
        sheet, header, layout = _chosen(sheets, fits, stated, path.name)
        header.check(f"{path.name}, sheet {sheet.title!r}")
        valueless: set[str] = set()
        rows = {line.position: line.row for line in body(_lines(sheet, valueless), header)}
    if valueless:
        _check_formulas(path, sheet.title, valueless)
    table = [list(header.names), *rows.values()]
    width = _pad(table)
    names, banners = names_of(table[0], table[1:]), _banners(table[0], rows, layout.merges)
    _fill(rows, [merge for merge in layout.merges if merge not in banners], width)
    # A banner's text is in the first column. A call that does not read that skips it as empty.
    if banners and not (fits and fits(list(names.values())[1:])):
        for banner in banners:
            del rows[banner.top]
        tell(
            f"Rows of {path.name} that are merged across the table are left out: "
            f"{len(banners):,}, from row {min(banner.top for banner in banners) + 1}."
        )
    hidden = [any(at in span for span in layout.hidden) for at in names]
    return frame_of(names, list(rows.values())), hidden


def _pad(rows: list[Row]) -> int:
    width = max(map(len, rows), default=0)
    for row in rows:
        row += [""] * (width - len(row))
    return width


def _banners(header: Row, rows: dict[int, Row], merges: list[_Merge]) -> set[_Merge]:
    """Return the headings and footers: a row's only cell, merged across all named columns."""
    named = [at for at, name in enumerate(header) if name.strip()]
    across = (m for m in merges if named[1:] and m.left <= named[0] and m.right >= named[-1])
    return {merge for merge in across if sum(map(bool, rows.get(merge.top, ()))) == 1}


def _sheets(sheets: list[Any], wanted: object, source: str) -> list[Any]:
    """Return the sheet that ``sheet=`` names or numbers, or else all that are visible."""
    if wanted is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    known = {str(at): sheet for at, sheet in enumerate(sheets)}
    if isinstance(wanted, str):  # The command line gives a position as text too.
        known |= {sheet.title.strip().casefold(): sheet for sheet in sheets}
    if (key := str(wanted).strip().casefold()) not in known:
        titles = [sheet.title for sheet in sheets]
        raise AgentsError(f"{source} has no sheet {wanted!r}. {suggest(str(wanted), titles)}")
    return [known[key]]


def _chosen(
    sheets: list[Any], fits: Fits, stated: Stated | None, source: str
) -> tuple[Any, Header, _Layout]:
    found: dict[tuple[bool, bool], list[tuple[Any, Header, _Layout]]] = {}
    for sheet in sheets:
        lines, layout = sample(_lines(sheet, set()), stated), _layout(sheet)
        _pad([line.row for line in lines])
        if header := find_header(lines, fits, stated):
            header = header if stated else _merged(header, lines, layout.merges, fits)
            has_rows = any(body(lines, header))
            found.setdefault((header.named, has_rows), []).append((sheet, header, layout))
    if not found:
        raise no_header(source, stated)
    best, *others = found[max(found)]
    if others and (best[1].named or not fits):
        titles = [sheet.title for sheet, *_ in (best, *others)]
        raise AgentsError(
            f"{source} has {len(titles)} sheets that could be meant: {titles}. Name one, as in "
            f"sheet={titles[0]!r}."
        )
    return best


def _merged(header: Header, lines: list[Line], merges: list[_Merge], fits: Fits) -> Header:
    """Give a header all the rows that its cells are merged over. The lowest names come first."""
    row = lines[header.at].position
    spans = [merge for merge in merges if merge.top <= row <= merge.bottom]
    rows = [
        line.position
        for line in lines
        if any(merge.top <= line.position <= merge.bottom for merge in spans)
    ]
    for order in (rows[::-1], rows) if len(rows) > 1 else ():
        whole = find_header(lines, fits, Stated(tuple(order)))
        if whole and (whole.named or (not fits and not is_data(whole.names, _below(lines, whole)))):
            return whole
    return header


def _below(lines: list[Line], header: Header) -> list[Row]:
    return [line.row for line in body(lines, header)]


def _layout(sheet: Any) -> _Layout:
    """Scan the sheet's XML, since openpyxl gives these only with all of its cells in memory."""
    from openpyxl.utils import range_boundaries

    layout = _Layout()

    def note(tag: str, given: dict[str, str]) -> None:
        if tag.endswith(" mergeCell"):
            layout.merges.append(_Merge(*(end - 1 for end in range_boundaries(given["ref"]))))
        elif tag.endswith(" col") and (
            given.get("hidden") in ("1", "true") or float(given.get("width", 1)) == 0
        ):
            layout.hidden.append(range(int(given["min"]) - 1, int(given["max"])))

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.StartElementHandler = note
    with sheet._get_source() as source:  # noqa: SLF001
        parser.ParseFile(source)
    return layout


def _fill(rows: dict[int, Row], merges: list[_Merge], width: int) -> None:
    """Give each cell of a merged range its value. A row with no cell of its own stays left out."""
    positions = list(rows)
    for left, top, right, bottom in merges:
        if top in rows and left < width:
            cells = [rows[top][left]] * (min(right + 1, width) - left)
            for at in positions[bisect_left(positions, top) : bisect_right(positions, bottom)]:
                rows[at][left : right + 1] = cells


@contextlib.contextmanager
def _opened(path: Path, *, formulas: bool) -> Iterator[Any]:
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("excel", f"Reading {path.name}") from None
    try:
        with retried(path.open, "rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it drops
            yield openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
    except AgentsError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile and XML parsers through.
        raise AgentsError(
            f"{path.name} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _cells(sheet: Any) -> Any:
    sheet.reset_dimensions()  # Some programs state a size that would cut rows off.
    return sheet.iter_rows()


def _lines(sheet: Any, valueless: set[str]) -> Iterator[Line]:
    """Yield the rows that are not empty, and note the cells that are stored without a value."""
    gap = False
    for number, cells in enumerate(_cells(sheet), 1):
        stored = (cell for cell in cells if cell.value is None and hasattr(cell, "coordinate"))
        valueless.update(cell.coordinate for cell in stored if cell.data_type == "n")
        row = [_text(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        if not (empty := is_empty(row)):
            yield Line(number, number - 1, row, gap)
        gap = empty


def _check_formulas(path: Path, title: str, valueless: set[str]) -> None:
    with _opened(path, formulas=True) as book:
        for cell in itertools.chain.from_iterable(_cells(book[title])):
            if cell.data_type == "f" and cell.coordinate in valueless:
                raise AgentsError(
                    f"{path.name}, cell {cell.coordinate}: the formula has no saved value. Open "
                    "the workbook in a spreadsheet program and save it again."
                )


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format)
        case dt.datetime() if value.time() == dt.time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case dt.timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return _CONTROL.sub(lambda found: chr(int(found[1], 16)), str(value))


def _number(value: float, style: str) -> str:
    """Keep the zeros and the percent sign that a format shows, but never round as it does."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    form = _DIGITS.search(_DECORATION.sub("", style))
    before, after, percent = form.groups("") if form and "E" not in style else ("", "", "")
    whole, _, fraction = f"{abs(number.scaleb(2) if percent else number):f}".partition(".")
    digits = f"{whole.zfill(len(before))}.{fraction.ljust(len(after), '0')}".rstrip(".")
    return f"{'-' * (number < 0)}{digits}{percent}"
