"""The runs of an evaluation: each variant on each model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.model import TableModel
from nbagents._core.packing import AUTO
from nbagents._core.template import Template
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables import cells
from nbagents._tables.rows import item_ids
from nbagents._verbs.evaluate.truth import Truth, truth_columns, truths
from nbagents._verbs.evaluate.variants import Options, named_variants

CallOf = Callable[[dict[str, Any]], tuple[Call, Environment]]  # from the arguments of ``map``

_PREFIX = "evaluated_"


@dataclass(frozen=True)
class Run:
    """One checked call. ``options`` is what to pass to ``map`` to get the same answers."""

    name: str
    call: Call
    environment: Environment
    options: Options
    truths: Sequence[Truth]
    identity: str
    seen: tuple[str, ...]
    skipped: list[int]


def planned(
    frame: pd.DataFrame,
    call_of: CallOf,
    instructions: Any,
    options: dict[str, Any],
    models: Any,
    truth: Any,
    own_metric: bool,
) -> list[Run]:
    """Check every run, so that a fault in the last is found before the first is paid for."""
    variants, columns = named_variants(instructions), truth_columns(truth, list(frame.columns))
    hidden = list(columns.values())
    models, shown, runs = _models(models, options.get("model")), frame.drop(columns=hidden), []
    for label, variant in variants.items():
        given = {name: _kept(value) for name, value in (options | variant).items()}
        call, environment = call_of(given)
        _check_hidden(frame, call, hidden)
        known = truths(frame, columns, call.output_schema, own_metric)
        if call.examples is not None:
            given["examples"] = _examples(call.examples, known)
        own_models = models if variant.get("model") is None else [variant["model"]]
        for model in own_models:
            own = dataclasses.replace(
                call,
                model=model,
                prefix=_PREFIX,
                examples=given.get("examples"),
                tries_packing=call.rows_per_request != AUTO,
            )
            prepared = _prepared(shown, own, environment, known)
            info, template = prepared.info(), prepared.table.layout.template
            again = given | {"model": model if isinstance(model, str) else prepared.plan.call.model}
            if template.attached:  # Or else map would show the truth, and any other column.
                again["columns"] = list(template.attached)
            parts = [label] * (len(variants) > 1 or isinstance(instructions, Mapping))
            parts += [info.model] * (len(own_models) > 1 or not parts)
            facts = info.identity, template.seen, prepared.unsent.skipped
            runs.append(Run(" / ".join(parts), own, environment, Options.of(again), known, *facts))
    _check_comparable(runs)
    names = item_ids([run.name for run in runs])
    return [dataclasses.replace(run, name=name) for run, name in zip(runs, names, strict=True)]


def _kept(value: Any) -> Any:
    """Copy what a notebook may edit in place before it runs the best variant."""
    return value.copy() if type(value) in (dict, list) else value


def _models(models: Any, model: Any) -> list[Any]:
    if models is not None and model is not None:
        raise AgentsError("Pass model= for one model or models= for several, and not both.")
    models = model if models is None else models
    if not (listed := list(models) if pd.api.types.is_list_like(models) else [models]):
        raise AgentsError("models is empty. Name a model, or leave it out for the default.")
    return listed


def _prepared(
    frame: pd.DataFrame, call: Call, environment: Environment, known: Sequence[Truth]
) -> PreparedCall:
    prepared = PreparedCall.of(frame, call, environment)
    if isinstance(call.model, TableModel):
        raise call.model.refusal()
    if call.output_schema is None and prepared.plan.reports:
        raise AgentsError("This worker reports fields of its own choice. Give an output_schema.")
    if not (seen := prepared.table.layout.template.seen):
        raise AgentsError("The frame has no column for the model to read, but the truth.")
    for truth in () if call.examples is None else known:
        if truth.field.name in seen:
            raise AgentsError(
                f"{truth.field.name!r} is both a field and a column that the model reads, so the "
                "examples cannot hold both. Rename the field."
            )
    return prepared


def _check_hidden(frame: pd.DataFrame, call: Call, hidden: list[str]) -> None:
    uses: dict[str, Any] = {
        "An instruction": Template.parse(call.instruction, cells.headers(frame)).slots,
        "columns=": call.columns,
        "attachments=": call.attachments,
        "id_column=": call.id_column,
    }
    for where, given in uses.items():
        names = given if pd.api.types.is_list_like(given) else [given]
        if leaked := [name for name in names if name is not None and str(name) in hidden]:
            raise AgentsError(
                f"{where} names {leaked[0]!r}, which is the truth. The model must not see it, so "
                "nothing was sent. Take it out."
            )


def _check_comparable(runs: Sequence[Run]) -> None:
    for run in runs:
        for first, own in zip(runs[0].truths, run.truths, strict=True):
            if first.kind.name != own.kind.name:
                raise AgentsError(
                    f"{runs[0].name!r} answers {own.column!r} with {first.kind.name} and "
                    f"{run.name!r} with {own.kind.name}, whose scores cannot be compared. Give "
                    "them the same kind of field, or pass a function as metric=."
                )


def _examples(examples: Any, known: Sequence[Truth]) -> pd.DataFrame:
    """Name the examples' answers as the fields, which is how ``map`` takes them."""
    if not isinstance(examples, pd.DataFrame):
        raise AgentsError(f"examples must be a DataFrame, not {type(examples).__name__}.")
    named = examples.set_axis(cells.headers(examples), axis=1)
    renamed = {truth.column: truth.field.name for truth in known if truth.column in named}
    replaced = [name for name in renamed.values() if name in named and name not in renamed]
    return named.drop(columns=replaced).rename(columns=renamed)
