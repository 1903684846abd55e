"""The ``[agents]`` settings."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from nbagents._config.files import Layer, entry
from nbagents._core import limits
from nbagents._core.errors import AgentsError, suggest

_ALIASES = {"agent_job_max_runtime_seconds": "job_max_runtime_seconds"}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Codex's ``[agents]`` settings, with their defaults."""

    max_threads: int | None = None
    max_depth: int = 1
    max_children: int = 6
    allow_fork: bool = True
    job_max_runtime_seconds: float = 1800


NAMES = (*(field.name for field in dataclasses.fields(Settings)), *_ALIASES)


def read_settings(layers: Sequence[Layer], overrides: Mapping[str, Any]) -> Settings:
    """Return the defaults, under each layer's values, under those given in code."""
    values: dict[str, Any] = {}
    for layer in layers:
        table = entry(layer.config, "agents", {}, layer.path)
        spelled_at_top = {key: layer.config[key] for key in _ALIASES if key in layer.config}
        try:
            values |= _checked(spelled_at_top | {k: v for k, v in table.items() if k in NAMES})
        except AgentsError as error:
            raise AgentsError(f"{layer.path}: {error}") from None
    return Settings(**values | _checked({k: v for k, v in overrides.items() if v is not None}))


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    return {_ALIASES.get(name, name): _value(name, value) for name, value in given.items()}


def _value(name: str, value: Any) -> Any:
    if name not in NAMES:
        raise AgentsError(f"There is no setting {name!r}. {suggest(name, NAMES)}")
    if name.endswith("seconds"):
        return limits.positive_number(name, value)
    if name != "allow_fork":
        return limits.whole_number(name, value, least=0 if name == "max_depth" else 1)
    if not isinstance(value, bool):
        raise AgentsError(f"allow_fork must be true or false, not {value!r}.")
    return value
