"""What answers a job's rows in place of the scheduler, by running other jobs. A cascade does."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from nbagents._core.model import TableModel
from nbagents._core.values import Json
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment

NAMES = ("cascade",)  # Each is a folder of ``_verbs``, and the key of its settings in a recipe.


class Driver(ABC):
    """A ``TableModel`` as one call has it. Plans and jobs hold it, so they are ``Any`` here."""

    name: str
    unshown: Sequence[object] = ()  # columns that are for it alone, and not for a model

    @classmethod
    @abstractmethod
    def plan(cls, call: Call, environment: Environment) -> Any:
        """Return the call's ``Plan``, with a driver in it."""

    @abstractmethod
    def for_tasks(self, plan: Any, keys: Iterable[str]) -> Any:
        """Return that plan with the identities that it has for one table."""

    @abstractmethod
    def check(self, prepared: Any) -> None:
        """Refuse a ``PreparedCall`` before anything is spent."""

    @abstractmethod
    async def run(self, job: Any, coordinator: LocalCoordinator, rows: Sequence[int]) -> None:
        """Answer these rows of a ``LiveJob``. It is not cancelled: it sees the halt, and ends."""

    @abstractmethod
    def recipe(self) -> Json | None:
        """Return the settings for another process, if they can be stored."""

    @staticmethod
    @abstractmethod
    def rebuilt(recipe: Json) -> TableModel: ...

    @staticmethod
    @abstractmethod
    def report(facts: Json) -> Any:
        """Return what users see of a job's ``facts``."""


def named(name: str) -> type[Driver]:
    found: type[Driver] = pkgutil.resolve_name(f"nbagents._verbs.{name}.driver:DRIVER")
    return found
