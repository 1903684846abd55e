"""A person's values for a row, which outlive the job that they were given on.

A note has the ``field``, its ``value``, the row that it is ``at``, and what
tells its question from another. Only a release wrote notes without a value.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field
from nbagents._core.records import JobInfo
from nbagents._core.sourced import companions
from nbagents._core.values import Json, digest, dumps
from nbagents._tables import given_values
from nbagents._tables.layout import Layout
from nbagents._tables.merge import declared_fields
from nbagents._tables.row_batches import Rows
from nbagents._tables.row_identity import EDITED, UNSURE, RowIdentities

TOPIC = "corrections"


@dataclass
class Applied:
    """The corrections that a job's rows take, and counts of those that the user must hear of."""

    by_row: dict[int, Json] = field(default_factory=dict)
    carried: int = 0  # rows with one that was given under another instruction
    unfit: int = 0  # The field no longer takes the value.
    # Notes for which several rows might be meant, or whose row's text has changed.
    unplaced: list[Json] = field(default_factory=list)
    notes: dict[tuple[int, str], list[Json]] = field(default_factory=dict)  # by row and field
    replaced: list[Json] = field(default_factory=list)  # those that a later note stands for


@dataclass(frozen=True)
class Corrected:
    """A job's own corrections, and by row those of its input columns that earlier jobs wrote."""

    own: Applied
    earlier: dict[int, Json]


@dataclass(frozen=True)
class Forgotten(JobInfo):
    """A job whose text is gone with its answers. It has what ``digests_of`` gave."""

    digests: Json = field(default_factory=dict)


def digests_of(info: JobInfo) -> Json:
    """Return what tells a job's questions from others, without their text."""
    if isinstance(info, Forgotten):
        return info.digests
    typed = {} if Layout.of(info).filters else declared_fields(info)
    return {
        "instruction": digest(info.instruction),
        "whole": digest(dumps([info.instruction, info.schema])),
        "fields": {
            name: {"kind": one.kind, "classes": sorted(map(_mark, one.choices or one.members))}
            for name, one in typed.items()
        },
    }


def _mark(choice: Any) -> str:
    return digest(dumps(choice))[:6]


def check(info: JobInfo, name: str, value: Any) -> None:
    """Refuse a value that a field cannot have."""
    given_values.check_for_job(info, {name: value})
    if isinstance(info, Forgotten) and (classes := question(info, name).get("classes")):
        for one in value if isinstance(value, list) else [value]:
            if one is not None and _mark(one) not in classes:
                raise AgentsError(f"{one!r} is no class of {name!r}. Spell it as the frame does.")


def note_for(info: JobInfo, at: Json, name: str, value: Any) -> Json:
    """Return the note that corrects a field of a row."""
    about = {"instruction": digests_of(info)["instruction"], **question(info, name)}
    return {"field": name, "value": value, "by": at["by"], "at": at, **about}


def settle(unplaced: list[Json], at: Json, name: str, values: Sequence[Any]) -> list[Json]:
    """Take and return the unplaced notes that a new value stands for: one with its row's text and
    the same value. A withdrawal, which has no value, ends all with that text."""
    alike = [
        old
        for old in unplaced
        if old["field"] == name
        if old["at"]["text"] == at["text"] or old["at"].get("id", 0) == at.get("id")
    ]
    if values:
        alike = [old for old in alike if old["value"] in values][:1]
    unplaced[:] = [old for old in unplaced if old not in alike]
    return alike


def field_of(info: JobInfo, name: str) -> Field | None:
    return declared_fields(info).get(name)


def question(info: JobInfo, name: str) -> Json:
    """A typed field keeps its corrections when the prompt is tuned. Plain text does not,
    and nor does a filter's verdict, whose name says nothing about the question."""
    digests = digests_of(info)
    return {
        "prefix": info.layout["prefix"],
        **digests["fields"].get(name, {"kind": digests["whole"]}),
    }


def asked_by(info: JobInfo) -> Callable[[Json], bool]:
    """Return a test of whether a note answers one of a job's questions."""
    seen, digests = set(Layout.of(info).template.seen), digests_of(info)
    question_of = functools.cache(functools.partial(question, info))
    # A tuned prompt may read more columns. One that reads others asks another question.
    return lambda note: (
        _answers(note, question_of(note["field"]), digests["instruction"], digests["whole"])
        and seen.issuperset(note["by"])
    )


def applying(info: JobInfo, rows: Rows, notes: Sequence[Json]) -> Applied:
    """Return the corrections that a job's rows take from opened notes that it has asked for."""
    found, carried = Applied(), set()
    if not notes:
        return found
    finder, instruction = rows.finder([n["at"] for n in notes]), digests_of(info)["instruction"]
    place = functools.cache(lambda at: finder.find(json.loads(at)))
    latest: dict[tuple[int | str, str], Json] = {}
    for note in notes:
        row = place(at := dumps(note["at"]))
        if row >= 0:
            before = found.notes.setdefault((row, note["field"]), [])
            found.replaced += [old for old in before if _replaces(note, old, finder)]
            before.append(note)
        if row >= 0 or row in (UNSURE, EDITED):
            latest[row if row >= 0 else at, note["field"]] = note
    fitted = functools.cache(functools.partial(_fitted, info))
    for (where, name), note in latest.items():
        if "value" not in note:
            continue
        if isinstance(where, str):
            found.unplaced.append(note)
        elif (value := fitted(name, dumps(note["value"]))) is None:
            found.unfit += 1
        else:
            found.by_row.setdefault(where, {}).update(value)
            carried |= {where} if note["instruction"] != instruction else set()
    for name, beside in companions(info.result_schema).items():
        for values in found.by_row.values():
            # The model's source and quote go with its value, and a person's with theirs.
            given = {key: values.pop(key, None) for key in beside}
            values |= given if name in values else {}
    found.by_row = {row: values for row, values in found.by_row.items() if values}
    found.carried = len(carried & found.by_row.keys())
    return found


def _replaces(note: Json, old: Json, rows: RowIdentities) -> bool:
    same = old["by"] == note["by"] or "value" not in note
    return same and old["note"] != note["note"] and rows.are_one(old["at"], note["at"])


def _answers(note: Json, ours: Json, instruction: str, whole: str) -> bool:
    if note["prefix"] != ours["prefix"]:
        return False
    if "classes" not in note or "classes" not in ours:
        return bool(note["kind"] == whole)
    alike = not ({*note["classes"]}.isdisjoint(ours["classes"]) and ours["classes"])
    return bool(note["instruction"] == instruction or (note["kind"] == ours["kind"] and alike))


def _fitted(info: JobInfo, name: str, text: str) -> Json | None:
    found, value = field_of(info, name), json.loads(text)
    values = {name: given_values.read(found, value) if found and found.members else value}
    try:
        check(info, name, values[name])
    except AgentsError:
        return None
    return values
