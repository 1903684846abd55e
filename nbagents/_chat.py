"""A conversation with a lead agent. It is stored as a job without rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from nbagents import _launch
from nbagents._config.roles import Role
from nbagents._core.model import Model
from nbagents._job import Job
from nbagents._plan import Call
from nbagents._workspace import Workspace


class Chat:
    """A lead agent to talk to. ``job`` holds its agents, transcripts and usage.

    Examples
    --------
    >>> lead = nbagents.chat()
    >>> lead.send("Have an explorer find where we parse dates.")
    >>> lead.job.show()
    """

    def __init__(self, job: Job, nickname: str) -> None:
        self.job, self._nickname = job, nickname

    def send(self, message: str) -> str:
        """Send a message and return the reply.

        Examples
        --------
        >>> print(lead.send("Now audit each file in files.csv."))
        """
        return self.job.send(self._nickname, message)

    def fork(self) -> Chat:
        """Return a copy of the conversation so far, to try another way.

        Examples
        --------
        >>> lead.fork().send("What if we dropped the old format instead?")
        """
        return Chat(self.job, self.job.fork(self._nickname))

    def __repr__(self) -> str:
        return f"<Chat with {self._nickname} [{self.job._state.info.role}], job {self.job.id[:8]}>"


def chat(
    *,
    role: str | Role | None = None,
    model: str | Model | None = None,
    tools: Sequence[Callable[..., Any]] = (),
    max_cost: float | None = None,
    workspace: Workspace | None = None,
) -> Chat:
    """Start a lead agent that can delegate to roles by name and call ``spawn_agents_on_csv``.

    The arguments are those of ``df.agents.map``. ``max_cost`` covers the whole conversation, with
    its sub-agents and the jobs that it starts.

    Examples
    --------
    >>> lead = nbagents.chat(max_cost=2)
    >>> print(lead.send("Have an explorer find where we parse dates."))
    """
    given = {"role": role, "model": model, "tools": tools, "max_cost": max_cost}
    call = Call("A conversation", **given, workspace=workspace, lead=True)  # type: ignore[arg-type]
    job = _launch.without_rows(_launch.Draft.of(pd.DataFrame(), call))
    return Chat(job, job._driver.add_agent(job._terms(job._plan()), None).nickname)
