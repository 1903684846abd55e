"""From a frame to a job's items."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core import limits
from nbagents._core.confidence import EXPECTED_SUFFIX, SUFFIX, SUFFIXES
from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field
from nbagents._core.records import Items
from nbagents._core.template import ATTACHMENTS, Template, find_column
from nbagents._core.values import (
    Json,
    as_text,
    digest,
    digests,
    dumps,
    encodable,
    objects_of,
)
from nbagents._tables import attachments, cells, ownership
from nbagents._tables.layout import ATTRS_KEY, BOOKKEEPING, MODEL, TIME, Layout
from nbagents._tables.source import Batch, PandasSource, Source


@dataclass(frozen=True)
class Table:
    """A call's input: a copy of the frame, less the earlier results that the call replaces."""

    frame: pd.DataFrame
    layout: Layout
    id_column: str | None
    notices: list[str]
    results: list[str]  # the columns of the given frame that earlier jobs wrote
    named_files: tuple[str, ...]  # the columns of attachments=

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        instruction: str,
        *,
        fields: Sequence[str],
        columns: Any,
        id_column: Any,
        prefix: str,
        loose: bool,
        written: ownership.Written,
        files: Any = None,
        text_only: str | None = None,
        rated: Sequence[Field] = (),
        owners: Mapping[str, str] | None = None,
        timed: bool = False,
    ) -> Table:
        """``text_only`` names a verb that must refuse images and PDFs. ``owners`` has the field
        that each source and quote belongs to."""
        if not isinstance(prefix, str):
            raise AgentsError(f'prefix must be text, such as "v2_", not {prefix!r}.')
        names = cells.headers(frame)
        template = Template.parse(instruction, names, loose=loose)
        if id_column is not None:
            id_column = find_column(str(id_column), names, f"id_column {id_column!r}", loose)
        ours = ownership.result_columns(frame.set_axis(names, axis=1), fields, written)
        not_input = {*ours, *ownership.bookkeeping(names), *(prefix + n for n in BOOKKEEPING)}
        named_files = _found(files, names, "attachments=", loose)
        columns = [] if columns is None and named_files else columns
        template = _with_columns(template, columns, names, not_input, loose)
        read = (name for name in template.seen if name not in named_files)
        held = [n for n in read if attachments.holds_media(n, frame.iloc[:, names.index(n)])]
        if held and text_only:
            raise AgentsError(
                f"{text_only} reads only text, and {held[0]!r} holds images or PDFs. Use map to "
                "get their text first."
            )
        template = dataclasses.replace(template, files=(*named_files, *held))
        inputs = {*template.seen, id_column}
        replaceable = [name for name in ours if name not in inputs]
        placed, notices = _place(fields, prefix, set(names) - set(replaceable), owners)
        stems = {field.name: placed[field.name].removeprefix(prefix) for field in rated}
        sure = {name: stem + SUFFIX for name, stem in stems.items()}
        scores = {f.name: stems[f.name] + EXPECTED_SUFFIX for f in rated if f.numeric}
        wanted = [*sure.values(), *scores.values()]
        namesakes = {name + EXPECTED_SUFFIX for name in placed.values()}
        free = {*replaceable} - (namesakes - ownership.expected_columns(names))
        beside, moved = _place(wanted, prefix, {*names} - free | {*placed.values()})
        notices += moved
        earlier_time = ownership.time_column(names, prefix)
        taken = {*names} - earlier_time | {*placed.values()}
        time, moved = _place([TIME] * timed, prefix, taken)
        notices += moved
        # The confidence, expected score and time of an answer go when the answer does.
        stale = {name + end for name in placed.values() for end in SUFFIXES} & free
        written_now = {*placed.values(), *beside.values(), *(prefix + n for n in BOOKKEEPING)}
        replaced = (written_now | stale | earlier_time) - inputs
        replaced |= {prefix + MODEL}.intersection(replaceable).difference(placed)
        kept = frame.iloc[:, [at for at, name in enumerate(names) if name not in replaced]].copy()
        index, remembered = kept.index, frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
        layout = Layout(
            template,
            prefix,
            placed,
            [name for name in replaceable if name not in replaced],
            {name: job_id for name, job_id in ours.items() if job_id and name not in replaced},
            [_dtype(column) for _, column in kept.items()],
            [None if name is None else str(name) for name in index.names],
            [str(index.get_level_values(level).dtype) for level in range(index.nlevels)],
            {field: beside[name] for field, name in sure.items()},
            {field: beside[name] for field, name in scores.items()},
            time=time.get(TIME, ""),
        )
        return cls(kept, layout, id_column, notices, [*ours, *remembered], named_files)

    def items(self, *, distinct: bool, beside: Path | None = None, start: int = 0) -> Items:
        """With ``distinct``, equal tasks get keys of their own, since each of them will run.

        An error counts ``start`` rows before the first.
        """
        template, repeats = self.layout.template, Counter[str]()
        rows: list[str] = []
        keys: list[str] = []
        ids: list[str | None] = []
        labels: list[str] = []
        source, seen = self.source, set(template.seen)
        for batch in source.batches(source.names):
            columns = {
                name: cells.as_json(name, held, seen=name in seen, start=start + len(rows))
                for name, held in batch.columns.items()
            }
            if template.files:
                columns[ATTACHMENTS] = self._references(batch, beside)
            texts = objects_of(columns, batch.size)
            for at in range(batch.size) if max(map(len, texts)) > limits.CELL_CHARACTERS else ():
                self._check_cells(start + len(rows) + at, {n: columns[n][at] for n in seen})
            rows += texts
            if template.files:
                keys += map(template.key, map(json.loads, texts))
            else:
                keys += digests(template.render_all(columns, batch.size))
            if self.id_column is None:
                ids += [None] * batch.size
            else:
                cells.check_depth(self.id_column, columns[self.id_column], start + len(ids))
                ids += map(source_id, columns[self.id_column])
            labels += map(dumps, map(cells.plain_or_marked, batch.labels or ()))
        for row, key in enumerate(keys) if distinct else ():
            repeats[key] += 1
            keys[row] = key if repeats[key] == 1 else digest(f"{key} {repeats[key]}")
        return Items(item_ids(ids), ids, rows, keys, labels or None)

    @property
    def source(self) -> Source:
        return PandasSource(self.frame)

    def _references(self, batch: Batch, beside: Path | None) -> list[list[Json]]:
        found: list[list[Json]] = [[] for _ in range(batch.size)]
        for name in self.layout.template.files:
            named = name in self.named_files
            for listed, cell in zip(found, batch.columns[name], strict=True):
                listed += attachments.references(name, cell, named=named, beside=beside)
        return found

    def _check_cells(self, position: int, row: Json) -> None:
        for name, cell in self.layout.template.cells(row).items():
            if (size := len(as_text(cell))) > limits.CELL_CHARACTERS:
                raise AgentsError(
                    f"The cell in row {position + 1} of {name!r} has {size:,} characters, past the "
                    f"limit of {limits.CELL_CHARACTERS:,}. Shorten it, or split it over rows."
                )


