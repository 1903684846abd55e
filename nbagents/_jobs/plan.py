"""From a call's arguments to who does the work, on which model and within which limits."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nbagents._backends.builtin import BuiltIn
from nbagents._config.profiles import with_model
from nbagents._config.roles import Role
from nbagents._core import limits, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.model import REPORT_TOOL, Model, TableModel
from nbagents._core.packing import AUTO, Accepted
from nbagents._core.schema import Schema
from nbagents._core.state import JobState
from nbagents._core.values import Json, encodable, plain
from nbagents._core.work import Backend
from nbagents._engine.executor import LocalExecutor
from nbagents._engine.protocols import Coordinator, Executor, WorkerConfig
from nbagents._engine.subagents import SubAgents
from nbagents._jobs import drivers, kinds, recipes, workers
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.identity import Identity
from nbagents._models import choose
from nbagents._models.openai.model import OpenAIModel

_AGAIN = "Run the call that started it again: its finished rows are reused."
_ASKS_TO_STOP = re.compile(
    rf"{REPORT_TOOL}\([^)]*\bstop\b|\b(set|with|pass|use)\W+stop(\W+(flag|set|to|as|if|when|and)\b|\W*$|[`.])"
    r"|\bstop(\W{1,6}| is )true|\b(stop|cancel|halt|abort) ((all|the|this|whole|entire) )+"
    r"(job|run|batch|(remaining|other) (rows|items))\b",
    re.IGNORECASE | re.DOTALL,
)
_FORBIDS_STOP = re.compile(
    r"(\bnot|\bnever|n['’]t) (\w+ )?\W?(stop|cancel|halt|abort)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Plan:
    """A call, checked and resolved against an environment: all that a job needs but its rows.

    Its ``call`` has the model and limits filled in, so it means the same in another environment.
    """

    call: Call
    environment: Environment
    config: WorkerConfig
    schema: Schema | None
    identity: str  # New jobs are stored under it.
    identities: tuple[str, ...]  # It, then each other identity whose answers count.
    parts: dict[str, str]  # a digest of each part of the identity, by a name that users know
    task: Identity
    questions: tuple[str, ...]  # the identities that its cap belongs to, whatever the table
    lenders: tuple[str, ...]  # the task's identities under other methods, whose answers serve
    rates: bool  # Its choices and booleans get columns of confidences.
    since: float  # An answer from before this time is too old.
    driver: drivers.Driver | None = None

    @classmethod
    def of(cls, call: Call, environment: Environment) -> Plan:
        secrets.remember_environment()
        schema = None if call.output_schema is None else Schema(call.output_schema)
        concurrency, config = _concurrency(call), _config(call, environment)
        config, rates = workers.wrapped(config, call, schema)
        config.backend.accept(config.profile, environment.approval())
        resolved = dataclasses.replace(
            call,
            model=config.profile.model,
            max_concurrency=concurrency,
            max_workers=None,
            rows_per_request=plain(call.rows_per_request),
            max_runtime_seconds=config.max_runtime_seconds,
            max_cost=None if call.max_cost is None else checked_cap(call.max_cost, config),
        )
        task = Identity.of(config, schema, environment.profiles, environment.store, call.id)
        way = workers.method(config)
        own = workers.identities(task.digests, way)
        if task.has_releases:
            from nbagents._jobs.migrations import calls

            own += calls.also_sound(config, task.digests, environment.store)
        parts = task.parts | ({"confidence= or samples=": way} if way else {})
        lenders = workers.identities(task.digests, *workers.lenders(config))
        questions = (*task.digests, *own, *lenders)  # A way to rate answers is no new question.
        return cls(
            resolved,
            environment,
            config,
            schema,
            own[0],
            own,
            parts,
            task,
            questions,
            lenders,
            rates,
            call.since,
        )

    @classmethod
    def of_table(cls, call: Call, environment: Environment) -> Plan:
        """Plan a call that may have a driver. ``for_tasks`` then gives that its identity."""
        if not isinstance(call.model, TableModel):
            return cls.of(call, environment)
        plan: Plan = drivers.named(call.model.driver).plan(call, environment)
        return plan

    def for_tasks(self, keys: Iterable[str]) -> Plan:
        plan: Plan = self.driver.for_tasks(self, keys) if self.driver else self
        return plan

    @classmethod
    def again(cls, state: JobState, call: Call | None, environment: Environment) -> Plan:
        """Plan a job's call once more. Without ``call``, rebuild that from the store."""
        unasked = state.info.unsent
        keys = (key for row, key in enumerate(state.items.keys) if row not in unasked)
        plan = cls.of_table(call or _stored_call(state), environment).for_tasks(keys)
        if state.info.identity not in plan.identities:
            raise AgentsError(
                f"The role, instructions, sandbox, tools or validators of job {state.info.id[:8]} "
                f"are not as they were. {_AGAIN}"
            )
        return plan

    @property
    def batch(self) -> bool:
        return bool(self.config.profile.model and self.config.profile.model.batch)

    def live(self) -> Plan:
        """Return the same plan without the Batch API."""
        model = self.config.profile.model
        if not (isinstance(model, OpenAIModel) and model.batch):
            return self
        profile = dataclasses.replace(self.config.profile, model=model.with_batch(False))
        config = dataclasses.replace(self.config, profile=profile)
        call = dataclasses.replace(self.call, model=profile.model)
        return dataclasses.replace(self, call=call, config=config)

    @property
    def accepted(self) -> Accepted:
        """Which stored answers serve, by how they were packed and by their age."""
        if (setting := self.call.rows_per_request) == AUTO:
            return Accepted(1, AUTO, self.since)
        rows = 0 if self.call.tries_packing and setting != 1 else int(setting)
        return Accepted(rows, int(setting), self.since)

    @property
    def reports(self) -> bool:
        return self.config.backend.reports(self.config.profile, str(self.call.instruction))

    @property
    def may_stop(self) -> bool:
        """Whether the user's own text asks workers to stop the job. A row's text never counts."""
        texts = (str(self.call.instruction), self.config.profile.role_instructions)
        return any(_ASKS_TO_STOP.search(_FORBIDS_STOP.sub("", text)) for text in texts)

    @property
    def draws_answers(self) -> bool:
        """Whether the user has set a temperature above 0, so that equal rows should vary."""
        temperature = (model := self.config.profile.model) and model.setting("temperature")
        return isinstance(temperature, int | float) and temperature > 0

    @property
    def only_reads(self) -> bool:
        return self.config.backend.only_reads(self.config.profile)

    @property
    def runs_equal_rows(self) -> bool:
        return not self.only_reads or self.draws_answers

    @functools.cached_property
    def concurrency(self) -> int:
        return self.call.max_concurrency or self.config.backend.concurrency(self.config.profile)

    @functools.cached_property
    def recipe(self) -> Json:
        stored: Json = plain(recipes.recipe(self.call, self.config))
        if self.schema and self.schema.runs_code:
            stored["call"] = None
        if self.driver:
            stored[self.driver.name] = self.driver.recipe()
            stored["call"] = stored[self.driver.name] and stored["call"]
        return stored

    def executor(self) -> Callable[[Coordinator], Executor]:
        """Do the slow set-up that only a job with rows to run needs, and return who runs them."""
        if self.environment.budget is not None:
            checked_cap(self.environment.budget, self.config, "A workspace's budget")
        if self.environment.executor is not None:
            from nbagents._dask.executor import dask_executor

            return dask_executor(self.environment.executor, self.config, self.schema)
        self.config.backend.prepare(self.config.profile)
        return lambda coordinator: LocalExecutor(self.config, coordinator, SubAgents)


