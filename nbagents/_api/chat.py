"""A conversation with a lead agent. It is stored as a job without rows."""

from __future__ import annotations

import dataclasses
from typing import Any

import pandas as pd

from nbagents._api.job import Job, handle
from nbagents._api.options import call_of, takes_options
from nbagents._core.state import AgentInfo
from nbagents._jobs import follow_ups, launch
from nbagents._jobs.prepared_call import PreparedCall

_OF_ROWS = "columns id_column prefix output_csv_path examples on_missing attachments split"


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


@takes_options(
    **dict.fromkeys(_OF_ROWS.split(), "a conversation has no rows. Use df.agents.map for a table"),
    **dict.fromkeys(("output_schema", "confidence", "samples"), "the lead answers in free text"),
    **dict.fromkeys(("max_concurrency", "max_workers"), "Workspace(max_threads=) limits its team"),
    backend="only the built-in worker can delegate to roles and start jobs",
    rows_per_request="a conversation has no rows. Use df.agents.map for a table",
    **dict.fromkeys(("reuse", "max_age"), "every conversation starts afresh"),
)
def chat(**options: Any) -> Chat:
    """Start a lead agent that can delegate to roles by name and call ``spawn_agents_on_csv``.

    Parameters
    ----------
    max_cost
        Dollars for the whole conversation, with its sub-agents and the jobs that it starts.
    max_runtime_seconds
        The time limit of each reply. By default 1800.
    name
        The conversation's name in listings.
    system
        Standing text for the lead.

    Examples
    --------
    >>> lead = nbagents.chat(max_cost=2)
    >>> print(lead.send("Have an explorer find where we parse dates."))
    """
    call, environment = call_of("A conversation", options, lead=True)
    job = launch.without_rows(PreparedCall.of(pd.DataFrame(), call, environment))
    return Chat(handle(job), follow_ups.add_agent(job, None))
