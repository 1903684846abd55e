"""The stored labels of a column's rows, and the lots by which its rows are drawn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._core.values import Json, digest, dumps
from nbagents._tables import matching
from nbagents._tables.row_identity import ABSENT, UNSURE, RowIdentities
from nbagents._verbs.audit.column import Column

TOPIC = "labels"
_SHORT = 12  # characters of a key, in the list of a sample's rows


class Label(NamedTuple):
    """What one coder said of one row."""

    value: Any
    sample: str | None  # the one that it was given for
    carried: bool  # given under another instruction


class Labels:
    """The stored labels of one column.

    Every note has the ``column``, the columns that its row is known ``by``, and a ``row`` key. A
    note with a ``label`` says ``at`` which row it was given, and for which ``sample``; a null label
    removes one. A note with ``drawn`` lists a sample's rows.
    """

    def __init__(self, column: Column) -> None:
        self._column, frame = column, column.frame
        self._by, self._id, known = list(column.by), column.id_column, False
        notes = self._notes()
        for by in dict.fromkeys(tuple(note["by"]) for note in reversed(notes)):
            if set(by) <= set(frame.columns):
                contents, indexed = _keys(frame, column.name, by)
                present = {*contents, *indexed}
                if ours := [note for note in notes if note["row"] in present]:
                    self._by, known = list(by), True
                    earlier = ours[-1].get("id_column")
                    self._id = earlier if earlier in column.visible else self._id
                    break
        if not known:
            ours, (contents, indexed) = [], _keys(frame, column.name, self._by)
        self._contents, self._indexed = contents, {key: row for row, key in enumerate(indexed)}
        inputs = frame[list(dict.fromkeys([*self._by, *column.visible]))]
        self._identities = RowIdentities.of_frame(inputs, self._by, self._id, column.files)
        self._keys = indexed
        if self._by and not _has_released(ours):
            self._keys = [
                key if key == content else self._identities.key(row)
                for row, (key, content) in enumerate(zip(indexed, contents, strict=True))
            ]
        self._places: dict[str, int] = {}
        if not known:  # A sample that is labelled elsewhere must be the same when it comes back.
            self._add([{"row": min(contents)}])
        if self._by and _has_released(notes):
            from nbagents._jobs.migrations.labels import pins

            if pinning := pins(notes, contents, indexed, self._at):
                self._add(pinning)

    def lots(self, seed: int) -> NDArray[np.float64]:
        """Return a number from 0 to 1 for each row, which stays with it in any frame."""
        return np.array([int(digest(f"{seed} {key}")[:13], 16) / 16**13 for key in self._keys])

    def read(self) -> dict[int, dict[str, Label]]:
        """Return each row's labels by coder, the earliest coder first.

        A label given under this instruction comes before one given under another.
        """
        question, notes = self._column.question, self._asked()
        found: dict[int, dict[str, Label]] = {}
        for note in notes:
            if (row := self._find(note)) >= 0:
                carried = bool(question) and note["instruction"] not in (None, question)
                coders, coder = found.setdefault(row, {}), note.get("coder", "")
                if not carried or coder not in coders or coders[coder].carried:
                    coders[coder] = Label(note["label"], note.get("sample"), carried)
        return {
            row: {coder: label for coder, label in coders.items() if label.value is not None}
            for row, coders in found.items()
        }

    def add(self, labels: Mapping[int, Any], coder: str, sample: Sequence[int]) -> None:
        drawn = sorted(self._keys[row][:_SHORT] for row in sample)
        name, notes = digest(dumps(drawn)), list[Json]()
        if name not in self._samples():
            notes.append({"row": self._contents[sample[0]], "sample": name, "drawn": drawn})
        about = {"instruction": self._column.question, "coder": coder, "sample": name}
        self._add([*notes, *(about | self._at(row) | {"label": v} for row, v in labels.items())])

    def reach(self, sample: Sequence[int]) -> dict[str | None, int]:
        """Return, for each stored sample, how many of this one's first rows it drew too."""
        keys = [self._keys[row][:_SHORT] for row in sample]
        return {
            name: next((at for at, key in enumerate(keys) if key not in drawn), len(keys))
            for name, drawn in self._samples().items()
        }

    def ambiguous(self) -> int:
        """Count the labelled rows that cannot be told from other rows of this frame."""
        return len({dumps(note["at"]) for note in self._asked() if self._find(note) == UNSURE})

    def of_other_questions(self) -> bool:
        return sum("label" in note for note in self._notes()) > len(self._asked())

    def _asked(self) -> list[Json]:
        """Return the notes with labels that answer this column's question."""
        notes = self._notes()
        if _has_released(notes):
            from nbagents._jobs.migrations.labels import pinned

            notes = pinned(notes)
        questions, any_question = (None, self._column.question), not self._column.is_verdict
        return [
            note
            for note in notes
            if "label" in note and (any_question or note["instruction"] in questions)
        ]

    def _find(self, note: Json) -> int:
        if "at" not in note:
            return self._indexed.get(note["row"], ABSENT)
        if (name := dumps(note["at"])) not in self._places:
            self._places[name] = self._identities.find(note["at"])
        return self._places[name]

    def _at(self, row: int) -> Json:
        if not self._by:
            return {"row": self._keys[row]}
        at = self._identities.describe(row)
        self._places[dumps(at)] = row
        return {"row": self._contents[row], "at": at}

    def _samples(self) -> dict[str, set[str]]:
        return {note["sample"]: set(note["drawn"]) for note in self._notes() if "drawn" in note}

    def _add(self, notes: Sequence[Json]) -> None:
        about = {"column": self._column.name, "by": self._by, "id_column": self._id}
        self._column.store.add_notes(TOPIC, [about | note for note in notes])

    def _notes(self) -> list[Json]:
        notes = self._column.store.notes(TOPIC)
        return [note for note in notes if note["column"] == self._column.name]


def _has_released(notes: Sequence[Json]) -> bool:
    """Git brings the notes of format 1 to new stores too."""
    return any("id_column" not in note for note in notes)


def _keys(frame: pd.DataFrame, column: str, by: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return a digest of each row's content, and one that tells equal rows apart by index."""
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
    return contents, keys
