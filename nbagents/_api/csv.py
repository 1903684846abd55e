"""``spawn_agents_on_csv``: a job whose rows come from a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import pandas as pd

from nbagents._api import running
from nbagents._api.job import Job, announce, handle
from nbagents._api.workspace import Workspace, environment_of
from nbagents._config.roles import Role
from nbagents._core.model import Model
from nbagents._core.work import Backend
from nbagents._jobs import from_file
from nbagents._jobs.call import Call
from nbagents._jobs.prepared_call import PreparedCall


def spawn_agents_on_csv(
    csv_path: str | os.PathLike[str],
    instruction: str,
    *,
    id_column: str | None = None,
    output_csv_path: str | os.PathLike[str] | None = None,
    output_schema: Any = None,
    max_concurrency: int | None = None,
    max_workers: int | None = None,
    max_runtime_seconds: float | None = None,
    encoding: str | None = None,
    header: int | Sequence[int] | Sequence[str] | Literal["infer"] | None = "infer",
    sheet: str | int | None = None,
    escape_formulas: bool = True,
    tools: Sequence[Callable[..., Any]] = (),
    role: str | Role | None = "explorer",
    model: str | Model | None = None,
    backend: Backend | None = None,
    columns: Iterable[str] | None = None,
    prefix: str = "",
    max_cost: float | None = None,
    reuse: bool = True,
    workspace: Workspace | None = None,
    name: str | None = None,
    system: str | None = None,
    examples: pd.DataFrame | None = None,
    on_missing: Literal["warn", "skip", "ask"] = "skip",
    attachments: str | Sequence[str] | None = None,
    split: str | None = None,
    confidence: bool = False,
    samples: int = 1,
) -> Job:
    """Give each row of a file to an agent, wait, and export the rows with their results.

    The arguments that are not listed here are those of ``df.agents.map``.

    Parameters
    ----------
    csv_path
        A CSV or xlsx file. Its cells stay text, and it is never overwritten.
    instruction
        The task, with ``{column}`` placeholders, whose case and spacing may differ from the header.
    output_csv_path
        By default ``<stem>.agent-job-<job id>.csv``, beside the input. A name that ends in
        ``.tsv``, ``.xlsx``, ``.parquet`` or ``.jsonl`` gives that format.
    encoding
        Needed only if the encoding that is detected is wrong. A warning names it, unless the file
        is Unicode.
    header
        The header's row, counted from 0 as in pandas, or a list of its rows. For a file without
        a header, a list of names, or None for ``column_1``, ``column_2`` and so on. By default
        it is found, and a file in which it could be mistaken is refused.
    sheet
        A workbook's sheet, by its name or its position from 0. Needed only if several have the
        columns that you name.
    escape_formulas
        False exports text such as ``=1+1`` as it is, for a spreadsheet to run.
    role
        ``"explorer"`` workers can read the workspace's files. ``"default"`` ones have no tools,
        and cost less.

    Returns
    -------
    Job
        The job, which has ended. ``job.summary()`` has the counts and the export's path.

    Examples
    --------
    >>> job = nbagents.spawn_agents_on_csv("files.csv", "Review {path} for {area}")
    >>> job.summary()["output_csv_path"]
    """
    arguments = dict(locals())
    for other in "csv_path", "encoding", "header", "sheet", "workspace":
        del arguments[other]
    frame, call = from_file.load(csv_path, Call(**arguments), encoding, header, sheet)
    job = running.run(PreparedCall.of(frame, call, environment_of(workspace)))
    announce(job)
    return handle(job)
