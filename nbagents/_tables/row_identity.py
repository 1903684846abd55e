"""Knowing a row again in another frame, even among rows with the same text."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import pandas as pd

from nbagents._core.values import Json, digest, dumps
from nbagents._tables import matching


class RowIdentities:
    """A frame's rows, known by what the model saw, then by id, other cells and index."""

    def __init__(self, texts: matching.Columns, seen: Sequence[str], id_column: str | None) -> None:
        self._texts, self._seen = texts, list(seen)
        self._names = [name for name in texts if isinstance(name, str)]
        self._others = [id_column] if id_column else [n for n in self._names if n not in seen]
        self._groups: dict[tuple[Hashable, ...], dict[str, list[int]]] = {}

    @classmethod
    def of_frame(
        cls, frame: pd.DataFrame, seen: Sequence[str], id_column: str | None = None
    ) -> RowIdentities:
        return cls(matching.of_frame(frame, frame.columns), seen, id_column)

    def describe(self, row: int) -> Json:
        """Return digests by which ``locate`` finds the row."""
        cells = {name: self._digest(row, [name]) for name in self._others}
        found = {"by": self._seen, "seen": self._digest(row, self._seen), "cells": cells}
        twins = self._twins(row)
        index = self._digest(row, [matching.INDEX]) if len(twins) > 1 else None
        equal = len(self._rows(self._seen)[self._digest(row, self._seen)])
        return found | {"index": index, "repeated": equal > 1}

    def locate(self, descriptions: Sequence[Json]) -> list[int | None]:
        return [rows[0] if len(rows) == 1 else None for rows in map(self._fitting, descriptions)]

    def ambiguous(self, descriptions: Sequence[Json]) -> int:
        return sum(len(self._fitting(description)) > 1 for description in descriptions)

    def key(self, row: int) -> str:
        names: list[Hashable] = [*self._seen, *self._others]
        return self._digest(row, [*names, matching.INDEX] if self._twins(row)[1:] else names)

    def _fitting(self, wanted: Json) -> list[int]:
        if not set(wanted["by"]) <= set(self._names):
            return []
        rows = self._rows(wanted["by"]).get(wanted["seen"], [])
        for name, cell in wanted["cells"].items():
            # Where a text is not repeated, an edited cell beside it leaves it the same row.
            telling = wanted["repeated"] or len(rows) > 1 or self._others == [name]
            if name in self._texts and telling:
                rows = list(set(rows).intersection(self._rows([name]).get(cell, ())))
        if wanted["index"]:
            return list(
                set(rows).intersection(self._rows([matching.INDEX]).get(wanted["index"], ()))
            )
        return rows

    def _twins(self, row: int) -> list[int]:
        names = [*self._seen, *self._others]
        return self._rows(names)[self._digest(row, names)]

    def _rows(self, names: Sequence[Hashable]) -> dict[str, list[int]]:
        if tuple(names) not in self._groups:
            groups = self._groups[tuple(names)] = {}
            for row in range(len(self._texts[matching.INDEX])):
                groups.setdefault(self._digest(row, names), []).append(row)
        return self._groups[tuple(names)]

    def _digest(self, row: int, names: Sequence[Hashable]) -> str:
        return digest(dumps([self._texts[name][row] for name in names]))
