"""A verb's result as the kind of table that it was given, and the job that such a table is from."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from nbagents._api.job import Job, handle
from nbagents._api.workspace import environment_of
from nbagents._core.errors import AgentsError
from nbagents._core.template import Template
from nbagents._jobs import registry
from nbagents._jobs.call import Call
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.written_values import as_written
from nbagents._sources import kinds, room
from nbagents._sources.frames import to_pandas
from nbagents._sources.pandas_frames import DaskFrame
from nbagents._sources.results import Column, inferred, table_of, with_results
from nbagents._sources.source import Source
from nbagents._tables import ownership
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs.held_rows import HeldRows
from nbagents._verbs.match.choosing import PAIRS

Convert = Callable[[pd.DataFrame], Any]


class Known(NamedTuple):
    """What a pandas frame would have in its attrs, and what it would keep alive."""

    attrs: dict[Any, Any]
    job: Job | None
    convert: Convert | None  # from that job's frame, if this is one


_results: dict[int, Known] = {}


def known(result: Any) -> Known | None:
    return _results.get(id(result))


def held(source: Source, given: Any, verb: str) -> HeldRows:
    """Load a table for a verb. ``given`` is what the source was opened from."""
    room.check(source, verb)
    found = known(given)
    attrs = {**found.attrs} if found else source.attrs
    if isinstance(source, DaskFrame):
        frame = source.frame().copy(deep=False)
        frame.attrs = attrs
        return _DaskRows(frame, source)
    table = source.whole()
    frame = to_pandas(table)
    frame.attrs = attrs
    if verb != "explode":  # It passes the values on in their native types.
        frame = as_written(frame, table, environment_of)
    return (_ArrowRows if kinds.is_frame(given) else FileRows)(frame, source, table)


class TableJob(Job):
    """A handle whose result is a table's own kind, or that was reached through such a table."""

    def __init__(
        self,
        job: LiveJob,
        convert: Convert | None,
        through: Callable[[], pd.DataFrame] | None = None,
    ) -> None:
        super().__init__(job, None)
        self._convert, self._through = convert, through

    def to_frame(self) -> Any:
        frame = super().to_frame()
        return self._convert(frame) if self._convert else frame

    def _export_target(self, path: Any) -> Path:
        if self._through:  # Only an export needs its rows.
            self._reached_through = self._through()
        return super()._export_target(path)


class FileRows(HeldRows):
    """Files come back as pandas."""

    def __init__(self, frame: pd.DataFrame, source: Source, table: pa.Table) -> None:
        super().__init__(frame)
        self._hidden, self.table = source.hidden, table

    def asking(self, call: Call) -> Call:
        names = list(self.frame.columns)
        if not self._hidden or call.columns is not None or call.attachments:
            return call
        if Template.parse(call.instruction, names).slots:
            return call
        unsent = {*self._hidden, *ownership.bookkeeping(names)}
        unsent.update(ownership.result_columns(self.frame, (), lambda *_: None))
        if not (shown := [name for name in names if name not in unsent]):
            self.check_all_shown("columns=")
        return dataclasses.replace(call, columns=shown)

    def check_all_shown(self, argument: str) -> None:
        if self._hidden:
            raise AgentsError(
                f"The workbook hides the column {self._hidden[0]!r}. Name the columns that the "
                f"model may see with {argument}."
            )


class _DaskRows(HeldRows):
    def __init__(self, frame: pd.DataFrame, source: DaskFrame) -> None:
        super().__init__(frame)
        self._source = source

    def handle(self, job: LiveJob) -> Job:
        return TableJob(job, self._mapped)

    def _mapped(self, out: pd.DataFrame) -> Any:
        return remembered(self._source.of_pandas(out), out.attrs, self._mapped)

    def filtered(self, kept: pd.DataFrame) -> Any:
        return remembered(self._source.of_pandas(kept), kept.attrs)

    def exploded(self, out: pd.DataFrame, column: str) -> Any:
        return self.filtered(out)

    def linked(self, out: pd.DataFrame, right: HeldRows | None = None) -> Any:
        return self.filtered(out)

    def extended(self, out: pd.DataFrame, first: str) -> Any:
        return self.filtered(out)


class _ArrowRows(HeldRows):
    """A result takes the input's columns from ``table``. The frame's index numbers its rows."""

    def __init__(self, frame: pd.DataFrame, source: Source, table: pa.Table) -> None:
        super().__init__(frame)
        self._source, self.table = source, table

    def check_columns(self, names: list[str]) -> None:
        self._source.check_columns(names)

    def handle(self, job: LiveJob) -> Job:
        return TableJob(job, functools.partial(_mapped, self._source, self.table, job))

    def filtered(self, kept: pd.DataFrame) -> Any:
        return self._rebuilt(kept, {})

    def exploded(self, out: pd.DataFrame, column: str) -> Any:
        # The lists of sources and quotes beside the column have become text.
        same = {n for n in out if n in self.frame and out[n].dtype == self.frame[n].dtype}
        new = [name for name in out.columns if name == column or name not in same]
        return self._rebuilt(out, {name: inferred(name, out[name]) for name in new})

    def linked(self, out: pd.DataFrame, right: HeldRows | None = None) -> Any:
        pairs, names = out.attrs[ATTRS_KEY][PAIRS], list(out.columns)
        at = names.index(pairs["by"])
        first = at - len(pairs.get("theirs", ()))
        new: dict[str, Column] = {}
        if isinstance(right, _ArrowRows | FileRows) and not pairs["many"]:
            taken = right.table.take(pa.array(out[pairs["by"]], pa.int64()))
            columns = zip(names[first:at], taken.schema, taken.columns, strict=True)
            new = {name: (f.with_name(name).with_nullable(True), c) for name, f, c in columns}
        new |= {name: inferred(name, out[name]) for name in names[first:] if name not in new}
        return self._rebuilt(out, new)

    def extended(self, out: pd.DataFrame, first: str) -> Any:
        new = out.loc[:, first:].columns
        return self._rebuilt(out, {name: inferred(name, out[name]) for name in new})

    def _rebuilt(self, out: pd.DataFrame, new: Mapping[str, Column]) -> Any:
        rows = self.table.take(pa.array(out.index, pa.int64()))
        columns = [new.get(name) or (rows.field(name), rows.column(name)) for name in out.columns]
        return remembered(self._source.native(table_of(columns, out.attrs), None), out.attrs)


def _mapped(source: Source, table: pa.Table, job: LiveJob, out: pd.DataFrame) -> Any:
    result = source.native(with_results(table, out, job.state.info, whole=True), None)
    return remembered(result, out.attrs, functools.partial(_mapped, source, table, job))


def remembered(result: Any, attrs: Mapping[Any, Any], convert: Convert | None = None) -> Any:
    """Only pandas has attrs, so another table's are kept here for as long as it lives."""
    job_id = attrs.get(ATTRS_KEY, {}).get("job")
    job = next((handle(one) for one in registry.alive() if one.id == job_id), None)
    _results[id(result)] = Known({**attrs}, job, convert)
    weakref.finalize(result, _results.pop, id(result), None)
    return result
