"""A cascade as a job's driver: its plans, its identity and its stored settings."""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Iterable, Sequence
from typing import Any

from nbagents._core.errors import AgentsError, missing_extra
from nbagents._core.model import Model
from nbagents._core.sourced import companions
from nbagents._core.values import Json, digest, dumps
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._jobs import kinds
from nbagents._jobs.call import Call
from nbagents._jobs.drivers import Driver
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._verbs.cascade import inputs
from nbagents._verbs.cascade.settings import Cascade


class CascadeDriver(Driver):
    """A cascade's settings, and the plans of the ordinary jobs that it runs."""

    name = Cascade.driver

    def __init__(self, settings: Cascade, strong: Plan, cheap: Plan | None) -> None:
        self.settings, self.strong, self.cheap = settings, strong, cheap
        self.unshown = [settings.embedder]

    @classmethod
    def plan(cls, call: Call, environment: Environment) -> Plan:
        cascade = call.model
        assert isinstance(cascade, Cascade)
        strong, cheap = Plan.of(dataclasses.replace(call, model=cascade.model), environment), None
        _check(cascade, strong)
        if cascade.cheap is not None:
            asking = dataclasses.replace(call, model=cascade.cheap, confidence=True)
            cheap = Plan.of(asking, environment)
        cascade = dataclasses.replace(
            cascade,
            model=strong.config.profile.model or cascade.model,
            cheap=cheap.config.profile.model if cheap else None,
        )
        resolved = dataclasses.replace(strong.call, model=cascade)
        return dataclasses.replace(strong, call=resolved, driver=cls(cascade, strong, cheap))

    def for_tasks(self, plan: Plan, keys: Iterable[str]) -> Plan:
        """Its guarantee is for one table, so its answers count for that table alone."""
        given = vars(self.settings).items()
        described = {name: v.identity() if isinstance(v, Model) else v for name, v in given}
        if (packs := plan.call.rows_per_request) != 1:
            described["rows_per_request"] = packs
        settings = digest(dumps(described | {"model": None}))  # That is in the task's identity.
        tasks = digest("".join(sorted(keys)))
        own = tuple(digest(one + settings + tasks) for one in self.strong.identities)
        parts = plan.parts | {"the cascade": settings}
        return dataclasses.replace(plan, identity=own[0], identities=own, parts=parts, lenders=())

    def check(self, prepared: PreparedCall) -> None:
        if not importlib.util.find_spec("scipy"):
            raise missing_extra("semantic", "A Cascade")
        if not self.cheap:
            inputs.check(prepared, self.settings.embedder)

    async def run(self, job: LiveJob, coordinator: LocalCoordinator, rows: Sequence[int]) -> None:
        from nbagents._verbs.cascade import run  # It needs SciPy, which is optional.

        await run.run(job, coordinator, rows, run.Plans(self.settings, self.strong, self.cheap))

    def recipe(self) -> Json | None:
        given = vars(self.settings)
        models = {name: v.recipe() for name, v in given.items() if isinstance(v, Model)}
        return None if None in models.values() else given | models

    @staticmethod
    def rebuilt(recipe: Json) -> Cascade:
        return Cascade(
            **{n: kinds.rebuilt(v) if isinstance(v, dict) else v for n, v in recipe.items()}
        )

    @staticmethod
    def report(facts: Json) -> Any:
        from nbagents._verbs.cascade.report import CascadeReport

        return CascadeReport.of(facts["report"]) if "report" in facts else None


DRIVER = CascadeDriver


def _check(cascade: Cascade, strong: Plan) -> None:
    """Refuse a call whose answers no classifier or cheaper model can stand in for."""
    if strong.call.lead:
        raise cascade.refusal()
    if strong.config.acts:
        raise AgentsError(
            "A Cascade leaves most rows without a worker, so tools and sub-agents would not run "
            "for them. Leave out the tools, role or backend, or pass the strong model itself."
        )
    if strong.call.max_age is not None:
        raise AgentsError(
            "A Cascade's guarantee is for all its rows at one time, so max_age= cannot renew some. "
            "To ask again, pass reuse=False, or the strong model itself."
        )
    if strong.rates:
        raise AgentsError(
            "A Cascade cannot give confidence= or samples=, since the strong model sees only some "
            "rows. Leave them out, or pass the strong model itself."
        )
    if sourced := companions(strong.schema.result_json if strong.schema else None):
        raise AgentsError(
            f"A Cascade predicts most answers, so it has no source for {min(sourced)!r}. Give the "
            "field a plain type in place of Sourced, or pass the strong model itself."
        )
    fields = strong.schema.fields if strong.schema else ()
    other = [field.name for field in fields if field.kind not in ("choice", "boolean")]
    if other or not fields:
        found = f"{other[0]!r} is neither" if other else "this call has none"
        raise AgentsError(
            f"A Cascade needs choice or boolean fields, and {found}. It can only predict one of a "
            'few known answers, as in output_schema={"team": ["billing", "other"]}. '
            "Ask for other fields in a call of their own."
        )
    if cascade.recall is not None and [field.kind for field in fields] != ["boolean"]:
        raise AgentsError(
            "recall= guarantees the true rows of a filter or of one boolean field. Leave it out, "
            "or ask for that field in a call of its own."
        )
