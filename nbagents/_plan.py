"""From a call's arguments to who does the work, on which model and within which limits."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbagents._backends.builtin import BuiltIn
from nbagents._config.roles import Role
from nbagents._core import limits, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.model import REPORT_TOOL, Model
from nbagents._core.records import JobInfo
from nbagents._core.schema import Schema
from nbagents._core.values import Json, digest, dumps
from nbagents._core.work import Backend
from nbagents._engine.crew import LocalCrew
from nbagents._engine.orders import Crew, Desk, Setup
from nbagents._models import choose

if TYPE_CHECKING:
    from nbagents._workspace import Workspace


@dataclass(frozen=True)
class Call:
    """The arguments of ``map``, then those that only the other doors set."""

    instruction: str
    output_schema: Any = None
    tools: Sequence[Callable[..., Any]] = ()
    role: str | Role | None = None
    model: str | Model | None = None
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
    workspace: Workspace | None = None

    name: str | None = None
    # The frame came from this file: names match loosely, and there is always an export.
    input_csv_path: str | None = None
    escape_formulas: bool = True
    lead: bool = False  # The agent leads a conversation: it can delegate, and start jobs.


@dataclass(frozen=True)
class Plan:
    setup: Setup
    schema: Schema | None
    reports: bool
    concurrency: int
    max_cost: float | None
    reuse: bool
    model_name: str
    identity: str
    recipe: Json

    @classmethod
    def of(cls, call: Call, workspace: Workspace) -> Plan:
        secrets.remember_environment()
        schema = None if call.output_schema is None else Schema(call.output_schema)
        concurrency = _concurrency(call)
        setup = _setup(call, workspace)
        backend, profile = setup.backend, setup.profile
        backend.accept(profile, workspace.approval)
        named = isinstance(call.instruction, str) and REPORT_TOOL in call.instruction
        reports = not backend.external and (profile.acts or named)
        model = None if backend.external else profile.model
        concurrency = concurrency or backend.concurrency or (model.concurrency if model else 64)
        name = model.name if model else backend.endpoint(profile).model
        identity, recipe = _identity(setup, schema, workspace), _recipe(call, setup)
        plan = cls(
            setup, schema, reports, concurrency, None, bool(call.reuse), name, identity, recipe
        )
        return plan.capped(call.max_cost)

    @classmethod
    def stored(cls, info: JobInfo, workspace: Workspace) -> Plan:
        """Rebuild a job's plan in a new process, if nothing in it was code or a key."""
        again = "Run the call that started it again: its finished rows are reused."
        if (recipe := info.recipe.get("call")) is None:
            raise AgentsError(
                f"Job {info.id[:8]} used Python tools, a client, a key or another object that is "
                f"not stored. {again}"
            )
        role, model = recipe["role"], recipe["model"]
        parts = {
            "role": Role(**role) if isinstance(role, dict) else role,
            "model": model and choose.rebuilt(model),
            "backend": _backend(recipe["backend"]),
        }
        plan = cls.of(Call(info.instruction, info.schema, **recipe | parts), workspace)
        if plan.identity != info.identity:
            raise AgentsError(
                f"The role, instructions, sandbox or validators of job {info.id[:8]} are not as "
                f"they were. {again}"
            )
        return plan

    def capped(self, max_cost: float | None) -> Plan:
        if max_cost is None:
            return self
        max_cost = limits.positive_number("max_cost", max_cost)
        if self.setup.backend.endpoint(self.setup.profile).price is None:
            raise AgentsError(
                f"max_cost needs a price, and that of {self.model_name!r} is unknown. Give it in "
                "dollars for a million tokens: OpenAIModel(name, price=(input, output))."
            )
        return dataclasses.replace(self, max_cost=max_cost)

    def ready(self, workspace: Workspace) -> Callable[[Setup, Desk], Crew]:
        """Do the slow set-up that only a job with rows to run needs, and return who runs them."""
        if workspace._executor is not None:
            from nbagents._engine.cluster import cluster_crew

            return cluster_crew(workspace._executor, self.setup, self.schema)
        self.prepare_here()
        return LocalCrew

    def prepare_here(self) -> None:
        model = self.setup.profile.model
        if model and not self.setup.backend.external:
            model.prepare()
        self.setup.backend.endpoint(self.setup.profile)  # loads the price list off the shared loop


