"""Helpers for tests of agents that use tools."""

from pathlib import Path

import pandas as pd

import nbagents
from nbagents.testing import ScriptedModel, call

DONE = {"done": True}


def one_row():
    return pd.DataFrame({"n": [1]})


def workspace(**options):
    return nbagents.Workspace(progress=False, **options)


def first_turn(role=None, tools=(), **options):
    """Return what the model is first asked, for one row."""
    model = ScriptedModel(DONE)
    where = workspace(**options)
    one_row().agents.map("{n}", role=role, tools=tools, model=model, reuse=False, workspace=where)
    return model.turns[0]


def use(*calls, role=None, tools=(), **options):
    """Have one agent make these calls, and return what each gave back."""
    model = ScriptedModel([list(calls), DONE])
    where = workspace(**options)
    one_row().agents.map("{n}", role=role, tools=tools, model=model, reuse=False, workspace=where)
    return model.turns[-1].tool_results


def each_row(reply):
    """Return a model that makes the calls ``reply(prompt)``, then reports the last output."""

    async def script(turn):
        return {"got": turn.tool_results[-1]} if turn.number else reply(turn.prompt)

    return ScriptedModel(script)


def sh(command, **arguments):
    return call("shell", command=command, **arguments)


def write(path, content):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
