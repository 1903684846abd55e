"""Concurrent LLM worker agents for the rows of a DataFrame. Importing it registers ``df.agents``.

Examples
--------
>>> import nbagents
>>> out = df.agents.map("Is this urgent? {body}", output_schema={"urgent": bool})
"""

from nbagents import _accessor as _accessor
from nbagents._backends.agents_sdk import AgentsSDK
from nbagents._backends.codex import Codex
from nbagents._chat import chat
from nbagents._config.roles import Role
from nbagents._core.errors import AgentsError, AgentsWarning, JobError
from nbagents._core.schema import Quote
from nbagents._csv_job import spawn_agents_on_csv
from nbagents._job import Job
from nbagents._models.local import LocalModel
from nbagents._models.openai_model import OpenAIModel
from nbagents._tools.functions import tool
from nbagents._workspace import Workspace, configure, job, jobs, sql

__all__ = [
    "AgentsError",
    "AgentsSDK",
    "AgentsWarning",
    "Codex",
    "Job",
    "JobError",
    "LocalModel",
    "OpenAIModel",
    "Quote",
    "Role",
    "Workspace",
    "chat",
    "configure",
    "job",
    "jobs",
    "spawn_agents_on_csv",
    "sql",
    "tool",
]
