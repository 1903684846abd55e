"""A conversation with a lead agent. It is stored as a job without rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from nbagents._api.job import Job, handle
from nbagents._api.workspace import Workspace, environment_of
from nbagents._config.roles import Role
from nbagents._core.model import Model
from nbagents._core.state import AgentInfo
from nbagents._jobs import follow_ups, launch
from nbagents._jobs.call import Call
from nbagents._jobs.prepared_call import PreparedCall


class Chat:
    """A lead agent to talk to. ``job`` holds its agents, transcripts and usage.

    The cost in ``job.usage`` includes each job that the lead has started, once that has ended.

    Examples
    --------
    >>> lead = nbagents.chat()
    >>> lead.send("Have an explorer find where we parse dates.")
    >>> lead.job.show()
    """

    def __init__(self, job: Job, agent: AgentInfo) -> None:
        self.job, self._agent = job, agent

    def send(self, message: str) -> str:
        """Send a message and return the reply.

        Examples
        --------
        >>> print(lead.send("Now audit each file in files.csv."))
        """
        return self.job.send(self._agent.nickname, message)

    def fork(self) -> Chat:
        """Return a copy of the conversation so far, to try another way.

        Examples
        --------
        >>> lead.fork().send("What if we dropped the old format instead?")
        """
        nickname = self.job.fork(self._agent.nickname)
        return Chat(self.job, dataclasses.replace(self._agent, nickname=nickname))

    def __repr__(self) -> str:
        return f"<Chat with {self._agent.nickname} [{self._agent.role}], job {self.job.id[:8]}>"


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
    call = Call("A conversation", tools=tools, role=role, model=model, max_cost=max_cost, lead=True)
    job = launch.without_rows(PreparedCall.of(pd.DataFrame(), call, environment_of(workspace)))
    return Chat(handle(job), follow_ups.add_agent(job, None))
