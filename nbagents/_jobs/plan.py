"""From a call's arguments to who does the work, on which model and within which limits."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nbagents._backends.builtin import BuiltIn
from nbagents._backends.split.backend import Split
from nbagents._config.roles import Role
from nbagents._core import limits, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.model import REPORT_TOOL, Model
from nbagents._core.schema import Schema
from nbagents._core.state import JobState
from nbagents._core.values import Json, digest, dumps, encodable, plain
from nbagents._core.work import Backend
from nbagents._engine.agent import LocalExecutor
from nbagents._engine.protocols import Coordinator, Executor, WorkerConfig
from nbagents._engine.subagents import SubAgents
from nbagents._jobs import cascade_terms, confidence, kinds, recipes
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.identity import Identity
from nbagents._models import choose
from nbagents._models.cascade import Cascade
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
    lenders: tuple[str, ...] = ()  # the task's identities under other confidence= and samples=
    cascade: CascadePlan | None = None

    @classmethod
    def of(cls, call: Call, environment: Environment) -> Plan:
        secrets.remember_environment()
        schema = None if call.output_schema is None else Schema(call.output_schema)
        concurrency, config = _concurrency(call), _config(call, environment)
        config = confidence.configured(config, call, schema)
        config.backend.accept(config.profile, environment.approval())
        _check_batch(call, config, environment)
        resolved = dataclasses.replace(
            call,
            model=config.profile.model,
            max_concurrency=concurrency,
            max_workers=None,
            max_runtime_seconds=config.max_runtime_seconds,
            max_cost=None if call.max_cost is None else checked_cap(call.max_cost, config),
        )
        task = Identity.of(config, schema, environment.profiles, environment.store, call.id)
        way = confidence.method(config.backend)
        digests = confidence.identities(task.digests, way)
        return cls(
            resolved,
            environment,
            config,
            schema,
            digests[0],
            digests,
            task.parts | ({"confidence= or samples=": way} if way else {}),
            task,
            lenders=confidence.lenders(task.digests, way),
        )

    @classmethod
    def of_table(cls, call: Call, environment: Environment) -> Plan:
        """Plan a call that may have a cascade. ``for_tasks`` then gives that its identity."""
        if not isinstance(cascade := call.model, Cascade):
            return cls.of(call, environment)
        strong, cheap = cls.of(dataclasses.replace(call, model=cascade.model), environment), None
        cascade_terms.check(cascade, call, strong.config, strong.schema)
        if cascade.cheap is not None:
            asking = dataclasses.replace(call, model=cascade.cheap, confidence=True)
            cheap = cls.of(asking, environment)
        cascade = dataclasses.replace(
            cascade,
            model=strong.config.profile.model or cascade.model,
            cheap=cheap.config.profile.model if cheap else None,
        )
        resolved = dataclasses.replace(strong.call, model=cascade)
        return dataclasses.replace(
            strong, call=resolved, cascade=CascadePlan(cascade, strong, cheap)
        )

    def for_tasks(self, keys: Iterable[str]) -> Plan:
        """A cascade's guarantee is for one table, so its answers count for that table alone."""
        if self.cascade is None:
            return self
        settings = digest(dumps(cascade_terms.identity(self.cascade.settings)))
        tasks = digest("".join(sorted(keys)))
        own = tuple(digest(one + settings + tasks) for one in self.cascade.strong.identities)
        parts = self.parts | {"the cascade": settings}
        return dataclasses.replace(self, identity=own[0], identities=own, parts=parts, lenders=())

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

    @functools.cached_property
    def concurrency(self) -> int:
        return self.call.max_concurrency or self.config.backend.concurrency(self.config.profile)

    @functools.cached_property
    def recipe(self) -> Json:
        stored: Json = plain(recipes.recipe(self.call, self.config))
        if self.schema and self.schema.runs_code:
            stored["call"] = None
        if self.cascade:
            stored["cascade"] = cascade_terms.recipe(self.cascade.settings)
            stored["call"] = stored["cascade"] and stored["call"]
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


@dataclass(frozen=True)
class CascadePlan:
    """A cascade's settings, and the plans of the ordinary jobs that it runs."""

    settings: Cascade
    strong: Plan
    cheap: Plan | None


def checked_cap(max_cost: object, config: WorkerConfig, what: str = "max_cost") -> float:
    cap, backend = limits.positive_number("max_cost", max_cost), config.backend
    if backend.endpoint(config.profile).price is None:
        raise AgentsError(
            f"{what} needs a price, and that of {backend.model_name(config.profile)!r} is "
            "unknown. Give it in dollars for a million tokens: "
            "OpenAIModel(name, price=(input, output))."
        )
    return cap


def _check_batch(call: Call, config: WorkerConfig, environment: Environment) -> None:
    """A batch has one request for a row, and this process sends it."""
    profile, backend = config.profile, config.backend
    if not (profile.model and profile.model.batch):
        return
    obstacles = {
        "samples= (confidence=True works)": call.samples > 1,
        "split=": call.split is not None,
        f"the backend {backend.name}": not isinstance(backend, BuiltIn),
        "tools or sub-agents": profile.acts,
        f"an instruction that names {REPORT_TOOL}": REPORT_TOOL in str(call.instruction),
        "a workspace's executor": environment.executor is not None,
    }
    for obstacle in (name for name, present in obstacles.items() if present):
        raise AgentsError(
            f"batch=True does not work with {obstacle}: a batch is one file, with a single "
            "request for each row. Leave out one of the two."
        )


def _stored_call(state: JobState) -> Call:
    if (recipe := state.recipe["call"]) is None:
        raise AgentsError(
            f"Job {state.info.id[:8]} used Python tools, validators, a client, a key or another "
            f"object that is not stored. {_AGAIN}"
        )
    if state.info.result_schema:
        raise AgentsError(
            f"Job {state.info.id[:8]} used a Pydantic model that renames or computes fields, and "
            f"its code is not stored. {_AGAIN}"
        )
    role, model = recipe["role"], recipe["model"]
    parts = {
        "role": Role(**role) if isinstance(role, dict) else role,
        "model": model and kinds.rebuilt(model),
        "backend": kinds.rebuilt(recipe["backend"]),
        "system": state.recipe.get("system"),
        "split": state.recipe.get("split"),
    }
    if cascade := state.recipe.get("cascade"):
        parts["model"] = cascade_terms.rebuilt(cascade)
    return Call(state.info.instruction, state.info.schema, **recipe | parts)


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
    if call.split is not None:
        if not isinstance(backend, BuiltIn):
            raise AgentsError(
                f"The backend {backend.name} cannot read in parts. Leave out backend= or split=."
            )
        if isinstance(call.split, bool | list | set | dict):
            raise AgentsError(
                f'split must name one column, as in split="text", not {call.split!r:.80}.'
            )
        backend = Split(str(call.split))
    profiles = environment.profiles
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
        dataclasses.replace(profile, model=_model(call, role, backend, environment)),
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
        return choose.named(wanted, like=configured)
    return backend.default_model(
        lambda: configured or choose.default(lambda name: environment.store.remember_model(name))
    )
