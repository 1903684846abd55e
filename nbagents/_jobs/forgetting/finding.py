"""Which stored rows are the ones to forget.

A job may have the rows with fewer columns, other names or older values, and another person may have
written the same words. So a row is found if it has all the given cells, or else if the cells that
agree tell rows apart better than those that differ.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbagents._core.records import JobInfo
from nbagents._core.values import Json
from nbagents._store import erasing
from nbagents._store.job_file import JobFile
from nbagents._tables import matching, ownership
from nbagents._tables.layout import Layout
from nbagents._tables.matching import is_telling

_LONG = 20  # characters of a text that needs no other cell beside it
_WEIGHED = 2048  # rows, which show how well each column tells rows apart


class Found(NamedTuple):
    """A stored row. Unless it is ``sure``, it was found by ``texts``, which others may have too."""

    cells: Json
    key: str
    sure: bool
    texts: set[str]


class Finder:
    """The given rows, to look for in one job after another."""

    def __init__(self, rows: Sequence[Json]) -> None:
        self._rows = [{n: matching.comparable(cell) for n, cell in row.items()} for row in rows]
        self._holders = defaultdict[str, set[int]](set)
        for number, row in enumerate(self._rows):
            for text in filter(None, row.values()):
                self._holders[text].add(number)
        self._of_others: set[str] = set()  # the given texts that other rows have
        self._found: dict[str, dict[int, Found]] = {}

    def search(self, file: JobFile) -> None:
        info, weights, job = file.info(), dict[str, float](), None
        hits: dict[int, list[tuple[float, int, Found]]] = defaultdict(list)  # by given row
        holding: dict[int, set[str]] = {}
        for part in erasing.rows_of(file):
            parsed = [json.loads(text) for _, text, _, _ in part]
            if job is None:
                named = [(text, source) for _, text, _, source in part]
                job, weights = _Columns.of(info, named), _weights(parsed[:_WEIGHED])
            for (row, _, key, _), cells in zip(part, parsed, strict=True):
                stored = {name: matching.comparable(cells[name]) for name in info.headers}
                if not (held := self._holders.keys() & stored.values()):
                    continue
                holding[row] = telling = {text for text in held if is_telling(text)}
                for given in self._likely(held, telling):
                    if (score := _score(self._rows[given], stored, job, weights)) is not None:
                        sure = score == _EXACT or not telling
                        hits[given].append((score, row, Found(cells, key, sure, telling)))
        found = self._found[info.id] = {}
        for candidates in hits.values():  # Beside the row itself, one that is much alike is not it.
            best = max(score for score, _, _ in candidates)
            found |= {row: one for score, row, one in candidates if score == best}
        self._of_others.update(*(texts for row, texts in holding.items() if row not in found))

    def _likely(self, held: set[str], telling: set[str]) -> set[int]:
        """Return the given rows that have one of the rarest cells: a common one says little."""
        rarest = sorted(held, key=lambda text: (len(self._holders[text]), text not in telling))
        least = len(self._holders[rarest[0]])
        return set().union(
            *(self._holders[t] for t in rarest if len(self._holders[t]) <= 2 * least)
        )

    def found(self) -> dict[str, dict[int, Found]]:
        """Return the rows by job and number."""
        kept = {
            job: {row: f for row, f in rows.items() if f.sure or f.texts - self._of_others}
            for job, rows in self._found.items()
        }
        return {job: rows for job, rows in kept.items() if rows}


_EXACT = float("inf")


class _Columns(NamedTuple):
    seen: Sequence[str]
    id: str | None
    written: set[str]  # by this job or an earlier one, so the given rows may have other values

    @classmethod
    def of(cls, info: JobInfo, rows: Iterable[tuple[str, str | None]]) -> _Columns:
        layout = Layout.of(info)
        written = {*layout.fields.values(), *layout.ratings, *layout.owners}
        written |= ownership.bookkeeping(info.headers)
        return cls(layout.template.seen, matching.id_column(info.headers, rows), written)


def _weights(rows: Sequence[Json]) -> dict[str, float]:
    """Return each column's share of distinct values."""
    distinct = Counter(name for name, _ in {(n, str(v)) for row in rows for n, v in row.items()})
    return {name: count / len(rows) for name, count in distinct.items()}


def _score(
    given: dict[str, str], stored: dict[str, str], job: _Columns, weights: dict[str, float]
) -> float | None:
    """Return how well a stored row fits a given one, or None if it is another."""
    names = given.keys() - job.written
    if names and all(stored.get(name) == given[name] for name in names):
        return _EXACT if any(given[name] for name in names) else None
    compared = {name for name in names & stored.keys() if given[name] and stored[name]}
    differing = {name for name in compared if given[name] != stored[name]}
    values = set(given.values())
    renamed = {n for n, text in stored.items() if n not in given and text in values}
    equal = (compared - differing) | {name for name in renamed if is_telling(stored[name])}
    score = sum(weights[name] for name in equal) - sum(weights[name] for name in differing)
    if job.id in compared:
        readable = {*given} >= {*job.seen} != {job.id}  # A table of bare ids could be any.
        return score if job.id in equal and readable and score > -0.5 else None
    telling = [stored[name] for name in equal if is_telling(stored[name])]
    same_task = all(stored[name] in values for name in job.seen)
    enough = same_task or len(equal) > 1 or any(len(text) >= _LONG for text in telling)
    return score if telling and enough and score > 0.3 * bool(differing) else None
