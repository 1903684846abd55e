"""From a name, a recipe or nothing at all to a model."""

from __future__ import annotations

import os
from collections.abc import Callable

from nbagents._core import secrets
from nbagents._core.errors import AgentsError
from nbagents._core.model import Model, TableModel
from nbagents._models.local.default import HUB_IDS
from nbagents._models.local.model import LocalModel, installed
from nbagents._models.openai.address import NO_KEY
from nbagents._models.openai.model import OPENAI_URL, OpenAIModel
from nbagents._models.provider import ProviderModel, has_prefix

SMALL_OPENAI_MODEL = "gpt-5.4-mini"
DEFAULTS = (SMALL_OPENAI_MODEL, "local", *HUB_IDS)  # all that a store may be offered


def named(model: str | Model | TableModel, like: Model | None = None) -> Model:
    """Return the model of that name. It is on the server of ``like``, if that has one."""
    if isinstance(model, Model):
        return model
    if isinstance(model, TableModel):
        raise model.refusal()
    if not isinstance(model, str):
        raise AgentsError(
            f"model must be a name, an OpenAIModel, a ProviderModel or a LocalModel, not {model!r}."
        )
    if like is not None and like.name == model:
        return like
    if model == "local":
        return LocalModel()
    if model.startswith("local:"):
        return LocalModel(model.removeprefix("local:"))
    if isinstance(like, OpenAIModel) or (isinstance(like, ProviderModel) and like.serves(model)):
        return like.sibling(model)
    # At a server of the user's own, "mistral:7b" is that server's name for a model.
    if not _own_server() and has_prefix(model):
        return ProviderModel(model)
    return OpenAIModel(model)


def _own_server() -> str | None:
    base_url = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    return base_url if base_url and base_url != OPENAI_URL else None


def in_store(model: Model, remember: Callable[[str], str]) -> Model:
    """Settle which local model is meant, where none is named. ``remember`` gives the store's."""
    return model.in_store(remember) if isinstance(model, LocalModel) else model


def default(remember: Callable[[str | None], str | None]) -> Model:
    """Choose when the user has not. ``remember`` gives the store's choice for the one offered."""
    if name := os.environ.get("NBAGENTS_MODEL"):
        return named(name)
    if base_url := _own_server():
        return OpenAIModel(_only_model(base_url))
    has_key = os.environ.get("OPENAI_API_KEY")
    if os.environ.get("AZURE_OPENAI_ENDPOINT") and not has_key:
        raise AgentsError(
            "AZURE_OPENAI_ENDPOINT is set, but no model is named. Name your deployment with model= "
            'or NBAGENTS_MODEL, or pass model="local" for the local model.'
        )
    if name := remember(SMALL_OPENAI_MODEL if has_key else "local" if installed() else None):
        return LocalModel() if name == "local" else OpenAIModel(name)
    raise AgentsError(
        "No model to use. Pass model=, or set NBAGENTS_MODEL; set OPENAI_BASE_URL for a server of "
        "your own, or OPENAI_API_KEY for OpenAI; or get the local model with "
        '`pip install ".[local]"` in your clone (the nbagents on PyPI is another project).'
    )


def _only_model(base_url: str) -> str:
    from nbagents._models.openai.clients import model_names

    try:
        names = model_names(base_url, os.environ.get("OPENAI_API_KEY") or NO_KEY)
    except Exception as error:
        raise AgentsError(
            f"The server at OPENAI_BASE_URL listed no models ({secrets.redact(str(error))}). "
            "Check that it is running, or name one with model=."
        ) from None
    if len(names) != 1:
        raise AgentsError(
            f"The server at OPENAI_BASE_URL lists {len(names)} models: {', '.join(names[:20])}. "
            "Name one with model= or NBAGENTS_MODEL."
        )
    return names[0]
