"""From a frame with known answers to the scores of each run."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, warn
from nbagents._core.values import digest, dumps
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables import cells
from nbagents._tables.matching import comparable
from nbagents._verbs.evaluate.answers import Answers
from nbagents._verbs.evaluate.evaluation import Evaluation
from nbagents._verbs.evaluate.kinds import Items
from nbagents._verbs.evaluate.ranking import ranked
from nbagents._verbs.evaluate.runs import CallOf, Run, planned
from nbagents._verbs.evaluate.scores import Metric, check_metric
from nbagents._verbs.evaluate.truth import blank_rows
from nbagents._verbs.evaluate.uncertainty import Draws
from nbagents._verbs.group import Group


def evaluate(
    frame: pd.DataFrame,
    call_of: CallOf,
    instructions: Any,
    options: dict[str, Any],
    *,
    models: Any,
    truth: Any,
    metric: Metric | None,
) -> Evaluation:
    if metric is not None:
        check_metric(metric)
    named = frame.set_axis(cells.headers(frame), axis=1)
    runs = planned(named, call_of, instructions, options, models, truth, metric is not None)
    rows, problems, remarks = _rows_to_score(named, runs)
    shown = named.drop(columns=[known.column for known in runs[0].truths]).iloc[rows]

    prompts = sorted({key for run in runs for key in _prompts(shown, run)})
    asked = sorted([run.identity, run.call.instruction] for run in runs)
    tag = f"evaluate {digest(dumps([asked, prompts]))[:8]}"
    group, finished = None, {}
    with contextlib.ExitStack() as view:
        for run in runs:
            name = f"{tag} {run.name}{f': {run.call.name}' if run.call.name else ''}"
            call = dataclasses.replace(run.call, name=name)
            prepared = PreparedCall.of(shown, call, run.environment)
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
            finished[run.name] = Answers.of(job, shown[list(run.seen)], run.truths, rows)
            if causes := [error for error in finished[run.name].errors if error is not None]:
                problems.append(
                    f"In {run.name!r}, {len(causes):,} of {len(rows):,} rows have no answer and "
                    f"count as wrong ({causes[0][:200].rstrip('.')})."
                )
    if group:
        group.end()
        problems += group.notices
    if problems:
        warn(" ".join(problems))
    return ranked(runs, finished, _draws(shown, runs), metric, [*problems, *remarks])


def _rows_to_score(
    frame: pd.DataFrame, runs: Sequence[Run]
) -> tuple[list[int], list[str], list[str]]:
    """Return the rows that every run is scored on, a warning and a remark on the others."""
    size, problems, remarks = len(frame), [], []
    blank = blank_rows(frame, runs[0].truths)
    taught = set[int]()
    for run in runs:
        examples = run.call.examples
        if examples is not None and set(run.seen) <= set(examples.columns):
            shown = set(_prompts(examples, run))
            taught |= {row for row, key in enumerate(_prompts(frame, run)) if key in shown}
    if blank:
        optional = any(
            t.field.members or t.field.nullable or isinstance(t.kind, Items) for t in runs[0].truths
        )
        problems.append(
            f"{len(blank):,} of {size:,} rows have a blank truth and are left out."
            + ' Where a blank means that there is none, fill it in with "none".' * optional
        )
    if taught := taught - blank:
        remarks.append(f"{len(taught):,} of {size:,} rows are among the examples and are left out.")
    if empty := {row for run in runs for row in run.skipped} - blank - taught:
        remarks.append(f"{len(empty):,} of {size:,} rows are empty and are left out.")
    if not (rows := sorted(set(range(size)) - blank - taught - empty)):
        causes = " ".join(problems + remarks) or "The frame has no rows."
        raise AgentsError(f"There is no row to score. {causes}")
    return rows, problems, remarks


def _draws(frame: pd.DataFrame, runs: Sequence[Run]) -> Draws:
    """Number the rows, with one number for those that no run can tell apart."""
    inputs = pd.Series(list(zip(*(_prompts(frame, run) for run in runs), strict=True)))
    return pd.factorize(inputs)[0]


def _prompts(frame: pd.DataFrame, run: Run) -> list[tuple[str, ...]]:
    """Return the cells that a run sees in each row, whatever their case and spacing."""
    columns = [cells.values(frame[name]) for name in run.seen]
    return [
        tuple(" ".join(comparable(cell).split()).casefold() for cell in row)
        for row in zip(*columns, strict=True)
    ]
