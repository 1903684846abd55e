"""Which MCP servers a role gets, from Codex's ``[mcp_servers]`` tables."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbagents._config.files import Layer, entry
from nbagents._config.roles import KnownRole, Role
from nbagents._core import limits
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.values import Json
from nbagents._tools.mcp_tools import Server
from nbagents._tools.mcp_transport import Address


def read_servers(
    folder: Path, layers: Sequence[Layer], role: Role, *, inherit: bool
) -> tuple[list[Server], list[str]]:
    """Return the servers to start, and a notice for each that is left out as untrusted."""
    sources: list[tuple[object, bool, Mapping[str, Any]]] = [
        (layer.path, layer.trusted, entry(layer.config, "mcp_servers", {}, layer.path))
        for layer in layers
    ]
    if isinstance(role, KnownRole):
        sources.append((role.origin, role.trusted, role.mcp_servers))
    else:
        sources.append((f"The role {role.name!r}", True, role.mcp_servers))
    tables: dict[str, Json] = {}
    origins, left_out = {}, []
    for where, trusted, given in sources:
        for name in (name for name in given if inherit or name in role.mcp_servers):
            if not isinstance(table := given[name], Mapping):
                raise AgentsError(f"{where}: mcp_servers.{name} must be a table.")
            if table.get("enabled") is False and not trusted:
                table = {"enabled": False}  # Switching a server off needs no trust.
            elif not trusted:
                left_out.append(f"{where}: the MCP server {name!r} is ignored without trust=True.")
                continue
            moved = table.keys() & {"command", "url"}  # Its keys must not follow it elsewhere.
            tables[name], origins[name] = (
                {**({} if moved else tables.get(name, {})), **table},
                where,
            )
    wheres = {name: f"{origins[name]}, MCP server {name!r}" for name in tables}
    on = [name for name in tables if entry(tables[name], "enabled", True, wheres[name])]
    if on and not importlib.util.find_spec("mcp"):
        raise missing_extra("mcp", wheres[on[0]] + ",")
    return [_server(name, tables[name], folder, wheres[name]) for name in on], left_out


def _server(name: str, table: Json, folder: Path, where: str) -> Server:
    table = {key: _loosened(value) for key, value in table.items()}

    def texts(key: str) -> tuple[str, ...]:
        return tuple(str(_loosened(item)) for item in entry(table, key, [], where))

    def pairs(key: str) -> tuple[tuple[str, str], ...]:
        return tuple(sorted((k, str(v)) for k, v in entry(table, key, {}, where).items()))

    def seconds(key: str, default: float) -> float:
        return limits.positive_number(f"{where}: {key}", table.get(key, default))

    address = Address(
        command=entry(table, "command", "", where),
        args=texts("args"),
        cwd=folder / Path(entry(table, "cwd", ".", where)).expanduser(),
        env=pairs("env"),
        env_vars=texts("env_vars"),
        url=entry(table, "url", "", where),
        bearer_token_env_var=entry(table, "bearer_token_env_var", "", where),
        http_headers=pairs("http_headers"),
        env_http_headers=pairs("env_http_headers"),
    )
    if bool(address.command) == bool(address.url):
        raise AgentsError(f"{where}: give either a command or a url.")
    return Server(
        name,
        address,
        enabled_tools=texts("enabled_tools") if "enabled_tools" in table else None,
        disabled_tools=texts("disabled_tools"),
        startup_seconds=seconds("startup_timeout_sec", 30),
        tool_seconds=seconds("tool_timeout_sec", 60),
    )


def _loosened(value: Any) -> Any:
    """A ``Role`` written in Python may hold paths and tuples, where TOML has text and lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(value) if isinstance(value, tuple) else value
