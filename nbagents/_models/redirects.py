"""Keeping keys from following a redirect to another origin.

HTTP clients drop only ``Authorization`` there, and a key can be in a header of any name.
"""

from __future__ import annotations

import inspect
from collections.abc import MutableMapping
from typing import Any

_HARMLESS = {
    *("host", "connection", "user-agent", "accept", "accept-encoding"),
    *("content-type", "content-length", "content-encoding", "transfer-encoding"),
}
_FIRST_ORIGIN = "nbagents.first_origin"


def drop_keys(headers: MutableMapping[str, str]) -> None:
    for name in [name for name in headers if name.lower() not in _HARMLESS]:
        if name in headers:  # It may be there twice.
            del headers[name]


def guard(client: Any) -> None:
    """Have a client of the openai or anthropic package ``drop_keys`` at another origin."""
    if hasattr(http := getattr(client, "_client", None), "event_hooks"):
        assert http is not None
        hook = _async_hook if inspect.iscoroutinefunction(http.send) else _hook
        if hook not in http.event_hooks["request"]:
            http.event_hooks["request"].append(hook)


def _hook(request: Any) -> None:
    """It runs for each step of a redirect, and a step inherits the extensions of the last."""
    origin = request.url.scheme, request.url.host, request.url.port
    if request.extensions.setdefault(_FIRST_ORIGIN, origin) != origin:
        drop_keys(request.headers)


async def _async_hook(request: Any) -> None:
    _hook(request)
