"""The arguments of a call, as the user gave them."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbagents._config.roles import Role
from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._core.model import Model
from nbagents._core.work import Backend
from nbagents._models.cascade import Cascade


@dataclass(frozen=True)
class Call:
    """The arguments of ``map``, then those that only other verbs and commands set."""

    instruction: str
    output_schema: Any = None
    tools: Sequence[Callable[..., Any]] = ()
    role: str | Role | None = None
    model: str | Model | Cascade | None = None
    backend: Backend | None = None
    columns: Any = None
    id_column: Any = None
    prefix: str = ""
    output_csv_path: str | os.PathLike[str] | None = None
    max_concurrency: int | None = None
    max_workers: int | None = None
    max_runtime_seconds: float | None = None
    max_cost: float | None = None
    reuse: bool = True
    name: str | None = None
    system: str | None = None
    examples: Any = None  # a frame
    on_missing: str = "skip"
    attachments: Any = None
    split: Any = None
    confidence: bool = False
    samples: int = 1

    # The frame came from this file: names match loosely, and there is always an export.
    input_csv_path: str | None = None
    escape_formulas: bool = True
    lead: bool = False  # The agent leads a conversation: it can delegate, and start jobs.
    # One for each time that the user calls, which a resume keeps.
    id: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("reuse", "escape_formulas"):
            limits.flag(name, getattr(self, name))
        if self.on_missing not in ("warn", "skip", "ask"):
            raise AgentsError(
                f'on_missing must be "warn", "skip" or "ask", not {self.on_missing!r:.80}.'
            )
