"""Finding pydantic-ai's providers, and looking into its models and their clients."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nbagents._core import secrets
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json

if TYPE_CHECKING:
    from pydantic_ai import models

# Without the extra there is no list to ask, and these still deserve the advice to install it.
_WELL_KNOWN = ("anthropic", "google", "bedrock", "cohere", "deepseek", "groq", "mistral", "xai")
_RESERVED = ("max_retries", "tool_choice")
# pydantic-ai's classes for these APIs send an image's URL. Others download it in this process.
_PASS_URLS_ON = re.compile(r"pydantic_ai\.models\.(anthropic|openai|groq|mistral)\b")


def has_prefix(name: str) -> bool:
    """Say if a name starts with a provider that pydantic-ai knows, and a colon."""
    prefix, colon, _ = name.partition(":")
    if not colon or prefix == "ft":  # OpenAI's fine-tuned models need not wait for the import.
        return False
    if not installed():
        return prefix in _WELL_KNOWN
    try:
        with contextlib.suppress(ImportError):  # known, though its client is not installed
            provider_class(prefix)
    except ValueError:
        return False
    return True


def passes_urls_on(model: Any) -> bool:
    while hasattr(model, "wrapped"):
        model = model.wrapped
    return any(_PASS_URLS_ON.match(kind.__module__) for kind in type(model).__mro__)


def without_settings(model: Any) -> Any:
    """Return a model that has the same client. pydantic-ai would merge its settings into ours."""
    if not model.settings:
        return model
    if hasattr(model := copy.copy(model), "wrapped"):
        model.wrapped = without_settings(model.wrapped)
    model._settings = None  # noqa: SLF001
    return model


def installed() -> bool:
    return importlib.util.find_spec("pydantic_ai") is not None


def provider_class(prefix: str) -> Callable[..., Any]:
    from pydantic_ai import providers

    if prefix.startswith("gateway/"):
        from pydantic_ai.providers.gateway import gateway_provider

        return functools.partial(gateway_provider, prefix.removeprefix("gateway/"))
    return providers.infer_provider_class(prefix)


def client_of(model: models.Model) -> Any:
    return getattr(model.provider, "client", None)


def is_of_openai(model: models.Model) -> bool:
    import openai

    return isinstance(client_of(model), openai.AsyncOpenAI)


def key_of(model: models.Model | None) -> str | None:
    client = model and client_of(model)
    return getattr(getattr(client, "_api_client", client), "api_key", None)  # as Google has it


def remember_keys(model: models.Model) -> None:
    secrets.remember(key_of(model))
    secrets.remember(getattr(client_of(model), "auth_token", None))


def check_names(settings: Json, model: models.Model) -> None:
    """Refuse a setting that pydantic-ai would leave out without a word."""
    from pydantic_ai.settings import ModelSettings

    while hasattr(model, "wrapped"):
        model = model.wrapped
    known = set(ModelSettings.__annotations__)
    for kind in type(model).__mro__:
        for name, found in vars(sys.modules[kind.__module__]).items():
            if name.endswith("ModelSettings"):
                known.update(found.__annotations__)
    for name in settings:
        if name in _RESERVED:
            raise AgentsError(f"nbagents sets {name!r} itself. Leave it out of ProviderModel.")
        if name not in known:
            names = ", ".join(sorted(known.difference(_RESERVED)))
            raise AgentsError(f"{model.model_name} has no setting {name!r}. It has: {names}.")
