"""Named columns as CSV, JSON Lines, Parquet or a workbook."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import encodable
from nbagents._files import export_cells
from nbagents._files.export_cells import Column, json_text
from nbagents._files.export_cells import text as as_text
from nbagents._tables.cells import MapCell

Columns = Sequence[tuple[str, list[Any]]]

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767
_EXCEL_EXACT = 10**15
_EXCEL_YEARS = range(1901, 10_000)
_PARQUET_LEVELS = 40  # Arrow writes a file with 50, and cannot read it.
_PARQUET_KEYS = 100
_CHUNK = 5_000
_WIDEST = 60  # characters in a column of a workbook for people

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_ANY_FORMULA = re.compile("\0" + _FORMULA.pattern)
# Signed numbers as any country writes them, and dashes that stand for "nothing".
_HARMLESS = re.compile(
    r" *(?:-+|\+|-inf|[+-][$€£]?[.,]?\d+(?:[.,'’]\d+|[ \xa0\u202f]\d{3}(?!\d))*\.?"
    r"(?:[eE][+-]?\d+)?(?:[ \xa0]?[%$€£])?) *"
)


def write_csv(named: Columns, path: Path, escape_formulas: bool, separator: str) -> None:
    names, columns = map(list, zip(*named, strict=True))
    # Before Python 3.13, csv.writer leaves a bare carriage return unquoted, which splits the row.
    marks = f'{separator}"\r\n'
    special = re.compile(f"[{marks}]").search

    def quoted(text: str) -> str:
        return '"' + text.replace('"', '""') + '"'

    def written(cells: list[Any]) -> list[str]:
        texts = _texts(cells)
        together = "\0" + "\0".join(texts)  # Most columns need no look at each cell.
        if escape_formulas and _ANY_FORMULA.search(together):
            texts = [_escaped(text) if _FORMULA.match(text) else text for text in texts]
        if len(columns) == 1:  # Readers pass over an empty line.
            return [quoted(text) if special(text) or not text.strip() else text for text in texts]
        if not any(mark in together for mark in marks):
            return texts
        return [quoted(text) if special(text) else text for text in texts]

    # Excel takes a file without a byte-order mark for the local code page.
    plain = all(map(_is_ascii, [names, *columns]))
    with path.open("w", encoding="ascii" if plain else "utf-8-sig", newline="") as file:
        file.write(encodable(separator.join(written(names))) + "\n")
        for start in range(0, len(columns[0]), _CHUNK):
            chunk = (cells[start : start + _CHUNK] for cells in columns)
            lines = map(separator.join, zip(*map(written, chunk), strict=True))
            file.write(encodable("\n".join(lines)) + "\n")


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


def write_jsonl(named: Columns, path: Path) -> None:
    names, columns = zip(*named, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in zip(*columns, strict=True):
            file.write(json_text(dict(zip(names, row, strict=True))) + "\n")


def write_parquet(columns: Mapping[str, Column], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({encodable(name): _array(column) for name, column in columns.items()})
    # Without this note, pandas reads whole numbers with a gap as floats, which rounds large ones.
    gapped = {
        name: pd.Series(dtype="UInt64" if column.type == pa.uint64() else "Int64")
        for name, column in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_integer(column.type) and column.null_count
    }
    if gapped:
        noted = pa.Schema.from_pandas(pd.DataFrame(gapped), preserve_index=False)
        table = table.replace_schema_metadata(noted.metadata)
    pq.write_table(table, path)


def _array(column: Column) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    unfit = (pa.ArrowException, OverflowError, TypeError, ValueError)
    if not isinstance(column, list) and _is_native(column):
        with contextlib.suppress(*unfit):
            array = pa.array(column)
            # Parquet lacks some of Arrow's types, such as the categories of pd.cut.
            pq.write_table(pa.table({"trial": array[:1]}), pa.BufferOutputStream())
            return array
    if maps := [cell for cell in column if isinstance(cell, MapCell)]:
        with contextlib.suppress(*unfit):
            keys = pa.array([key for cell in maps for key in cell])
            items = pa.array([item for cell in maps for item in cell.values()])
            return pa.array(list(column), pa.map_(keys.type, items.type))
    cells = export_cells.of(column)
    if any(cell is not None for cell in cells) and _has_one_type(cells, _PARQUET_LEVELS):
        with contextlib.suppress(*unfit):
            return pa.array(cells)
    return pa.array([None if c is None else encodable(as_text(c)) for c in cells], pa.string())


def _is_native(column: pd.Series[Any]) -> bool:
    """Say if Arrow takes a column as it is, which its cells for other formats would spoil."""
    if column.dtype != object or pd.api.types.infer_dtype(column) in ("bytes", "time"):
        return True
    present = column.dropna().tolist()
    return bool(present) and all(isinstance(c, np.ndarray) and c.dtype.kind == "f" for c in present)


def _has_one_type(cells: list[Any], room: int) -> bool:
    """Arrow would round a Decimal beside a float, and give all times the first one's zone."""
    present = [cell for cell in cells if cell is not None]
    kinds = {(type(cell), str(getattr(cell, "tzinfo", None))) for cell in present}
    types = {kind for kind, _ in kinds}
    if types == {list}:
        return room > 0 and _has_one_type([item for cell in present for item in cell], room - 1)
    if types == {dict}:
        keys = {key for cell in present for key in cell}
        # Each row gets every key, which suits records and not dicts whose keys are data.
        if not room or not 0 < len(keys) <= max(_PARQUET_KEYS, 2 * min(map(len, present))):
            return False
        return all(_has_one_type([cell.get(key) for cell in present], room - 1) for key in keys)
    return len(kinds) <= 1 or types in ({int, float}, {int, Decimal})


