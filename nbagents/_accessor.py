"""``df.agents``."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import pandas as pd

from nbagents import _launch, _registry
from nbagents._config.roles import Role
from nbagents._core.errors import AgentsError
from nbagents._core.model import Model
from nbagents._core.work import Backend
from nbagents._job import Job
from nbagents._plan import Call
from nbagents._tables.layout import ATTRS_KEY
from nbagents._workspace import Workspace, chosen


@pd.api.extensions.register_dataframe_accessor("agents")
class Agents:
    """Run an agent on each row of a DataFrame.

    Examples
    --------
    >>> out = df.agents.map("Is this urgent? {body}", output_schema={"urgent": bool})
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    def map(
        self,
        instruction: str,
        *,
        output_schema: Any = None,
        tools: Sequence[Callable[..., Any]] = (),
        role: str | Role | None = None,
        model: str | Model | None = None,
        backend: Backend | None = None,
        columns: Iterable[Hashable] | None = None,
        id_column: Hashable | None = None,
        prefix: str = "",
        output_csv_path: str | os.PathLike[str] | None = None,
        max_concurrency: int | None = None,
        max_workers: int | None = None,
        max_runtime_seconds: float | None = None,
        max_cost: float | None = None,
        reuse: bool = True,
        workspace: Workspace | None = None,
    ) -> pd.DataFrame:
        """Give each row to an agent, and return a new frame with the results as columns.

        Running the same call again reuses every finished row, which is also how a job resumes.

        Parameters
        ----------
        instruction
            The task, with ``{column}`` placeholders.
        output_schema
            A dict of field to type or list of choices, a Pydantic model, or a JSON Schema.
            Without one, the text of the answer goes to ``result``.
        tools
            Python functions that the worker may call.
        role
            ``"default"``, ``"explorer"``, ``"worker"``, the name of a role file, or a ``Role``.
        model
            A name, ``"local"``, an ``OpenAIModel`` or a ``LocalModel``.
        backend
            ``Codex(...)`` or ``AgentsSDK(agent)``, in place of the built-in worker.
        columns
            Columns that the model sees besides the placeholders. With neither, it sees them all.
        id_column
            The column that names the items. By default they are ``row-1``, ``row-2``…
        prefix
            Goes before the name of every new column.
        output_csv_path
            Where to export the job when it ends.
        max_concurrency, max_workers
            Two names for the most rows at once. By default up to 64, as the server allows.
        max_runtime_seconds
            The time limit of each row. By default 1800.
        max_cost
            Dollars at which the job pauses, counted across its resumes.
        reuse
            False runs every row afresh.
        workspace
            By default, the one that ``nbagents.configure`` describes.

        Returns
        -------
        DataFrame
            The input, each field, ``result_json``, ``result_status`` and ``result_error``.

        Examples
        --------
        >>> out = df.agents.map(
        ...     "Which team should handle this ticket? {subject}: {body}",
        ...     output_schema={"team": ["billing", "shipping", "other"], "urgent": bool},
        ... )
        """
        return _launch.run(self._frame, _call(locals())).result()

    def submit(
        self,
        instruction: str,
        *,
        output_schema: Any = None,
        tools: Sequence[Callable[..., Any]] = (),
        role: str | Role | None = None,
        model: str | Model | None = None,
        backend: Backend | None = None,
        columns: Iterable[Hashable] | None = None,
        id_column: Hashable | None = None,
        prefix: str = "",
        output_csv_path: str | os.PathLike[str] | None = None,
        max_concurrency: int | None = None,
        max_workers: int | None = None,
        max_runtime_seconds: float | None = None,
        max_cost: float | None = None,
        reuse: bool = True,
        workspace: Workspace | None = None,
    ) -> Job:
        """Start what ``map`` does in the background, and return its ``Job`` at once.

        Examples
        --------
        >>> job = df.agents.submit("Summarise {text}")
        >>> out = await job
        """
        return _launch.start(_launch.Draft.of(self._frame, _call(locals())))

    @property
    def job(self) -> Job:
        """The job that made this frame.

        Examples
        --------
        >>> out.agents.job.usage.cost
        """
        if not (job_id := self._frame.attrs.get(ATTRS_KEY, {}).get("job")):
            raise AgentsError(
                "This frame is not the result of a job, or has lost its attrs. "
                "Find the job in nbagents.jobs(), and open it with nbagents.job(id)."
            )
        return _registry.workspace_of(job_id, chosen()).job(job_id)


def _call(arguments: dict[str, Any]) -> Call:
    return Call(**{name: value for name, value in arguments.items() if name != "self"})
