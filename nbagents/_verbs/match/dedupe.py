"""``df.agents.dedupe``: the rows of one table that stand for the same thing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._api.job import announce
from nbagents._core.errors import AgentsError, warn
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs.added_columns import with_columns
from nbagents._verbs.match.choosing import PAIRS, Choice, Chooser, misnumbered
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
    records = Records.of(frame, "given", on, block, listed(call.columns), embedder)
    chooser = Chooser(records, None, call, environment, candidates, embedder)
    with chooser.jobs:
        nearest = chooser.nearest(range(len(records.texts)), chooser.size)
        chosen, job = chooser.choose(nearest, range(len(frame)), chooser.size, many=True)
    choices = list(chosen.values())
    chooser.jobs.end()
    announce(job)

    votes = _votes(records, nearest, choices)
    group = groups(len(records.texts), votes)
    keys = [-1 - row if r == NO_RECORD else group[r] for row, r in enumerate(records.of_row)]
    numbers = pd.Series(pd.factorize(pd.Series(keys, dtype=int))[0])
    unknown = pd.Series([c.picked is None and c.status != "skipped" for c in choices], dtype=bool)
    later = numbers.duplicated()
    # A row without an answer is known only by the links that other rows made to it.
    new: dict[str, pd.Series[Any]] = {
        by: numbers.astype("Int64").mask(unknown & ~numbers.duplicated(keep=False)),
        flag: later.astype("boolean").mask(unknown & ~later),
    }
    notices = misnumbered(choices)
    apart = {frozenset(p) for p, vote in votes.items() if vote > 0 and group[p[0]] != group[p[1]]}
    if apart := {pair for pair in apart if not _overruled(votes, *pair)}:
        one, other = (frame.index[records.rows[record][0]] for record in min(map(sorted, apart)))
        notices.append(
            f"{len(apart):,} links were left out, such as that of rows {one} and {other}: the "
            "model's other answers did not bear them out. A correction settles one."
        )
    if notices:
        warn(" ".join(notices))
    pairs = {"question": call.instruction, "by": by, "left": records.columns}
    return with_columns(frame, new, choices, job, call, **{PAIRS: pairs})


def _votes(
    records: Records, nearest: Mapping[int, Sequence[int]], choices: Sequence[Choice]
) -> dict[tuple[int, int], int]:
    """A candidate that was shown and not picked counts against, as a picked one counts for."""
    votes = {}
    for record, rows in enumerate(records.rows):
        choice = max((choices[row] for row in rows), key=lambda choice: choice.corrected)
        weight = BY_A_PERSON if choice.corrected else 1
        for other in nearest[record] if choice.picked is not None else ():
            votes[record, other] = weight if other in (choice.picked or ()) else -weight
    return votes


def _overruled(votes: Mapping[tuple[int, int], int], one: int, other: int) -> bool:
    return votes.get((one, other), 0) + votes.get((other, one), 0) < -1
