"""Knowing a row again in another frame or job, so that what a person entered stays on it.

Three rules find it, each among the rows that the one before has left: the text that the model saw
with the row's id, the other columns, and the index label. A description holds only digests,
from which short cells can be guessed, so it is sealed before it is stored.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core.records import JobInfo
from nbagents._core.row_locks import SHORT
from nbagents._core.state import JobState
from nbagents._core.template import ATTACHMENTS
from nbagents._core.values import Json, digest, dumps
from nbagents._tables import matching, ownership
from nbagents._tables.layout import Layout
from nbagents._tables.matching import INDEX, SOURCE_ID, Columns

ABSENT, UNSURE, EDITED = -1, -2, -3  # EDITED: its id is here, with another text
LANDMARKS = 8
_MOST_COLUMNS, _SHORTEST_NAME = 30, 6
_Marks = dict[Hashable, str]  # a digest of some cells of one row, by column


class RowIdentities:
    """The rows of one frame or job, to describe and to find by a description.

    ``files`` has a digest of each row's attachments: a path says nothing of what is in its file.
    """

    def __init__(
        self,
        columns: Columns,
        seen: Sequence[str],
        written: Collection[str],
        id_column: Hashable,
        files: Sequence[str] = (),
    ) -> None:
        self._files = files
        self._columns, self._seen, self._size = columns, sorted(seen), len(columns[INDEX])
        self._id = id_column if id_column in columns else None
        inputs = [name for name in columns if isinstance(name, str) and name not in written]
        self._others = [name for name in inputs if name not in seen]
        self._positional = all(label == str(row) for row, label in enumerate(columns[INDEX]))
        self.texts = functools.cache(self._read_texts)
        self.marks = functools.cache(lambda name: list(map(mark_of, self.cells(name))))
        self._groups = functools.cache(self._group)
        self._prefixes = functools.cache(self._read_prefixes)
        self._by_index = functools.cache(self._texts_by_index)
        self._telling = functools.cache(self._tell_apart)

    @classmethod
    def of_frame(
        cls,
        frame: pd.DataFrame,
        seen: Sequence[str],
        id_column: str | None = None,
        files: Sequence[str] = (),
    ) -> RowIdentities:
        """The frame's columns must be named by text."""
        names = list(frame.columns)
        return cls(
            matching.of_frame(frame, names), seen, ownership.bookkeeping(names), id_column, files
        )

    @classmethod
    def of_job(cls, state: JobState, changed: Mapping[int, Json] | None = None) -> RowIdentities:
        """``changed`` has cells, by row, that take the place of the stored ones."""
        layout = Layout.of(state.info)
        columns = {name: list(texts) for name, texts in matching.of_job(state).items()}
        for row, values in (changed or {}).items():
            for name, value in values.items():
                columns[name][row] = matching.comparable(value)
        return cls(
            columns, layout.template.seen, written_by(state.info), SOURCE_ID, files_of(state)
        )

    def masked(self) -> list[Any]:
        """Return the rows as JSON without a cell's text. Masked rows know only each other."""
        columns = [
            [name, texts if name == INDEX and self._positional else list(map(_masked, texts))]
            for name, texts in self._columns.items()
        ]
        written = [name for name in self._columns if name not in self._others]
        return [columns, self._seen, written, self._id, self._files]

    @classmethod
    def of_masked(cls, masked: list[Any]) -> RowIdentities:
        return cls(dict(masked[0]), *masked[1:])

    def __len__(self) -> int:
        return self._size

    def has(self, names: Collection[str]) -> bool:
        return all(name in self._columns for name in names)

    def are_one(self, a: Json, b: Json) -> bool:
        """Say if two descriptions that find one row are surely of one row. In a table that lacks
        some of their columns, those of two people may meet."""
        keys = {*a["keys"]} & {*b["keys"]}
        return any(a["cells"][name] == b["cells"][name] for name in keys) or all(
            self.has(at["cells"]) and ("id" not in at or self._id is not None) for at in (a, b)
        )

    def cells(self, name: Hashable) -> Sequence[str]:
        """Return a column's texts, also of ``INDEX`` or ``SOURCE_ID``, or none if it is absent."""
        return self._columns.get(self._id if name == SOURCE_ID else name, ())

    def is_short(self, row: int, by: Sequence[str]) -> bool:
        return all(len(self._columns[name][row]) < SHORT for name in by)

    def may_name_people(self, name: Hashable) -> bool:
        """Say if a column has a cell that could be someone's number, and could be guessed."""
        cells = () if name == INDEX and self._positional else self.cells(name)
        return any(_SHORTEST_NAME <= len(c) < SHORT and not is_measurement(c) for c in cells)

    def parts(self) -> list[Hashable]:
        """Return all that tells equal texts apart."""
        return [SOURCE_ID, *self._others[:_MOST_COLUMNS], INDEX]

    def describe(self, row: int, by: Sequence[str] | None = None) -> Json:
        """Describe a row, as known ``by`` these columns or else by those that the model saw."""
        names = tuple(self._seen if by is None else sorted(by))
        text = self.texts(names)[row]
        telling = self._telling(names, text)
        others = [
            n for n in dict.fromkeys([*self._keys, *telling, *self._others]) if n not in names
        ]
        cells = {name: self.marks(name)[row] for name in others[:_MOST_COLUMNS]}
        found = {
            "by": list(names),
            "text": text,
            "cells": cells,
            "keys": [name for name in self._keys if name in cells],
            "telling": [name for name in telling if name in cells],
            "equal": len(self._groups(names, tuple(cells))[text, *cells.values()]),
            "label": self.marks(INDEX)[row],
        }
        if self._files:
            found["files"] = self._files[row]
        if self._positional:
            found["above"] = self._prefixes(names)[row]
        if len(twins := self._groups(names, ())[text,]) > 1:
            found["others"] = self._landmarks(row, names)
            found["twins"] = [
                [self.marks(name)[twin] for name in telling if name in cells]
                for twin in twins[: LANDMARKS if telling else 0]
                if twin != row
            ]
        if self._id is not None and self._columns[self._id][row]:
            found["id"] = self.marks(self._id)[row]
        return found

    def key(self, row: int) -> str:
        """Return text that no other row has, and that a shuffle or a filter leaves as it is."""
        return self._row_keys[row]

    def find(self, known: Json) -> int:
        """Return a description's row, or ``ABSENT``, ``UNSURE`` or ``EDITED``."""
        row = self._by_text_and_id(known)
        if "files" not in known or not self._files:
            return row
        if row >= 0:
            return row if self._files[row] == known["files"] else EDITED
        return UNSURE if row == ABSENT and known["files"] in self._files else row  # a new name

    def _by_text_and_id(self, known: Json) -> int:
        if not self.has(known["by"]):
            return ABSENT
        cells: _Marks = {n: mark for n, mark in known["cells"].items() if n in self._columns}
        if "id" not in known or self._id is None:
            return self._by_columns(known, cells)
        named = {self._id: known["id"]}
        if rows := self._equal(known, named | cells) or self._equal(known, named):
            return self._among(known, rows, told_apart=True)
        return EDITED if ("", known["id"]) in self._groups((), (self._id,)) else ABSENT

    def _by_columns(self, known: Json, cells: _Marks) -> int:
        """Go by all of them or, if some have changed, by those that named it or told it apart."""
        twins, keys = self._equal(known, {}), [name for name in known["keys"] if name in cells]
        telling = {name: cells[name] for name in known["telling"] if name in cells}
        rows = self._equal(known, cells)
        if twins and not rows and keys:
            votes = Counter(row for name in keys for row in self._equal(known, {name: cells[name]}))
            alone = len(twins) == 1 and not known["telling"]
            rows = [row for row, count in votes.items() if alone or 2 * count > len(keys)]
            if not rows:  # Another customer with the same words, or this one under a new number.
                return UNSURE if votes or alone else ABSENT
        elif twins and not rows and not (rows := self._equal(known, telling)):
            return self._despite_cells(known, twins)
        told_apart = bool(keys) or len(telling) == len(known["telling"]) or "id" in known
        return self._among(known, rows, told_apart=told_apart) if rows else ABSENT

    def _among(self, known: Json, rows: list[int], *, told_apart: bool) -> int:
        alone = told_apart and len(rows) == known["equal"] == 1
        return rows[0] if alone else self._by_label(known, rows)

    def _equal(self, known: Json, marks: _Marks) -> list[int]:
        """Return the rows with a description's text and these cells."""
        groups = self._groups(tuple(known["by"]), tuple(marks))
        return groups.get((known["text"], *marks.values()), [])

    def _by_label(self, known: Json, rows: list[int]) -> int:
        """Choose among rows that are equal in every column. A reset index says nothing."""
        by = tuple(known["by"])
        labelled = [row for row in self._equal(known, {INDEX: known["label"]}) if row in rows]
        if self._positional and "above" in known:
            labelled = [row for row in labelled if self._prefixes(by)[row] == known["above"]]
        texts = self._by_index(by)
        if any(text not in texts.get(at, {text}) for at, text in known.get("others", {}).items()):
            return UNSURE
        if len(labelled) == 1:
            return labelled[0]
        return UNSURE if labelled or self._positional or known["equal"] == 1 else ABSENT

    def _despite_cells(self, known: Json, twins: list[int]) -> int:
        """No row has the cells that told it from its twins: it is gone, or they were recomputed."""
        by, telling = tuple(known["by"]), tuple(known["telling"])
        row = self._by_label(known, twins)
        groups = self._groups(by, telling) if self.has(telling) else {}
        if any((known["text"], *marks) in groups for marks in known.get("twins", ())):
            return UNSURE if row >= 0 else ABSENT
        texts, others = set().union(*self._by_index(by).values()), known.get("others", {})
        same_table = 4 * sum(text in texts for text in others.values()) >= 3 * len(others)
        return row if same_table else ABSENT

    def _landmarks(self, row: int, by: tuple[str, ...]) -> dict[str, str]:
        """Return the text under some other labels. If that changes, the rows were numbered anew."""
        return {self.marks(INDEX)[at]: self.texts(by)[at][:6] for at in self._around(row)}

    def _around(self, row: int) -> list[int]:
        return landmarks(row, self._size)

    def _texts_by_index(self, by: tuple[str, ...]) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for label, text in zip(self.marks(INDEX), self.texts(by), strict=True):
            found.setdefault(label, set()).add(text[:6])
        return found

    @functools.cached_property
    def _keys(self) -> list[str]:
        """The other columns that could name the rows: no value twice, and no measurement."""
        return [
            name
            for name in self._others
            if len(values := set(self._columns[name])) == self._size > 1
            if not any(map(is_measurement, values))
        ]

    @functools.cached_property
    def _row_keys(self) -> list[str]:
        texts = self.texts(tuple(self._seen))
        tried: list[list[Hashable]] = [[self._id] if self._id is not None else [*self._keys[:1]]]
        tried += [[*self._others], [*self._others, INDEX]]
        keys: list[str | None] = [None] * self._size
        for names in tried:
            marks = list(zip(texts, *map(self.marks, names), strict=True))
            counts, repeats = Counter(marks), Counter[tuple[str, ...]]()
            for row, mark in enumerate(marks):
                if keys[row] is None and (counts[mark] == 1 or INDEX in names):
                    repeats[mark] += 1
                    keys[row] = digest(dumps([mark, repeats[mark]]))
            if None not in keys:
                break
        return list(map(str, keys))

    def _read_texts(self, by: tuple[str, ...]) -> list[str]:
        rows = zip(*(self._columns[name] for name in by), strict=True)
        return [digest(dumps(row)) for row in rows] if by else [""] * self._size

    def _group(
        self, by: tuple[str, ...], names: tuple[Hashable, ...]
    ) -> dict[tuple[str, ...], list[int]]:
        groups: dict[tuple[str, ...], list[int]] = {}
        for row, key in enumerate(zip(self.texts(by), *map(self.marks, names), strict=True)):
            groups.setdefault(key, []).append(row)
        return groups

    def _read_prefixes(self, by: tuple[str, ...]) -> list[str]:
        """Digest each row with all above it. While that holds, so does its position."""
        return list(itertools.accumulate(self.texts(by), lambda a, b: digest(a + b)))

    def _tell_apart(self, by: tuple[str, ...], text: str) -> list[str]:
        """Return the other columns in which the rows with this text differ."""
        twins = self._groups(by, ())[text,]
        return [n for n in self._others if len({self._columns[n][row] for row in twins}) > 1]


