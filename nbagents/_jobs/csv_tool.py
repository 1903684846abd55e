"""``spawn_agents_on_csv`` as models see it: its description, and the checks on their calls."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolError
from nbagents._core.model import ToolSpec
from nbagents._jobs import from_file
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tools.folder import Folder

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
            "sheet": {
                "type": "string",
                "description": "The name of a workbook's sheet. Only if several could be meant.",
            },
            "header": {
                "type": "string",
                "description": "Only if a call was refused for its header. The header's rows from "
                '0, as in "2" or "0,1". For a file without one, "none" or names, as in "id,text".',
            },
            "encoding": {
                "type": "string",
                "description": 'Only if the detected encoding is wrong. As in "cp1250".',
            },
        },
        "required": ["csv_path", "instruction"],
        "additionalProperties": False,
    },
)


def prepare(
    arguments: Mapping[str, Any], environment: Environment, **call_options: Any
) -> PreparedCall:
    """Check the job that a model asked for through ``TOOL_SPEC``, or raise an ``AgentsError``.

    ``call_options`` are fields of ``Call``, and come from the user. This reads the file, so call
    it on a thread.
    """
    given = _checked(arguments)
    folder = Folder(environment.folder, environment.profiles.store)
    source = _inside(folder, given.pop("csv_path"))
    if "output_csv_path" in given:
        given["output_csv_path"] = _replaceable(_inside(folder, given["output_csv_path"]))
    header = from_file.header_of(given.pop("header", "infer"))
    encoding, sheet = given.pop("encoding", None), given.pop("sheet", None)
    call = Call(**{"role": "explorer", **given, **call_options})
    return PreparedCall.of(*from_file.load(source, call, encoding, header, sheet), environment)


def _checked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    import jsonschema

    # Models fill in the arguments that they do not need with null or nothing.
    required = TOOL_SPEC.parameters["required"]
    given = {k: v for k, v in arguments.items() if k in required or v not in (None, "", {})}
    for name in given.keys() & {"header", "sheet"}:  # A refusal shows them as numbers and lists.
        given[name] = str(given[name]) if type(given[name]) in (int, list) else given[name]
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
    from nbagents._files.export import is_export

    if os.path.exists(path) and not is_export(path):
        raise AgentsError(
            f"{path} exists and is not an export, so it is not replaced. Choose a new name."
        )
    return path
