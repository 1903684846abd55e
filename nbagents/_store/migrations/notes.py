"""The corrections and labels of formats 1 and 2, whose lines have plain digests of cells.

Their table may be anywhere, so each is sealed under the one digest by which its row is found, and
marked ``released``. ``_jobs/migrations/notes.py`` locks it once its table is seen, and gives it a
new id under the lock's key. Git may bring the same old line again, so its id is a digest of it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from nbagents._core import sealing
from nbagents._core.values import Json, digest, dumps

_FIRST_TIME = 10**9  # A released note has its number for a time, and so comes before any other.
_OF_FIELD = ("field", "prefix", "kind")
_OF_QUESTION = (*_OF_FIELD, "classes", "scope", "column", "by", "coder")


def sealed(lines: Sequence[Json], own_key: str, keys: Collection[str]) -> list[Json]:
    """Return the lines with the plain ones sealed, and without those that have been locked."""
    plain = [line for line in lines if "at" in line or "row" in line]
    found = [line for line in lines if "at" not in line and "row" not in line]
    times = (line.get("time", 0) for line in found)
    start = max((time for time in times if time < _FIRST_TIME), default=0) + 1
    known = {(line.get("note"), "ended" in line) for line in found}
    new = (note for note in _numbered(plain, start) if (note["note"], "ended" in note) not in known)
    found += (_sealed(note, own_key) for note in new)
    ended = {line["note"] for line in found if "ended" in line}
    ids, kept = {line.get("note") for line in found}, []
    for line in found:
        locked = {sealing.under(key, line["note"]) for key in keys} if "released" in line else set()
        if not (locked := locked & ids):
            kept.append(line)
        elif "ended" in line:
            kept += [{"note": note, "ended": True} for note in sorted(locked - ended)]
    return kept


def _numbered(plain: Sequence[Json], start: int) -> Iterator[Json]:
    """Give each note an id and a time. One that was replaced or withdrawn loses its value."""
    pins = {line["pin"]: line["at"] for line in plain if "pin" in line}
    repeats, notes = Counter[str](), list[Json]()
    latest: dict[str, Json] = {}
    by_row: dict[str, list[Json]] = {}
    for time, line in enumerate((line for line in plain if "pin" not in line), start):
        repeats[text := dumps(line)] += 1
        note = {"time": time, **line, "note": digest(f"{text} {repeats[text]}")[:16]}
        if "label" in note and note["row"] in pins:  # Format 2 described format 1's twins so.
            note.setdefault("at", pins[note["row"]])
        row = digest(dumps(note.get("at") or note["row"]))
        settled = (old for name in note.pop("settles", ()) for old in by_row.get(name, ()))
        before = [old for old in settled if all(old.get(n) == note.get(n) for n in _OF_FIELD)]
        if "field" in note or "label" in note:
            question = [note.get(name) for name in _OF_QUESTION]
            place = dumps(
                [
                    _identity(note.get("at")) or row,
                    question,
                    "label" in note and note["instruction"],
                ]
            )
            before += [latest[place]] if place in latest else []
            latest[place] = note
        for old in before:
            old["ended"] = True
            if "label" in note:
                note["since"] = old.get("since", old["time"])
        by_row.setdefault(row, []).append(note)
        notes.append(note)
    for note in notes:
        gone = ("value", "label") if "ended" in note else ()
        yield {name: value for name, value in note.items() if name not in gone}


def _identity(at: Json | None) -> list[Any] | None:
    """Return what a row is known by wherever it stands, unless only its place tells it apart."""
    if not at or ("others" in at and not at["keys"]):
        return None
    return [at.get(name) for name in ("by", "text", "files", "id", "cells")]


def _sealed(note: Json, own_key: str) -> Json:
    about: Json = {"released": True}
    if "drawn" in note:
        secret, about["form"] = note["sample"], "sample"
        del note["row"]
    elif at := note.get("at"):
        secret = at["text"]
        note = {"by": at["by"]} | {name: note[name] for name in note if name != "row"}
        if names := sealing.names_in(at):
            about |= {"rows_lock": sealing.name_of(own_key), "named": sealing.seal(names, own_key)}
    elif "field" in note:  # Its row is a digest, and which of the rows with that digest.
        secret, about["form"] = note["row"].partition("-")[0], "order"
    else:
        secret, about["form"] = note["row"], "content"
    if "column" in note and not note["by"]:  # Its digest is of a whole column.
        del about["released"]
    return sealing.line_of(note | about | {"tag": sealing.tag_of(secret)}, secret)
