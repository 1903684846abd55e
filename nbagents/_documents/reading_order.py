"""A page's lines in the order in which a person reads them.

The order of drawing is right in most PDFs, and knows their columns and cells better than geometry
does. So it is changed only where the lines' places contradict it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_LINES = 3_000  # on a page. Each is compared with every other.
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_MOSTLY = 0.6
_CELL_WORDS = 5  # A longer line is prose.


class Word(NamedTuple):
    """Text and its box, in points from the page's lower left corner as the text is read."""

    text: str
    left: float
    bottom: float
    right: float
    top: float


Line = list[Word]


def text_of(lines: Sequence[Line]) -> str:
    return "\n".join(" ".join(word.text for word in line) for line in lines)


def ordered(lines: Sequence[Line]) -> list[Line]:
    """Return lines that are given as they were drawn."""
    return _sorted(_with_values_in_their_rows(lines)) if len(lines) > 1 else list(lines)


def with_entries(lines: Sequence[Line], entries: Sequence[Word]) -> list[Line]:
    """Put what was entered in a form among the words of its row, or on a line of its own."""
    found = [list(line) for line in lines]
    places = _Places(found)
    alone: list[Line] = []
    for entry in sorted(entries, key=lambda word: (-word.top, word.left)):
        if (row := places.nearest_in_row(entry)) is not None:
            _insert(found[row], entry)
        elif alone and _middle(alone[-1][0]) > entry.bottom and entry.top > _middle(alone[-1][0]):
            _insert(alone[-1], entry)
        else:
            alone.append([entry])
    return _sorted([*found, *alone]) if alone else found


class _Places:
    """The boxes of some lines."""

    def __init__(self, lines: Sequence[Line]) -> None:
        boxes = np.array([box_of(line)[1:] for line in lines], dtype=np.float32).reshape(-1, 4)
        self.left, self.bottom, self.right, self.top = boxes.T
        self.middle = (self.bottom + self.top) / 2

    def in_row(self, word: Word) -> Any:
        reach = np.maximum(self.top - self.bottom, word.top - word.bottom) / 2
        return abs(self.middle - _middle(word)) < reach

    def nearest_in_row(self, word: Word) -> int | None:
        row = np.flatnonzero(self.in_row(word))
        apart = np.maximum(self.left[row] - word.right, word.left - self.right[row])
        return int(row[apart.argmin()]) if row.size else None

    def rows_spanned(self, block: Sequence[int]) -> int:
        """Count a block's lines, and one more if it skips a row, as a column with an empty cell."""
        spaces = ((self.bottom[one], self.top[other]) for one, other in itertools.pairwise(block))
        skips = any(((self.middle < high) & (self.middle > low)).any() for high, low in spaces)
        return len(block) + skips

    def blocks(self) -> Any:
        """Number each run of lines that were drawn in turn, and lie one over the other."""
        apart = (self.left[1:] >= self.right[:-1]) | (self.right[1:] <= self.left[:-1])
        rises = np.diff(self.middle) > 0
        apart[1:] |= rises[1:] & ~rises[:-1]  # back to the top
        return np.concatenate([[0], np.cumsum(apart)])


def box_of(line: Line) -> Word:
    _, left, bottom, right, top = zip(*line, strict=True)
    return Word("", min(left), min(bottom), max(right), max(top))


def _middle(word: Word) -> float:
    return (word.bottom + word.top) / 2


def _insert(line: Line, new: Word) -> None:
    line.insert(next((at for at, word in enumerate(line) if word.left > new.left), len(line)), new)


def _with_values_in_their_rows(lines: Sequence[Line]) -> list[Line]:
    """Join the values that were drawn apart from their labels, as in a filled template."""
    places, homes = _Places(lines), dict[int, int]()
    blocks, figures = places.blocks(), np.array([is_figure(line) for line in lines])
    for block, group in itertools.groupby(range(len(lines)), blocks.__getitem__):
        members, labels, values = list(group), {}, 0
        rows = places.rows_spanned(members)
        for at in members:
            box = box_of(lines[at])
            row = np.flatnonzero(places.in_row(box))
            before = row[places.left[row] < box.left - 1]
            if not before.size:
                continue
            labels[at] = label = int(before[places.left[before].argmax()])
            words = [word.text for word in lines[label] if word.left < box.left]
            # A cell that follows a cell of several lines is in its place already.
            in_turn = len(members) == 1 and blocks[label] == block - 1
            asks = "".join(words).rstrip("_.").endswith(":")
            wrapped = lines[at][0].text[0].islower()
            # A column of words is part of a table if it has figures or two more columns beside it.
            tabular = (rows >= 3 and figures[row].any()) or (
                rows >= 4 - figures[members].any() and len(row) >= 3 and not wrapped
            )
            short = max(len(lines[at]), len(words)) <= _CELL_WORDS
            in_table = short and (tabular or label in homes)
            values += bool(asks or in_table or (not in_turn and figures[at]))
        if values >= _MOSTLY * len(members):
            homes |= labels
    found = {at: list(line) for at, line in enumerate(lines)}
    for at in sorted(homes, key=lambda at: -places.left[at]):
        for word in found.pop(at):
            _insert(found[homes[at]], word)
    return list(found.values())


def is_figure(line: Line) -> bool:
    text = "".join(word.text for word in line)
    return sum(map(str.isdigit, text)) > sum(map(str.isalpha, text)) / 2


def _sorted(lines: Sequence[Line]) -> list[Line]:
    """Put each line after those that are above it or to its left, and else as it was drawn."""
    places = _Places(lines)
    left, right, middle = places.left, places.right, places.middle
    before = (left[:, None] < right) & (right[:, None] > left) & (middle[:, None] > places.top)
    if not _RIGHT_TO_LEFT.search(text_of(lines)):
        level = (places.bottom[:, None] < middle) & (places.top[:, None] > middle)
        across = right - left > places.top - places.bottom  # Vertical writing starts at the right.
        before |= level & (right[:, None] <= left) & across & across[:, None]
    upwards = np.sign(np.diff(middle)).sum() > 0
    rank = np.argsort(np.argsort(-middle, kind="stable")) if upwards else np.arange(len(lines))
    blocks, waits, unread = places.blocks(), before.sum(axis=0), np.ones(len(lines), dtype=bool)
    order: list[int] = []
    for _ in lines:
        free = unread & (waits <= 0)
        same = free & (blocks == blocks[order[-1]]) if order else free
        choices = np.flatnonzero(same if same.any() else free if free.any() else unread)
        order.append(at := int(choices[rank[choices].argmin()]))
        unread[at] = False
        waits -= before[at]
    return [lines[at] for at in order]
