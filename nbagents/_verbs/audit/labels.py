"""The stored labels of a column's rows, and the lots by which its rows are drawn."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nbagents._core.values import Json, digest, dumps
from nbagents._jobs import job_corrections
from nbagents._jobs.sealed_notes import HERE, PARTLY, SealedNotes, new_id
from nbagents._tables import matching, row_identity
from nbagents._tables.row_batches import Rows
from nbagents._tables.row_identity import ABSENT, UNSURE, RowIdentities
from nbagents._verbs.audit.column import Column

TOPIC = "labels"
_SHORT = 12  # characters of a key, in the list of a sample's rows


class Label(NamedTuple):
    """What one coder said of one row."""

    value: Any
    samples: frozenset[str | None]  # those that it was given for
    carried: bool  # given under another instruction


class Labels:
    """The stored labels of one column.

    Every note has the ``column``, and the columns that its row is known ``by``. A note with a
    ``label`` says ``at`` which row it was given, and for which ``sample``: a label of several
    samples has a note for each. A null label hides those of other instructions. A note with
    ``drawn`` lists a sample's rows.
    """

    def __init__(self, column: Column) -> None:
        self._column, frame = column, column.frame
        self._by, self._id, ours = list(column.by), column.id_column, list[Json]()
        keys_by = functools.cache(functools.partial(_keys, frame, column.name))
        notes = list(filter(self._is_ours, column.store.notes(TOPIC)))
        for by in dict.fromkeys(tuple(note["by"]) for note in reversed(notes)):
            if set(by) <= set(frame.columns):
                rows = Rows(by, functools.partial(RowIdentities.of_frame, frame[list(by)], by))
                known = SealedNotes(column.store, TOPIC, rows, {*itertools.chain(*keys_by(by))})
                if ours := [n for n in known.read(self._is_by(by)) if HERE in n]:
                    self._by, earlier = list(by), ours[-1].get("id_column")
                    self._id = earlier if earlier in column.visible else self._id
                    break
        contents, indexed = keys_by(tuple(self._by))
        self._indexed = {key: row for row, key in enumerate(indexed)}
        inputs = frame[list(dict.fromkeys([*self._by, *column.visible]))]
        self._identities = RowIdentities.of_frame(inputs, self._by, self._id, column.files)
        rows = Rows.of(list(inputs.columns), self._identities)
        self._stored = SealedNotes(column.store, TOPIC, rows, itertools.chain(contents, indexed))
        self._keys = indexed
        if self._by and all("id_column" in note for note in ours):  # Format 1 has no such field.
            self._keys = [
                key if key == content else self._identities.key(row)
                for row, (key, content) in enumerate(zip(indexed, contents, strict=True))
            ]
        self._places: dict[str, int] = {}
        self._read: tuple[object, list[Json]] = None, []  # the file's lines, and those opened
        if not ours:  # A sample that is labelled elsewhere must be the same when it comes back.
            row, by = contents.index(min(contents)), tuple(sorted(self._by))
            at = {"by": list(by), "text": self._identities.texts(by)[row]}
            self._write([{"at": at} if by else {"row": contents[row]}])
        self._end_replaced()

    def lots(self, seed: int) -> NDArray[np.float64]:
        """Return a number from 0 to 1 for each row, which stays with it in any frame."""
        return np.array([int(digest(f"{seed} {key}")[:13], 16) / 16**13 for key in self._keys])

    def read(self) -> dict[int, dict[str, Label]]:
        """Return each row's labels by coder, the earliest coder first.

        A label given under this instruction comes before one given under another.
        """
        found: dict[int, dict[str, Label]] = {}
        for (row, coder), notes in sorted(self._placed().items(), key=lambda at: _since(at[1])):
            note = ([note for note in notes if not self._is_carried(note)] or notes)[-1]
            coders = found.setdefault(row, {})
            if note["label"] is not None:
                samples = frozenset(given.get("sample") for given in notes)
                coders[coder] = Label(note["label"], samples, self._is_carried(note))
        return found

    def add(self, labels: Mapping[int, Any], coder: str, sample: Sequence[int]) -> None:
        """Store labels in the place of the coder's earlier ones. None removes one."""
        drawn, placed = {self._keys[row][:_SHORT] for row in sample}, self._placed()
        name = next((name for name, rows in self._samples().items() if rows == drawn), None)
        notes = [] if name else [{"sample": (name := new_id() + new_id()), "drawn": sorted(drawn)}]
        about, ended = {"instruction": self._column.question, "coder": coder, "sample": name}, []
        given = []
        for row, label in labels.items():
            note, before = {"label": label} | about | self._at(row), placed.get((row, coder), [])
            own = [old for old in before if not self._is_carried(old)]
            # A label that is repeated for another sample must go on counting in the first.
            others = [old for old in own if old.get("sample") not in (None, name)]
            kept = [old for old in others if label is not None and old["label"] == label]
            own = [old for old in own if old not in kept]
            newest = before and not self._is_carried(before[-1])
            if own and newest and all(dumps(old | note) == dumps(old) for old in own):
                continue  # A notebook that is run again changes no file.
            ended += [old["note"] for old in own]
            note |= {"since": _since(before)} if before else {}
            if label is not None:
                moved = {old["sample"]: self._place_of(old) for old in others if old not in kept}
                given += [*(note | {"sample": was} | at for was, at in moved.items()), note]
            elif len(own) < len(before):
                given.append(note)
        self._write([*notes, *given] if given else [], ended)

    def reach(self, sample: Sequence[int]) -> dict[str | None, int]:
        """Return, for each stored sample, how many of this one's first rows it drew too."""
        keys = [self._keys[row][:_SHORT] for row in sample]
        return {
            name: next((at for at, key in enumerate(keys) if key not in drawn), len(keys))
            for name, drawn in self._samples().items()
        }

    def ambiguous(self) -> int:
        """Count the labelled rows that cannot be told from other rows of this frame.

        One is no loss if the only row with its text has that label, as after a merge repeated it.
        """
        rows = Counter(self._identities.texts(tuple(sorted(self._by))))
        notes = [note for note in self._asked() if "at" in note]
        said = [(n["at"]["text"], n.get("coder"), dumps(n["label"])) for n in notes]
        found = list(zip(said, map(self._find, notes), notes, strict=True))
        held = {what for what, row, _ in found if row >= 0 and rows[what[0]] == 1}
        return len({dumps(n["at"]) for what, row, n in found if row == UNSURE and what not in held})

    def of_other_questions(self) -> bool:
        notes = filter(self._is_ours, self._column.store.notes(TOPIC))
        return any("label" in note and not self._is_asked(note) for note in notes)

    def _is_ours(self, note: Json) -> bool:
        return bool(note["column"] == self._column.name)

    def _is_by(self, by: Sequence[str]) -> Callable[[Json], bool]:
        return lambda note: self._is_ours(note) and note["by"] == list(by)

    def _is_asked(self, note: Json) -> bool:
        return not self._column.is_verdict or note["instruction"] in (None, self._column.question)

    def _is_carried(self, note: Json) -> bool:
        question = self._column.question
        return bool(question) and note["instruction"] not in (None, question)

    def _asked(self) -> list[Json]:
        """Return the notes with labels that answer this column's question."""
        return [note for note in self._notes() if "label" in note and self._is_asked(note)]

    def _placed(self) -> dict[tuple[int, str], list[Json]]:
        """Return the labels of each row and coder, the oldest first."""
        found: dict[tuple[int, str], list[Json]] = {}
        for note in self._asked():
            if (row := self._find(note)) >= 0:
                found.setdefault((row, note.get("coder", "")), []).append(note)
        return found

    def _end_replaced(self) -> None:
        """A release or a merge may have left a label beside the one that replaced it.

        The later label then counts in the earlier one's sample too.
        """
        ended, heirs, moved = set(), {}, list[Json]()
        for (row, _), notes in self._placed().items():
            for old, new in itertools.combinations(notes, 2):
                same = new["instruction"] in (None, old["instruction"])
                if old["label"] == new["label"]:
                    same = same and old.get("sample") in (None, new.get("sample"))
                if "at" in old and "at" in new:
                    same = same and self._identities.are_one(old["at"], new["at"])
                if same and old["note"] != new["note"] and PARTLY not in old:
                    ended.add(old["note"])
            left, last = [note for note in notes if note["note"] not in ended], notes[-1]
            if _since(notes) < _since(left):
                heirs[last["note"]] = {"since": _since(notes)}
            said = {name: last[name] for name in ("label", "instruction", "coder") if name in last}
            orphans = {note.get("sample"): note for note in notes if last["label"] is not None}
            moved += [
                said
                | {"sample": name, "since": _since(notes)}
                | self._at(row)
                | self._place_of(old)
                for name, old in orphans.items()
                if name and all(note.get("sample") != name for note in left)
            ]
        self._write(moved)
        self._stored.end(ended, heirs)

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
        return {"at": at}

    def _place_of(self, note: Json) -> Json:
        """Return a note's row as its own frame described it, if that can be sealed here."""
        whole = "at" in note and PARTLY not in note and self._identities.has(note["at"]["cells"])
        return {"at": note["at"]} if whole and note["by"] == self._by else {}

    def _samples(self) -> dict[str, set[str]]:
        return {note["sample"]: set(note["drawn"]) for note in self._notes() if "drawn" in note}

    def _write(self, notes: Sequence[Json], ended: Sequence[str] = ()) -> None:
        about = {"column": self._column.name, "by": self._by, "id_column": self._id}
        self._stored.write([about | note for note in notes], ended)

    def _notes(self) -> list[Json]:
        lines = self._column.store.note_files.lines(TOPIC)
        if self._read[0] is not lines:
            self._read = lines, job_corrections.opened(self._stored, self._is_ours)
        return self._read[1]


def _since(notes: Sequence[Json]) -> int:
    """Return when a coder first labelled a row."""
    return min((int(note.get("since") or note["time"]) for note in notes), default=0)


def _keys(frame: pd.DataFrame, column: str, by: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return a digest of each row's content, and one that tells equal rows apart by index."""
    texts = matching.of_frame(frame, by or [column])
    index = texts.pop(matching.INDEX)
    if by:
        contents = [digest(dumps(row)) for row in zip(*texts.values(), strict=True)]
    else:  # Nothing tells this frame's rows from another's but the column as a whole.
        contents = [digest(dumps(sorted(zip(index, texts[column], strict=True))))] * len(frame)
    return contents, row_identity.indexed(contents, index)
