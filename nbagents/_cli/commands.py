"""What each command does. Each returns its exit code."""

from __future__ import annotations

import dataclasses
import importlib.util
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from nbagents._api import running
from nbagents._api.job import handle
from nbagents._api.workspace import environment_of
from nbagents._cli import arguments
from nbagents._cli.following import COMPLETE, conclude, follow, print_json
from nbagents._core import limits
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.state import FAILED, PENDING
from nbagents._core.values import Json, plain
from nbagents._jobs import from_file, launch, live_job, redacted_rows, registry
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._models.openai.model import OpenAIModel
from nbagents._ui import waiting
from nbagents._ui.markup import one_line


def run(options: Namespace) -> int:
    call, environment = arguments.call_of(options), _environment(options)
    call = _batched(call, environment) if options.batch else call
    frame, call = from_file.load(
        options.file, call, options.encoding, options.header, options.sheet
    )
    prepared = PreparedCall.of(frame, call, environment)
    try:
        job = running.start(prepared, blocking=True)
        ended = follow(job, options.progress)
    except KeyboardInterrupt:
        if not (started := running.begun(prepared)):
            raise
        job, ended = started, False
        waiting.stop(job, live_job.INTERRUPTED)
    return conclude(job, interrupted=not ended, resume=_resume_command(job, options))


def _batched(call: Call, environment: Environment) -> Call:
    if not isinstance(model := Plan.of(call, environment).call.model, OpenAIModel):
        raise AgentsError("--batch needs a model at OpenAI or Azure. Name one with --model.")
    return dataclasses.replace(call, model=model.with_batch(True))


def resume(options: Namespace) -> int:
    environment = _environment(options)
    job = _with_input(environment, options.job)
    redacted_rows.sendable(job)
    wanted = [PENDING, FAILED] if options.retry else [PENDING]
    ended = True
    for status in [s for s in wanted if job.state.rows(s) or job.has_more(s)]:
        launch.restart(job, status, environment, options.max_cost)
        job.approvals.attended = waiting.can_ask(environment)
        waiting.started(job)
        ended = follow(job, options.progress)
        if not ended or job.ended.result():
            break
    return conclude(job, interrupted=not ended, resume=_resume_command(job, options))


def _with_input(environment: Environment, job_id: str) -> LiveJob:
    """Open a job that is to be exported. The store has its rows only as JSON."""
    job = registry.open_job(environment, job_id)
    if job.input is None:
        job.input = from_file.typed_input(job.state)
    return job


def _environment(options: Namespace) -> Environment:
    return environment_of(arguments.workspace_of(options))


def _resume_command(job: LiveJob, options: Namespace) -> str:
    """Permissions are never stored with a job, so the command repeats them."""
    words = ["nbagents", "resume", job.id[:8]]
    for name, usual in arguments.WORKSPACE_DEFAULTS.items():
        if (value := getattr(options, name)) != usual:
            words += f"--{name.replace('_', '-')}", str(value)
    words += ["--trust"] * options.trust
    words += [word for setting in options.config for word in ("-c", setting)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def jobs(options: Namespace) -> int:
    listed: list[Json] = plain(arguments.workspace_of(options).jobs())
    if options.json:
        print_json(listed)
    else:
        short = [job | {"id": job["id"][:8], "cost": _dollars(job["cost"])} for job in listed]
        _print_table(
            short, ["id", "status", "total", "completed", "failed", "cost", "model", "name"]
        )
    return COMPLETE


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.4f}"


def show(options: Namespace) -> int:
    job = arguments.workspace_of(options).job(options.job)
    print_json(job.summary() if options.item is None else plain(job.transcript(options.item)))
    return COMPLETE


def export(options: Namespace) -> int:
    job = handle(_with_input(_environment(options), options.job))
    path = job.to_csv(options.path, escape_formulas=not options.no_escape_formulas)
    print_json(job.summary() | {"output_csv_path": str(path)})
    return COMPLETE


def prune(options: Namespace) -> int:
    workspace = arguments.workspace_of(options)
    print_json(plain(workspace.prune(options.older_than, keep_answers=not options.drop_answers)))
    return COMPLETE


def roles(options: Namespace) -> int:
    known = sorted(_environment(options).profiles.roles().items())
    listed = [{"name": n, "origin": str(r.origin), "description": r.description} for n, r in known]
    if options.json:
        print_json(listed)
    else:
        _print_table(listed, ["name", "origin", "description"])
    return COMPLETE


def mcp(options: Namespace) -> int:
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "The MCP server")
    from nbagents._cli.mcp_server import serve

    environment = _environment(options)
    # A client could not mend these, so they are refused before it calls.
    environment.profiles.role(options.role)
    if options.max_cost is not None:
        limits.cap(options.max_cost, "--max-cost")
    serve(environment, arguments.worker_options(options))
    return COMPLETE


def _print_table(records: Sequence[Json], names: list[str]) -> None:
    rows = [[name.upper() for name in names]]
    rows += [[one_line(record[name]) for name in names] for record in records]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


BY_NAME: dict[str, Callable[[Namespace], int]] = {
    command.__name__: command for command in (run, resume, jobs, show, export, prune, roles, mcp)
}
