"""An Agents SDK agent as format 1 digested it: in its written order, with its source."""

from __future__ import annotations

from typing import Any

from nbagents._backends.agents_sdk.backend import AgentsSDK
from nbagents._backends.agents_sdk.graph import Graph
from nbagents._core.values import dumps, source_of


def agent_digest(backend: AgentsSDK) -> str:
    return _Written(backend._agent, backend._run_config, backend._context).digest  # noqa: SLF001


class _Written(Graph):
    def _text(self, parts: list[Any]) -> str:
        return dumps(parts)

    def _ordered(self, agent: Any) -> Any:
        return agent

    def _is_own(self, value: Any) -> bool:
        return False

    def _code(self, value: Any, code: Any) -> str:
        return source_of(code)
