"""The keys of the forgotten rows' tasks, also in jobs that are pruned and no longer have rows."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._core import row_locks
from nbagents._core.records import JobInfo
from nbagents._core.template import Template
from nbagents._core.values import Json, digest
from nbagents._jobs import removed
from nbagents._store import erasing, loaded, lookups, remains
from nbagents._store.remains import MARK
from nbagents._store.store import Store
from nbagents._tables import cells, written
from nbagents._tables.rows import source_id


def templates(store: Store, infos: Iterable[JobInfo]) -> dict[Template, set[str]]:
    """Return how each stored or pruned job has made its prompts, with its table's columns."""
    headers = {note["job"]: note["info"]["headers"] for note in store.notes(removed.TOPIC)}
    headers |= {info.id: info.headers for info in infos}
    found: dict[Template, set[str]] = {}
    for entry in store.ask(lookups.entries, "about NOTNULL"):
        if stored := json.loads(entry.about).get("template"):
            template = Template.of(stored)
            found.setdefault(template, set()).update(template.seen, headers.get(entry.id, ()))
    return found


def family(key: str, rows: int) -> list[str]:
    """Return the keys of so many equal rows that each ran, as ``Table.items`` numbers them."""
    return [key, *(digest(f"{key} {number}") for number in range(2, rows + 1))]


class Tasks:
    """Keys to delete. One is spared if another row has the same task, and so the same answer."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = Counter[str]()  # the most forgotten rows that one job has, by task
        self._shared: set[str] = set()

    def add(self, tasks: Sequence[str]) -> None:
        self._rows |= Counter(tasks)

    def _task_by_key(self) -> dict[str, str]:
        return {key: task for task, n in self._rows.items() for key in family(task, n + 1)}

    def spare_others(self, erased: Mapping[str, Collection[int]], job_ids: Sequence[str]) -> None:
        tasks = self._task_by_key()
        for counts in self._store.ask(remains.repeats):
            self._shared |= {t for t, rows in self._rows.items() if counts.get(t[:MARK], 0) > rows}
        for job_id in job_ids:
            gone = erased.get(job_id, ())
            for part in erasing.rows_of(self._store.file(job_id)):
                self._shared |= {
                    tasks[k] for row, _, k, _ in part if k in tasks and row not in gone
                }

    def in_pruned(
        self, frame: pd.DataFrame, columns: set[str]
    ) -> Iterator[tuple[Json, list[int] | None]]:
        """Yield each pruned job's note with the rows to forget, or None if it cannot be told."""
        for note in {one["job"]: one for one in self._store.notes(removed.TOPIC)}.values():
            template = Template.of(note["info"]["layout"]["template"])
            rows = self._store.ask(remains.kept, note["rows"]) or {"keys": ""}
            marks = [rows["keys"][at : at + MARK] for at in range(0, len(rows["keys"]), MARK)]
            if readable := {*template.seen} <= {*frame.columns}:
                texts = set(written.texts(frame, template.seen))
                self.add([key for text, key, _ in rows.get("attached", ()) if text in texts])
            named = Counter(marks[row] for row in self._with_ids(note, frame, columns))
            keys = self._store.ask(erasing.keys_starting, named)
            self.add([key for key in keys for _ in range(named[key[:MARK]])])
            tasks = {key[:MARK]: task for key, task in self._task_by_key().items()}
            found = {row: tasks[mark] for row, mark in enumerate(marks) if mark in tasks}
            self._shared |= {t for t, n in Counter(found.values()).items() if n > self._rows[t]}
            own = [row for row, task in found.items() if task not in self._shared]
            yield note, own if found or readable else None

    def _with_ids(self, note: Json, frame: pd.DataFrame, columns: set[str]) -> list[int]:
        """Return the rows of a pruned job on this table that have the ids, whatever their text."""
        name, headers = note.get("id_column"), {*note["info"]["headers"]}
        same_table = columns <= headers or {name} != headers <= {*frame.columns}
        if name not in columns or not same_table:
            return []
        ids = set(map(source_id, cells.to_compare(frame[str(name)])))
        text = self._store.ask(remains.kept, remains.TEXT + note["job"]) or {}
        return [row for row, item_id in enumerate(text.get("ids") or ()) if item_id in ids]

    def keys(self) -> list[str]:
        own = [(task, rows) for task, rows in self._rows.items() if task not in self._shared]
        keys = [key for task, rows in own for key in family(task, rows)]
        locks = {question.about.get("key") for question in self._store.ask(loaded.questions)}
        return keys + [
            row_locks.tag(bytes.fromhex(k), key) for k in filter(None, locks) for key in keys
        ]


def blank_in_remains(store: Store, job_id: str, rows: Collection[int]) -> None:
    """Take some rows out of what the ledger keeps of a pruned job for its frames and exports."""

    def blanked(values: Sequence[Any], stand_in: str | None = None) -> list[Any]:
        ours = enumerate(values)
        return [stand_in and f"{stand_in}-{row + 1}" if row in rows else v for row, v in ours]

    names = remains.TEXT + job_id, remains.EXPORT + job_id
    text, export = (store.ask(remains.kept, name) for name in names)
    for kept in filter(None, (text, export)):
        kept["ids"] = kept.get("ids") and blanked(kept["ids"], "erased")
        for name in {"errors", "corrections"} & kept.keys():
            kept[name] = [pair for pair in kept[name] if pair[0] not in rows]
        for name in {"marks", "gists", "shown", "said"} & kept.keys():
            kept[name] = {column: blanked(values) for column, values in kept[name].items()}
    store.change(remains.keep, dict(zip(names, (text, export), strict=True)))
