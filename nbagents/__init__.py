"""Concurrent LLM worker agents for the rows of a DataFrame. Importing it registers ``df.agents``.

Examples
--------
>>> import nbagents
>>> out = df.agents.map("Is this urgent? {body}", output_schema={"urgent": bool})
"""

import importlib
import typing

from nbagents._verbs import accessor as _accessor  # noqa: F401 - registers df.agents
from nbagents._verbs import series as _series  # noqa: F401 - registers series.agents

if typing.TYPE_CHECKING:
    from nbagents._api.chat import chat
    from nbagents._api.codebook import Codebook
    from nbagents._api.csv import spawn_agents_on_csv
    from nbagents._api.files import files
    from nbagents._api.job import Job
    from nbagents._api.workspace import (
        Workspace,
        configure,
        forget,
        job,
        jobs,
        load_answers,
        prune,
        sql,
    )
    from nbagents._backends.agents_sdk.backend import AgentsSDK
    from nbagents._backends.codex.backend import Codex
    from nbagents._config.roles import Role
    from nbagents._core.errors import AgentsError, AgentsWarning, JobError
    from nbagents._core.schema import Quote
    from nbagents._core.sourced_type import Sourced
    from nbagents._models.local.model import LocalModel
    from nbagents._models.openai.model import OpenAIModel
    from nbagents._models.provider import ProviderModel
    from nbagents._tools.functions import tool
    from nbagents._tools.web.toolset import Web
    from nbagents._verbs.cascade.settings import Cascade
    from nbagents._verbs.table import table

# Each name loads at its first use, which keeps the import quick.
_HOMES = {
    "_api.chat": ("chat",),
    "_api.codebook": ("Codebook",),
    "_api.csv": ("spawn_agents_on_csv",),
    "_api.files": ("files",),
    "_api.job": ("Job",),
    "_api.workspace": (
        "Workspace",
        "configure",
        "forget",
        "job",
        "jobs",
        "load_answers",
        "prune",
        "sql",
    ),
    "_backends.agents_sdk.backend": ("AgentsSDK",),
    "_backends.codex.backend": ("Codex",),
    "_config.roles": ("Role",),
    "_core.errors": ("AgentsError", "AgentsWarning", "JobError"),
    "_core.schema": ("Quote",),
    "_core.sourced_type": ("Sourced",),
    "_verbs.cascade.settings": ("Cascade",),
    "_verbs.table": ("table",),
    "_models.local.model": ("LocalModel",),
    "_models.openai.model": ("OpenAIModel",),
    "_models.provider": ("ProviderModel",),
    "_tools.functions": ("tool",),
    "_tools.web.toolset": ("Web",),
}

__all__ = [
    "AgentsError",
    "AgentsSDK",
    "AgentsWarning",
    "Cascade",
    "Codebook",
    "Codex",
    "Job",
    "JobError",
    "LocalModel",
    "OpenAIModel",
    "ProviderModel",
    "Quote",
    "Role",
    "Sourced",
    "Web",
    "Workspace",
    "chat",
    "configure",
    "files",
    "forget",
    "job",
    "jobs",
    "load_answers",
    "prune",
    "spawn_agents_on_csv",
    "sql",
    "table",
    "tool",
]


def __dir__() -> list[str]:
    return [*__all__]


if not typing.TYPE_CHECKING:  # A type checker should still find a misspelt name.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                found = globals()[name] = getattr(importlib.import_module(f"nbagents.{home}"), name)
                return found
        raise AttributeError(f"module 'nbagents' has no attribute {name!r}")