def write_xlsx(
    named: Columns, path: Path, *, styled: bool, about: Sequence[tuple[str, Any]]
) -> None:
    """``styled`` is for people to read. ``about`` has the lines of a second sheet."""
    import xlsxwriter

    names, columns = zip(*named, strict=True)
    for name, cells in named:
        check_fits_excel(name, cells)
    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
            sheet = book.add_worksheet("Results" if about else None)
            sheet.freeze_panes(1, 0)
            if styled:
                sheet.set_row(0, None, book.add_format({"bold": True}))
                sheet.autofilter(0, 0, len(columns[0]), len(columns) - 1)
            for at, (name, cells) in enumerate(named):
                width, style = _look(name, cells)
                sheet.set_column(at, at, width, book.add_format(style) if styled else None)
            dates = [book.add_format(_date_style(cells)) for cells in columns]
            rows = itertools.chain([names], zip(*columns, strict=True))
            for row, values in enumerate(rows):
                for column, cell in enumerate(values):
                    if _is_excel_date(cell):
                        sheet.write_datetime(row, column, cell, dates[column])
                    elif cell is not None:
                        _put(sheet, row, column, cell)
            if about:
                _write_about(book, about)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def check_fits_excel(name: str, cells: Sequence[Any], first_row: int = 1) -> None:
    """Refuse a column with more text in a cell than a workbook holds."""
    for row, cell in enumerate([name, *cells], first_row - 1):
        text = as_text(cell) if isinstance(cell, str | list | dict) else ""
        # Excel counts an emoji as two.
        if (size := len(text.encode("utf-16-le", "replace")) // 2) > EXCEL_CHARACTERS:
            raise AgentsError(
                f"Row {row:,} of {name!r:.80} has {size:,} characters, and a workbook holds "
                f"{EXCEL_CHARACTERS:,} in a cell. Export to .csv, .jsonl or .parquet, or leave the "
                "column out and use frame.agents.export(path)."
            )


def _look(name: str, cells: list[Any]) -> tuple[int, dict[str, Any]]:
    lengths = sorted(len(as_text(cell)) for cell in cells[:_CHUNK] if cell is not None) or [0]
    wanted = max(len(name) + 4, lengths[len(lengths) * 9 // 10] + 2)  # 4 for the filter's arrow
    return min(_WIDEST, wanted), {"valign": "top", "text_wrap": wanted > _WIDEST}


def _date_style(cells: list[Any]) -> dict[str, Any]:
    timed = any(isinstance(cell, dt.datetime) and cell.time() != dt.time() for cell in cells)
    return {"valign": "top", "num_format": "yyyy-mm-dd hh:mm:ss" if timed else "yyyy-mm-dd"}


def _is_excel_date(cell: Any) -> bool:
    """A workbook's dates have no zone, no old year and nothing finer than a millisecond."""
    if isinstance(cell, dt.datetime) and (
        cell.tzinfo or cell.microsecond % 1000 or getattr(cell, "nanosecond", 0)
    ):
        return False
    return isinstance(cell, dt.date) and cell.year in _EXCEL_YEARS


def _is_excel_number(cell: Any) -> bool:
    """A workbook's numbers have 15 digits."""
    if isinstance(cell, Decimal):
        return Decimal(f"{float(cell):.15g}") == cell
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int) and abs(cell) < _EXCEL_EXACT


def _write_about(book: Any, lines: Sequence[tuple[str, Any]]) -> None:
    sheet = book.add_worksheet("About")
    sheet.set_column(0, 0, 30, book.add_format({"bold": True, "valign": "top", "text_wrap": True}))
    sheet.set_column(1, 1, 90, book.add_format({"align": "left", "text_wrap": True}))
    rows, step = itertools.count(), EXCEL_CHARACTERS // 2
    for title, value in lines:
        parts = [value]
        if isinstance(value, str) and value:  # A long text goes on in the rows below.
            parts = [value[start : start + step] for start in range(0, len(value), step)]
        for at, part in enumerate(parts):
            _put(sheet, row := next(rows), 0, "" if at else title)
            _put(sheet, row, 1, part)


def _put(sheet: Any, row: int, column: int, cell: Any) -> None:
    """Write a cell, never as a formula or a link. What a workbook would round becomes text."""
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif _is_excel_number(cell):
        sheet.write_number(row, column, float(cell))
    elif (text := encodable(as_text(cell))).startswith("<r>") and text.endswith("</r>"):
        # write_string would take it for markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text)
