"""``df.agents.dedupe``: the rows of one table that stand for the same thing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._api.job import announce
from nbagents._core.errors import AgentsError, warn
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.links.corrections import Correction
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs.added_columns import with_columns
from nbagents._verbs.match.choosing import (
    PAIRS,
    Choice,
    Chooser,
    misnumbered,
    rows_meant,
    settled,
    unapplied,
)
from nbagents._verbs.match.groups import BY_A_PERSON, groups
from nbagents._verbs.match.records import NO_RECORD, Records, listed

GROUP, IS_DUPLICATE = "duplicate_group", "is_duplicate"


def dedupe(
    frame: pd.DataFrame,
    call: Call,
    environment: Environment,
    *,
    on: Any,
    candidates: int,
    block: Any,
    embedder: Any,
) -> pd.DataFrame:
    by, flag = f"{call.prefix}{GROUP}", f"{call.prefix}{IS_DUPLICATE}"
    again = frame.attrs.get(ATTRS_KEY, {}).get(PAIRS, {}).get("by") == by
    if (taken := {by, flag}.intersection(cells.headers(frame))) and not again:
        raise AgentsError(f"The table has a column {min(taken)!r} already. Rename or drop it.")
    by_model = f"{by}_by_model"
    frame = frame.drop(columns=[by_model] * again, errors="ignore")
    records = Records.of(frame, "given", on, block, listed(call.columns), embedder)
    chooser = Chooser(records, None, call, environment, candidates, embedder)
    with chooser.jobs:
        nearest = chooser.nearest(range(len(records.texts)), chooser.size)
        chosen, job = chooser.choose(nearest, range(len(frame)), chooser.size, many=True)
    choices = list(chosen.values())
    chooser.jobs.end()
    announce(job)

    corrections, said = chooser.corrections(job), _votes(records, nearest, choices)
    votes, choices = said | _votes_of_people(records, corrections), settled(choices, corrections)
    group = groups(len(records.texts), votes)
    numbers = _numbers(records, group)
    unknown = pd.Series([c.picked is None and c.status != "skipped" for c in choices], dtype=bool)
    later = numbers.duplicated()
    # A row without an answer is known only by the links that other rows made to it.
    new: dict[str, pd.Series[Any]] = {
        by: numbers.astype("Int64").mask(unknown & ~numbers.duplicated(keep=False)),
        flag: later.astype("boolean").mask(unknown & ~later),
    }
    if corrections:
        new[by_model] = _numbers(records, groups(len(records.texts), said))
    notices = [*misnumbered(choices), *unapplied(corrections, frame.index)]
    apart = {frozenset(p) for p, vote in votes.items() if vote > 0 and group[p[0]] != group[p[1]]}
    if apart := {pair for pair in apart if not _overruled(votes, *pair)}:
        one, other = (frame.index[records.rows[record][0]] for record in min(map(sorted, apart)))
        notices.append(
            f"{len(apart):,} links were left out, such as that of rows {one} and {other}: the "
            "model's other answers did not bear them out. A correction settles one."
        )
    if notices:
        warn(" ".join(notices))
    pairs = {"question": call.instruction, "job": job.id, "by": by, "left": records.columns}
    pairs |= {"by_model": by_model} if corrections else {}
    return with_columns(frame, new, choices, job, call, **{PAIRS: pairs})


def _votes(
    records: Records, nearest: Mapping[int, Sequence[int]], choices: Sequence[Choice]
) -> dict[tuple[int, int], int]:
    """A candidate that was shown and not picked counts against, as a picked one counts for."""
    votes = {}
    for record, rows in enumerate(records.rows):
        choice = choices[rows[0]]
        for other in nearest[record] if choice.picked is not None else ():
            votes[record, other] = 1 if other in (choice.picked or ()) else -1
    return votes


def _votes_of_people(
    records: Records, corrections: Mapping[int, Correction]
) -> dict[tuple[int, int], int]:
    votes = {}
    for row, correction in corrections.items():
        record = records.of_row[row]
        for targets, sign in (correction.refused, -1), (correction.chosen or (), 1):
            rows = rows_meant(records, records.blocks[record], targets)
            for other in {records.of_row[other] for other in rows} - {NO_RECORD, record}:
                votes[record, other] = sign * BY_A_PERSON
    return votes


def _numbers(records: Records, group: Sequence[int]) -> pd.Series[int]:
    """Number the rows' groups in the order of the table."""
    keys = [-1 - row if r == NO_RECORD else group[r] for row, r in enumerate(records.of_row)]
    return pd.Series(pd.factorize(pd.Series(keys, dtype=int))[0])


def _overruled(votes: Mapping[tuple[int, int], int], one: int, other: int) -> bool:
    return votes.get((one, other), 0) + votes.get((other, one), 0) < -1
