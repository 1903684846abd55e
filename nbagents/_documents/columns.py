"""Text that stands side by side: the cells of a table, and columns of prose."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

from nbagents._documents.reading_order import Line, Word, box_of, is_figure, text_of

_APART = 0.8  # of a word's height. A wider space parts two cells.
_WIDEST = 400  # characters in a line that is laid out

Row = list[Line]  # a line's cells


def laid_out(lines: Sequence[Line]) -> str:
    """Return the text. Spaces keep cells in their columns, unless every row has the same ones."""
    rows = [_cells(line) for line in lines]
    table = [row for row in rows if len(row) > 1]
    starts = _starts(table)
    if len(table) < 2 or all(_filled(row, starts) == [*range(len(row))] for row in table):
        return text_of(lines)
    placed = [sorted(map(_joined, row), key=lambda cell: cell.left) for row in rows]
    page = box_of([cell for row in placed for cell in row])
    pairs = (pair for row in placed for pair in itertools.pairwise(row))
    step = min((after.left - cell.left) / (len(cell.text) + 2) for cell, after in pairs)
    usual = sorted((w.right - w.left) / len(w.text) for line in lines for w in line)
    step = max(min(step, usual[len(usual) // 2]), (page.right - page.left) / _WIDEST, 0.01)
    found = []
    for row in placed:
        text = ""
        for cell in row:
            text = (text and f"{text} ").ljust(round((cell.left - page.left) / step)) + cell.text
        found.append(text)
    return "\n".join(found)


def has_empty_cell(lines: Sequence[Line]) -> bool:
    """Say if a figure or a tick follows an empty cell, so that only its place gives its column."""
    for rows in _runs(lines):
        starts, fullest = _starts(rows), max(map(len, rows))
        for row in (row for row in rows if len(row) < fullest):
            steps = zip(itertools.pairwise(_filled(row, starts)), row[1:], strict=True)
            after_gaps = (cell for (one, other), cell in steps if other - one > 1)
            if any(is_figure(cell) or len(text_of([cell])) <= 3 for cell in after_gaps):
                return True
    return False


def parted(lines: Sequence[Line], *, only_prose: bool = True) -> list[Line]:
    """Give column by column what was drawn line by line across the columns."""
    found: list[Line] = []
    for rows in _runs(lines):
        starts, columns = _starts(rows), dict[int, list[Line]]()
        for row in rows:
            cells = zip(_filled(row, starts), row, strict=True)
            for column, own in itertools.groupby(cells, lambda cell: cell[0]):
                columns.setdefault(column, []).append([word for _, cell in own for word in cell])
        if len(columns) > 1 and (not only_prose or all(map(_is_prose, columns.values()))):
            found += itertools.chain(*columns.values())
        else:
            found += ([*itertools.chain(*row)] for row in rows)
    return found


def _is_prose(lines: Sequence[Line]) -> bool:
    """Its lines break off in mid-sentence. Those of a table are short, or each is whole."""
    running = (
        len(line) >= (4 if line[0].text[0].islower() else 8) and line[-1].text[-1] not in ".?:"
        for line in lines
    )
    return len(lines) >= 3 and sum(running) >= len(lines) / 2


def _cells(line: Line) -> Row:
    found = [[line[0]]]
    for one, other in itertools.pairwise(line):
        space = max(other.left - one.right, one.left - other.right)
        if space > _APART * max(one.top - one.bottom, other.top - other.bottom):
            found.append([])
        found[-1].append(other)
    return found


def _joined(cell: Line) -> Word:
    return box_of(cell)._replace(text=text_of([cell]))


def _runs(lines: Sequence[Line]) -> Iterator[list[Row]]:
    """Group lines, from one that has several cells to the next that runs across them."""
    rows: list[Row] = []
    last: list[Word] = []  # the cells of the latest row that has several
    for row in map(_cells, lines):
        boxes = [box_of(cell) for cell in row]
        spans = (sum(box.left < c.right and c.left < box.right for c in last) for box in boxes)
        if rows and (not last or (len(row) == 1 and next(spans) > 1)):
            yield rows
            rows, last = [], []
        rows.append(row)
        last = boxes if len(row) > 1 else last
    if rows:
        yield rows


def _starts(rows: Sequence[Row]) -> list[float]:
    """Return where each column but the first begins. No cell reaches from one into the next."""
    cells = (box_of(cell) for row in rows if len(row) > 1 for cell in row)
    spans = sorted((cell.left, cell.right) for cell in cells)
    reached = itertools.accumulate((right for _, right in spans), max)
    return [left for (left, _), end in zip(spans[1:], reached, strict=False) if left > end]


def _filled(row: Row, starts: Sequence[float]) -> list[int]:
    return [bisect.bisect(starts, (box.left + box.right) / 2) for box in map(box_of, row)]
