"""What a Codex thread needs from its backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nbagents._core.model import Endpoint
from nbagents._core.values import Json


@dataclass(frozen=True)
class ThreadOptions:
    """The settings of ``Codex(...)``, resolved for one agent's profile."""

    command: Sequence[str]  # up to ``resume``
    environment: Mapping[str, str]
    folder: Path
    endpoint: Endpoint
    resume: bool
    store_raw: bool
    on_raw: Callable[[Json], object] | None
    build_prompt: Callable[[list[Json]], str] | None
