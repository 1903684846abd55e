"""Which phrases belong to the forgotten rows alone, and which rows a verb has built from them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from nbagents._core import phrases
from nbagents._core.phrases import Phrase
from nbagents._core.records import JobInfo
from nbagents._core.values import Json, as_text, dumps
from nbagents._store import erasing
from nbagents._store.ledger import Database
from nbagents._store.store import Store
from nbagents._tables import cells
from nbagents._tables.matching import is_telling

_SENTENCE = 4  # words. An answer with so many may say something of its row; a label does not.


def of_cells(rows: Iterable[Json]) -> dict[Phrase, str]:
    """Return the phrases in some rows, each with its column."""
    leaves = ((name, leaf) for row in rows for name in row for leaf in cells.leaves(row[name]))
    texts = {as_text(leaf): name for name, leaf in leaves if is_telling(leaf)}
    return {piece: name for text, name in texts.items() for piece in phrases.pieces(text)}


def of_answer(result: str | None) -> set[Phrase]:
    texts = (leaf for leaf in cells.leaves(json.loads(result or "{}")) if isinstance(leaf, str))
    return {piece for text in texts for piece in phrases.pieces(text) if len(piece) >= _SENTENCE}


def in_questions(theirs: Collection[Phrase], infos: Iterable[JobInfo]) -> set[Phrase]:
    """Return those in an instruction or a schema. Without them, a job could not be read."""
    asked: list[Any] = [[info.instruction, info.schema, info.headers] for info in infos]
    return phrases.found(theirs, dumps(asked))


def in_other_rows(
    theirs: Collection[Phrase], store: Store, job_id: str, erased: Collection[int]
) -> set[Phrase]:
    parts = erasing.rows_of(store.file(job_id))
    texts = (" ".join(text for row, text, *_ in part if row not in erased) for part in parts)
    return set().union(*(phrases.found(theirs, text) for text in texts))


def in_answers(
    db: Database, theirs: Collection[Phrase], but: Collection[str]
) -> list[tuple[str, int, set[Phrase]]]:
    """Return the key, job and phrases of each answer that has some, ``but`` for these keys."""
    return [
        (key, job, found)
        for part in (erasing.answers_of(db) if theirs else ())
        if (there := phrases.found(theirs, " ".join(f"{a[2]} {a[3]}" for a in part)))
        for key, job, result, extra in part
        if key not in but and (found := phrases.found(there, f"{result} {extra}"))
    ]


def is_distinctive(phrase: Phrase) -> bool:
    """Say if it is more than a word, such as a town or a class, that many rows might have."""
    return len(phrase) > 1 or is_specific(phrase)


def is_specific(phrase: Phrase) -> bool:
    """Say if only a copy could have put it into an answer."""
    text = " ".join(phrase)
    return len(text) >= 20 or (len(text) >= 6 and bool(re.search(r"\d", text)))


def built_from(
    theirs: set[Phrase], store: Store, job_ids: Sequence[str], known: Mapping[str, Collection[int]]
) -> dict[str, dict[int, str | None]]:
    """Return the rows of composed jobs that hold a phrase, each with its key if its answer must go.

    ``theirs`` gains the text of those answers, since the next level of a summary reads them.
    """
    found: dict[str, dict[int, str | None]] = {job_id: {} for job_id in job_ids}
    new = set(theirs)
    while new:
        looked_for, new = new, set()
        for job_id in job_ids:
            rows = {
                row: key
                for part in erasing.rows_of(store.file(job_id))
                if (there := phrases.found(looked_for, " ".join(item[1] for item in part)))
                for row, text, key, _ in part
                if row not in found[job_id] and row not in known.get(job_id, ())
                if phrases.found(there, text)
            }
            results = store.file(job_id).load().results if rows else []
            gone = {*rows, *found[job_id]}
            others = " ".join(text or "" for row, text in enumerate(results) if row not in gone)
            for row, key in rows.items():
                said = of_answer(results[row])
                quotes = phrases.found(theirs, results[row] or "")
                found[job_id][row] = key if said or quotes else None
                new |= said - theirs - phrases.found(said, others)
        theirs |= new
    return {job_id: rows for job_id, rows in found.items() if rows}
