"""``spawn_agents_on_csv``: a job whose rows come from a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal

from nbagents._api import running
from nbagents._api.job import Job, announce, handle
from nbagents._api.options import call_of, takes_options
from nbagents._config.roles import Role
from nbagents._jobs import from_file
from nbagents._jobs.prepared_call import PreparedCall


@takes_options()
def spawn_agents_on_csv(
    csv_path: str | os.PathLike[str],
    instruction: str,
    *,
    encoding: str | None = None,
    header: int | Sequence[int] | Sequence[str] | Literal["infer"] | None = "infer",
    sheet: str | int | None = None,
    escape_formulas: bool = True,
    role: str | Role | None = "explorer",
    **options: Any,
) -> Job:
    """Give each row of a file to an agent, wait, and export the rows with their results.

    Parameters
    ----------
    csv_path
        A CSV or xlsx file, whose cells stay text, or a ``.parquet`` or ``.jsonl`` file, whose
        cells keep their types. It is never overwritten.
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
    call, environment = call_of(instruction, options, role=role, escape_formulas=escape_formulas)
    frame, call = from_file.load(csv_path, call, encoding, header, sheet)
    job = running.run(PreparedCall.of(frame, call, environment))
    announce(job)
    return handle(job)
