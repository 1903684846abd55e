"""The models, backends and tools that a stored recipe can name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbagents._backends.builtin import BuiltIn
from nbagents._backends.codex.backend import Codex
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json
from nbagents._models.local.model import LocalModel
from nbagents._models.openai.model import OpenAIModel
from nbagents._models.provider import ProviderModel
from nbagents._tools.web.toolset import Web

KINDS: dict[str, Callable[..., Any]] = {
    "openai": OpenAIModel,
    "provider": ProviderModel,
    "local": LocalModel,
    "built-in": BuiltIn,
    "codex": Codex,
    "web": Web,
}


def rebuilt(recipe: Json) -> Any:
    """Return the model or backend whose ``recipe()`` this is."""
    if recipe["kind"] not in KINDS:
        raise AgentsError(
            f"The job used a model or backend of the kind {recipe['kind']!r}, which this version "
            "of nbagents does not have. Upgrade it."
        )
    return KINDS[recipe["kind"]](**recipe["options"])
