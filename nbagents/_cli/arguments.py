"""The command line's grammar, and the Python objects that its options stand for."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from nbagents._api.workspace import Workspace
from nbagents._backends.codex.backend import Codex
from nbagents._config.settings import NAMES
from nbagents._core.decoding import read_bytes, text_of
from nbagents._core.errors import AgentsError, suggest
from nbagents._core.schema import is_json_schema
from nbagents._core.work import POLICIES, SANDBOXES
from nbagents._jobs import from_file
from nbagents._jobs.call import OPTIONS, Call

WORKSPACE_DEFAULTS = {
    "workspace": ".",
    "store": ".nbagents",
    "sandbox": "read-only",
    "approval": "on-request",
    "budget": None,
    "budget_period": "month",
}
_TYPES = {"str": str, "int": int, "float": float, "bool": bool}
# Each other option of a call is a flag of ``run``, under its own name and with its own help.
_SPELLED_HERE = (
    "output_schema tools role model backend columns output_csv_path max_concurrency max_workers "
    "max_cost reuse examples attachments"
)
_AS_DECLARED = [name for name in OPTIONS if name not in _SPELLED_HERE.split()]
_SETTINGS = {f"agents.{name}": name.removeprefix("agent_") for name in NAMES}
_EPILOG = """\
example:
  nbagents run tickets.csv --instruction 'Is this urgent? {body}' \\
      --output-schema '{"urgent": "bool"}'

exit codes:
  0 complete, 1 some rows failed, 2 refused before any request, 3 stopped early, 130 interrupted
"""


def parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }
    about = "Give each row of a file to an LLM worker agent, and export the results."
    root = argparse.ArgumentParser("nbagents", description=about, epilog=_EPILOG, **style)
    root.add_argument("--version", action="version", version=importlib.metadata.version("nbagents"))
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, *, of_job: bool = False) -> argparse.ArgumentParser:
        new = commands.add_parser(name, help=about, description=about, **style)
        if of_job:
            new.add_argument("job", metavar="JOB", help="a job's id, or the start of it")
        _workspace_options(new, runs=name in ("run", "resume", "mcp"))
        return new

    run = command("run", "run a job on the rows of a file")
    run.epilog = _EPILOG
    _run_options(run)
    resume = command("resume", "run a job's pending rows", of_job=True)
    resume.add_argument("--retry", action="store_true", help="run its failed rows again too")
    show = command("show", "print a job's summary, or a row's transcript", of_job=True)
    show.add_argument("item", nargs="?", metavar="ITEM", help="an item id or an agent's nickname")
    export = command("export", "write a job's rows and results to a file", of_job=True)
    export.add_argument("path", metavar="PATH", help="a .csv, .tsv, .xlsx, .parquet or .jsonl file")
    for listing in command("jobs", "list the jobs"), command("roles", "list the roles"):
        listing.add_argument("--json", action="store_true", help="print JSON, not a table")
    prune = command("prune", "remove old jobs to free their space").add_argument
    prune("--older-than", metavar="AGE", help="days, or as 12h or 2026-01-31 (default: every job)")
    prune("--drop-answers", action="store_true", help="their rows are then paid for again")
    mcp = command("mcp", "offer spawn_agents_on_csv to an MCP client, on standard input and output")

    for each, role in (run, "default"), (mcp, "explorer"):
        each.add_argument("--role", default=role, help=f"who does the work (default: {role})")
        each.add_argument("-m", "--model", help="a model's name, or 'local'")
        each.add_argument("--backend", choices=["codex"], help="run each row in the Codex CLI")
    for each in run, resume, mcp:
        each.add_argument("--max-cost", type=float, metavar="DOLLARS", help="pause a job at this")
    for each in run, resume:
        each.add_argument("--approval", choices=POLICIES, help="default: on-request")
        kinds = ["line", "json", "none"]
        each.add_argument("--progress", choices=kinds, default="line", help="on standard error")
    for each in run, export:
        about = "export text such as =1+1 as it is"
        each.add_argument("--no-escape-formulas", action="store_true", help=about)
    return root


def _run_options(run: argparse.ArgumentParser) -> None:
    run.add_argument("file", metavar="FILE", help="a CSV, xlsx, Parquet or JSON Lines file")
    task = run.add_mutually_exclusive_group(required=True).add_argument
    task("-i", "--instruction", metavar="TEXT", help="the task, with {column}; - is standard input")
    task("--instruction-file", metavar="PATH", help="a file that holds the task")
    add = run.add_argument
    add("--output-schema", metavar="JSON", help="fields or a JSON Schema, or a file of either")
    add("-o", "--output-csv-path", metavar="PATH", help="default: beside the input")
    add("--column", action="append", metavar="NAME", help="also show the model this; repeatable")
    add("--batch", action="store_true", help="use the Batch API: half price, within 24 hours")
    add("--encoding", help="if the one that is detected is wrong")
    add("--sheet", metavar="NAME", help="a workbook's sheet, if several could be meant")
    add(
        "--header",
        type=from_file.header_of,
        default="infer",
        help="the header's rows from 0, as in 2 or 0,1; without a header, none or NAME,NAME",
    )
    add("--max-concurrency", "--max-workers", type=int, metavar="N", help="the most rows at once")
    add("--examples", metavar="FILE", help="a table of rows with their right answers")
    add("--attachment", action="append", metavar="NAME", help="a column of files; repeatable")
    add("--no-reuse", action="store_true", help="run every row afresh")
    for name in _AS_DECLARED:
        add(f"--{name.replace('_', '-')}", **_flag(OPTIONS[name]))


def _flag(option: dataclasses.Field[Any]) -> dict[str, Any]:
    """Return how argparse reads an option, which the start of its annotation decides."""
    about = option.metadata["help"].replace("``", "").replace("%", "%%").removesuffix(".")
    flag = {"default": option.default, "help": about[0].lower() + about[1:]}
    kind, *words = re.findall(r"\w+", str(option.type))
    if kind == "bool":
        return flag | {"action": argparse.BooleanOptionalAction if option.default else "store_true"}
    if kind == "Literal":
        return flag | {"choices": words}
    if kind == "int" and words[:1] == ["Literal"]:
        return flag | {"type": _number_or_word, "metavar": "|".join(["N", *words[1:]])}
    metavar = {"int": "N", "float": "N", "Hashable": "NAME"}.get(kind, "TEXT")
    return flag | {"type": _TYPES.get(kind, str), "metavar": metavar}


def _number_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _workspace_options(command: argparse.ArgumentParser, *, runs: bool) -> None:
    add = command.add_argument_group("workspace").add_argument
    add("--workspace", metavar="DIR", help="where agents work (default: here)")
    add("--store", metavar="DIR", help="where its jobs are kept")
    add("--trust", action="store_true", help="obey the project's MCP servers and default role")
    command.set_defaults(config=[], progress="none", **WORKSPACE_DEFAULTS)
    if runs:
        add("-s", "--sandbox", choices=SANDBOXES, help="default: read-only")
        add("-c", "--config", action="append", metavar="KEY=VALUE", help="as agents.max_threads=16")
        add("--budget", type=float, metavar="DOLLARS", help="for all the store's jobs together")
        add("--budget-period", choices=["day", "month", "all"], help="default: month")


def workspace_of(options: argparse.Namespace) -> Workspace:
    return Workspace(
        options.workspace,
        store=options.store,
        sandbox=options.sandbox,
        # An MCP client's request has no way to a person.
        approval="never" if options.command == "mcp" else options.approval,
        trust=options.trust,
        progress=options.progress == "line",
        budget=options.budget,
        budget_period=None if options.budget_period == "all" else options.budget_period,
        **dict(map(_override, options.config)),
    )


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    name = _SETTINGS.get(key) or _SETTINGS.get(f"agents.{key}")
    if name is None:
        raise AgentsError(f"There is no setting {key!r}. {suggest(key, _SETTINGS)}")
    try:
        return name, tomllib.loads(f"value {equals} {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise AgentsError(f"-c {text} needs a number, true or false after an '='.") from None


def worker_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of a call that ``run`` and ``mcp`` both set."""
    chosen = {"role": options.role, "model": options.model, "max_cost": options.max_cost}
    return chosen | {"backend": Codex() if options.backend else None}


