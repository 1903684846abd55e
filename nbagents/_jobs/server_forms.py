"""The identity of a model or a toolset under each spelling of its server, the usual one first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbagents._core.servers import spellings
from nbagents._core.values import Json
from nbagents._core.work import Toolset
from nbagents._tools.mcp_tools import Server


def of_model(model: Json | None) -> list[Json | None]:
    """Return a model's identity under each spelling of its server."""
    if not model or not isinstance(model.get("server"), str):
        return [model]
    return [model | {"server": url} for url in spellings(model["server"])]


def of_toolset(toolset: Toolset) -> list[Any]:
    """Return a toolset's identity under each spelling of its server."""
    if not isinstance(toolset, Server):
        return [toolset.identity()]
    addresses = [replace(toolset.address, url=url) for url in spellings(toolset.address.url)]
    return [replace(toolset, address=address).identity() for address in addresses]
