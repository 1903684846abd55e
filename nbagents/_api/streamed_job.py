"""The handle on a job whose table is not in memory."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._api import listings, packing
from nbagents._api.job import Job, announce
from nbagents._api.packing import Packing
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json, plain
from nbagents._jobs import inner_jobs, registry
from nbagents._jobs.live_job import LiveJob, no_item
from nbagents._jobs.streaming.job import StreamedJob
from nbagents._sources import room
from nbagents._ui import reviews, waiting


class StreamedHandle(Job):
    """What needs every row says so, and loads them. What is about one row goes to its part."""

    _job: StreamedJob

    @property
    def packing(self) -> Packing | None:
        return packing.of([*inner_jobs.states(self._job)] or [self._state])

    def result(self, timeout: float | None = None) -> Any:
        waiting.wait(self._job, self._job.ended, timeout)
        announce(self._job)
        return self if self._state.info.stream["into"] else self._job.table()[0]

    def to_frame(self) -> pd.DataFrame:
        return self._in_memory("to_frame").to_frame()

    def items(self) -> pd.DataFrame:
        whole = self._in_memory("items").items()
        for part in inner_jobs.states(self._job):
            own = listings.items(part, {})
            own = own[~own.reused & (own.status != "pending")].set_index("item_id")
            rows = whole.index[whole.item_id.isin(own.index)]
            for name in own.columns.drop("row_index"):
                whole.loc[rows, name] = own[name].loc[whole.item_id[rows]].array
        return whole

    def agents(self) -> pd.DataFrame:
        parts = [*map(listings.agents, inner_jobs.states(self._job))]
        return pd.concat(parts or [super().agents()], ignore_index=True)

    def transcript(self, item_or_agent: str) -> list[Json]:
        return self._holding(item_or_agent).transcript(item_or_agent)

    def send(self, agent: str, message: str) -> str:
        return self._holding(agent).send(agent, message)

    def fork(self, agent: str) -> str:
        return self._holding(agent).fork(agent)

    def to_csv(self, path: str | os.PathLike[str], *, escape_formulas: bool = True) -> Path:
        return self._in_memory("to_csv", path).to_csv(path, escape_formulas=escape_formulas)

    def export(self, path: str | os.PathLike[str]) -> Path:
        return self._in_memory("export", path).export(path)

    def correct(self, item_id: str | pd.DataFrame, /, **fields: Any) -> None:
        if isinstance(item_id, pd.DataFrame | pd.Series):
            return self._in_memory("correct").correct(item_id, **fields)
        if (position := self._job.position_of(str(item_id))) is None:
            raise no_item(item_id)
        reviews.correct(self._job, {position: plain(fields)})

    def _in_memory(self, verb: str, writes: str | os.PathLike[str] | None = None) -> Job:
        if writes and self._job.scanned().source.reads_file(Path(writes).expanduser().absolute()):
            raise AgentsError(f"{writes} is part of the source. Choose another output path.")
        return Job(self._with_rows(verb), self._own_environment, self._reached_through)

    def _with_rows(self, verb: str) -> LiveJob:
        scan = self._job.scanned()
        room.check_size((scan.rows.size, scan.weight), f"job.{verb}()")
        return self._job.loaded(range(scan.rows.size))

    def _holding(self, name: str) -> Job:
        """Return the job that has an agent or a row."""
        job, environment, name = self._job, self._job.environment, str(name)
        is_row = job.scan is not None and job.position_of(name) is not None
        found = [
            state.info.id
            for state in (() if is_row else inner_jobs.states(job))
            if name in state.items.ids or any(name in (a.id, a.nickname) for a in state.agents)
        ]
        # The parts come first, since another process may be unable to read the source.
        if len(found) != 1 and (position := job.position_of(name)) is not None:
            [outcome] = job.scanned().rows.outcomes([position])
            part = outcome.part and registry.open_job(environment, outcome.part)
            return Job(part or job.loaded([position]), self._own_environment)
        if len(found) != 1:
            problem = "several agents called" if found else "no item or agent"
            raise AgentsError(f"The job has {problem} {name!r}. Use an id from job.agents().")
        return Job(registry.open_job(environment, found[0]), self._own_environment)
