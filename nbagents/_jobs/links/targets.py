"""The rows that a link can lead to, and the names by which a correction knows them.

A name has a digest of the row's record, so it holds in any order and among any other rows.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import Json, digest, dumps, plain
from nbagents._jobs.links import prompt
from nbagents._tables import cells, matching

_TWIN_DIGITS = 4  # enough to tell rows with one record apart, and too few to confirm a guess


class Target(NamedTuple):
    """A record, and the positions of the rows that are meant, if their table is at hand."""

    text: str
    rows: tuple[int, ...] = ()


class Targets:
    """The records that a job shows as candidates: all that is known without their table."""

    is_whole = False

    def __init__(self, texts: Iterable[str]) -> None:
        self._given = texts

    @functools.cached_property
    def texts(self) -> list[str]:
        return [*dict.fromkeys(self._given)]

    def with_text(self, text: str) -> Target:
        return Target(text)

    def with_label(self, label: Any) -> Target:
        raise AgentsError(
            "This process has not seen the rows that the job links to. Run the call again, which "
            "asks nothing twice, and correct its job."
        )

    def has_label(self, label: Any) -> bool:
        return False

    def label(self, target: Target) -> Any:
        """Return the index label of a target that is one row, and otherwise None."""
        return None

    def search(self, query: str, most: int) -> list[Target]:
        """Return the first targets that have every word of a query."""
        words = query.casefold().split()
        found = (at for at, text in enumerate(self._searched) if all(w in text for w in words))
        return [self._at(at) for at in itertools.islice(found, most)]

    def name(self, target: Target) -> Json:
        return {"text": digest(target.text)}

    def find(self, name: Json) -> Target | None:
        at = self._by_digest.get(name["text"])
        return None if at is None else Target(self.texts[at])

    def _at(self, at: int) -> Target:
        return Target(self.texts[at])

    @functools.cached_property
    def _searched(self) -> list[str]:
        return [prompt.plainly(text).casefold() for text in self.texts]

    @functools.cached_property
    def _by_digest(self) -> dict[str, int]:
        return {digest(text): at for at, text in enumerate(self.texts)}


class TableTargets(Targets):
    """Every row of a table, whose ``columns`` the model reads."""

    is_whole = True

    def __init__(self, frame: pd.DataFrame, columns: Sequence[str]) -> None:
        self._frame, self._columns = frame, tuple(columns)
        self._rows_by = functools.cache(self._group)

    @functools.cached_property
    def texts(self) -> list[str]:
        return self._records(self._columns)

    def with_text(self, text: str) -> Target:
        return Target(text, self._rows_by(self._columns).get(digest(text), ()))

    def with_label(self, label: Any) -> Target:
        rows = self._by_label.get(matching.comparable(plain(label)), [])
        if not rows:
            raise AgentsError(f"No row to link to has the index label {label!r:.80}.")
        if len(rows) > 1:
            raise AgentsError(
                f"{len(rows):,} rows have the index label {label!r:.80}. Give their table an index "
                "without repeats, and run the call again."
            )
        return self._at(rows[0])

    def has_label(self, label: Any) -> bool:
        return matching.comparable(plain(label)) in self._by_label

    def label(self, target: Target) -> Any:
        return self._labels[target.rows[0]] if len(target.rows) == 1 else None

    def name(self, target: Target) -> Json:
        name = {"by": [*self._columns], "text": digest(target.text)}
        is_one_of_several = len(target.rows) == 1 < len(self.with_text(target.text).rows)
        return name | ({"twin": self._marks(target.rows[0])} if is_one_of_several else {})

    def find(self, name: Json) -> Target | None:
        by = tuple(name.get("by", self._columns))
        rows = self._rows_by(by).get(name["text"], ()) if {*by} <= {*self._frame} else ()
        if "twin" in name:
            marks = {row: self._marks(row) for row in rows}
            alike = [row for row in rows if marks[row][0] == name["twin"][0]]
            labelled = [row for row in alike or rows if marks[row][1] == name["twin"][1]]
            rows = tuple(labelled or alike)[:1]
        return Target(self.texts[rows[0]], rows) if rows else None

    def _at(self, at: int) -> Target:
        return Target(self.texts[at], (at,))

    def _marks(self, row: int) -> list[str]:
        """Digest a row's cells, and its label."""
        held = [cells.to_compare(column.iloc[[row]])[0] for _, column in self._frame.items()]
        parts = sorted(map(matching.comparable, held)), matching.comparable(self._labels[row])
        return [digest(dumps(part))[:_TWIN_DIGITS] for part in parts]

    def _records(self, by: Sequence[str]) -> list[str]:
        lines = ([matching.one_line([c]) for c in cells.values(self._frame[name])] for name in by)
        rows = zip(*lines, strict=True)
        return [prompt.record(dict(zip(by, row, strict=True))) for row in rows]

    def _group(self, by: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
        found: dict[str, list[int]] = {}
        for row, text in enumerate(self.texts if by == self._columns else self._records(by)):
            found.setdefault(digest(text), []).append(row)
        return {key: tuple(rows) for key, rows in found.items()}

    @functools.cached_property
    def _labels(self) -> list[Any]:
        return [*map(cells.plain_or_marked, self._frame.index)]

    @functools.cached_property
    def _by_label(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for row, label in enumerate(self._labels):
            found.setdefault(matching.comparable(label), []).append(row)
        return found

    @functools.cached_property
    def _searched(self) -> list[str]:
        pairs = zip(self._labels, self.texts, strict=True)
        return [f"{label} {prompt.plainly(text)}".casefold() for label, text in pairs]
