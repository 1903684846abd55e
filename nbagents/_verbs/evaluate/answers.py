"""What a finished run said on the scored rows, beside the truth."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._api.job import handle
from nbagents._jobs.live_job import LiveJob
from nbagents._tables.layout import free_name
from nbagents._tables.merge import confidence_columns
from nbagents._verbs.evaluate.kinds import Kind
from nbagents._verbs.evaluate.truth import Truth


@dataclass(frozen=True)
class Compared:
    """One field: the ``known`` values, and those that the model ``said``, in JSON's types."""

    kind: Kind
    known: list[Any]
    said: list[Any]


@dataclass(frozen=True)
class Answers:
    """``errors`` has the cause for each row that failed, and ``shown`` is for the user."""

    fields: list[Compared]
    errors: list[str | None]
    cost_per_1000: float
    shown: pd.DataFrame

    @classmethod
    def of(
        cls, job: LiveJob, seen: pd.DataFrame, truths: Sequence[Truth], rows: Sequence[int]
    ) -> Answers:
        """Take what the model itself said: a person's corrections play no part."""
        state, fields, columns = job.state, [], dict[str, Any]()
        required = [truth.field.name for truth in truths if not truth.field.nullable]
        results = [json.loads(result or "{}") for result in state.results]
        errors = [
            None
            if state.results[row] and all(result.get(name) is not None for name in required)
            else state.errors.get(row, "left blank")
            for row, result in enumerate(results)
        ]
        for truth in truths:
            name = truth.field.name
            said = [None if e else r.get(name) for r, e in zip(results, errors, strict=True)]
            fields.append(Compared(truth.kind, [truth.values[row] for row in rows], said))
            prefix = f"{name}_" * (len(truths) > 1)
            columns |= {f"{prefix}truth": fields[-1].known, f"{prefix}answer": said}
            for found in confidence_columns(state, name, {}, state.results).values():
                columns[f"{prefix}confidence"] = found
        costs = handle(job).items()["original_cost"].dropna()
        cost = 1000 * float(costs.mean()) if len(costs) else math.nan
        return cls(fields, errors, cost, beside(seen, columns))

    @property
    def failed(self) -> list[bool]:
        return [error is not None for error in self.errors]


def beside(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Add columns by position, under other names where the user's have theirs."""
    frame = frame.copy()
    frame.attrs = {}
    for name, values in columns.items():
        column = pd.Series(values, dtype=getattr(values, "dtype", object)).to_numpy()
        frame[free_name(name, "", set(frame.columns))] = column
    return frame
