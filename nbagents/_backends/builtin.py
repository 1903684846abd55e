"""The built-in worker: one request for a row without tools, else a tool loop."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from nbagents._backends.conversation import conversation, record
from nbagents._core import confidence, limits, logprobs
from nbagents._core.faults import (
    Fault,
    InvalidAnswer,
    MalformedAnswer,
    OutOfTurns,
    PassingFault,
    ToolBroken,
    ToolError,
    ToolOutage,
    Unavailable,
    Unusable,
    Withheld,
)
from nbagents._core.fields import nested
from nbagents._core.model import REPORT_TOOL, Endpoint, Message, Model, Request, ToolCall, ToolSpec
from nbagents._core.schema import Schema, parse_answer
from nbagents._core.values import Json, as_text, encodable
from nbagents._core.work import Backend, Context, Need, Profile, Task, Tool, Toolset

_ROW = "You are doing one item of a batch job. Follow the instruction."
_ANSWER = f"{_ROW} Reply with the answer alone."
_REPORT = f"{_ROW} Use the tools as needed, then call {REPORT_TOOL} once with your result."
_TALK = "Do what you are asked, using any tools you have. Then answer in plain text."
_REMINDER = f"Nothing is recorded until you call {REPORT_TOOL}. Call it with your result."
_REMINDERS = 2


class BuiltIn(Backend):
    """The default backend, which asks the job's model and runs its tools."""

    name = "built-in"

    def default_model(self, choose: Callable[[], Model]) -> Model:
        return choose()

    def endpoint(self, profile: Profile) -> Endpoint:
        return _model(profile).endpoint

    def model_name(self, profile: Profile) -> str:
        return _model(profile).name

    def concurrency(self, profile: Profile) -> int:
        return _model(profile).concurrency

    def acts(self, profile: Profile) -> bool:
        return profile.acts

    def only_reads(self, profile: Profile) -> bool:
        return not profile.delegate and all(toolset.only_reads for toolset in profile.toolsets)

    def lacks(self, profile: Profile, instruction: str) -> Mapping[Need, str]:
        lacking = self._lacks_repeats(profile)
        if profile.delegate:
            lacking["batch"] = (
                "sub-agents cannot wait for a batch, since they end with their parent"
            )
        if self.reports(profile, instruction):
            lacking["logprobs"] = (
                'a worker with tools gives no logprobs. Pass samples=5, or role="default" and no '
                "tools"
            )
            lacking["packs"] = "a worker with tools needs a conversation for each row"
        return lacking

    def reports(self, profile: Profile, instruction: str) -> bool:
        return profile.acts or REPORT_TOOL in instruction

    def toolsets(self, profile: Profile) -> Sequence[Toolset]:
        return profile.toolsets

    def prepare(self, profile: Profile) -> None:
        _model(profile).prepare()
        super().prepare(profile)

    def identity(self) -> Json:
        return {"backend": self.name}

    def recipe(self) -> Json:
        return {"kind": self.name, "options": {}}

    def instructions(self, task: Task, profile: Profile) -> str:
        """Return the text that every row shares. It goes first, where a prompt cache can hit."""
        ours = _REPORT if task.reports else _ANSWER if task.of_row else _TALK
        return f"{ours}\n\n{profile.instructions}" if profile.instructions else ours

    async def run(self, task: Task, context: Context) -> Json:
        system, effort = self.instructions(task, context.profile), context.profile.effort
        endpoint = self.endpoint(context.profile).key
        messages = [*conversation(task.earlier, endpoint), Message("user", task.prompt)]
        if task.parts:
            messages[0] = dataclasses.replace(messages[0], parts=task.parts)
        fixed = task.template.texts[0] if task.template else ""
        opening, reminders = len(fixed) if messages[0].text.startswith(fixed) else 0, 0
        for _ in range(context.max_turns):
            tools = {tool.spec.name: tool for tool in await context.tools()}
            specs = [tool.spec for tool in tools.values()]
            specs += [_report_spec(task.schema, task.may_stop)] if task.reports else []
            schema = task.schema.json if task.schema and not specs else None
            listed = task.logprobs if schema else 0
            reply = await context.ask(
                Request(system, [*messages], specs, schema, effort, listed, opening=opening)
            )
            said = reply.message
            marks = record(said, endpoint, context.emit)
            messages.append(said.with_valid_calls() if said.calls else said)
            if said.calls:
                calls = zip(said.calls, marks, strict=True)
                if (result := await _act(calls, tools, task, messages, context)) is not None:
                    return result
            elif not task.reports:
                try:
                    result = context.check(said.text)
                except InvalidAnswer as problem:
                    messages.append(Message("user", str(problem), nudge=True))
                    result = None
                if result is not None:
                    if listed and task.schema:
                        found = logprobs.confidences(reply, _values(result), task.schema.fields)
                        context.keep(confidence.CONFIDENCE, found)
                    return result
            elif (reminders := reminders + 1) <= _REMINDERS:
                context.emit("reminder", text=_REMINDER)
                messages.append(Message("user", _REMINDER, nudge=True))
            else:
                raise Unusable(_why_unreported(messages), said.text)
        raise OutOfTurns(
            f"too many turns: no result after {context.max_turns}. Raise the workspace's max_turns."
        )


