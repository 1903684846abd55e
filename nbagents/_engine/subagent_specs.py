"""How the sub-agent tools are described to a model."""

from __future__ import annotations

from collections.abc import Mapping

from nbagents._core.faults import ToolError
from nbagents._core.model import ToolSpec
from nbagents._core.values import Json

NAMES = ("spawn_agent", "send_input", "wait_agent", "resume_agent", "close_agent")

_TEXT = {"type": "string"}
_ID = {"type": "string", "description": "The agent's id or nickname."}
_ITEMS = {"type": "array", "items": {"anyOf": [_TEXT, {"type": "object"}]}}
_INPUT = {"message": _TEXT, "items": {**_ITEMS, "description": "The message, in parts."}}
_FORK = {
    "anyOf": [{"type": "boolean"}, {"type": "integer", "minimum": 0}],
    "description": "true: it starts with your conversation. N: with your last N turns.",
}


def specs(roles: Mapping[str, str], allow_fork: bool) -> list[ToolSpec]:
    listed = "; ".join(f"{name}: {description}" for name, description in roles.items())
    role = {**_TEXT, "description": f"Its role; by default, yours. {listed}"}
    spawn = {**_INPUT, "agent_type": role, "model": _TEXT, "reasoning_effort": _TEXT}
    wait = {"ids": {"type": "array", "items": _ID}, "timeout_ms": {"type": "number", "minimum": 0}}
    return [
        _spec(
            "spawn_agent",
            "Start a sub-agent on a task. It works in the background and knows only the message.",
            {**spawn, "fork_context": _FORK} if allow_fork else spawn,
        ),
        _spec(
            "send_input",
            "Send an agent a message, after its current turn unless you interrupt it.",
            {"id": _ID, **_INPUT, "interrupt": {"type": "boolean"}},
        ),
        _spec("wait_agent", "Wait for these agents (by default all) and get their answers.", wait),
        _spec("resume_agent", "Reopen a closed agent, with its history.", {"id": _ID}),
        _spec("close_agent", "Stop an agent that you no longer need.", {"id": _ID}),
    ]


def _spec(name: str, description: str, properties: Json) -> ToolSpec:
    required = ["id"] if "id" in properties else []
    parameters = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(name, description, parameters)


def checked(spec: ToolSpec, arguments: Json) -> Json:
    """Return a call's arguments, less the nulls that models write for those they leave out."""
    from jsonschema import Draft202012Validator

    given = {name: value for name, value in arguments.items() if value is not None}
    known = {*spec.parameters["properties"], *(["fork_context"] * (spec.name == "spawn_agent"))}
    if unknown := sorted(given.keys() - known):
        raise ToolError(f"{spec.name} takes {', '.join(sorted(known))}, not {unknown[0]!r}.")
    for error in Draft202012Validator(spec.parameters).iter_errors(given):
        raise ToolError(f"Bad arguments: {error.json_path}: {error.message}")
    return given
