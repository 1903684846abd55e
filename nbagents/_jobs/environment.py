"""What a job takes from the workspace that starts it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbagents._config.profiles import Profiles
from nbagents._core import no_disk
from nbagents._core.model import Model
from nbagents._core.work import Toolset
from nbagents._engine.approvals import Policy
from nbagents._models import choose

if TYPE_CHECKING:
    from nbagents._store.store import Store


@dataclass(eq=False)
class ApprovalSetting:
    """A workspace's approval policy: the one setting that users change while jobs run."""

    policy: Policy

    def __call__(self) -> Policy:
        return self.policy


@dataclass(frozen=True)
class Environment:
    """Where a job runs and within which limits. A ``Workspace`` makes one.

    Every start of a job takes its caller's, so the permissions of an earlier start cannot win.
    """

    profiles: Profiles
    approval: ApprovalSetting
    progress: bool
    executor: Any  # a Dask client, or None
    model: str | Model | None
    max_attempts: int
    max_turns: int
    budget: float | None
    budget_period: str | None
    lead_tools: tuple[Toolset, ...] = field(compare=False)  # for the lead of a conversation
    successor: Callable[[], Environment] | None = field(default=None, compare=False)

    def current(self) -> Environment:
        """Return this, or for the default workspace what ``configure`` has made of it since."""
        later = self.successor() if self.successor else self
        same = (later.folder, later.profiles.store) == (self.folder, self.profiles.store)
        return later if same else self

    @property
    def folder(self) -> Path:
        return self.profiles.folder

    @property
    def on_disk(self) -> bool:
        """Whether its jobs may write files that the user has not asked for."""
        return not no_disk.applies(self.profiles.store)

    @functools.cached_property
    def store(self) -> Store:
        from nbagents._store.store import Store  # DuckDB loads at first use.

        return Store(self.profiles.store)

    def default_model(self) -> Model:
        """Return the model for a call that names none."""
        from nbagents._store import default_models

        return choose.default(functools.partial(default_models.of_calls, self.store))

    def settled(self, model: Model) -> Model:
        """Return the model, or for a local one with no name that which the store first used."""
        from nbagents._store import default_models

        return choose.in_store(model, functools.partial(default_models.local, self.store))
