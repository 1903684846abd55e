"""All that an SDK agent can reach: other agents, MCP servers, and what shapes its answers."""

from __future__ import annotations

import copy
import dataclasses
import datetime as dt
import enum
import functools
import inspect
import numbers
import os
import re
import weakref
from collections.abc import Mapping
from typing import Any

import agents
from agents.mcp import MCPServer
from pydantic import BaseModel

from nbagents._backends.agents_sdk import connections, model_calls
from nbagents._backends.external import KEY_NAME, LIMIT_NAME, without_keys
from nbagents._core import secrets
from nbagents._core.loaded_code import is_users
from nbagents._core.servers import spellings
from nbagents._core.values import Json, digest, dumps, plain

_PLAIN = (str, numbers.Number, enum.Enum, dt.date, os.PathLike, set, frozenset)
_ORIGIN = re.compile(r'(?<=")https?://[\w.:\[\]-]+')
_LINKS = ("_agent_ref", "_agent_instance")  # from a handoff or a tool to the agent behind it
_NO_EFFECT = ("hooks", "metadata", "store", "workflow_name", "group_id", "extra_query")


class Graph:
    """The agents and MCP servers that one SDK agent can reach, with a digest of them all.

    The digest leaves out the order of tools, and the user's functions, which are in ``code``.
    """

    def __init__(self, agent: agents.Agent[Any], config: agents.RunConfig | None, context: Any):
        self.agents: list[agents.Agent[Any]] = []
        self.servers: list[MCPServer] = []
        self.code: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, object]] = {}
        self._computed = False  # Some agent's instructions come from a function of the context.
        parts = [self._describe(agent), self._describe(config or agents.RunConfig())]
        if self._computed:
            parts.append(self._describe([context, getattr(context, "__dict__", None)]))
        self.digest = digest(secrets.redact(self._text(parts)))

    def _text(self, parts: list[Any]) -> str:
        return _ORIGIN.sub(lambda found: spellings(found[0])[0], dumps(parts))

    def _describe(self, value: Any) -> Any:
        """Return JSON that is the same in every process, and changes when the value does."""
        if value is None or isinstance(value, _PLAIN):
            return plain(value)
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, weakref.ref):
            return self._describe(value())
        if id(value) in self._seen:  # Agents hand back to each other.
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, Mapping):
            return self._members(value)
        if isinstance(value, agents.Agent):
            return self._agent(value)
        if isinstance(value, agents.Model):
            return [type(value).__name__, *model_calls.locate(value)]
        if isinstance(value, MCPServer):
            return self._server(value)
        return self._object(value)

    def _agent(self, agent: agents.Agent[Any]) -> Json:
        self.agents.append(agent)
        self._computed |= callable(agent.instructions) or callable(agent.prompt)
        found = self._fields(self._ordered(agent)) | {"output_type": _schema(agent.output_type)}
        if not isinstance(agent.model, agents.Model):
            found["model"] = model_calls.locate(agent.model)
        return found

    def _ordered(self, agent: agents.Agent[Any]) -> agents.Agent[Any]:
        agent = copy.copy(agent)
        agent.tools = sorted(agent.tools, key=lambda tool: tool.name)
        return agent

    def _server(self, server: MCPServer) -> Any:
        self.servers.append(server)
        given = getattr(server, "params", None) or {"name": server.name}
        given = given.model_dump() if isinstance(given, BaseModel) else dict(given)
        for name, value in {**(given.pop("env", None) or {}), **given.get("headers", {})}.items():
            if KEY_NAME.search(name):
                secrets.remember(str(value).removeprefix("Bearer "))
        where = {key: given.get(key) for key in ("name", "command", "args", "cwd")}
        filters = getattr(server, "tool_filter", None)
        return self._describe([where, without_keys(given.get("url", "")), filters])

    def _is_own(self, value: Any) -> bool:
        own = callable(value) and is_users(type(value))
        return own or (isinstance(value, functools.partial) and is_users(value.func))

    def _object(self, value: Any) -> Any:
        if self._is_own(value):
            return self._code(value, getattr(value, "func", type(value)))
        if isinstance(value, agents.FunctionTool):
            return self._fields(value) | {"code": self._describe(getattr(value, "__wrapped__", 0))}
        if isinstance(value, functools.partial):
            return self._describe([value.func, value.args, value.keywords])
        if isinstance(value, agents.ModelProvider):
            return None if connections.is_stock(value) else _provider(value)
        if isinstance(value, BaseModel):
            return self._members(dict(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._fields(value)
        code = value if inspect.isroutine(value) or isinstance(value, type) else type(value)
        # The SDK's own code is left out, so that an upgrade buys no row again.
        if (code.__module__ or "").startswith("agents."):
            return None
        return self._code(value, code) if callable(value) else code.__qualname__

    def _code(self, value: Any, code: Any) -> str:
        name = f"the function {getattr(code, '__name__', type(code).__name__)}"
        name += f" ({len(self.code) + 1})" * (name in self.code)
        self.code[name] = value
        return name

    def _fields(self, value: Any) -> Json:
        return self._members(
            {
                field.name: getattr(value, field.name)
                for field in dataclasses.fields(value)
                if field.name in _LINKS or not field.name.startswith(("_", "trac"))
                if getattr(value, field.name) is not field.default
                if field.name not in _NO_EFFECT and not LIMIT_NAME.search(field.name)
            }
        )

    def _members(self, members: Mapping[Any, Any]) -> Json:
        described = {
            str(name): self._describe(member)
            for name, member in members.items()
            if not (isinstance(member, str) and secrets.SECRET_NAME.search(str(name)))
        }
        return {name: member for name, member in described.items() if member not in (None, [], {})}


def _provider(provider: agents.ModelProvider) -> list[str]:
    inner = getattr(provider, "openai_provider", provider)
    client = getattr(inner, "_client", None)
    url = getattr(inner, "_stored_base_url", None) or getattr(client, "base_url", None)
    # A provider makes its client at first use, which must not look like a change.
    return [type(provider).__name__, without_keys(str(url or connections.default_url()))]


def _schema(output_type: Any) -> Any:
    if output_type in (None, str):
        return None
    if not isinstance(output_type, agents.AgentOutputSchemaBase):
        output_type = agents.AgentOutputSchema(output_type, strict_json_schema=False)
    return None if output_type.is_plain_text() else output_type.json_schema()
