"""An agent of the OpenAI Agents SDK as a worker. The SDK is imported only when one is given."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbagents._backends import external
from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.model import Endpoint
from nbagents._core.values import Json
from nbagents._core.work import Backend, Context, Profile, Task
from nbagents._models import prices
from nbagents._tools.web.toolset import WebTools

if TYPE_CHECKING:
    from agents import Agent, RunConfig

    from nbagents._backends.agents_sdk.graph import Graph


class AgentsSDK(Backend):
    """A backend that runs each row with your own agent of the OpenAI Agents SDK.

    Parameters
    ----------
    agent
        An ``agents.Agent``. Leave its MCP servers unconnected: each job opens and closes them.
    context
        The SDK's run context, which tools get as ``ctx.context``. All rows share it.
    run_config
        The SDK's ``RunConfig``. Without one, no traces are uploaded; with one, it decides.
    price
        Dollars for a million tokens of any model that the agent uses: ``(input, output)`` or
        ``(input, output, cached)``. By default each model has its list price.

    Examples
    --------
    >>> triage = agents.Agent(name="Triage", handoffs=[billing, shipping])
    >>> df.agents.map("Answer this ticket: {body}", backend=nbagents.AgentsSDK(triage))
    """

    name = "agents-sdk"

    def __init__(
        self,
        agent: Agent[Any],
        *,
        context: Any = None,
        run_config: RunConfig | None = None,
        price: Sequence[float] | Mapping[str, float] | None = None,
    ) -> None:
        found = importlib.util.find_spec("agents")
        if found is None or found.origin is None:  # A folder of that name is no package.
            raise missing_extra("agents-sdk", "The AgentsSDK backend")
        import agents

        if not isinstance(agent, agents.Agent):
            raise AgentsError(f"AgentsSDK takes an agents.Agent, not {agent!r:.80}.")
        if not isinstance(run_config, agents.RunConfig | None):
            raise AgentsError(f"run_config must be an agents.RunConfig, not {run_config!r:.80}.")
        self._agent, self._context, self._run_config = agent, context, run_config
        self._price = None if price is None else prices.stated(price)

    def __repr__(self) -> str:
        return f"AgentsSDK({self._agent.name!r})"

    def accept(self, profile: Profile, policy: object) -> None:
        from nbagents._backends.agents_sdk import connections

        if any(isinstance(toolset, WebTools) for toolset in profile.toolsets):
            raise AgentsError(
                "An Agents SDK agent cannot use the Web tools of nbagents. Leave out backend=, or "
                "leave out Web and give the agent its own: Agent(tools=[WebSearchTool()])."
            )
        if profile.toolsets:
            raise AgentsError(
                "An Agents SDK agent works with its own tools, not those of tools= or of the role "
                f"{profile.role!r}. Give them to the agent: Agent(tools=[...], mcp_servers=[...])."
            )
        external.refuse_our_features(profile, "The Agents SDK", "Set those on the agent.")
        connections.refuse_connected(self._graph().servers)
        connections.refuse_stray_key(self._config(profile).model_provider)

    def endpoint(self, profile: Profile) -> Endpoint:
        from nbagents._backends.agents_sdk import model_calls

        config = self._config(profile)
        return model_calls.endpoint(config.model or self._agent.model, self._price)

    def identity(self) -> Json:
        return {"backend": self.name, "agent": self._graph().digest}

    def functions(self) -> dict[str, Any]:
        return self._graph().code

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        from nbagents._backends.agents_sdk import connections

        async with connections.opened(self, self._graph().servers):
            yield

    async def run(self, task: Task, context: Context) -> Json:
        from nbagents._backends.agents_sdk import connections, runner

        config = self._config(context.profile)
        if connections.is_stock(config.model_provider):
            config.model_provider = connections.provider(self)
        agent = self._agent
        if handoffs := [event.data["target"] for event in task.earlier if event.kind == "handoff"]:
            agent = next((a for a in self._graph().agents if a.name == handoffs[-1]), agent)
        run = runner.Run(agent, config, self._price, task, context)
        return await run.answer(self._context)

    def _graph(self) -> Graph:
        from nbagents._backends.agents_sdk.graph import Graph

        return Graph(self._agent, self._run_config, self._context)

    def _config(self, profile: Profile) -> RunConfig:
        """Return a copy of the run's settings, with the model and effort of the call or role."""
        import agents

        config = self._run_config or agents.RunConfig(tracing_disabled=True)
        ours = agents.ModelSettings(
            # The engine retries, so that a rate limit slows the whole job down.
            retry=agents.ModelRetrySettings(max_retries=0),
            reasoning={"effort": profile.effort} if profile.effort else None,
        )
        return dataclasses.replace(
            config,
            model=profile.model.name if profile.model else config.model,
            model_settings=config.model_settings.resolve(ours) if config.model_settings else ours,
        )