def _model(profile: Profile) -> Model:
    assert profile.model is not None
    return profile.model


def _why_unreported(messages: Sequence[Message]) -> str:
    reports = {call.id for said in messages for call in said.calls if call.name == REPORT_TOOL}
    for message in reversed(messages):
        if message.call_id in reports and message.text.startswith("Error: "):
            return f"no valid report: {message.text.removeprefix('Error: ')}"
    return f"no report: worker finished without calling {REPORT_TOOL}"


async def _act(
    calls: Iterable[tuple[ToolCall, Json]],
    tools: Mapping[str, Tool],
    task: Task,
    messages: list[Message],
    context: Context,
) -> Json | None:
    """Answer each call in order, and return the first valid report."""
    reports: list[Json] = []

    async def attempt(call: ToolCall) -> Json:
        try:
            if call.name == REPORT_TOOL and task.reports:
                accepted = not reports
                reports.extend([_report(call, task, context)] if accepted else [])
                output = as_text({"accepted": accepted})
            else:
                output = await _call(call, tools, task, context)
            how: Json = {"failed": False}
        except Fault:
            raise
        except Exception as error:
            plain = isinstance(error, ToolError | InvalidAnswer)
            output = f"Error: {error if plain else repr(error)}"
            how = {"failed": True, "broken": isinstance(error, ToolBroken)}
            if isinstance(error, Unavailable):
                how["unavailable"] = "may last" if isinstance(error, Withheld) else "for now"
        return {"output": encodable(limits.cut(context.hide(output))), **how}

    for call, marks in calls:
        context.emit("tool_call", id=call.id, name=call.name, arguments=call.arguments, **marks)
        run = functools.partial(attempt, call)
        done = await (context.use(call, run) if call.name in tools else run())
        context.emit("tool_result", id=call.id, name=call.name, **done)
        messages.append(Message("tool", done["output"], call_id=call.id))
    return reports[0] if reports else None


async def _call(call: ToolCall, tools: Mapping[str, Tool], task: Task, context: Context) -> str:
    if call.name not in tools:
        raise ToolError(f"There is no tool {call.name!r}. The tools: {', '.join(tools) or 'none'}.")
    retries = 0
    while True:
        try:
            return await tools[call.name].run(_arguments(call), context)
        except ToolBroken as failure:
            if (retries := retries + 1) > failure.retries:
                raise
            try:
                await context.retry(PassingFault(f"tool failed: {call.name}: {failure}"))
            except PassingFault as fault:  # A person or a parent can be told. A row cannot.
                raise ToolOutage(str(fault)) if task.of_row else failure from None


def _arguments(call: ToolCall) -> Json:
    try:
        arguments = parse_answer(call.arguments.strip() or "{}")
    except MalformedAnswer:
        arguments = None
    if not isinstance(arguments, dict):
        raise ToolError(f"The arguments must be a JSON object, not {call.arguments[:200]!r}.")
    return arguments


def _report(call: ToolCall, task: Task, context: Context) -> Json:
    arguments = _arguments(call)
    if arguments.get("result") is None:
        raise ToolError('Put your answer in the argument "result".')
    answer = arguments["result"]
    try:
        result = context.check(answer if isinstance(answer, dict | str) else {"result": answer})
    except (Fault, InvalidAnswer):
        raise
    except Exception as error:  # A bug in a validator is nothing that the model can mend.
        raise Unusable(f"{type(error).__name__}: {error}", as_text(answer)) from None
    if task.may_stop and arguments.get("stop") is True:
        context.stop_job()
    return result


@functools.lru_cache(maxsize=64)
def _report_spec(schema: Schema | None, may_stop: bool) -> ToolSpec:
    result, shared = nested(schema.json if schema else {"type": "object"}, "#/properties/result")
    stop = {"type": "boolean", "description": "true cancels all remaining items. Normally false."}
    properties = {"result": result} | ({"stop": stop} if may_stop else {})
    parameters = {"type": "object", "properties": properties, **shared}
    return ToolSpec(REPORT_TOOL, "Report your result.", {**parameters, "required": ["result"]})


def _values(result: Json) -> Json:
    """The answer for a part of a document still has each ``Sourced`` field as an object."""
    return {
        name: one.get("value") if isinstance(one, dict) else one for name, one in result.items()
    }
