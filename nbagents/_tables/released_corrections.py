"""The corrections of store format 1, which know a row by its text, its id and its place.

Each has ``row``, ``by`` and a ``scope`` that digests its question. They are never rewritten.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from nbagents._core.fields import fields_of
from nbagents._core.records import JobInfo
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._tables import corrections
from nbagents._tables.matching import comparable
from nbagents._tables.row_identity import RowIdentities

_MOST_FOR_PAIRS = 60  # classes, among which any two may be new


def in_todays_form(
    notes: Iterable[Json], info: JobInfo, state: JobState, source: Callable[[str], JobState | None]
) -> Iterator[Json]:
    """Yield the notes, less the old ones that are not for the job ``info`` or for these rows.

    ``source`` gives the format 1 job of an instruction's digest. Among rows with equal text, a note
    means the one in its place there, whatever their order is now.
    """
    scopes = functools.cache(functools.partial(_scopes, info))
    identities = functools.cache(RowIdentities.of_job)
    keys, source = functools.cache(_rows_by_key), functools.cache(source)
    for note in notes:
        if "at" in note:
            yield note
            continue
        by, question = tuple(note["by"]), corrections.question(info, note["field"])
        fits = note["scope"] in scopes(note["field"], info.layout["prefix"])
        # Any other change of the field under the same instruction is a change of its classes.
        changed = note["instruction"] == digest(info.instruction) and not info.layout["prefix"]
        if not (fits or (changed and "classes" in question)):
            continue
        for job in filter(None, (source(note["instruction"]), state)):
            if set(by) <= set(job.info.headers) and note["row"] in (rows := keys(job, by)):
                yield note | question | {"at": identities(job).describe(rows[note["row"]], by)}
                break


def _scopes(info: JobInfo, name: str, prefix: str) -> set[str]:
    """Return a field's scope, and those that it had before one or two classes were added."""
    for found in (*fields_of(info.schema), *info.fields):
        if found.name == name and prefix != corrections.FILTER_PREFIX:
            choices = sorted(map(dumps, found.choices))
            counts = range(3 if len(choices) <= _MOST_FOR_PAIRS else 2)
            added = (new for count in counts for new in itertools.combinations(choices, count))
            earlier = ([choice for choice in choices if choice not in new] for new in added)
            return {digest(dumps([prefix, found.kind, some])) for some in earlier}
    return {digest(dumps([prefix, info.instruction, info.schema]))}


def _rows_by_key(state: JobState, columns: Sequence[str]) -> dict[str, int]:
    repeats, rows = Counter[str](), {}
    for row, source in enumerate(state.items.source_ids):
        cells = json.loads(state.items.rows[row])
        texts = [comparable(cells[name]) for name in columns]
        for key in {digest(dumps([texts, name])) for name in (source, None)}:
            repeats[key] += 1
            rows[f"{key}-{repeats[key]}"] = row
    return rows
