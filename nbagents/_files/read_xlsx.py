"""Reading a workbook's cells as the text that was typed."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core.busy_files import retried
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._files.read_header import (
    Fits,
    Line,
    Stated,
    body,
    find_header,
    frame_of,
    is_empty,
    no_header,
    sample,
)

_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")
_DECORATION = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


def read_xlsx(path: Path, fits: Fits, stated: Stated | None) -> tuple[pd.DataFrame, list[str]]:
    """Read the first visible sheet that has the call's columns. Returns notices too."""
    with _opened(path, formulas=False) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        found = {s: find_header(sample(_lines(s, set()), stated), fits, stated) for s in sheets}
        headers = {sheet: header for sheet, header in found.items() if header}
        if not headers:
            raise no_header(path.name, stated)
        sheet, *others = [sheet for sheet in headers if headers[sheet].named] or headers
        valueless: set[str] = set()
        rows = [line.row for line in body(_lines(sheet, valueless), headers[sheet])]
        rows.insert(0, headers[sheet].names)
    if valueless:
        _check_formulas(path, sheet.title, valueless)
    width = max(map(len, rows))
    header, *rows = (row + [""] * (width - len(row)) for row in rows)
    notices = list(headers[sheet].notices)
    if others:
        notices.append(
            f"Only the sheet {sheet.title!r} of {path.name} is read. To run {others[0].title!r}, "
            "move it to the front."
        )
    return frame_of(header, rows), notices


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
    for number, cells in enumerate(_cells(sheet), 1):
        stored = (cell for cell in cells if cell.value is None and hasattr(cell, "coordinate"))
        valueless.update(cell.coordinate for cell in stored if cell.data_type == "n")
        row = [_text(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        if not is_empty(row):
            yield Line(number, number - 1, row)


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
