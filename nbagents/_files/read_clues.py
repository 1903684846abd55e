"""Signs in a table's cells that a row is, or is not, its header."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence

Row = list[str]

_DATE = re.compile(
    r"(?:(?:19|20)\d\d(?:[-/]\d\d){0,2}|\d\d?[-/.]\d\d?[-/.]\d{2,4})(?:[T ]\d[\w\s:.+-]*)?"
    r"|(?:\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,)[ -]\d{2,4}"
)
_NUMBER = re.compile(r"[\s(−$€£¥₹+-]*\d[\d\s.,:/'+-]*(?:[%$€£)]|[AP]M|[A-Z]{3})?")
_ADDRESS = re.compile(r"https?://\S+|[^\s@]+@[^\s@.]+\.\S+|[\w/\\:-]+\.(?:pdf|png|jpe?g|txt|py|md)")
_USUAL_NAME = re.compile(
    r"(?:\w+[ _])?(?:id|name|text|title|date|type)s?|(?:\w+_|customer |product |user )?"
    r"(?:comment|description|feedback|review|message|question|answer|response|note)s?",
    re.IGNORECASE,
)
_MISSING = {"", "-", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "tbd", "tbc"}
_QUALTRICS = {("ResponseId", "Response ID"), ("StartDate", "Start Date"), ("V1", "ResponseID")}
_LONGEST_VALUE = 200


def survey_rows(names: Row, below: Sequence[Row]) -> int:
    """Count the further header rows that Qualtrics or SurveyMonkey put under the names."""
    for at, row in enumerate(below[:2]):
        if any(re.match(r"""\{["']ImportId["']""", cell) for cell in row):
            return at + 1
    if not below:
        return 0
    kinds = {"Response", "Open-Ended Response"} & set(below[0])
    monkey = kinds and names[0] and not below[0][0] and all(row[0] for row in below[1:])
    return int(bool(monkey or _QUALTRICS & set(zip(names, below[0], strict=False))))


def _words_over_values(row: Row, below: Sequence[Row]) -> int:
    """Count the cells that are words, above a column of nothing but numbers or dates."""
    return sum(
        not _kind(cell) and len(cells) > 1 and all(map(_kind, cells))
        for cell, cells in _columns(row, below)
    )


def has_names(row: Row, below: Sequence[Row]) -> bool:
    """Say if anything speaks for a row being the header."""
    return has_usual_name(row) or _words_over_values(row, below) > 0


def has_usual_name(row: Row) -> bool:
    return any(_USUAL_NAME.fullmatch(cell.strip()) for cell in row)


def is_second_header(names: Row, row: Row, below: Sequence[Row], *, sure: bool) -> bool:
    """Say if a row holds names, labels or units. ``sure`` says that ``names`` is a header."""
    # One word above numbers is usual in a row too, as in "free".
    words = _words_over_values(row, below)
    pairs = zip(map(str.casefold, names), map(str.casefold, row), strict=False)
    labels = any(cell.startswith(("(", "[")) or name in cell.split() for name, cell in pairs)
    return words > (sure and not labels)


def is_data(row: Row, below: Sequence[Row]) -> bool:
    """Say if the row that would be the header looks like the rows under it."""
    columns = _columns(row, below)
    if len(row) > 1 and row == [str(at) for at in range(len(row))]:  # as pandas numbers columns
        return all(_kind(cell) for _, cells in columns for cell in cells)
    for cell, cells in columns:
        if (kind := _kind(cell)) and 2 * sum(_kind(c) == kind for c in cells) >= len(cells):
            return True
    return not has_names(row, below) and (
        _has_gap(row, below)
        or any(_reads_alike(cell, cells, alone=len(row) == 1) for cell, cells in columns if cells)
    )


def _has_gap(row: Row, below: Sequence[Row]) -> bool:
    """Say if a cell is missing above a filled column, other than the index that pandas writes."""
    levels = next((at for at, cell in enumerate(row) if cell), 0)
    labels = [",".join(r[:levels]) for r in below]
    is_index = len(set(labels)) == len(labels) or all(map(_kind, labels))
    return any(
        row[at].strip().lower() in _MISSING and any(r[at].strip() for r in below if at < len(r))
        for at in range(levels if is_index else 0, len(row))
    )


def _reads_alike(text: str, cells: list[str], *, alone: bool) -> bool:
    if text in cells or (len(text) < _LONGEST_VALUE and _ADDRESS.fullmatch(text)):
        return True
    if re.search(r"\d", text) and len({re.sub(r"\d+", "0", c) for c in (text, *cells)}) == 1:
        return True
    if text.endswith(("?", ":", "？")):
        return any(cell.endswith(text[-1]) for cell in cells)
    if text.endswith(("!", "。", "！")) or len(text) > 40:
        return True
    words, usual = len(text.split()), statistics.median(len(cell.split()) for cell in cells)
    return words > (1 if alone or text.endswith(".") else 2) and usual > 1


def _columns(row: Row, below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Pair each of a row's cells with those under it, leaving out all that are missing."""
    columns = ([r[at].strip() for r in (row, *below) if at < len(r)] for at in range(len(row)))
    return [
        (cell, [c for c in cells if c.lower() not in _MISSING])
        for cell, *cells in columns
        if cell.lower() not in _MISSING
    ]


def _kind(cell: str) -> str | None:
    if len(cell) > _LONGEST_VALUE:
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else None
