"""A cascade's settings as a job checks, compares and stores them."""

from __future__ import annotations

from nbagents._core.errors import AgentsError
from nbagents._core.model import Model
from nbagents._core.schema import Schema
from nbagents._core.values import Json
from nbagents._engine.protocols import WorkerConfig
from nbagents._jobs import kinds
from nbagents._jobs.call import Call
from nbagents._models.cascade import NOT_HERE, Cascade


def check(cascade: Cascade, call: Call, config: WorkerConfig, schema: Schema | None) -> None:
    """Refuse a call whose answers no classifier or cheaper model can stand in for."""
    if call.lead:
        raise AgentsError(NOT_HERE)
    if config.acts:
        raise AgentsError(
            "A Cascade leaves most rows without a worker, so tools and sub-agents would not run "
            "for them. Leave out the tools, role or backend, or pass the strong model itself."
        )
    if call.confidence or call.samples != 1:
        raise AgentsError(
            "A Cascade cannot give confidence= or samples=, since the strong model sees only some "
            "rows. Leave them out, or pass the strong model itself."
        )
    fields = schema.fields if schema else ()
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


def identity(cascade: Cascade) -> Json:
    described = {n: v.identity() if isinstance(v, Model) else v for n, v in vars(cascade).items()}
    return described | {"model": None}  # The strong model is in the task's own identity.


def recipe(cascade: Cascade) -> Json | None:
    """Return the settings for another process, unless one of the models cannot be stored."""
    models = {name: v.recipe() for name, v in vars(cascade).items() if isinstance(v, Model)}
    return None if None in models.values() else vars(cascade) | models


def rebuilt(stored: Json) -> Cascade:
    return Cascade(**{n: kinds.rebuilt(v) if isinstance(v, dict) else v for n, v in stored.items()})
