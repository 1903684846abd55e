"""A job as its views see it."""

from __future__ import annotations

import concurrent.futures
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nbagents import _registry
from nbagents._core.events import Event
from nbagents._core.values import Json
from nbagents._engine.approvals import Approval
from nbagents._engine.desk import Halt

if TYPE_CHECKING:
    from nbagents._job import Job

_DEFAULTS = {"path": ".", "store": ".nbagents", "sandbox": "read-only", "approval": "on-request"}


class JobControls:
    def __init__(self, job: Job) -> None:
        self._job, self.state = job, job._state

    def running(self) -> bool:
        return self._job._running

    def requests(self) -> Sequence[Approval]:
        return self._job.approvals

    def cells(self, row: int) -> Json:
        return self._job._template.cells(json.loads(self.state.items.rows[row]))

    def events(self, agent_id: str) -> list[Event]:
        return self._job._events(agent_id)

    def max_cost(self) -> float | None:
        plan = _registry.plans.get(self._job.id)
        stored = self.state.info.recipe.get("call") or {}
        return plan.max_cost if plan else stored.get("max_cost")

    def source(self) -> str:
        workspace = self._job._workspace
        arguments = {
            "path": _relative(workspace.path, Path.cwd()),
            "store": _relative(workspace._profiles.store, workspace.path),
            "sandbox": workspace._profiles.sandbox,
            # A function cannot be written out, and a resume must not ask less than it would.
            "approval": "untrusted" if callable(workspace.approval) else workspace.approval,
        }
        given = ", ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in arguments.items()
            if value != _DEFAULTS[name]
        )
        return f'nbagents{given and f".Workspace({given})"}.job("{self._job.id[:8]}")'

    def cancel(self) -> None:
        self._job._driver.cancel(Halt("cancelled", "cancelled by the user"))

    def resume(self, max_cost: float | None) -> None:
        self._job.resume(max_cost=max_cost)

    def retry(self) -> None:
        self._job.retry()

    def send(self, agent_id: str, message: str) -> concurrent.futures.Future[str]:
        self._job._driver.approvals.attended = True
        return self._job._follow_up(agent_id, message)

    def fork(self, agent_id: str) -> str:
        return self._job._agent(self._job.fork(agent_id)).id


def _relative(path: Path, start: Path) -> str:
    return (path.relative_to(start) if path.is_relative_to(start) else path).as_posix()
