"""From a frame with known answers to the scores of each run."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._api.job import handle
from nbagents._core.errors import AgentsError, warn
from nbagents._core.intervals import proportion
from nbagents._core.schema import Schema
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables import cells
from nbagents._tables.layout import free_name
from nbagents._tables.matching import comparable
from nbagents._tables.merge import confidence_columns
from nbagents._verbs.evaluate import scores
from nbagents._verbs.evaluate.evaluation import Evaluation
from nbagents._verbs.evaluate.runs import Run, planned
from nbagents._verbs.evaluate.truth import Chosen, Truth, truths
from nbagents._verbs.group import Group

Known = dict[Truth, list[Chosen]]  # of each scored row

_FIGURES = ("accuracy", "low", "high", "f1", "cost_per_1000", "p_value")


@dataclass(frozen=True)
class Scored:
    """A finished run: which rows it got ``right``, its ``figures``, and its wrong rows."""

    right: list[bool]
    figures: Json
    errors: pd.DataFrame


def evaluate(
    frame: pd.DataFrame,
    call: Call,
    environment: Environment,
    instructions: Any,
    truth: Any,
    models: Any,
) -> Evaluation:
    named = frame.set_axis(cells.headers(frame), axis=1)
    fields = truths(truth, Schema(call.output_schema).fields, list(named.columns))
    read = {field: field.known(named) for field in fields}
    runs = planned(named, call, environment, instructions, models, fields)
    rows, problems, remarks = _rows_to_score(named, read, runs)
    known = {field: [found[row] or frozenset() for row in rows] for field, found in read.items()}
    shown = named.drop(columns=[field.column for field in fields]).iloc[rows]

    prompts = sorted({key for run in runs for key in _prompts(shown, run)})
    asked = sorted([run.identity, run.call.instruction] for run in runs)
    tag = f"evaluate {digest(dumps([asked, prompts]))[:8]}"
    group, scored = None, {}
    with contextlib.ExitStack() as view:
        for run in runs:
            name = f"{tag} {run.name}{f': {call.name}' if call.name else ''}"
            prepared = PreparedCall.of(shown, dataclasses.replace(run.call, name=name), environment)
            group = group or view.enter_context(
                Group([tag], prepared.plan, asked, map(dumps, prompts), composed=False)
            )
            job = group.run(prepared)
            if pending := job.state.progress.pending:
                problems.append(
                    f"{run.name!r} has {pending:,} of {len(rows):,} rows pending, and no score "
                    f"({(job.state.error or '').rstrip('.')}). "
                    "The same call goes on from what is done."
                )
                continue
            scored[run.name] = result = _scored(job, shown[list(run.seen)], known)
            if failed := result.figures["failed"]:
                cause = result.errors.iloc[:, -1].dropna().iloc[0]
                problems.append(
                    f"In {run.name!r}, {failed:,} of {len(rows):,} rows have no answer and count "
                    f"as wrong ({cause[:200].rstrip('.')})."
                )
    if group:
        group.end()
        problems += group.notices
    if problems:
        warn(" ".join(problems))
    table, best = _ranked(runs, scored, len(rows))
    errors = {name: result.errors for name, result in scored.items()}
    return Evaluation(table, best, errors, [*problems, *remarks])


def _rows_to_score(
    frame: pd.DataFrame, read: dict[Truth, list[Chosen | None]], runs: Sequence[Run]
) -> tuple[list[int], list[str], list[str]]:
    """Return the rows that every run is scored on, a warning and a remark on the others."""
    size, problems, remarks = len(frame), [], []
    blank = {row for found in read.values() for row in range(size) if found[row] is None}
    taught = set[int]()
    for run in runs:
        examples = run.call.examples
        if examples is not None and set(run.seen) <= set(examples.columns):
            shown = set(_prompts(examples, run))
            taught |= {row for row, key in enumerate(_prompts(frame, run)) if key in shown}
    if blank:
        optional = any(truth.field.members or truth.field.nullable for truth in read)
        problems.append(
            f"{len(blank):,} of {size:,} rows have a blank truth and are left out."
            + ' Where a blank means no class, fill it in with "none".' * optional
        )
    if taught := taught - blank:
        remarks.append(f"{len(taught):,} of {size:,} rows are among the examples and are left out.")
    if empty := {row for run in runs for row in run.skipped} - blank - taught:
        remarks.append(f"{len(empty):,} of {size:,} rows are empty and are left out.")
    if not (rows := sorted(set(range(size)) - blank - taught - empty)):
        causes = " ".join(problems + remarks) or "The frame has no rows."
        raise AgentsError(f"There is no row to score. {causes}")
    return rows, problems, remarks


def _prompts(frame: pd.DataFrame, run: Run) -> list[tuple[str, ...]]:
    """Return the cells that a run sees in each row, whatever their case and spacing."""
    columns = [cells.values(frame[name]) for name in run.seen]
    return [
        tuple(" ".join(comparable(cell).split()).casefold() for cell in row)
        for row in zip(*columns, strict=True)
    ]


def _scored(job: LiveJob, seen: pd.DataFrame, known: Known) -> Scored:
    """Score what the model itself said: a person's corrections play no part."""
    state, several = job.state, len(known) > 1
    results = [json.loads(result or "{}") for result in state.results]
    required = [truth.field.name for truth in known if not truth.field.nullable]
    results = [r if all(r.get(name) is not None for name in required) else {} for r in results]
    right, f1s, figures, columns = [True] * len(results), [], {}, {}
    for truth, expected in known.items():
        name = truth.field.name
        said = [truth.answered(result.get(name)) if result else None for result in results]
        hits = [answer == true for answer, true in zip(said, expected, strict=True)]
        right = [before and hit for before, hit in zip(right, hits, strict=True)]
        positive = truth.classes.find(True) if truth.field.kind == "boolean" else None
        f1s.append(scores.f1(expected, said, positive))
        prefix = f"{name}_" * several
        columns[f"{prefix}truth"] = list(map(truth.shown, expected))
        columns[f"{prefix}answer"] = [result.get(name) for result in results]
        for found in confidence_columns(state, name, {}, state.results).values():
            columns[f"{prefix}confidence"] = found
        if several:
            figures[f"{name}_accuracy"] = statistics.fmean(hits)
    columns["error"] = [
        None if result else state.errors.get(row, "left blank")
        for row, result in enumerate(results)
    ]
    errors = seen.copy()
    errors.attrs = {}
    for name, values in columns.items():
        column = pd.Series(values, dtype=object).to_numpy()
        errors[free_name(name, "", set(errors.columns))] = column
    costs = handle(job).items()["original_cost"].dropna()
    defined = [score for score in f1s if not math.isnan(score)]
    figures |= dict(zip(_FIGURES, proportion(sum(right), len(right)), strict=False))
    figures |= {
        "f1": statistics.fmean(defined) if defined else math.nan,
        "cost_per_1000": 1000 * float(costs.mean()) if len(costs) else math.nan,
        "failed": sum(not result for result in results),
    }
    return Scored(right, figures, errors.iloc[[row for row, hit in enumerate(right) if not hit]])


def _ranked(
    runs: Sequence[Run], scored: dict[str, Scored], rows: int
) -> tuple[pd.DataFrame, pd.Series[Any] | None]:
    records = [
        {"instruction": run.call.instruction, "model": run.model_name}
        | dict.fromkeys(_FIGURES, math.nan)
        | {"rows": rows, "failed": None}
        | (scored[run.name].figures if run.name in scored else {})
        for run in runs
    ]
    names = pd.Index([run.name for run in runs], name="run")
    table = pd.DataFrame(records, names).astype({"failed": "Int64"})
    if not scored:
        return table, None
    winner = table.sort_values(["accuracy", "cost_per_1000"], ascending=[False, True]).index[0]
    for name in scored.keys() - {winner}:
        p_value = scores.paired(scored[winner].right, scored[name].right, len(scored))
        table.loc[name, "p_value"] = p_value
    model = next(run.model for run in runs if run.name == winner)
    figures = {column: table[column].loc[winner] for column in table.columns}
    return table, pd.Series(figures | {"model": model}, name=winner, dtype=object)
