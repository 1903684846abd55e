"""The rows that shape a codebook, and the fresh rows that test it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from nbagents._core.template import Template
from nbagents._core.values import Json, as_text, digest, dumps, empty_cell
from nbagents._tables import cells

LEAST_FRESH = 10
FRESH_ONE_IN = 4


@dataclass(frozen=True)
class Row:
    """The cells that the model sees, and how many drawn rows have them."""

    cells: Json
    count: int

    @property
    def text(self) -> str:
        return as_text(*self.cells.values()) if len(self.cells) == 1 else dumps(self.cells)


@dataclass(frozen=True)
class Sample:
    """Rows drawn at random, each text once. No ``fresh`` text is among the ``shaping`` ones."""

    shaping: list[Row]
    fresh: list[Row]
    empty: int  # rows of the frame

    @classmethod
    def of(cls, frame: pd.DataFrame, template: Template, n: int, seed: int) -> Sample:
        """Draw by a digest of each row's cells, so that the frame's order plays no part."""
        spellings: dict[str, Json] = {}
        copies, draws = Counter[str](), []
        for values in zip(*(cells.values(frame[name]) for name in template.seen), strict=True):
            if all(map(empty_cell, values)):
                continue
            key = dumps([" ".join(as_text(value).split()).casefold() for value in values])
            row = dict(zip(template.seen, values, strict=True))
            spellings[key] = min(spellings[key], row, key=dumps) if key in spellings else row
            copies[key] += 1
            draws.append((digest(f"{seed} {copies[key]} {key}"), key))
        drawn = Counter[str]()
        for _, key in sorted(draws):
            if key not in drawn and len(drawn) == n:
                break
            drawn[key] += 1
        rows = [Row(spellings[key], count) for key, count in drawn.items()]
        fresh = len(rows) // FRESH_ONE_IN
        cut = len(rows) - (fresh if fresh >= LEAST_FRESH else 0)
        return cls(rows[:cut], rows[cut:], len(frame) - len(draws))