def call_of(options: argparse.Namespace) -> Call:
    path = "-" if options.instruction == "-" else options.instruction_file
    call = Call(
        options.instruction if path is None else _text(path).strip(),
        output_schema=None if options.output_schema is None else _schema(options.output_schema),
        columns=options.column,
        output_csv_path=options.output_csv_path,
        max_concurrency=options.max_concurrency,
        attachments=options.attachment,
        reuse=not options.no_reuse,
        escape_formulas=not options.no_escape_formulas,
        **worker_options(options),
        **{name: getattr(options, name) for name in _AS_DECLARED},
    )
    return call if options.examples is None else _with_examples(call, options.examples)


def _with_examples(call: Call, path: str) -> Call:
    from nbagents._files.read import read

    if from_file.has_types(file := Path(path).expanduser()):
        return dataclasses.replace(call, examples=from_file.with_types(file))
    fits = from_file.fits(dataclasses.replace(call, id_column=None))
    try:
        frame, _ = read(file, fits)
    except AgentsError as error:
        if not re.search(r"\b(header|sheet)=", str(error)):
            raise
        raise AgentsError(
            f"--examples: {error} Those options are for FILE alone, so save the examples as one "
            "table, with its header in the first row."
        ) from None
    return dataclasses.replace(call, examples=frame)


def _text(path: str) -> str:
    data = sys.stdin.buffer.read() if path == "-" else read_bytes(Path(path).expanduser())
    return text_of(data, path).replace("\r\n", "\n")


def _schema(given: str) -> Any:
    try:
        schema = json.loads(given if given.lstrip().startswith(("{", "[")) else _text(given))
    except (ValueError, RecursionError) as error:
        raise AgentsError(
            f"--output-schema is not JSON: {error}. An example: "
            """'{"team": ["billing", "other"], "urgent": "bool"}'"""
        ) from None
    if not isinstance(schema, dict) or is_json_schema(schema):
        return schema
    return {name: _field(name, kind) for name, kind in schema.items()}


def _field(name: str, kind: Any) -> Any:
    if isinstance(kind, list):
        return kind
    if not isinstance(kind, str) or kind not in _TYPES:
        raise AgentsError(
            f"The field {name!r} must be a list of choices or one of {', '.join(_TYPES)}, not "
            f"{kind!r}. For more, pass a JSON Schema."
        )
    return _TYPES[kind]
