"""``nbagents.table``: the verbs of ``df.agents``, for a table of any kind."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._api.job import handle
from nbagents._api.workspace import environment_of
from nbagents._core.errors import AgentsError
from nbagents._core.template import Template
from nbagents._jobs import from_file
from nbagents._sources import kinds, patterns
from nbagents._verbs.accessor import Agents, job_in

if TYPE_CHECKING:
    from nbagents._api.job import Job
    from nbagents._jobs.call import Call
    from nbagents._jobs.environment import Environment
    from nbagents._sources.source import Source
    from nbagents._verbs.held_rows import HeldRows
    from nbagents._verbs.streamed_rows import StreamedRows


def table(source: Any) -> Agents[Any]:
    """Return the verbs of ``df.agents`` for a table of any kind.

    A frame comes back as its own kind, and files come back as a pandas frame. The same rows reuse
    the same answers and corrections, whatever they are read from.

    Parameters
    ----------
    source
        A pandas, Polars or Dask frame, a LazyFrame, an Arrow table or a DuckDB relation. Or a path,
        a pattern or a list of Parquet, JSON Lines, CSV or Excel files. Each verb reads it afresh.

    Examples
    --------
    >>> df.to_parquet("tickets.parquet")
    >>> out = nbagents.table("tickets.parquet").map("Is this urgent? {body}")
    """
    return Agents(source) if isinstance(source, pd.DataFrame) else Table(source)


class Table(Agents[Any]):
    """The verbs that run agents on the rows of a table, as ``nbagents.table`` returns them."""

    def __init__(self, source: Any) -> None:
        kinds.check(source)
        if paths := kinds.paths_in(source):
            patterns.files_of(paths)
        self._given = paths or source

    @property
    def job(self) -> Job:
        from nbagents._verbs import native_results

        known = native_results.known(self._given)
        job = job_in(known.attrs if known else self._opened(environment_of()).attrs)
        if job.state.info.stream:
            return handle(job)
        return native_results.TableJob(
            job, known and known.convert, lambda: self._loaded("export", job.environment).frame
        )

    job.__doc__ = Agents.job.__doc__

    def _opened(
        self, environment: Environment, call: Call | None = None, writes: Any = None
    ) -> Source:
        """Open the source, and refuse a placeholder that it lacks and an output that is in it."""
        if call and pd.api.types.is_list_like(call.columns):
            call = dataclasses.replace(call, columns=list(call.columns))  # type: ignore[arg-type]
        source = kinds.opened(
            self._given, from_file.fits(call) if call else None, on_disk=environment.on_disk
        )
        if call:
            Template.parse(call.instruction, source.names)
        output = writes or (call and call.output_csv_path)
        if output and source.reads_file(Path(output).expanduser().absolute()):
            raise AgentsError(f"{output} is part of the source. Choose another output path.")
        return source

    def _loaded(
        self, verb: str, environment: Environment, call: Call | None = None, writes: Any = None
    ) -> HeldRows:
        from nbagents._verbs import native_results

        return native_results.held(self._opened(environment, call, writes), self._given, verb)

    def _read(
        self, verb: str, environment: Environment, call: Call | None = None, into: Any = None
    ) -> HeldRows | StreamedRows:
        from nbagents._verbs import native_results, streamed_rows

        source = self._opened(environment, call)
        if into is None and not streamed_rows.is_better(source, verb, call, environment):
            return native_results.held(source, self._given, verb)
        known = native_results.known(self._given)
        return streamed_rows.StreamedRows(source, known.attrs if known else source.attrs, into)