def checked_cap(max_cost: object, config: WorkerConfig, what: str = "max_cost") -> float:
    cap, backend = limits.cap(max_cost), config.backend
    if not cap:  # It pauses before any call that is not known to be free.
        return cap
    if (endpoint := backend.endpoint(config.profile)).unpriced:
        raise AgentsError(f"{what} needs a price. {endpoint.unpriced}")
    if endpoint.price is None:
        raise AgentsError(
            f"{what} needs a price, and that of {backend.model_name(config.profile)!r} is "
            "unknown. Give it in dollars for a million tokens: "
            "OpenAIModel(name, price=(input, output))."
        )
    return cap


def _stored_call(state: JobState) -> Call:
    if (recipe := state.recipe["call"]) is None:
        raise AgentsError(
            f"Job {state.info.id[:8]} used Python tools, validators, a client, a key or another "
            f"object that is not stored. {_AGAIN}"
        )
    if state.info.rewrites_answers:
        raise AgentsError(
            f"Job {state.info.id[:8]} used a Pydantic model that renames or computes fields, and "
            f"its code is not stored. {_AGAIN}"
        )
    role, model = recipe["role"], recipe["model"]
    if isinstance(role, dict):
        own: Json = {"tools": [*map(kinds.rebuilt, role.get("tools", ()))]}
        role = Role(**role | own)
    parts = {
        "role": role,
        "tools": [*map(kinds.rebuilt, recipe.get("tools", ()))],
        "model": model and kinds.rebuilt(model),
        "backend": kinds.rebuilt(recipe["backend"]),
        "system": state.recipe.get("system"),
    }
    for name in state.recipe.keys() & set(drivers.NAMES):
        parts["model"] = drivers.named(name).rebuilt(state.recipe[name])
    return Call(
        state.info.instruction, state.info.schema, **recipe | state.recipe["workers"] | parts
    )


