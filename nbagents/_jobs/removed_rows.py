"""What a removed job wrote on each row: a list of its tasks, whose answers are in the ledger."""

from __future__ import annotations

import itertools
import json
from collections.abc import Set
from typing import TYPE_CHECKING

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.records import JobInfo
from nbagents._core.values import Json, digest, digests
from nbagents._jobs import registry, removed
from nbagents._jobs.environment import Environment
from nbagents._store import remains
from nbagents._store.remains import MARK
from nbagents._tables import cells, matching, merge, row_identity, written
from nbagents._tables.layout import Layout

if TYPE_CHECKING:
    from nbagents._store.store import Store


def take(environment: Environment, job_id: str, corrected: Set[str]) -> tuple[Json, Json, Json]:
    """Return a job's note, digests of its rows, and its text. ``corrected`` has names of fields.

    Loading a job is slow, so that is done only where the ledger's answers do not say everything.
    """
    file = environment.store.file(job_id)
    entry = file.entry() if file.exists() else None
    if entry is None or entry.kind != "job":
        raise AgentsError(f"Job {job_id[:8]} cannot be read.")
    if (info := file.info()).stream:
        return note_of_stream(info, entry.total), {"keys": ""}, {"info": removed.text_of(info)}
    layout, outline = Layout.of(info), remains.outline(file, entry.total)
    note: Json = removed.note_of(info) | {"placed": layout.fields, "size": entry.total}
    note["id_column"] = matching.id_column(info.headers, outline.sample)
    rows: Json = {"keys": outline.keys, "labels": outline.labels}
    text: Json = {"info": removed.text_of(info), "ids": outline.ids}
    rows["named"] = outline.ids is not None
    more_columns = not layout.fields or layout.confidences or "cascade" in info.recipe
    if more_columns or layout.template.files or corrected & layout.fields.keys():
        job = registry.open_job(environment, job_id)
        frame, note["placed"] = job.frame()
        frame = frame.set_axis(cells.headers(frame), axis=1)
        others = written.columns_of(frame, job_id) - {*note["placed"].values()}
        text["marks"] = {name: written.marks(frame[name]) for name in others}
        text["corrections"] = list(job.corrections().items())
        if layout.template.files:  # Its tasks cannot be told from a frame, since files change.
            texts, files = (
                written.texts(frame, layout.template.seen),
                row_identity.files_of(job.state),
            )
            rows["attached"] = list(zip(texts, job.state.items.keys, files, strict=True))
    if entry.completed < entry.total:
        state = registry.open_job(environment, job_id).state
        statuses = enumerate(state.outcomes()[0])
        rows["statuses"] = [(row, status) for row, status in statuses if status != "completed"]
        rows["outdated"] = [*state.outdated]
        text["errors"] = list(state.errors.items())
    return note, rows, text


def note_of_stream(info: JobInfo, size: int) -> Json:
    named = {"placed": info.layout["fields"], "id_column": info.stream["options"]["id_column"]}
    return removed.note_of(info) | named | {"size": size, "streamed": True}


def entries(store: Store, info: JobInfo, note: Json, frame: pd.DataFrame) -> written.Entries:
    """Return what a job wrote beside a frame's texts. Its columns must be named by text."""
    rows: Json
    if streamed := "streamed" in note:  # Any row may be one of its.
        marks = "".join(key[:MARK] for key in _keys(Layout.of(info), frame))
        rows, note = {"keys": marks, "labels": None, "named": True}, note | {"size": len(frame)}
    elif not (rows := store.ask(remains.kept, note["rows"])):
        return {}
    text, attached = note["text"] or {}, rows.get("attached")
    tasks = _tasks(Layout.of(info), rows, frame)
    keys, identities = [key for _, key in tasks.values()], [info.identity, *info.earlier_identities]
    answers = store.ask(remains.answers, info.id, identities, keys) if text else {}
    statuses = dict.fromkeys(info.skipped, "skipped") | dict(rows.get("statuses", ()))
    errors, corrections = dict(text.get("errors", ())), dict(text.get("corrections", ()))
    blank = statuses.keys() - set(rows.get("outdated", ()))
    results: dict[int, Json] = {
        row: {} if row in blank else json.loads(answers[key][0])
        for row, (_, key) in tasks.items()
        if row in blank or key in answers
    }
    shown = {name: dict(enumerate(marks)) for name, marks in text.get("marks", {}).items()}
    declared = merge.declared_fields(info)
    for field, name in note["placed"].items():
        values = [(said | corrections.get(row, {})).get(field) for row, said in results.items()]
        typed = merge.typed_column(values, declared.get(field))
        shown[name] = dict(zip(results, written.marks(typed), strict=True))
    labels = map(cells.plain_or_marked, frame.index)
    ours = dict(zip(map(remains.label_mark, labels), written.marks(frame.index), strict=True))
    theirs = _split(rows["labels"] or "") or list(map(remains.label_mark, range(note["size"])))
    ids = text.get("ids") if rows["named"] else [f"row-{n + 1}" for n in range(note["size"])]
    found: written.Entries = {}
    for row, (seen, key) in sorted(tasks.items()):
        entry = {
            "shown": {name: marks.get(row) for name, marks in shown.items()},
            "status": statuses.get(row, "completed"),
            "error": errors.get(row),
            "files": attached[row][2] if attached else "",
            "id": ids and ids[row],
            "label": ours.get(theirs[row]),
            "cost": answers[key][1] if key in answers else None,
        }
        if row in results:
            entry["said"] = {name: results[row].get(f) for f, name in note["placed"].items()}
        if row in results or not streamed:
            found.setdefault(seen, []).append(entry)
    return found


def _tasks(layout: Layout, rows: Json, frame: pd.DataFrame) -> dict[int, tuple[str, str]]:
    """Return the text's digest and the task's key of each row of a job that a frame may have."""
    if "attached" in rows:
        return {row: (seen, key) for row, (seen, key, _) in enumerate(rows["attached"])}
    template, places = layout.template, dict[str, list[int]]()
    for row, mark in enumerate(_split(rows["keys"])):
        places.setdefault(mark, []).append(row)
    keys, found = _keys(layout, frame), dict[int, tuple[str, str]]()
    for first, seen in dict(zip(keys, written.texts(frame, template.seen), strict=True)).items():
        repeats = (digest(f"{first} {n}") for n in itertools.count(2))  # if equal tasks all ran
        for key in (first, *itertools.takewhile(lambda key: key[:MARK] in places, repeats)):
            found |= dict.fromkeys(places.get(key[:MARK], ()), (seen, key))
    return found


def _keys(layout: Layout, frame: pd.DataFrame) -> list[str]:
    columns = {name: cells.values(frame[name]) for name in layout.template.seen}
    return digests(layout.template.render_all(columns, len(frame)))


def _split(marks: str) -> list[str]:
    return [marks[at : at + MARK] for at in range(0, len(marks), MARK)]
