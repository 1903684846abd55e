"""The rows that notes are about: all in memory, or read again and again in batches.

For a table that is read in batches, the few rows that bear on some descriptions are gathered in an
excerpt. The rules of ``RowIdentities`` then give for it what they would for the whole table.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core.records import JobInfo
from nbagents._core.values import Json, digest, encodable
from nbagents._tables import attachments, cells, matching, row_identity
from nbagents._tables.layout import Layout
from nbagents._tables.matching import INDEX, SOURCE_ID
from nbagents._tables.row_identity import LANDMARKS, RowIdentities, mark_of
from nbagents._tables.rows import source_id

By = tuple[str, ...]
_MOST_REMEMBERED = 20_000  # values of a column, to see if it repeats one


class Rows:
    """A table in memory, which is read only if a note needs it."""

    def __init__(self, headers: Collection[str], whole: Callable[[], RowIdentities]) -> None:
        self._headers, self._whole = set(headers), functools.cache(whole)

    @staticmethod
    def of(headers: Collection[str], whole: RowIdentities) -> Rows:
        return Rows(headers, lambda: whole)

    def has(self, names: Collection[str]) -> bool:
        return self._headers.issuperset(names)

    def batches(self) -> Iterable[RowIdentities]:
        return [self._whole()]

    def finder(self, descriptions: Sequence[Json]) -> RowIdentities:
        """Return rows whose ``find`` gives the place of these descriptions in the whole table."""
        return self._whole()

    def describe(self, rows: Collection[int], by: Sequence[str]) -> dict[int, Json]:
        return {row: self._whole().describe(row, by) for row in rows}


class BatchedRows(Rows):
    """A job's input, of which ``frames`` yields every row in order whenever it is called."""

    def __init__(
        self,
        info: JobInfo,
        frames: Callable[[], Iterator[pd.DataFrame]],
        id_column: str | None,
        changed: Mapping[int, Json] | None = None,
    ) -> None:
        """``changed`` has cells, by row, that take the place of the table's."""
        self._headers, self._info, self._changed = set(info.headers), info, changed or {}
        self._frames, self._id, self._template = frames, id_column, Layout.of(info).template

    def batches(self) -> Iterator[RowIdentities]:
        return (batch for _, batch in self._read())

    def finder(self, descriptions: Sequence[Json]) -> RowIdentities:
        return self._excerpt([at for at in descriptions if self.has(at["by"])])

    def describe(self, rows: Collection[int], by: Sequence[str]) -> dict[int, Json]:
        """In a large table, a column that rarely repeats a value, and never one of these rows',
        counts as naming the rows."""
        names, size, sketches = tuple(sorted(by)), 0, dict[int, Json]()
        keys = {name: set[int]() for name in self._info.headers if name not in self._not_others}
        for batch in self.batches():
            for row in (row for row in rows if 0 <= row - size < len(batch)):
                marks = {name: batch.marks(name)[row - size] for name in self._info.headers}
                sketches[row] = {
                    "by": names,
                    "text": batch.texts(names)[row - size],
                    "cells": marks,
                }
                sketches[row] |= {"label": mark_of(str(row))}
            keys = {name: seen for name, seen in keys.items() if _is_key(batch.cells(name), seen)}
            size += len(batch)
        for row, at in sketches.items():
            at["others"] = {mark_of(str(n)): "" for n in row_identity.landmarks(row, size)}
        excerpt = self._excerpt(list(sketches.values()), list(keys) if size > 1 else [])
        return {row: excerpt.describe(excerpt.places[row], by) for row in rows}

    @functools.cached_property
    def _not_others(self) -> set[str]:
        return {*row_identity.written_by(self._info), *self._template.seen}

    def _identities(self, columns: matching.Columns, files: Sequence[str] = ()) -> _Excerpt:
        written = row_identity.written_by(self._info)
        return _Excerpt(columns, self._template.seen, written, SOURCE_ID, files)

    def _read(self) -> Iterator[tuple[pd.DataFrame, _Excerpt]]:
        start = 0
        for frame in self._frames():
            frame = frame.set_axis(cells.headers(frame), axis=1)
            if len(frame):
                yield frame, (batch := self._identities(self._columns(frame, start)))
                vars(batch).clear()  # Its caches refer to it, and would wait for the collector.
            start += len(frame)

    def _columns(self, frame: pd.DataFrame, start: int) -> matching.Columns:
        def read(name: Hashable) -> list[str]:
            if name == INDEX:
                return list(map(str, range(start, start + len(frame))))
            column = str(self._id if name == SOURCE_ID else name)
            values = cells.values(frame[column], seen=column in self._template.seen)
            if name == SOURCE_ID:
                return [source_id(cell) or "" for cell in values]
            for row, changed in self._changed.items():
                if 0 <= row - start < len(frame) and column in changed:
                    values[row - start] = changed[column]
            return [encodable(matching.comparable(cell)) for cell in values]

        return _Lazy(self._names, read)

    @functools.cached_property
    def _names(self) -> list[Hashable]:
        return [*self._info.headers, INDEX, *[SOURCE_ID] * (self._id is not None)]

    def _files(self, frame: pd.DataFrame) -> list[str]:
        found: list[list[Json]] = [[] for _ in range(len(frame) if self._template.files else 0)]
        for name in self._template.files:
            named = not attachments.holds_media(name, frame[name])
            for listed, cell in zip(found, cells.held(frame[name]), strict=True):
                listed += attachments.references(name, cell, named=named, beside=None)
        return list(map(row_identity.files_mark, found))

    def _excerpt(self, descriptions: Sequence[Json], keys: Sequence[str] = ()) -> _Excerpt:
        """Keep the first few of the rows that are alike in all that the descriptions ask about."""
        wanted, alike, shared = _Wanted(descriptions), Counter[Hashable](), Counter[Any]()
        columns, files = defaultdict[Hashable, list[str]](list), list[str]()
        above: dict[By, list[str]] = {by: [] for by in wanted.texts}
        last, size, named = dict.fromkeys(above, ""), 0, False
        for frame, batch in self._read():
            attached, kept = self._files(frame), []
            for row, likeness in wanted.likenesses(batch, attached):
                if alike[likeness] < LANDMARKS:
                    alike[likeness] += 1
                    kept.append(row)
            named = named or any(batch.cells(SOURCE_ID))
            for name in self._names if kept else ():
                columns[name] += map(batch.cells(name).__getitem__, kept)
            files += [attached[row] for row in kept if attached]
            for by in above:
                chain = [*itertools.accumulate(batch.texts(by), _chained, initial=last[by])]
                above[by] += [chain[row + 1] for row in kept]
                last[by] = chain[-1]
            for name in keys:
                shared.update((name, m) for m in wanted.marks[name].intersection(batch.marks(name)))
            size += len(batch)
        names = (name for name in self._names if named or name != SOURCE_ID)
        excerpt = self._identities({name: columns[name] for name in names}, files)
        repeated = {name for (name, _), count in shared.items() if count > 1}
        excerpt.above, excerpt.size = above, size
        excerpt.keys = [name for name in keys if name not in repeated]
        return excerpt