def _concurrency(call: Call) -> int | None:
    given = {"max_concurrency": call.max_concurrency, "max_workers": call.max_workers}
    found = {limits.whole_number(name, n) for name, n in given.items() if n is not None}
    if len(found) > 1:
        raise AgentsError("max_workers is another name for max_concurrency. Pass one of them.")
    return next(iter(found), None)


def _config(call: Call, environment: Environment) -> WorkerConfig:
    backend = BuiltIn() if call.backend is None else call.backend
    if not isinstance(backend, Backend):
        raise AgentsError(f"backend must be Codex(...) or AgentsSDK(agent), not {backend!r:.80}.")
    profiles = environment.profiles
    if backend.stores_transcripts and not environment.on_disk:
        raise AgentsError(
            f"store=None writes nothing to disk, but the backend {backend.name!r} saves each "
            "row's conversation there. Use the built-in worker, or a store."
        )
    role = profiles.role(call.role)
    profile = profiles.profile(role, call.tools, None)
    if not isinstance(call.system, str | None):
        raise AgentsError(f"system must be text, not {call.system!r:.80}.")
    if system := encodable(call.system or "").strip():
        texts = [profile.instructions, profile.role_instructions]
        ours, roles = ("\n\n".join(filter(None, [text, system])) for text in texts)
        profile = dataclasses.replace(profile, instructions=ours, role_instructions=roles)
    if call.lead:
        toolsets = (*profile.toolsets, *environment.lead_tools)
        profile = dataclasses.replace(profile, delegate=True, toolsets=toolsets)
    settings = profiles.settings(plain=not backend.acts(profile))
    seconds = call.max_runtime_seconds
    seconds = settings.job_max_runtime_seconds if seconds is None else seconds
    return WorkerConfig(
        with_model(profile, _model(call, role, backend, environment)),
        backend,
        profiles,
        limits.positive_number("max_runtime_seconds", seconds),
        environment.max_attempts,
        environment.max_turns,
        settings.max_threads,
        settings.max_depth,
        settings.max_children,
        settings.allow_fork,
    )


def _model(call: Call, role: Role, backend: Backend, environment: Environment) -> Model | None:
    configured = None if environment.model is None else choose.named(environment.model)
    if (wanted := role.model if call.model is None else call.model) is not None:
        return environment.settled(choose.named(wanted, like=configured))
    return backend.default_model(
        lambda: environment.settled(configured or environment.default_model())
    )