def item_ids(sources: Sequence[str | None]) -> list[str]:
    """Name rows as Codex does: ``row-N`` for a blank, and ``foo-2`` for a repeat."""
    if not any(sources):
        return [f"row-{number}" for number in range(1, len(sources) + 1)]
    taken: dict[str, int] = {}  # each id, with the last number tried after it
    for number, source in enumerate(sources, 1):
        name = base = source or f"row-{number}"
        while name in taken:
            taken[base] += 1
            name = f"{base}-{taken[base]}"
        taken[name] = 1
    return list(taken)


def _dtype(column: pd.Series[Any]) -> str:
    """Decimals are stored as text, and pandas has no dtype that would bring them back."""
    exact = column.dtype == object and pd.api.types.infer_dtype(column) == "decimal"
    return "decimal" if exact else str(column.dtype)


def source_id(cell: Any) -> str | None:
    whole = isinstance(cell, float) and cell.is_integer()  # One blank makes a column of ids floats.
    text = encodable(as_text(int(cell) if whole else cell))
    return text if text.strip() else None


def _found(given: Any, names: list[str], argument: str, loose: bool) -> tuple[str, ...]:
    listed = () if given is None else given if pd.api.types.is_list_like(given) else [given]
    found = (find_column(str(name), names, f"{name!r} in {argument}", loose) for name in listed)
    return tuple(dict.fromkeys(found))


def _with_columns(
    template: Template, columns: Any, names: list[str], not_input: set[str], loose: bool
) -> Template:
    if columns is None:
        wanted = [] if template.slots else [name for name in names if name not in not_input]
    else:
        wanted = [*_found(columns, names, "columns=", loose)]
    attached = tuple(name for name in dict.fromkeys(wanted) if name not in template.slots)
    return dataclasses.replace(template, attached=attached)


def _place(
    fields: Sequence[str], prefix: str, theirs: set[str], owners: Mapping[str, str] | None = None
) -> tuple[dict[str, str], list[str]]:
    taken = theirs | {prefix + name for name in BOOKKEEPING}
    placed, notices = {field: prefix + field for field in fields}, []
    moved = [field for field in fields if prefix + field in taken]
    # A value, its source and its quote move together, so that none pairs with a user's column.
    owner = {field: (owners or {}).get(field, field) for field in fields}
    following = [f for f in fields if f not in moved and owner[f] in map(owner.get, moved)]
    for field in moved + following:
        name = f"{prefix}result_{field}"
        if name in taken or name in placed.values():
            raise AgentsError(
                f"The field {field!r} has nowhere to go: {prefix + field!r} and {name!r} are both "
                'taken. Pass a prefix, such as prefix="new_", or rename the field.'
            )
        placed[field] = name
        notice = f"Your column {prefix + field!r} is kept, and the results go to {name!r}."
        notices += [notice] * (field in moved)
    return placed, notices
