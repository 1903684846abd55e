"""Sealing and opening the corrections or labels of one table.

A long text is its own secret. A short or repeated one could be guessed, so its note is sealed under
a key that several of the table's texts unlock. Those may be guessable too, as in a column of
diagnoses, so the digests of each column that may name people have a lock of that column's own.
"""

from __future__ import annotations

import contextlib
import itertools
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nbagents._core import row_locks, sealing
from nbagents._core.values import Json, digest
from nbagents._tables.matching import INDEX, SOURCE_ID
from nbagents._tables.row_batches import By, Rows
from nbagents._tables.row_identity import RowIdentities

if TYPE_CHECKING:
    from nbagents._store.store import Store

# An opened note has HERE, the bits of the table's size, if its row's text is in the table. It has
# PARTLY if the lock of one of its columns stayed shut.
HERE, PARTLY = "here", "partly"
_GROWN = 2  # doublings of a table, after which its locks may soon no longer open
_Part = Hashable  # a column, ``INDEX``, ``SOURCE_ID``, or the columns of the text as a tuple


@dataclass
class _Scan:
    """What a pass over the table has found of some texts."""

    texts: dict[str, str] = field(default_factory=dict)  # by tag
    counts: Counter[str] = field(default_factory=Counter)
    short: set[str] = field(default_factory=set)
    size: int = 0


