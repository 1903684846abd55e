"""One turn of an SDK agent: its run, approvals and repairs."""

from __future__ import annotations

import contextvars
import dataclasses
import inspect
from collections.abc import AsyncIterator
from typing import Any

import agents
from agents.run_config import CallModelData, ModelInputData
from agents.run_internal.turn_preparation import get_model, get_model_settings

from nbagents._backends.agents_sdk.items import ItemRecorder, replay
from nbagents._backends.agents_sdk.model_calls import Call
from nbagents._backends.external import storable
from nbagents._core.faults import Fault, InvalidAnswer, JobFault, Rejected, RowFault
from nbagents._core.model import Price
from nbagents._core.values import Json, plain
from nbagents._core.work import Context, Permission, Task
from nbagents._models import strict

# Whose request the SDK is about to send. Agents that serve as tools run side by side.
_asking: contextvars.ContextVar[agents.Agent[Any]] = contextvars.ContextVar("asking")


class Run(agents.Model, agents.RunHooks[Any]):
    """One task's run of an SDK agent.

    It stands in for every model of the run, and passes each request on to the real one.

    So the user's agents run as they are, uncopied, and those that serve as tools are metered too.
    """

    def __init__(
        self,
        agent: agents.Agent[Any],
        config: agents.RunConfig,
        price: Price | None,
        task: Task,
        context: Context,
    ) -> None:
        self._agent = agent  # the one that has the conversation now
        self._config, self._price, self._task, self._context = config, price, task, context
        self._scribe = ItemRecorder(context)
        self._fault: Fault | None = None

    async def answer(self, shared: Any) -> Json:
        items: list[Any] = [*replay(self._task.earlier), _user(self._task.prompt)]
        while True:
            result = await self._run(items, shared)
            while result.interruptions:
                result = await self._run(await self._decide(result), None)
            try:
                return self._context.check(self._final(result.final_output))
            except InvalidAnswer as problem:
                items = [*result.to_input_list(), _user(str(problem))]

    async def _run(self, start: Any, shared: Any) -> agents.RunResult:
        config = dataclasses.replace(
            self._config,
            model=self,
            call_model_input_filter=self._before,
            tool_error_formatter=self._tool_failed,
        )
        turns = self._context.max_turns
        try:
            result = await agents.Runner.run(
                self._agent, start, context=shared, max_turns=turns, hooks=self, run_config=config
            )
        except agents.AgentsException as error:
            raise self._fault or _blame(error, turns) from None
        if self._fault:
            raise self._fault
        self._scribe.catch_up(item.raw_item for item in result.new_items)
        return result

    async def _decide(self, result: agents.RunResult) -> agents.RunState[Any]:
        state = result.to_state()
        for request in result.interruptions:
            name = request.qualified_name or request.name or "a tool"
            detail = storable(request.arguments or "")
            decision = await self._context.approve(Permission.to_call(name, detail))
            if decision.approved:
                state.approve(request)
            else:
                self._scribe.denied.add(request.call_id or "")
                reason = decision.reason or "no reason was given"
                state.reject(request, rejection_message=f"Denied: {reason}")
        return state

    def _final(self, output: Any) -> str | Json:
        answer, schema = plain(output), self._task.schema
        if not isinstance(answer, dict):
            return answer if isinstance(answer, str) else {"result": answer}
        wanted = schema.json.get("properties") if schema else None
        return {key: answer[key] for key in wanted if key in answer} if wanted else answer

    async def _before(self, data: CallModelData[Any]) -> ModelInputData:
        if self._fault:  # The SDK turns a fault of an agent that serves as a tool into text.
            raise self._fault
        _asking.set(data.agent)
        request = data.model_data
        if theirs := self._config.call_model_input_filter:
            changed = theirs(data)
            request = await changed if inspect.isawaitable(changed) else changed
        if data.agent is not self._agent:
            return request
        self._scribe.catch_up(data.model_data.input)
        texts = (request.instructions, self._context.profile.role_instructions)
        return ModelInputData(request.input, "\n\n".join(filter(None, texts)) or None)

    def _tool_failed(self, failure: agents.ToolErrorFormatterArgs[Any]) -> Any:
        if failure.error:
            arguments = getattr(failure.run_context, "tool_arguments", "")
            self._scribe.raised(failure.call_id, failure.error, arguments)
        theirs = self._config.tool_error_formatter
        return theirs(failure) if theirs else None

    async def get_response(self, *args: Any, **request: Any) -> agents.ModelResponse:
        agent = _asking.get()
        try:
            response = await self._call(agent, args, request).response(self._context)
        except Fault as fault:
            self._fault = fault
            raise
        if agent is self._agent:
            handoffs = [handoff.tool_name for handoff in request["handoffs"]]
            self._scribe.said(map(plain, response.to_input_items()), handoffs)
        return response

    async def stream_response(self, *args: Any, **request: Any) -> AsyncIterator[Any]:
        try:
            async for event in self._call(_asking.get(), args, request).stream(self._context):
                yield event
        except Fault as fault:
            self._fault = fault
            raise

    def _call(self, agent: agents.Agent[Any], args: tuple[Any, ...], request: Json) -> Call:
        request |= inspect.signature(agents.Model.get_response).bind_partial(self, *args).arguments
        del request["self"]
        model, given = get_model(agent, self._config), request["model_settings"]
        # Behind a stand-in, the SDK leaves out the defaults that go with the real model's name.
        has_tools = bool(request["tools"] or request["handoffs"])
        settings = get_model_settings(
            agent, self._config, model, prompt=request["prompt"], has_tools=has_tools
        ).resolve(given)
        request["model_settings"] = dataclasses.replace(settings, tool_choice=given.tool_choice)
        if agent is self._agent and self._task.schema:
            request["output_schema"] = _shape(
                self._task.schema.json, request["output_schema"], agent
            )
        return Call(model, request, self._price)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        self._agent = to_agent
        self._context.emit("handoff", source=from_agent.name, target=to_agent.name)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        self._scribe.answered(getattr(context, "tool_call_id", ""), result)


class _Shape(agents.AgentOutputSchemaBase):
    """Our schema, for the request alone. The SDK takes the reply as text, and we validate it."""

    def __init__(self, schema: Json) -> None:
        self._schema, self._strict = strict.for_server(schema)

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return "answer"

    def json_schema(self) -> Json:
        return self._schema

    def is_strict_json_schema(self) -> bool:
        return self._strict

    def validate_json(self, json_str: str) -> str:
        return json_str


def _shape(
    schema: Json, own: agents.AgentOutputSchemaBase | None, agent: agents.Agent[Any]
) -> agents.AgentOutputSchemaBase:
    """An agent's own ``output_type`` stands, since its guardrails and hooks expect it."""
    if own is None or own.is_plain_text():
        return _Shape(schema)
    offered = own.json_schema().get("properties", {})
    if missing := [name for name in schema.get("required", ()) if name not in offered]:
        raise JobFault(
            f"schema refused: the output_type of the agent {agent.name!r} has no field "
            f"{missing[0]!r}, which output_schema asks for. Add it, or leave out one of the two."
        )
    return own


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


def _blame(error: agents.AgentsException, turns: int) -> Fault:
    if isinstance(error, agents.MaxTurnsExceeded):
        return RowFault(
            f"too many turns: no result after {turns}. Raise the workspace's max_turns."
        )
    if isinstance(error, agents.ModelRefusalError):
        return RowFault(f"refusal: {error}")
    misuse = isinstance(error, agents.UserError) and error.__cause__ is None
    return (Rejected if misuse else RowFault)(f"{type(error).__name__}: {error}")
