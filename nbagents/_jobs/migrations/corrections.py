"""The corrections of store format 1, which have a ``scope`` that digests their question."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from nbagents._core.fields import fields_of
from nbagents._core.records import JobInfo
from nbagents._core.values import Json, digest, dumps
from nbagents._tables import corrections
from nbagents._tables.layout import Layout

_MOST_FOR_PAIRS = 60  # classes, among which any two may be new


def in_todays_form(info: JobInfo) -> Callable[[Json], Json | None]:
    """Return what gives a note the question of the job ``info``, or None if it is not for that."""
    instruction = corrections.digests_of(info)["instruction"]
    scopes = functools.cache(functools.partial(_scopes, info))

    def converted(note: Json) -> Json | None:
        if "scope" not in note:
            return note
        question = corrections.question(info, note["field"])
        # Any other change of the field under the same instruction is a change of its classes.
        changed = note["instruction"] == instruction and not info.layout["prefix"]
        fits = note["scope"] in scopes(note["field"]) or (changed and "classes" in question)
        return note | question if fits else None

    return converted


def _scopes(info: JobInfo, name: str) -> set[str]:
    """Return a field's scope, and those that it had before one or two classes were added."""
    layout = Layout.of(info)
    for field in (*fields_of(info.schema), *info.fields):
        if field.name == name and not layout.filters:
            choices = sorted(map(dumps, field.choices))
            counts = range(3 if len(choices) <= _MOST_FOR_PAIRS else 2)
            added = (new for count in counts for new in itertools.combinations(choices, count))
            earlier = ([choice for choice in choices if choice not in new] for new in added)
            return {digest(dumps([layout.prefix, field.kind, some])) for some in earlier}
    return {digest(dumps([layout.prefix, info.instruction, info.schema]))}
