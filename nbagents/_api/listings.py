"""A job's items, agents and transcripts, and a store's jobs, as plain data."""

from __future__ import annotations

import datetime as dt
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nbagents._core.events import NO_ROW, Event, readable
from nbagents._core.state import JobState
from nbagents._core.unread_files import FAILURE
from nbagents._core.values import Json

if TYPE_CHECKING:
    from nbagents._store.lookups import Entry, Origin
    from nbagents._store.removal import Pruned

_AGENT_COLUMNS = ("nickname", "role", "parent_id", "item_id", "status")
_USAGE = {"input_tokens": "int64", "output_tokens": "int64", "cost": "Float64"}
_PRUNED = ("bytes", "answers")
_COUNTS = ("total", "completed", "reused", "failed")
_JOB_COLUMNS = ("id", "name", "status", *_COUNTS, "cost", "model")


def items(state: JobState, origins: Mapping[int, Origin]) -> pd.DataFrame:
    size = len(state.items)
    threads: list[str | None] = [None] * size
    tokens, costs = np.zeros((2, size), dtype="int64"), np.zeros(size)
    for agent in state.agents[:]:
        if agent.row != NO_ROW:
            tokens[0, agent.row] += agent.input_tokens
            tokens[1, agent.row] += agent.output_tokens
            costs[agent.row] += np.nan if agent.cost is None else agent.cost
            threads[agent.row] = agent.id if agent.leads_row else threads[agent.row]
    errors = dict(state.errors)
    statuses, results = state.outcomes()
    answered = np.array([status == "completed" for status in statuses], dtype=bool)
    own = answered & (np.array(state.reused) == 0)
    answered_by: list[str | None] = [state.info.id if mine else None for mine in own]
    original = np.where(own, costs, np.nan)
    for row, origin in origins.items():
        answered_by[row], original[row] = origin.job, np.nan if origin.cost is None else origin.cost
    unread = {row: extra.get("unread") for row, extra in dict(state.extras).items()} | {
        row: error.removeprefix(FAILURE)
        for row, error in errors.items()
        if error.startswith(FAILURE)
    }
    return pd.DataFrame(
        {
            "item_id": _text(state.items.ids),
            "row_index": np.arange(size),
            "source_id": _text(state.items.source_ids),
            "status": _text(statuses),
            "reused": np.array(state.reused, dtype=bool),
            "attempt_count": np.array(state.attempts, dtype="int64"),
            "assigned_thread_id": _text(threads),
            "result_json": _text(results),
            "last_error": _text([errors.get(row) for row in range(size)]),
            "input_tokens": tokens[0],
            "output_tokens": tokens[1],
            "cost": _dollars(costs),
            "completed_at": _times([at or None for at in state.finished_at]),
            "answered_by": _text(answered_by),
            "original_cost": _dollars(original),
            "unread_files": _text([unread.get(row) for row in range(size)]),
        }
    )


def agents(state: JobState) -> pd.DataFrame:
    def item(row: int) -> str | None:
        return None if row == NO_ROW else state.items.ids[row]

    usage = operator.attrgetter(*_USAGE)
    rows = [
        (a.id, a.nickname, a.role, a.parent, item(a.row), a.status, *usage(a))
        for a in state.agents[:]
    ]
    types = dict.fromkeys(("agent_id", *_AGENT_COLUMNS), "string") | _USAGE
    return pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)


def transcript(events: Sequence[Event]) -> list[Json]:
    names = {event.agent: event.data["nickname"] for event in events if event.kind == "spawned"}
    return [
        {"time": dt.datetime.fromtimestamp(event.at, dt.UTC).isoformat(timespec="milliseconds")}
        | {"agent": names.get(event.agent), "kind": event.kind}
        | {
            "request" if key == "kind" else key: value
            for key, value in readable(event.data).items()
        }
        for event in events
    ]


def jobs(groups: Sequence[Sequence[Entry]]) -> pd.DataFrame:
    """Return a line for each job, or for each group with what all its jobs have cost."""
    lines: list[Json] = []
    for group in sorted(groups, key=lambda group: -max(job.called_at or 0 for job in group)):
        first, costs = group[0], [job.cost for job in group]
        line = {name: getattr(first, name) for name in (*_JOB_COLUMNS, "created_at")}
        line |= {name: line[name] or 0 for name in _COUNTS}
        line["cost"] = None if None in costs else sum(filter(None, costs))
        lines.append(line | ({"status": "damaged"} if first.kind == "damaged" else {}))
    frame = pd.DataFrame({name: [line[name] for line in lines] for name in _JOB_COLUMNS})
    created = _times([line["created_at"] and int(line["created_at"]) for line in lines])
    return frame.astype({"cost": "Float64"}).assign(created_at=created)


def pruned(jobs: Sequence[Pruned]) -> pd.DataFrame:
    types = dict.fromkeys(("id", "name", "status"), "string") | dict.fromkeys(_PRUNED, "int64")
    return pd.DataFrame(map(vars, jobs), columns=list(types)).astype(types)


def _dollars(amounts: Any) -> Any:
    return pd.array([None if np.isnan(amount) else amount for amount in amounts], dtype="Float64")


def _text(values: Sequence[str | None]) -> Any:
    return pd.array(list(values), dtype="string")


def _times(seconds: Sequence[float | None]) -> Any:
    return pd.to_datetime(np.array(seconds, dtype=float), unit="s", utc=True).round("ms")