def landmarks(row: int, size: int) -> list[int]:
    near = range(max(0, row - LANDMARKS // 2), min(size, row + LANDMARKS // 2 + 1))
    return [at for at in (*near, *range(0, size, -(-size // LANDMARKS))) if at != row]


def indexed(contents: Sequence[str], index: Sequence[str]) -> list[str]:
    """Return each row's digest. Among equal rows, it is one that has the row's label too."""
    counts, repeats = Counter(contents), Counter[tuple[str, str]]()
    keys = []
    for content, label in zip(contents, index, strict=True):
        if counts[content] > 1:
            repeats[content, label] += 1
            content = digest(dumps([content, label, repeats[content, label]]))
        keys.append(content)
    return keys


def written_by(info: JobInfo) -> set[str]:
    """Return the columns of a job's input that hold results."""
    layout = Layout.of(info)
    return {*layout.owners, *layout.replaceable, *ownership.bookkeeping(info.headers)}


def files_of(state: JobState) -> list[str]:
    if not Layout.of(state.info).template.files:
        return []
    return [files_mark(json.loads(text)[ATTACHMENTS]) for text in state.items.rows]


def files_mark(references: Sequence[Json]) -> str:
    return mark_of(" ".join(one["digest"] for one in references))


def is_measurement(cell: str) -> bool:
    return "." in cell and cell.replace(".", "").lstrip("-").isdigit()


def _masked(cell: str) -> str:
    return cell and (f"0.{int(mark_of(cell), 16)}" if is_measurement(cell) else mark_of(cell))


def mark_of(cell: str) -> str:
    """A trip through a CSV file may take the zeros from the front of a number."""
    text = cell.lstrip("0") or "0" if cell.isdigit() else cell
    return hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=6).hexdigest()