def _concurrency(call: Call) -> int | None:
    given = {"max_concurrency": call.max_concurrency, "max_workers": call.max_workers}
    found = {limits.whole_number(name, n) for name, n in given.items() if n is not None}
    if len(found) > 1:
        raise AgentsError("max_workers is another name for max_concurrency. Pass one of them.")
    return next(iter(found), None)


def _setup(call: Call, workspace: Workspace) -> Setup:
    backend = BuiltIn() if call.backend is None else call.backend
    if not isinstance(backend, Backend):
        raise AgentsError(f"backend must be Codex(...) or AgentsSDK(agent), not {backend!r:.80}.")
    profiles = workspace._profiles
    role = profiles.role(call.role)
    profile = profiles.profile(role, call.tools, None)
    if call.lead:
        from nbagents._csv_tool import CsvJobs

        profile = dataclasses.replace(
            profile, delegate=True, toolsets=(*profile.toolsets, CsvJobs())
        )
    settings = profiles.settings(plain=not (profile.acts or backend.external))
    seconds = call.max_runtime_seconds
    seconds = settings.job_max_runtime_seconds if seconds is None else seconds
    return Setup(
        dataclasses.replace(profile, model=_model(call, role, backend, workspace)),
        backend,
        profiles,
        limits.positive_number("max_runtime_seconds", seconds),
        workspace._max_attempts,
        workspace._max_turns,
        settings.max_threads,
        settings.max_depth,
        settings.max_children,
        settings.allow_fork,
    )


def _model(call: Call, role: Role, backend: Backend, workspace: Workspace) -> Model | None:
    configured = None if workspace._model is None else choose.named(workspace._model)
    if (wanted := role.model if call.model is None else call.model) is not None:
        return choose.named(wanted, like=configured)
    if backend.external:
        return None
    return configured or choose.default(lambda name: workspace._store.remember_model(name))


def _identity(setup: Setup, schema: Schema | None, workspace: Workspace) -> str:
    """Digest all that shapes an answer besides the task. A change here makes users pay again."""
    profile = setup.profile
    parts: Json = {
        "schema": schema and [schema.json, schema.rules],
        "instructions": profile.instructions,
        "backend": setup.backend.identity(),
        "model": profile.model and profile.model.identity(),
        "effort": profile.effort,
        "tools": [toolset.identity() for toolset in profile.toolsets],
        "sandbox": profile.sandbox if setup.reads_files else None,
    }
    if profile.delegate:
        roles = sorted(workspace._profiles.roles().items())
        parts["roles"] = [[name, r.developer_instructions, str(r.model)] for name, r in roles]
    return digest(dumps(parts))


def _recipe(call: Call, setup: Setup) -> Json:
    role: Any = call.role
    model, backend = setup.profile.model, setup.backend.recipe()
    storable = backend and not setup.profile.python_tools and (model is None or model.recipe())
    if isinstance(role, Role):
        storable = storable and not role.mcp_servers  # Their settings may hold keys.
        role = {f.name: getattr(role, f.name) for f in dataclasses.fields(Role)} | {"model": None}
    arguments = {
        "role": role,
        "model": model and model.recipe(),
        "backend": backend,
        "max_concurrency": _concurrency(call),
        "max_runtime_seconds": setup.max_runtime_seconds,
        "max_cost": call.max_cost,
        "reuse": bool(call.reuse),
        "lead": call.lead,
    }
    return {"call": arguments if storable else None, "escape_formulas": call.escape_formulas}


def _backend(recipe: Json) -> Backend | None:
    if recipe["kind"] != "codex":
        return None
    from nbagents._backends.codex import Codex

    return Codex(**recipe["options"])
