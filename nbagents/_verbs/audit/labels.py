"""An audit's random sample, and the stored labels of its rows."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._core.values import Json, digest, dumps
from nbagents._tables import matching

if TYPE_CHECKING:
    from nbagents._store.store import Store

TOPIC = "labels"


class Labels:
    """The stored labels of one column.

    Rows are known by their content, so a shuffled or saved frame keeps its sample and labels.

    ``by`` names the columns that identify a row, unless an earlier audit went by others.
    """

    def __init__(
        self, store: Store, frame: pd.DataFrame, column: str, by: Sequence[str], asked: str | None
    ) -> None:
        self._store, self._column = store, column
        self._asked = asked and digest(asked)
        notes = self._notes()
        for earlier in dict.fromkeys(tuple(note["by"]) for note in reversed(notes)):
            if set(earlier) <= set(frame.columns):
                self._by, self._keys = list(earlier), _keys(frame, column, earlier)
                if not {note["row"] for note in notes}.isdisjoint(self._keys):
                    return
        self._by, self._keys = list(by), _keys(frame, column, by)
        # The sample may be labelled elsewhere, and must be the same when its labels come back.
        store.add_notes(TOPIC, [{"column": column, "by": self._by, "row": min(self._keys)}])

    def draw(self, size: int, seed: int) -> list[int]:
        """Return random rows in random order. A larger sample starts with the smaller one."""
        keys = self._keys
        return heapq.nsmallest(size, range(len(keys)), key=lambda r: digest(f"{seed} {keys[r]}"))

    def of(self, rows: Sequence[int]) -> dict[int, Any]:
        return {row: note["label"] for row, note in self._latest(rows).items()}

    def carried(self, rows: Sequence[int]) -> int:
        """Count the labels that were given to the results of another instruction."""
        asked = [note["instruction"] for note in self._latest(rows).values()]
        return sum(other not in (None, self._asked) for other in asked) if self._asked else 0

    def add(self, labels: Mapping[int, Any]) -> None:
        about = {"column": self._column, "by": self._by, "instruction": self._asked}
        notes = [{**about, "row": self._keys[row], "label": v} for row, v in labels.items()]
        self._store.add_notes(TOPIC, notes)

    def _latest(self, rows: Sequence[int]) -> dict[int, Json]:
        latest = {note["row"]: note for note in self._notes() if "label" in note}
        return {row: latest[self._keys[row]] for row in rows if self._keys[row] in latest}

    def _notes(self) -> list[Json]:
        return [note for note in self._store.notes(TOPIC) if note["column"] == self._column]


def _keys(frame: pd.DataFrame, column: str, by: Sequence[str]) -> list[str]:
    """Tell equal rows apart by index: numbering them would move labels in a filtered frame."""
    texts = matching.of_frame(frame, by or [column])
    index = texts.pop(matching.INDEX)
    if by:
        contents = [digest(dumps(row)) for row in zip(*texts.values(), strict=True)]
    else:  # Nothing tells this frame's rows from another's but the column as a whole.
        contents = [digest(dumps(sorted(zip(index, texts[column], strict=True))))] * len(frame)
    counts, repeats = Counter(contents), Counter[tuple[str, str]]()
    keys = []
    for content, label in zip(contents, index, strict=True):
        if counts[content] > 1:
            repeats[content, label] += 1
            content = digest(dumps([content, label, repeats[content, label]]))
        keys.append(content)
    return keys
