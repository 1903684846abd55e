"""Columns as CSV, JSON Lines, Parquet or a workbook. Each writer returns notices."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nbagents._core.values import as_text, dumps, encodable
from nbagents._files.export_columns import Columns

EXCEL_ROWS, EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767
_EXCEL_EXACT = 10**15
_CHUNK = 5_000
_WIDEST = 60  # characters in a column of a workbook for people

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_ANY_FORMULA = re.compile("\0" + _FORMULA.pattern)
# Signed numbers as any country writes them, and dashes that stand for "nothing".
_HARMLESS = re.compile(
    r" *(?:-+|\+|[+-][$€£]?[.,]?\d+(?:[.,'’]\d+|[ \xa0\u202f]\d{3}(?!\d))*\.?"
    r"(?:[eE][+-]?\d+)?(?:[ \xa0]?[%$€£])?) *"
)


def write_csv(columns: Columns, path: Path, escape_formulas: bool, separator: str) -> list[str]:
    # Before Python 3.13, csv.writer leaves a bare carriage return unquoted, which splits the row.
    marks = f'{separator}"\r\n'
    special = re.compile(f"[{marks}]").search

    def written(cells: list[Any]) -> list[str]:
        texts = _texts(cells)
        together = "\0" + "\0".join(texts)  # Most columns need no look at each cell.
        if escape_formulas and _ANY_FORMULA.search(together):
            texts = [_escaped(text) if _FORMULA.match(text) else text for text in texts]
        if not any(mark in together for mark in marks):
            return texts
        return ['"' + text.replace('"', '""') + '"' if special(text) else text for text in texts]

    # Excel takes a file without a byte-order mark for the local code page.
    plain = all(map(_is_ascii, [list(columns), *columns.values()]))
    with path.open("w", encoding="ascii" if plain else "utf-8-sig", newline="") as file:
        file.write(encodable(separator.join(written(list(columns)))) + "\n")
        for chunk in _chunks(columns):
            lines = map(separator.join, zip(*map(written, chunk), strict=True))
            file.write(encodable("\n".join(lines)) + "\n")
    return []


def _texts(cells: list[Any]) -> list[str]:
    kinds = set(map(type, cells))
    if kinds == {str}:
        return cells
    if kinds == {int}:
        return list(map(str, cells))
    if kinds <= {bool, type(None)}:
        return list(map({cell: as_text(cell) for cell in set(cells)}.__getitem__, cells))
    return [cell if type(cell) is str else as_text(cell) for cell in cells]


def _is_ascii(cells: list[Any]) -> bool:
    return all(as_text(c).isascii() for c in cells if isinstance(c, (str, list, dict)))


def _escaped(text: str) -> str:
    return text if _HARMLESS.fullmatch(text) else f"'{text}"


def _chunks(columns: Columns) -> Iterator[list[list[Any]]]:
    for start in range(0, max(map(len, columns.values())), _CHUNK):
        yield [cells[start : start + _CHUNK] for cells in columns.values()]


def write_jsonl(columns: Columns, path: Path) -> list[str]:
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in zip(*columns.values(), strict=True):
            file.write(dumps(dict(zip(columns, row, strict=True))) + "\n")
    return []


def write_parquet(columns: Columns, path: Path, typed: Mapping[Any, Any]) -> list[str]:
    """``typed`` has the columns whose pandas types are known."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(name: str, cells: list[Any]) -> Any:
        # Arrow would add every row's keys to each object, and has no type for a mixed column.
        if not any(isinstance(cell, dict | list) and _holds_object(cell) for cell in cells):
            with contextlib.suppress(pa.ArrowException, OverflowError, ValueError):
                found = pa.array(typed.get(name, cells))
                return found.cast(pa.string()) if pa.types.is_null(found.type) else found
        return pa.array([None if c is None else encodable(as_text(c)) for c in cells], pa.string())

    pq.write_table(pa.table({encodable(n): array(n, c) for n, c in columns.items()}), path)
    return []


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_object, value)))


def write_xlsx(
    columns: Columns, path: Path, *, styled: bool = False, about: Sequence[Sequence[Any]] = ()
) -> list[str]:
    """``styled`` is for people to read. ``about`` has the rows of a second sheet."""
    import xlsxwriter

    names, cut = list(columns), []
    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
            sheet = book.add_worksheet("Results" if about else None)
            sheet.freeze_panes(1, 0)
            if styled:
                _style(book, sheet, columns)
            rows = itertools.chain([names], zip(*columns.values(), strict=True))
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if cell is not None and not _put(sheet, row, column, cell):
                        cut.append(f"{names[column]!r} in row {row + 1}")
            if about:
                _write_about(book, about)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    if not cut:
        return []
    return [
        f"Excel holds {_EXCEL_CHARACTERS:,} characters in a cell, so the workbook cuts "
        f"{len(cut):,} short, first {cut[0]}. A .csv or .parquet export has all the text."
    ]


def _style(book: Any, sheet: Any, columns: Columns) -> None:
    sheet.set_row(0, None, book.add_format({"bold": True}))
    sheet.autofilter(0, 0, max(map(len, columns.values())), len(columns) - 1)
    for at, (name, cells) in enumerate(columns.items()):
        sample = [cell for cell in cells[:_CHUNK] if cell is not None]
        lengths = sorted(len(str(cell)) for cell in sample) or [0]
        wanted = max(len(name) + 4, lengths[len(lengths) * 9 // 10] + 2)  # 4 for the filter's arrow
        style: dict[str, Any] = {"valign": "top", "text_wrap": wanted > _WIDEST}
        if times := [cell for cell in sample if isinstance(cell, dt.datetime)]:
            dates_only = all(time.time() == dt.time() for time in times)
            style["num_format"] = "yyyy-mm-dd" if dates_only else "yyyy-mm-dd hh:mm:ss"
        sheet.set_column(at, at, min(_WIDEST, wanted), book.add_format(style))


def _write_about(book: Any, rows: Sequence[Sequence[Any]]) -> None:
    sheet = book.add_worksheet("About")
    sheet.set_column(0, 0, 30, book.add_format({"bold": True, "valign": "top", "text_wrap": True}))
    sheet.set_column(1, 1, 90, book.add_format({"align": "left", "text_wrap": True}))
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            _put(sheet, row, column, cell)


def _put(sheet: Any, row: int, column: int, cell: Any) -> bool:
    """Write a cell, never as a formula or a link, and say if all of it fitted."""
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
        return True
    if isinstance(cell, dt.datetime):
        sheet.write_datetime(row, column, cell)
        return True
    if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < _EXCEL_EXACT):
        sheet.write_number(row, column, cell)
        return True
    whole = text = encodable(as_text(cell))
    if len(text) > _EXCEL_CHARACTERS // 2:  # Excel counts an emoji as two.
        text = text.encode("utf-16-le")[: 2 * _EXCEL_CHARACTERS].decode("utf-16-le", "ignore")
    if text.startswith("<r>") and text.endswith("</r>"):  # write_string would take it for markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text)
    return text == whole
