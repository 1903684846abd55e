"""Jobs whose rows come from a file: for Python, the command line, and models that call a tool."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents import _launch
from nbagents._config.roles import Role
from nbagents._core.errors import AgentsError, warn
from nbagents._core.faults import ToolError
from nbagents._core.model import Model, ToolSpec
from nbagents._core.template import Template, find_column
from nbagents._core.values import Json
from nbagents._core.work import Backend
from nbagents._job import Job
from nbagents._plan import Call
from nbagents._tools.folder import Folder
from nbagents._workspace import Workspace

TOOL_SPEC = ToolSpec(
    "spawn_agents_on_csv",
    "Run one worker agent for each row of a CSV or xlsx file, wait for all of them, and export the "
    "rows with their results. Workers can read the workspace's files. Returns a summary with the "
    "export's path. The same call again reuses finished rows and runs only the others.",
    {
        "type": "object",
        "properties": {
            "csv_path": {"type": "string", "description": "The input file, in the workspace."},
            "instruction": {
                "type": "string",
                "description": "The task for each row. {column} is filled with the row's cell.",
            },
            "id_column": {"type": "string", "description": "The column that names each row."},
            "output_csv_path": {
                "type": "string",
                "description": "A new file in the workspace. By default, one beside the input.",
            },
            "output_schema": {
                "type": "object",
                "description": "A JSON Schema for each row's result. Its fields become columns.",
            },
            "max_concurrency": {
                "type": "integer",
                "minimum": 1,
                "description": "The most rows at once.",
            },
            "max_workers": {
                "type": "integer",
                "minimum": 1,
                "description": "Another name for max_concurrency.",
            },
            "max_runtime_seconds": {
                "type": "number",
                "description": "The time limit of each row. By default 1800.",
            },
        },
        "required": ["csv_path", "instruction"],
        "additionalProperties": False,
    },
)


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
        Needed only for a file that is not UTF-8, UTF-16 or Windows-1252.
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
    del arguments["csv_path"], arguments["encoding"]
    job = _launch.run(*load(csv_path, Call(**arguments), encoding))
    job._announce()
    return job


def load(
    csv_path: str | os.PathLike[str], call: Call, encoding: str | None = None
) -> tuple[pd.DataFrame, Call]:
    """Read a call's file, and return its rows with the call that runs them."""
    from nbagents._tables.read import read

    if not isinstance(csv_path, str | os.PathLike):
        raise AgentsError(
            f"csv_path must be a path, not a {type(csv_path).__name__}. For a DataFrame, use "
            "df.agents.map(..., output_csv_path=...)."
        )
    path = Path(os.path.expanduser(csv_path)).absolute()
    if call.columns is not None:
        listed = pd.api.types.is_list_like(call.columns)
        call = dataclasses.replace(call, columns=list(call.columns) if listed else [call.columns])
    fits = functools.partial(_has_columns, call)
    frame, notices = read(path, None if fits([]) else fits, encoding)
    for notice in (*notices, *_empty_tasks(frame, call.instruction)):
        warn(notice)
    return frame, dataclasses.replace(call, input_csv_path=str(path))


def _empty_tasks(frame: pd.DataFrame, instruction: str) -> list[str]:
    """A total or a line of units looks like a row, and usually leaves the instruction unfilled."""
    slots = list(dict.fromkeys(Template.parse(instruction, list(frame.columns), loose=True).slots))
    empty = frame[slots].eq("").all(axis=1)
    if not slots or not empty.any():
        return []
    return [
        f"Nothing is in {', '.join(map(repr, slots))} in {empty.sum():,} of {len(frame):,} rows, "
        f"first in row {empty.argmax() + 1} below the header. They run like the others, so delete "
        "a total or a line of units from the file."
    ]


def _has_columns(call: Call, header: list[str]) -> bool:
    names = [name for name in (call.id_column, *(call.columns or ())) if name is not None]
    try:
        Template.parse(call.instruction, header, loose=True)
        for name in names:
            find_column(str(name), header, "", loose=True)
    except AgentsError:
        return False
    return True


def start_confined(arguments: Mapping[str, Any], workspace: Workspace, **call_options: Any) -> Job:
    """Start the job that a model asked for through ``TOOL_SPEC``, or raise an ``AgentsError``.

    ``call_options`` are fields of ``Call``, and come from the user. This reads the file, so call
    it on a thread, but it does not wait for the job.
    """
    given = _checked(arguments)
    folder = Folder(workspace.path, workspace._profiles.store)
    source = _inside(folder, given.pop("csv_path"))
    if "output_csv_path" in given:
        given["output_csv_path"] = _replaceable(_inside(folder, given["output_csv_path"]))
    call = Call(**{"role": "explorer", **given, **call_options}, workspace=workspace)
    return _launch.start(_launch.Draft.of(*load(source, call)))


def final_summary(job: Job) -> Json:
    """Return the summary of a job that has ended, with the fault that stopped it or its export."""
    halt = job._driver.ended.result()
    return job.summary() | ({"job_error": halt.error} if halt and halt.fatal else {})


def _checked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    import jsonschema

    # Models fill in the arguments that they do not need with null or nothing.
    required = TOOL_SPEC.parameters["required"]
    given = {k: v for k, v in arguments.items() if k in required or v not in (None, "", {})}
    for error in jsonschema.Draft202012Validator(TOOL_SPEC.parameters).iter_errors(given):
        name = "".join(f"{part}: " for part in error.path)
        raise AgentsError(f"{name}{error.message:.300}. Correct the arguments and call again.")
    return given


def _inside(folder: Folder, given: str) -> Path:
    try:
        return folder.writable(given)  # The input's too: the default export goes beside it.
    except (ToolError, ValueError) as error:
        raise AgentsError(
            f"{str(error).rstrip('.')}. Choose a path among the files of {folder.root}."
        ) from None


def _replaceable(path: Path) -> Path:
    from nbagents._tables.export import is_export

    if os.path.exists(path) and not is_export(path):
        raise AgentsError(
            f"{path} exists and is not an export, so it is not replaced. Choose a new name."
        )
    return path
