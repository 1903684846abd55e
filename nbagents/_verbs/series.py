"""``series.agents``."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nbagents._api.options import takes_options_of
from nbagents._core.errors import JobError
from nbagents._verbs.accessor import Agents

if TYPE_CHECKING:
    from nbagents._api.job import Job
    from nbagents._verbs.reduce.summary import Summaries, Summary

_UNNAMED = "value"


@pd.api.extensions.register_series_accessor("agents")
class SeriesAgents:
    """The verbs of a frame of one column, as ``series.agents``.

    The column has the name of the series, or else ``value``. A call without a placeholder reads it.

    Examples
    --------
    >>> out = df["body"].agents.map("Is this urgent?", output_schema={"urgent": bool})
    """

    def __init__(self, series: pd.Series[Any]) -> None:
        self._series = series

    @takes_options_of(Agents.map)
    def map(self, instruction: str, **options: Any) -> pd.DataFrame:
        """Return a frame of the values and their results, as ``df.agents.map`` does.

        Examples
        --------
        >>> out = df["body"].agents.map("Translate this into French.")
        """
        return self._as_frame().map(instruction, **self._reading(options))

    @takes_options_of(Agents.submit)
    def submit(self, instruction: str, **options: Any) -> Job:
        """Start what ``map`` does in the background, and return its ``Job`` at once.

        Examples
        --------
        >>> out = df["body"].agents.submit("Summarise this.").result()
        """
        return self._as_frame().submit(instruction, **self._reading(options))

    @takes_options_of(Agents.filter)
    def filter(self, instruction: str, **options: Any) -> Any:
        """Return the values for which the instruction holds, as ``df.agents.filter`` does.

        Examples
        --------
        >>> refunds = df["body"].agents.filter("The customer asks for a refund.")
        """
        try:
            kept = self._as_frame().filter(instruction, **self._reading(options))
            return kept if options.get("into") is not None else self._values(kept)
        except JobError as error:
            if error.result is not None:
                error.result = self._values(error.result)
            raise

    @takes_options_of(Agents.reduce)
    def reduce(self, instruction: str, **options: Any) -> Summary | Summaries:
        """Summarise the values, as ``df.agents.reduce`` does.

        Examples
        --------
        >>> print(df["body"].agents.reduce("What do customers complain about?"))
        """
        return self._as_frame().reduce(instruction, **self._reading(options))

    @takes_options_of(Agents.rank)
    def rank(self, instruction: str, **options: Any) -> pd.DataFrame:
        """Return a frame of the values and their ranks, as ``df.agents.rank`` does.

        Examples
        --------
        >>> ranked = df["body"].agents.rank("Which complaint is the most serious?")
        """
        return self._as_frame().rank(instruction, **self._reading(options))

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write exactly this series, as ``df.agents.export`` writes a frame.

        Examples
        --------
        >>> df["body"].agents.export("bodies.csv")
        """
        return self._as_frame().export(path)

    @property
    def job(self) -> Job:
        """The job that made this series.

        Examples
        --------
        >>> df["body"].agents.filter("The customer asks for a refund.").agents.job.usage.cost
        """
        return self._as_frame().job

    @property
    def _column(self) -> Any:
        name = _UNNAMED if self._series.name is None else self._series.name
        return "_".join(map(str, name)) if isinstance(name, tuple) else name

    def _as_frame(self) -> Agents[pd.DataFrame]:
        frame = self._series.to_frame(self._column)
        frame.attrs = self._series.attrs
        return Agents(frame)

    def _values(self, rows: pd.DataFrame) -> pd.Series[Any]:
        from nbagents._api.job import keep_while_alive

        kept = rows.iloc[:, 0].copy()
        kept.name, kept.attrs = self._series.name, rows.attrs
        keep_while_alive(kept, Agents[pd.DataFrame](rows).job)
        return kept

    def _reading(self, options: dict[str, Any]) -> dict[str, Any]:
        """Name the column, since a frame would leave out one that holds an earlier result."""
        named = any(options.get(option) is not None for option in ("columns", "attachments"))
        return options if named else options | {"columns": [self._column]}
