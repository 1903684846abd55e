"""Signs in a table's cells that its header is missing, or goes on below its first row."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence

Row = list[str]

# A number, an amount, a date or a time.
_VALUE = re.compile(
    r"[\s(−$€£¥₹+-]*\d[\d\s.,:/'T+-]*(?:[%$€£)Z]|[AP]M|[A-Z]{3})?\s*"
    r"|(?:\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,)[ -]\d{2,4}"
)
_ADDRESS = re.compile(r"https?://\S+|[^\s@]+@[^\s@.]+\.\S+|[\w/\\:-]+\.(?:pdf|png|jpe?g|txt|py|md)")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/]\d\d)?")
_MISSING = {"", "-", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "tbd", "tbc"}
_LONGEST_VALUE = 200


def survey_rows(names: Row, below: Sequence[Row]) -> int:
    """Count the further header rows that Qualtrics or SurveyMonkey put under the names."""
    for at, row in enumerate(below[:2]):
        if any(re.match(r"""\{["']ImportId["']""", cell) for cell in row):
            return at + 1
    if not below:
        return 0
    pairs = set(zip(names, below[0], strict=False))
    qualtrics = {("ResponseId", "Response ID"), ("StartDate", "Start Date"), ("V1", "ResponseID")}
    kinds = {"Response", "Open-Ended Response"} & set(below[0])
    return int(bool(pairs & qualtrics or (kinds and names[0] and not below[0][0])))


def label_rows(names: Row, below: Sequence[Row]) -> int:
    """Count the rows under the names that read as labels, units or notes, and not as data."""
    columns = _columns(names, below)
    starts = {at: start for at, cells in enumerate(columns) if (start := _start(cells)) is not None}
    count = min(starts.values(), default=0)
    if 0 < count <= len(below) / 2:
        last = [cells[count - 1] for cells in columns]
        recurs = any(cells[count - 1] in filter(None, cells[count:]) for cells in columns)
        if not recurs and any(last[at].lower() not in _MISSING for at in starts):
            return count
    if len(below) < 2:
        return 0
    first = [cells[0] for cells in columns]
    pairs = [(_letters(name), _letters(cell)) for name, cell in zip(names, first, strict=True)]
    echoes = sum(bool(name) and name == cell for name, cell in pairs) > 1
    asks = sum(cells[0].endswith("?") and "?" not in "".join(cells[1:]) for cells in columns) > 1
    # Under a name that spans several columns, the next row names each and has no id.
    spans = any(cell and not name for name, cell in pairs[1:])
    lacks_id = not first[0] and all(columns[0][1:]) and not any(map(_is_value, first))
    return int(echoes or asks or (spans and lacks_id))


def later_header(names: Row, below: Sequence[Row]) -> int | None:
    """Find the names of two columns under notes that have two cells too, a label and a value."""
    columns = _columns(names, below)
    for cells in columns if len(columns) == 2 else ():
        at = max((at for at, cell in enumerate(cells) if cell and not _is_value(cell)), default=-1)
        named = at >= 0 and not any(c[at].lower() in _MISSING or _is_value(c[at]) for c in columns)
        if named and sum(map(bool, cells[at + 1 :])) > max(at, 1):
            return at
    return None


def is_data(names: Row, below: Sequence[Row]) -> bool:
    """Say if the row that would be the header looks like the rows under it."""
    names = [name.strip() for name in names]
    counted = [str(number) for number in range(len(names) + 1)]
    if len(names) > 1 and names in (counted[:-1], counted[1:]):
        return False
    pairs = [
        (name, filled)
        for name, cells in zip(names, _columns(names, below), strict=True)
        if name.lower() not in _MISSING and (filled := [cell for cell in cells if cell])
    ]
    if any(not _is_value(name) and all(map(_is_value, cells)) for name, cells in pairs):
        return False
    return any(_belongs(name, cells) for name, cells in pairs)


def _belongs(name: str, cells: list[str]) -> bool:
    if _is_value(name):
        alike = _PERIOD.fullmatch if _PERIOD.fullmatch(name) else _is_value
        return 2 * sum(bool(alike(cell)) for cell in cells) > len(cells)
    if name in cells or (len(name) < _LONGEST_VALUE and _ADDRESS.fullmatch(name)):
        return True
    if re.search(r"\d", name) and len({re.sub(r"\d+", "0", c) for c in (name, *cells)}) == 1:
        return True
    words, usual = len(name.split()), statistics.median(len(cell.split()) for cell in cells)
    sentence = words > 3 or (words > 1 and name.endswith((".", "!")))
    asks = name.endswith(("?", ":")) and not any(cell.endswith("?") for cell in cells)
    return sentence and not asks and usual >= 2 and usual / 4 <= words <= usual * 4


def _columns(names: Row, rows: Sequence[Row]) -> list[list[str]]:
    return [[row[at].strip() if at < len(row) else "" for row in rows] for at in range(len(names))]


def _start(cells: list[str]) -> int | None:
    """Return where a column's numbers or dates start, if it holds nothing else from there on."""
    start = next((at for at, cell in enumerate(cells) if _is_value(cell)), len(cells))
    rest = [cell for cell in cells[start:] if cell.lower() not in _MISSING]
    return start if len(rest) > 1 and all(map(_is_value, rest)) else None


def _is_value(cell: str) -> bool:
    return len(cell) < _LONGEST_VALUE and bool(_VALUE.fullmatch(cell))


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell).casefold()