class SealedNotes:
    """The notes of one topic, as far as a table opens them.

    ``names`` are digests by which labels know rows that have no description.
    """

    def __init__(self, store: Store, topic: str, rows: Rows, names: Iterable[str] = ()) -> None:
        self.store, self.topic, self.rows, self.files = store, topic, rows, store.note_files
        self._names = names
        self._opened: dict[str, Json | None] = {}  # by a line's sealed text
        self._tried: set[tuple[_Part, str]] = set()
        self._chosen: dict[_Part, str | None] = {}  # the key under which each part is written
        self._used: list[Json] = []  # the locks of those keys
        self._by_tag: dict[str, str] = {}

    def lines(self, wanted: Callable[[Json], object]) -> list[Json]:
        lines = (line for line in self.files.lines(self.topic) if "sealed" in line)
        return [line for line in lines if self.rows.has(line["by"]) and wanted(line)]

    def read(self, wanted: Callable[[Json], object]) -> list[Json]:
        """Return the notes that open, the oldest first. ``wanted`` chooses by readable fields."""
        lines = [line for line in self.lines(wanted) if "ended" not in line]
        return [note for note in self.opened(lines) if note]

    def opened(self, lines: Sequence[Json]) -> list[Json | None]:
        if new := [line for line in lines if line["sealed"] not in self._opened]:
            self._open([line for line in new if line.get("form") != "sample"])
            self._open([line for line in new if line.get("form") == "sample"])
        hidden = (self._opened.get(line["sealed"]) for line in lines)
        return [one and _readable(line) | one for line, one in zip(lines, hidden, strict=True)]

    def write(
        self, notes: Sequence[Json], ended: Collection[str] = (), also: Sequence[Json] = ()
    ) -> None:
        """Add notes and take others out, at once. ``also`` has lines that another table sealed."""
        if notes or ended:
            last = max((line.get("time", 0) for line in self.files.lines(self.topic)), default=0)
            now = max(time.time_ns() // 10**6, last + 1)  # A colleague's clock may be ahead.
            lines = [*self.sealed([{"note": new_id()} | note for note in notes]), *also]
            lines = [line | {"time": now} if "note" in line else line for line in lines]
            self.files.add(self.topic, [*lines, *self.files.endings(self.topic, ended)])

    def end(self, ids: Collection[str], heirs: Mapping[str, Json] | None = None) -> None:
        """Take out notes that a read has found replaced. ``heirs`` has fields for some others."""
        if ids:
            lines, heirs = self.files.lines(self.topic), heirs or {}
            more = [line | heirs[line["note"]] for line in lines if line.get("note") in heirs]
            self.files.keep(self.topic, [*more, *self.files.endings(self.topic, ids)])

    def follow_growth(self, wanted: Callable[[Json], object]) -> None:
        """Seal notes once more if their table has outgrown their locks, as after a pilot."""
        lines = [line for line in self.lines(wanted) if "size" in line]
        sizes = {line["note"]: line["size"] for line in sorted(lines, key=lambda one: one["size"])}
        outgrown = [
            note
            for note in filter(None, self.opened(lines))
            if note.get(HERE, 0) > sizes[note["note"]] + _GROWN and PARTLY not in note
        ]
        if ours := self.placed(outgrown):
            size = {"size": ours[0][HERE]}
            lines = [line | size if "note" in line else line for line in self.sealed(ours)]
            self.files.keep(self.topic, lines)

    def placed(self, notes: Sequence[Json], *, unsure: Collection[int] = ()) -> list[Json]:
        """Return the notes whose row is found, and those that need only their text to be here."""
        described = [note["at"] for note in notes if "cells" in note.get("at", ())]
        finder = self.rows.finder(described) if described else None
        return [
            note
            for note in notes
            if not (finder and "cells" in note.get("at", ()))
            or (row := finder.find(note["at"])) >= 0
            or row in unsure
        ]

    # Opening

    def unlock(self, wanted: Iterable[tuple[_Part, str]]) -> dict[str, str]:
        """Try each named lock with a part of the table. Return all keys that are known by now."""
        keys, locks = self.files.keys(), self.locks()
        untried: dict[_Part, set[str]] = {}
        for part, name in {*wanted} - self._tried:
            untried.setdefault(part, set()).add(name)
            self._tried.add((part, name))
        for part, names in untried.items():
            if not (shut := [lock for lock in locks if lock["lock"] in names - keys.keys()]):
                continue
            digests = (one for batch in self.rows.batches() for one in _digests(batch, part))
            found = {key.hex() for key in row_locks.unlock_each(shut, digests) if key}
            self.files.remember(found)
            keys |= {sealing.name_of(key): key for key in found}
        return keys

    def locks(self) -> list[Json]:
        found = []
        for line in (line for line in self.files.lines(self.topic) if "lock" in line):
            with contextlib.suppress(ValueError):
                row_locks.needed(line)
                found.append(line)
        return found

    def _open(self, lines: Sequence[Json]) -> None:
        if not lines:
            return
        keys = self.unlock((_by(line), line["rows_lock"]) for line in lines if "rows_lock" in line)
        hidden: dict[str, Json | None] = {}
        for by in {_by(line) for line in lines}:
            hidden |= self._unsealed([line for line in lines if _by(line) == by], keys)
        waiting = (line for line in lines if hidden[line["sealed"]] or "form" in line)
        keys = self.unlock((part, name) for line in waiting for part, name in line.get("locks", ()))
        samples = {note["sample"] for note in self._opened.values() if note and "sample" in note}
        by_tag = {sealing.tag_of(name): name for name in samples}
        for line in lines:
            note, locks = hidden[line["sealed"]], dict(line.get("locks", ()))
            if line.get("form") == "sample":
                if line["tag"] not in by_tag:  # A label of that sample may still come.
                    continue
                names = [line["rows_lock"], *locks.values()] if "rows_lock" in line else []
                secret = by_tag[line["tag"]] + "".join(keys.get(name, "") for name in names)
                note = sealing.opened(line["sealed"], secret)
            elif note and "nonce" in note.get("at", ()):
                at = _crossed(
                    note["at"], {part: keys.get(name, "") for part, name in locks.items()}
                )
                note["at"] = {name: value for name, value in at.items() if name != "nonce"}
                note |= {} if keys.keys() >= {*locks.values()} else {PARTLY: True}
            self._opened[line["sealed"]] = note

    def _unsealed(self, lines: Sequence[Json], keys: Mapping[str, str]) -> dict[str, Json | None]:
        """Open what the texts open, of lines that know their rows by the same columns."""
        found: dict[str, Json | None] = dict.fromkeys(line["sealed"] for line in lines)
        for line in lines:
            if "tag" not in line and (key := keys.get(line["rows_lock"])):
                found[line["sealed"]] = sealing.opened(line["sealed"], key)
        tags = {line["tag"] for line in lines if "tag" in line and "form" not in line}
        texts = {note["at"]["text"] for note in found.values() if note}
        scan = self._scan(_by(lines[0]), texts, tags) if texts or tags else _Scan()
        if any(line.get("form") == "content" for line in lines):
            self._by_tag |= {sealing.tag_of(name): name for name in self._names}
            self._names = ()
        for line in lines:
            note, tag = found[line["sealed"]], line.get("tag", "")
            if (secret := (self._by_tag if "form" in line else scan.texts).get(tag)) is not None:
                note = sealing.opened(line["sealed"], secret)
            if note and ("at" not in note or note["at"]["text"] in scan.counts):
                note[HERE] = max(scan.size.bit_length(), 1)
            elif not note and "named" in line and (key := keys.get(line["rows_lock"])):
                names = sealing.opened(line["named"], key)
                note = names and {"at": _of_no_row(line) | names}
            found[line["sealed"]] = note
        return found

    def _scan(self, by: By, texts: Collection[str], tags: Collection[str] = ()) -> _Scan:
        scan = _Scan()
        for batch in self.rows.batches():
            scan.size += len(batch)
            for row, text in enumerate(batch.texts(by)):
                if tagged := bool(tags) and (tag := sealing.tag_of(text)) in tags:
                    scan.texts[tag] = text
                if tagged or text in texts:
                    scan.counts[text] += 1
                    scan.short.update([text] * batch.is_short(row, by))
        return scan

    # Sealing

    def sealed(self, notes: Sequence[Json], *, renamed: bool = False) -> list[Json]:
        """Return the lines of notes on rows of this table, after those of any new locks.

        ``renamed`` notes have an id that could be guessed, and get one under the table's key.
        """
        lines = []
        for by in dict.fromkeys(map(_by, notes)):
            ours = [note for note in notes if _by(note) == by]
            scan = self._scan(by, {note["at"]["text"] for note in ours if "at" in note})
            plans = [(note, *self._parts_of(note, scan)) for note in ours]
            parts = {part for _, _, wanted in plans for part in wanted} | {*[by] * renamed}
            self._choose_keys(parts - self._chosen.keys())
            for note, guessable, wanted in plans:
                note = {name: value for name, value in note.items() if name not in (HERE, PARTLY)}
                keys = {part: key for part in wanted if (key := self._chosen[part])}
                if renamed:
                    new = sealing.under(str(self._chosen[by]), note["note"])
                    note |= {"note": new, "origin": note["note"]}
                if "ended" in note:
                    lines.append({"note": note["note"], "ended": True})
                    continue
                line, size = _line(note, keys, guessable=guessable), scan.size.bit_length()
                lines.append(line | {"size": size} if guessable else line)
                hidden = {name: note[name] for name in sealing.HIDDEN if name in note}
                self._opened[line["sealed"]] = hidden | ({} if "drawn" in note else {HERE: size})
        written = self.locks()
        return [*(lock for lock in self._used if lock not in written), *lines]

    def _parts_of(self, note: Json, scan: _Scan) -> tuple[bool, list[_Part]]:
        """Say if a note's text could be guessed, and which parts of the table must lock it."""
        by, at = _by(note), note.get("at", {})
        if "drawn" in note:  # It has a digest of each row, and of what tells twins apart.
            batch = next(iter(self.rows.batches()))
            return False, [by, *(batch.parts() if len({*batch.texts(by)}) < len(batch) else ())]
        if at and (at["text"] in scan.short or scan.counts[at["text"]] != 1):
            named = [*[SOURCE_ID] * ("id" in at), *[INDEX] * ("label" in at)]
            return True, [by, *named, *at.get("cells", ())]
        return False, [by, *[SOURCE_ID] * ("id" in at)] if sealing.names_in(at) else []

    def _choose_keys(self, parts: Collection[_Part]) -> None:
        """Find a lock for each part that many of its rows open, or make one."""
        samples: dict[_Part, list[str]] = {part: [] for part in parts}
        needed: set[_Part] = {part for part in parts if isinstance(part, tuple)}
        for batch in self.rows.batches() if parts else ():
            for part, sample in samples.items():
                samples[part] = row_locks.sharing(itertools.chain(sample, _digests(batch, part)))
                needed |= {part} if part in needed or batch.may_name_people(part) else set()
        self._chosen |= dict.fromkeys(parts)
        for part in sorted(needed, key=str):
            for lock in reversed([*self.locks(), *self._used]):
                if key := _key_for(lock, samples[part]):
                    break
            else:
                key, made = row_locks.lock(samples[part])
                lock = {"lock": sealing.name_of(key.hex()), **made}
            self._used += [lock] * (lock not in self._used)
            self._chosen[part] = key.hex()
        self.files.remember({str(self._chosen[p]) for p in needed} - {*self.files.keys().values()})


def new_id() -> str:
    return secrets.token_hex(8)


def _by(note: Json) -> By:
    return tuple(sorted(note["by"]))


def _readable(line: Json) -> Json:
    return {name: value for name, value in line.items() if name not in sealing.OF_SEAL}


def _digests(batch: RowIdentities, part: _Part) -> Sequence[str]:
    return batch.texts(part) if isinstance(part, tuple) else batch.marks(part)


def _key_for(lock: Json, sample: Sequence[str]) -> bytes | None:
    """Return a lock's key if it is about as strong as a new one, and some of the rows open it."""
    if lock["needed"] < min(3, len(sample)) or 2 * len(lock["shares"]) < len(sample):
        return None
    key = row_locks.unlock(lock, sample[:: max(1, len(sample) // (3 * lock["needed"]))])
    return key if key and sealing.name_of(key.hex()) == lock["lock"] else None


def _line(note: Json, keys: dict[_Part, str], *, guessable: bool) -> Json:
    rows_key, about = keys.pop(_by(note), ""), dict[str, object]()
    if rows_key:
        about["rows_lock"] = sealing.name_of(rows_key)
    if keys:
        about["locks"] = [[part, sealing.name_of(key)] for part, key in keys.items()]
    if "drawn" in note:
        about |= {"form": "sample", "tag": sealing.tag_of(note["sample"])}
        return sealing.line_of(note | about, note["sample"] + rows_key + "".join(keys.values()))
    if "at" not in note:
        about |= {"form": "content", "tag": sealing.tag_of(note["row"])}
        return sealing.line_of(note | about, note["row"])
    at = _crossed(note["at"] | {"nonce": new_id()}, keys) if keys else note["at"]
    if guessable:
        return sealing.line_of(note | about | {"at": at}, rows_key)
    if rows_key:
        about["named"] = sealing.seal(sealing.names_in(at), rows_key)
    return sealing.line_of(note | about | {"tag": sealing.tag_of(at["text"])}, at["text"])


def _crossed(at: Json, keys: Mapping[_Part, str]) -> Json:
    """Hide the digests of some columns under their keys, or bring them back.

    With a wrong key they fit no row, just as when the column has other values.
    """

    def cross(part: _Part, mark: str, place: object) -> str:
        if part not in keys:
            return mark
        pad = sealing.under(keys[part], digest(f"{at['nonce']} {part!r} {place}"))[: len(mark)]
        return f"{int(mark, 16) ^ int(pad, 16):0{len(mark)}x}"

    found = dict(at)
    for name, part in ("id", SOURCE_ID), ("label", INDEX):
        found |= {name: cross(part, at[name], "own")} if at.get(name) else {}
    if "cells" in at:
        found["cells"] = {name: cross(name, mark, "own") for name, mark in at["cells"].items()}
    if "others" in at:
        others = enumerate(at["others"].items())
        found["others"] = {cross(INDEX, label, n): text for n, (label, text) in others}
        found["twins"] = [
            [cross(name, mark, n) for name, mark in zip(at["telling"], marks, strict=True)]
            for n, marks in enumerate(at.get("twins", ()))
        ]
    return found


def _of_no_row(line: Json) -> Json:
    """Describe a row whose text is not in the table."""
    at = {"by": list(_by(line)), "text": line["note"], "label": "", "equal": 1}
    return at | {"cells": {}, "keys": [], "telling": []}
