"""``df.agents.match``: the rows of another table that each row belongs with."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbagents._api.job import announce
from nbagents._core.errors import AgentsError, warn
from nbagents._core.values import dumps, plain
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.links.corrections import GONE
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY, BOOKKEEPING
from nbagents._verbs.added_columns import with_columns
from nbagents._verbs.match.choosing import PAIRS, Choice, Chooser, misnumbered
from nbagents._verbs.match.corrected import rows_meant, settled, unapplied
from nbagents._verbs.match.missed import missed_matches, missed_notices
from nbagents._verbs.match.records import Records, listed


def match(
    frame: pd.DataFrame,
    other: Any,
    call: Call,
    environment: Environment,
    *,
    on: Any,
    right_on: Any,
    candidates: int,
    many: bool,
    block: Any,
    embedder: Any,
    suffix: str,
) -> pd.DataFrame:
    if not isinstance(other, pd.DataFrame):
        raise AgentsError(f"match takes the other table first, as a DataFrame, not {other!r:.60}.")
    if not (isinstance(suffix, str) and suffix):
        raise AgentsError(f'suffix must be text, such as "_match", not {suffix!r}.')
    if not isinstance(many, bool | np.bool_):
        raise AgentsError(f"many must be True or False, not {many!r:.80}.")
    if (rated := call.confidence or call.samples != 1) and many:
        raise AgentsError(
            "Only a single choice has a confidence or a vote, and with many=True a row may pick "
            "several. Leave out confidence= and samples=, or many=."
        )
    usual, more = f"{call.prefix}match_index", listed(call.columns)
    frame = _less_earlier_match(frame, other, call.instruction, usual)
    left = Records.of(frame, "left", on, block, more, [embedder, *listed(call.attachments)])
    right = Records.of(other, "right", on if right_on is None else right_on, block, more, embedder)
    chooser = Chooser(left, right, call, environment, candidates, embedder)
    with chooser.jobs:
        nearest = chooser.nearest(range(len(left.texts)), chooser.size)
        nearest |= chooser.answered_by_a_release(many=many)
        chosen, job = chooser.choose(nearest, range(len(frame)), chooser.size, many=many)
        choices = list(chosen.values())
        announce(job)
        missed = missed_matches(chooser, choices) if not job.state.progress.pending else None
        chooser.jobs.main = job
    chooser.jobs.end()

    @functools.cache
    def rows_of(*records: int) -> list[int]:
        return _kept(right, [row for record in records for row in right.rows[record]], many)

    corrections = chooser.corrections(job)
    said = [None if choice.picked is None else rows_of(*choice.picked) for choice in choices]
    found, choices = [*said], settled(choices, corrections)
    for row, correction in corrections.items():
        if correction.chosen is not None:
            meant = rows_meant(right, left.blocks[left.of_row[row]], correction.chosen)
            found[row] = _kept(right, meant, many)
        elif any({*target.rows} & {*(said[row] or ())} for target in correction.refused):
            found[row], choices[row] = None, Choice("failed", GONE)  # The model's is known wrong.
    names = _names(cells.headers(frame), cells.headers(other), call.prefix, suffix)
    labels = other.index.to_flat_index().to_series()
    columns = [*(other.iloc[:, at] for at in range(other.shape[1])), labels]
    new = {names[name]: _taken(c, found, many) for name, c in zip(names, columns, strict=True)}
    shown, by_model = [*(names[name] for name in right.columns), names[None]], None

    def add(name: str, values: Sequence[Any], dtype: str) -> str:
        while name in new or name in frame:
            name += suffix
        new[name] = pd.Series(values, dtype=dtype)
        return name

    if rated:
        add(f"{call.prefix}match_confidence", [c.confidence for c in choices], "Float64")
    if corrections:
        theirs = dict(zip(shown, [*(right.frame[n] for n in right.columns), labels], strict=True))
        texts = [
            _as_json(theirs, rows) if at in corrections else None for at, rows in enumerate(said)
        ]
        by_model = add(f"{call.prefix}match_by_model", texts, "string")
    pairs = {
        "question": call.instruction,
        "job": job.id,
        "by": [*names.values()][-1],
        "left": left.columns,
        "right": shown[:-1],
        "by_model": by_model,
        "many": many,
        "added": names[None] == usual and [*new],
        "theirs": cells.headers(other),
    }
    out = with_columns(frame, new, choices, job, call, **{PAIRS: pairs})
    out.attrs["missed_matches"] = missed
    notices = [*misnumbered(choices), *unapplied(corrections, frame.index)]
    notices += _doubts(
        right, [c for r, c in enumerate(choices) if r not in corrections], found, many
    )
    if names[None] != usual:
        notices.append(f"The column {usual!r} is kept, and this match is in {names[None]!r}.")
    notices += missed_notices(missed)
    if notices:
        warn(" ".join(notices))
    return out


def _less_earlier_match(
    frame: pd.DataFrame, other: pd.DataFrame, question: str, by: str
) -> pd.DataFrame:
    """The same question about a table with the same columns replaces its earlier result."""
    earlier = frame.attrs.get(ATTRS_KEY, {}).get(PAIRS, {})
    now = {"question": question, "theirs": cells.headers(other), "by": by}
    if any(earlier.get(name) != value for name, value in now.items()):
        return frame
    return frame.drop(columns=earlier["added"] or [], errors="ignore")


def _as_json(columns: Mapping[str, pd.Series[Any]], rows: list[int] | None) -> str:
    held = {name: cells.values(column.iloc[rows or []]) for name, column in columns.items()}
    return dumps([dict(zip(held, row, strict=True)) for row in zip(*held.values(), strict=True)])


def _kept(right: Records, rows: list[int], many: bool) -> list[int]:
    """Of several equal rows, a single match takes one."""
    rows = sorted({*rows})
    if many or len(rows) < 2:
        return rows
    # By content, so that the order of the right table does not decide.
    return [min(rows, key=lambda row: dumps(plain(right.frame.iloc[[row]])))]


def _names(ours: Sequence[str], theirs: Sequence[str], prefix: str, suffix: str) -> dict[Any, str]:
    """Return the new name of each right column, and then that of its index."""
    taken, names = {*ours, *(prefix + name for name in BOOKKEEPING)}, dict[Any, str]()
    wanted: dict[str | None, str] = {name: prefix + name for name in theirs}
    for name in [None, *theirs]:
        names[name] = first = wanted.get(name, f"{prefix}match_index")
        while names[name] in taken or (name and names[name] in {*wanted.values()} - {first}):
            names[name] += suffix
        taken.add(names[name])
    return {name: names[name] for name in [*theirs, None]}


def _taken(column: pd.Series[Any], found: Sequence[list[int] | None], many: bool) -> pd.Series[Any]:
    if many:
        values = column.tolist()
        return pd.Series([rows and [values[row] for row in rows] for rows in found], dtype=object)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        column = column.convert_dtypes()  # A missing row would turn large integers into floats.
    places = pd.Index([rows[0] if rows else -1 for rows in found], dtype=int)
    return column.reset_index(drop=True).reindex(places).reset_index(drop=True)


def _doubts(
    right: Records, choices: Sequence[Choice], found: Sequence[list[int] | None], many: bool
) -> list[str]:
    claims, index, notices = (
        Counter(row for rows in found for row in rows or ()),
        right.frame.index,
        [],
    )
    if (shared := [row for row, count in claims.items() if count > 1]) and not many:
        notices.append(
            f"Several rows claim the same right row. That holds for {len(shared):,} of them, such "
            f"as {plain(index[shared[0]])!r}."
        )
    equal = sum(len(right.rows[c.picked[0]]) > 1 for c in choices if c.picked and not many)
    if equal:
        notices.append(
            f"{equal:,} rows matched a text that several right rows have, and got one of those. "
            "Tell them apart with columns=, or pass many=True."
        )
    if claims and not index.is_unique:
        notices.append("The right table's index has repeats, so match_index does not name one row.")
    return notices
