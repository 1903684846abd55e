"""``df.agents.reduce``: from a frame to the branches of a tree, and back to summaries."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nbagents._core import limits
from nbagents._core.errors import AgentsError, tell, warn
from nbagents._core.records import Items
from nbagents._core.template import Template
from nbagents._core.values import Json, dumps, empty_cell
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._tables import cells, ownership, unsent
from nbagents._tables.rows import Table
from nbagents._verbs import result_columns
from nbagents._verbs.by_groups import groups_by
from nbagents._verbs.reduce import batches
from nbagents._verbs.reduce.citations import ROW_ID
from nbagents._verbs.reduce.summary import Origin, Summaries, Summary, coverage
from nbagents._verbs.reduce.tree import Branch, Tree


def reduce(
    frame: pd.DataFrame, call: Call, environment: Environment, by: Any, context_tokens: int
) -> Summary | Summaries:
    named = frame.set_axis(cells.headers(frame), axis=1)
    template, items = _read(named, call)
    groups = groups_by(named, by)
    if not len(frame):
        raise AgentsError("The frame has no rows to reduce.")
    options = dataclasses.replace(call, columns=None, id_column=None)
    tree = Tree(options, environment, limits.whole_number("context_tokens", context_tokens))
    asked = Template(template.texts, template.slots).render({name: name for name in template.slots})
    seen = [template.cells(json.loads(row)) for row in items.rows]
    failed = unsent.failed_before(
        named, sorted(result_columns.model_columns(named) & set(template.seen))
    )

    empty = {r for r, row in enumerate(seen) if all(map(empty_cell, row.values()))} - failed.keys()
    if call.on_missing != "skip":
        if empty and call.on_missing == "warn":
            tree.notices.append(f"{len(empty):,} of {len(frame):,} rows are empty, and are sent.")
        empty = set()
    elif empty:
        tell(f"{len(empty):,} of {len(frame):,} rows are empty, and are left out.")
    groups = [(key, about, [r for r in rows if r not in empty]) for key, about, rows in groups]

    branches = []
    for _, about, rows in groups:
        task = f"{asked}\n\nAll these rows have {dumps(about)}." if about else asked
        room, read = tree.room(task), [row for row in rows if row not in failed]
        entries = [e for r in read for e in batches.row_entries(r, items.ids[r], seen[r], room)]
        branches.append(Branch(task, entries, {row: failed[row] for row in rows if row in failed}))
    tree.climb(branches, asked)

    positions = {item_id: row for row, item_id in enumerate(items.ids)}
    names = _names_in_job(named, call, environment) or items.ids
    summaries = Summaries()
    for (key, about, rows), branch in zip(groups, branches, strict=True):
        origin = Origin(call.instruction, tree.model, branch.original_cost, about)
        summaries[key] = _summary(branch, len(rows), names, positions, seen, origin)
    summaries._fields = tree.schema.fields if tree.schema else ()
    _announce(summaries, tree.notices)
    return summaries[None] if by is None else summaries


def _read(frame: pd.DataFrame, call: Call) -> tuple[Template, Items]:
    """Unlike ``map``, show earlier results by default: they are often what is to be summed up."""
    names, columns = list(frame.columns), call.columns
    if columns is None and not Template.parse(call.instruction, names).slots:
        columns = [name for name in names if name not in ownership.bookkeeping(names)]
    table = Table.of(
        frame,
        call.instruction,
        fields=(),
        columns=columns,
        id_column=call.id_column,
        prefix="reduce_",
        loose=False,
        written=lambda job_id, column: None,
        text_only="reduce",
    )
    return table.layout.template, table.items(distinct=False)


def _names_in_job(frame: pd.DataFrame, call: Call, environment: Environment) -> list[str] | None:
    """Return the ids that the rows have in the job that made the frame, which may hold others too.

    The model keeps citing rows by position, so that its stored answers stay in use.
    """
    return result_columns.item_ids(frame, environment) if call.id_column is None else None


def _summary(
    branch: Branch,
    rows: int,
    names: Sequence[str],
    positions: dict[str, int],
    seen: list[Json],
    origin: Origin,
) -> Summary:
    cited = [positions[name] for name in branch.result["citations"]] if branch.result else []
    sources = pd.DataFrame([seen[row] for row in cited], _ids(names, cited), list(seen[0]))
    lost = sorted(branch.lost)
    ids = _ids(names, lost)
    missing = pd.DataFrame([branch.lost[row] for row in lost], ids, ["status", "error"])
    text = branch.result["summary"] if branch.result else None

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        if isinstance(value, str):
            return ROW_ID.sub(
                lambda m: names[positions[m[0]]] if m[0] in positions else m[0], value
            )
        return value

    return Summary(
        renamed(text), sources, rows, missing, branch.cost, renamed(branch.fields), origin
    )


def _ids(names: Sequence[str], rows: list[int]) -> pd.Index[str]:
    return pd.Index([names[row] for row in rows], name="item_id")


def _announce(summaries: Summaries, notices: list[str]) -> None:
    if gaps := [one.missing for one in summaries.values() if len(one.missing)]:
        missing, rows = pd.concat(gaps), sum(one.rows for one in summaries.values())
        cause = missing.sort_values("status", kind="stable")["error"].iloc[-1]
        notices = [
            f"The summary covers {coverage(rows, missing)} ({cause[:200].rstrip('.')}). Its "
            ".missing lists the others. The same call goes on from what is done.",
            *notices,
        ]
    if notices:
        warn(" ".join(notices))
