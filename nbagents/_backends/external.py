"""What the backends for agents of another make have in common."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from nbagents._core import limits, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.values import encodable
from nbagents._core.work import Profile
from nbagents._models.openai.model import OpenAIModel

# Settings of these names may hold a key, or are limits. Neither is part of a row's identity.
KEY_NAME = re.compile(r"(key|token|secret|password|authorization)$", re.IGNORECASE)
LIMIT_NAME = re.compile(r"timeout|retry|retries|headers")


def refuse_our_features(profile: Profile, backend: str, model_advice: str) -> None:
    """Refuse sub-agents, and a model of which more than the name matters."""
    if profile.delegate:
        raise AgentsError(
            f"{backend} cannot use the sub-agents of nbagents, which the role {profile.role!r} "
            "asks for with delegate=True. Choose another role, or leave out backend=."
        )
    model = profile.model
    # Using only its name would send the rows to a server that the user did not choose.
    if model and model.identity() != OpenAIModel(model.name).identity():
        raise AgentsError(
            f"{backend} connects to models itself, so it takes a model's name but not the server "
            f"or parameters of {model!r}. {model_advice}"
        )


def without_keys(url: str) -> str:
    """Return a URL less its password and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def storable(text: str) -> str:
    return encodable(limits.cut(secrets.redact(text)))
