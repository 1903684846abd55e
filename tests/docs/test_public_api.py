"""The public names, signatures and flags. A release may add to ``public_api.txt``, and no more.

After an addition: python tests/docs/test_public_api.py > tests/public_api.txt
"""

import contextlib
import inspect
import io
import re
import tempfile
from pathlib import Path

import pandas as pd

import nbagents
import nbagents.testing
from nbagents._cli.arguments import parser
from nbagents.testing import ScriptedModel, call

COMMANDS = ("run", "resume", "show", "export", "jobs", "roles", "mcp")


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def members(label, owner):
    """Yield what a class or an instance offers, less what it inherits from Python's own types."""
    kind = owner if inspect.isclass(owner) else type(owner)
    inherited = {n for base in kind.__mro__ if base.__module__ == "builtins" for n in dir(base)}
    for name in sorted(set(dir(owner)) - inherited):
        if not name.startswith("_"):
            yield f"{label}.{name}", inspect.getattr_static(owner, name)


def returned(folder):
    """Return the objects that users are handed, and that the package does not export."""
    requests = []
    workspace = nbagents.Workspace(
        folder, progress=False, approval=lambda request: requests.append(request) or True
    )
    df = pd.DataFrame({"text": list("abcdefghijkl")})

    def on(script):
        return {"model": ScriptedModel(script), "workspace": workspace}

    def check() -> str:
        """Check."""
        return "done"

    asks = nbagents.tool(check, approval=True)
    df[:1].agents.map("{text}", tools=[asks], **on([call("check"), {"ok": True}]))
    task = {"output_schema": {"ok": bool}, **on({"ok": True})}
    out = df.agents.map("{text}", **task)
    audit, job = out.agents.audit("ok"), out.agents.job
    audit.record(out.ok)
    summarise = on({"summary": "Letters [row-1].", "citations": ["row-1"]})
    return {
        "df.agents": df.agents,
        "series.agents": df.text.agents,
        "progress": job.progress,
        "usage": job.usage,
        "approval": requests[0],
        "pilot": df.agents.pilot("{text}", **task),
        "comparison": job.compare(job),
        "audit": audit,
        "accuracy": audit.accuracy(),
        "summary": df.agents.reduce("{text}", **summarise),
        "evaluation": df.assign(known=True).agents.evaluate(
            "{text}",
            truth="known",
            output_schema={"ok": bool},
            models=task["model"],
            workspace=workspace,
        ),
        "chat": nbagents.chat(**on("Hello")),
    }


def public(folder):
    """Yield each public name with its object. Models and backends offer their arguments only."""
    for module in nbagents, nbagents.testing:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)
    yield from members("job", nbagents.Job)
    yield from members("workspace", nbagents.Workspace)
    for label, instance in returned(folder).items():
        yield from members(label, instance)


def is_called(value):
    made_by_users = inspect.isclass(value) and not issubclass(value, Exception)
    return inspect.isfunction(value) or (made_by_users and value is not nbagents.Job)


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        parser().parse_args([command, "--help"])
    printed = out.getvalue()
    declared = " ".join(re.findall(r"^  (-\S+(?: \S+)*)", printed, re.MULTILINE))
    return sorted(set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", declared)))


def listing(folder):
    lines = [name + signature(v) if is_called(v) else name for name, v in public(folder)]
    return lines + [f"$ nbagents {command} {' '.join(flags(command))}" for command in COMMANDS]


def test_names_signatures_and_flags_are_as_released(folder):
    assert (
        listing(folder) == (Path(__file__).parents[1] / "public_api.txt").read_text().splitlines()
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*listing(scratch), sep="\n")