class _Lazy(Mapping[Hashable, Sequence[str]]):
    """Columns that are read when they are first needed."""

    def __init__(self, names: Sequence[Hashable], read: Callable[[Hashable], list[str]]) -> None:
        self._names, self._read = names, functools.cache(read)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: Hashable) -> Sequence[str]:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Wanted:
    """The digests that occur in some descriptions."""

    def __init__(self, descriptions: Sequence[Json]) -> None:
        self.texts = defaultdict[By, set[str]](set)  # also the starts that landmarks have
        self.marks = defaultdict[Hashable, set[str]](set)
        self._files = {at["files"] for at in descriptions if "files" in at}
        for at in descriptions:
            others = at.get("others", {})
            self.texts[tuple(at["by"])] |= {at["text"], *others.values()}
            self.marks[INDEX] |= {at["label"], *others}
            self.marks[SOURCE_ID] |= {at["id"]} if "id" in at else set()
            twins = (zip(at["telling"], marks, strict=True) for marks in at.get("twins", ()))
            for name, mark in itertools.chain(at["cells"].items(), *twins):
                self.marks[name].add(mark)

    def likenesses(self, batch: RowIdentities, files: Sequence[str]) -> Iterator[tuple[int, Any]]:
        """Yield each row that has any of the digests, with those that it has."""
        texts = [(batch.texts(by), ours) for by, ours in self.texts.items()]
        columns = {n: (batch.cells(n), ours) for n, ours in self.marks.items() if batch.cells(n)}
        naming = [columns.pop(n) for n in (INDEX, SOURCE_ID) if self.marks[n] and n in columns]
        for row in range(len(batch)):
            found = [_among(mark_of(held[row]), ours) for held, ours in naming]
            found += [_among(held[row][:6], ours) for held, ours in texts]
            found += [_among(files[row], self._files)] if files else []
            if any(twin := [held[row] in ours for held, ours in texts]):
                found += [
                    held[row] * is_ours for (held, _), is_ours in zip(texts, twin, strict=True)
                ]
                found += [_among(mark_of(held[row]), ours) for held, ours in columns.values()]
            if any(found) or any(twin):
                yield row, tuple(found)


class _Excerpt(RowIdentities):
    """Some rows of a table that is indexed by position, with what is known of all of it."""

    above: dict[By, list[str]]
    keys: list[str]
    size: int

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._positional = True

    @functools.cached_property
    def places(self) -> dict[int, int]:
        return {int(position): row for row, position in enumerate(self.cells(INDEX))}

    def find(self, known: Json) -> int:
        row = super().find(known)
        return row if row < 0 else int(self.cells(INDEX)[row])

    @functools.cached_property
    def _keys(self) -> list[str]:
        return self.keys

    def _around(self, row: int) -> list[int]:
        position = int(self.cells(INDEX)[row])
        return [self.places[at] for at in row_identity.landmarks(position, self.size)]

    def _read_prefixes(self, by: By) -> list[str]:
        return self.above[by]


def _among(mark: str, wanted: set[str]) -> str:
    return mark if mark in wanted else ""


def _chained(above: str, text: str) -> str:
    return digest(above + text) if above else text


def _is_key(column: Sequence[str], earlier: set[int]) -> bool:
    hashes = set(map(hash, column))
    unique = len(hashes) == len(column) and earlier.isdisjoint(hashes)
    earlier.update(hashes if len(earlier) < _MOST_REMEMBERED else ())
    return unique and not any(map(row_identity.is_measurement, column))
